"""Find genes by symbol or Ensembl ID, whatever the case, ID version or genome prefix."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .columns import frame, listing, suggestion
from .features import other_features
from .markers import synonyms

if TYPE_CHECKING:
    from anndata import AnnData

#: A text column of `var` can name the genes if at least this share of its values are distinct.
DISTINCT = 0.5
#: A genome's name before a gene's. Cell Ranger pads them to one length: "GRCh38_", "mm10___".
GENOME = re.compile(
    r"^(?:(?:GRC[A-Z]|HG|MM|RN|RNOR_?|MRATBN|DANRER|DM|CE)\d[A-Z\d.-]*|HUMAN|MOUSE|RAT)_+(?=[^_])"
)
#: Two genomes are both in the sample if each has this share of the genes that they have in common.
GENOME_SHARE = 0.05


def _fold(name: object) -> str:
    text = str(name).strip().upper()
    text = GENOME.sub("", text) if "_" in text else text
    return text.partition(".")[0] if text.startswith("ENS") else text


def _are_numbers(names: Any) -> np.ndarray:
    return pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").notna().to_numpy()


def gene_names(adata: AnnData) -> list[np.ndarray]:
    """Every way that the object names its genes: `var_names`, then columns of IDs or symbols."""
    var = frame(adata.var)
    names = [np.asarray(var.index, dtype=object)]
    for label, column in var.items():
        is_text = pd.api.types.infer_dtype(column, skipna=True) in {"string", "categorical"}
        if is_text and column.nunique() > DISTINCT * adata.n_vars:
            values = column.astype(object).where(column.notna(), "").to_numpy()
            # Lengths and positions are also saved as text, and are shared by unrelated genes.
            numbers = _are_numbers(values).mean() > DISTINCT and "entrez" not in str(label).lower()
            # So is a column of paralogues or neighbours, which names other genes of the object.
            others = pd.Index(values).isin(names[0]) & (values != names[0])
            if not numbers and others.sum() <= (values == names[0]).sum() + 0.1 * adata.n_vars:
                names.append(values)
    return names


def _refuse_two_genomes(names: np.ndarray, totals: np.ndarray) -> None:
    """Refuse a mix of species, in which a gene's name would find it in only one of them."""
    genomes = pd.Series(
        [match and match[0] for match in (GENOME.match(str(n).upper()) for n in names)]
    )
    if genomes.nunique() < 2:
        return
    table = pd.DataFrame({"genome": genomes, "gene": map(_fold, names), "total": np.abs(totals)})
    table = table.dropna()
    shared = table[table.groupby("gene")["genome"].transform("nunique") > 1]
    sums = shared.groupby("genome")["total"].sum()
    if len(present := sums.index[sums > GENOME_SHARE * sums.sum()]) > 1:
        prefixes = (names[genomes.eq(genome).idxmax()][: len(genome)] for genome in present)
        raise ValueError(
            f"The genes are from several genomes ({listing(prefixes)}), and the cells express more "
            f"than one. Select the cells and genes of one species at a time."
        )


def find_genes(
    adata: AnnData, wanted: Iterable[Sequence[str]], *, rank: np.ndarray | None = None
) -> np.ndarray:
    """The position of each wanted gene, given by one or more names; -1 where it is absent.

    An exact match in `var_names` comes first. Where several columns answer to one name, the one
    with the highest `rank` is taken, so that their order does not matter. No column is taken twice.
    `rank` is each gene's total; with it, features that are not genes are never found.
    """
    order = np.arange(adata.n_vars)[::-1] if rank is None else np.argsort(rank, kind="stable")
    namings = gene_names(adata)
    if rank is not None:
        _refuse_two_genomes(namings[0], rank)
        order = order[~other_features(adata)[order]]
    numbered = all(_are_numbers(names).all() for names in namings)
    positions = order.tolist()
    exact = dict(zip(namings[0][order], positions, strict=True))
    folded: dict[str, int] = {}
    for names in reversed(namings):
        folded.update(zip(map(_fold, names[order]), positions, strict=True))
    folded.pop("", None)

    known, found, taken = synonyms(), [], set()
    for own in wanted:
        # Row numbers in `var_names` mean other genes in another object, so real names come first.
        own = own if numbered else [name for name in own if not str(name).isdigit()] or own
        keys = [_fold(name) for name in own]
        keys += [other for key in keys for other in known.get(key, ())]
        hits = [exact.get(own[0]), *(folded.get(key) for key in keys)]
        found.append(next((hit for hit in hits if hit is not None and hit not in taken), -1))
        taken.add(found[-1])
    return np.array(found, dtype=int)


def require_genes(adata: AnnData, genes: Sequence[str]) -> np.ndarray:
    """The positions of genes that the user named; `KeyError` with near matches if one is absent."""
    distinct = list(dict.fromkeys(genes))
    found = dict(zip(distinct, find_genes(adata, [[gene] for gene in distinct]), strict=True))
    for gene, position in found.items():
        if position < 0:
            raise KeyError(_absence(adata, gene))
    return np.array([found[gene] for gene in genes], dtype=int)


def _absence(adata: AnnData, gene: str) -> str:
    if adata.raw is not None and find_genes(adata.raw, [[gene]])[0] >= 0:
        return (
            f"The gene {gene!r} is only in adata.raw, which cellorbit does not read: it was "
            f"dropped when genes were selected. Keep it in that selection, or mark the variable "
            f"genes without subsetting."
        )
    return f"There is no gene {gene!r}. {suggestion(gene, adata.var_names)}"
