"""The genes that a plot shows when the user names none."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._adata.gene_values import log_expression
from .._adata.genes import require_genes
from .._adata.keys import CyclumKeys
from .._adata.matrices import Survey, read_matrix
from .._adata.path_cells import from_each_population
from .._adata.velocity import velocity_genes
from .._core.blocks import Rows, dense, spread_out
from .._core.circular import TAU
from .._core.trends import score_genes
from ._cycle import cycle_genes
from ._paths import Paths, best_first, path_genes

if TYPE_CHECKING:
    from anndata import AnnData

#: Without a stored ranking, genes are chosen on about this many cells. Their curves come from all.
SCORED = 5000
#: The stretches of the cycle, or of a path, that take turns to contribute a gene.
N_STRETCHES = 8


def rhythmic_genes(
    adata: AnnData,
    key: str,
    record: Mapping[str, Any],
    angle: np.ndarray,
    expression: Rows,
    n: int,
    least: int = 1,
) -> list[str]:
    """From `least` to `n` rhythmic genes with peaks all round the cycle, in the order of those.

    `angle` is NaN for a cell that does not cycle.
    """
    _require_some(n)
    cells = spread_out(np.flatnonzero(np.isfinite(angle)), SCORED, angle)
    sample = Rows(expression.take(cells))
    if CyclumKeys(key).peak in record["slots"].get("var", []):
        table = cycle_genes(adata, key=key).dropna(subset="peak")
    else:
        # A projected cycle has no scores of its own.
        scores = score_genes(sample, angle[cells, None] / TAU, [True])
        columns = {"r2": scores.r2, "qval": scores.qval, "peak": TAU * scores.peak}
        table = pd.DataFrame({name: own[0] for name, own in columns.items()}, adata.var_names)
        table = table.fillna({"peak": 0}).sort_values("qval", kind="stable")
    table = table.iloc[: min(_n_with_trend(table, least), 2 * n + 150)]
    # By `r2` alone, housekeeping genes that barely move, but have little noise, would come first.
    values = sample.source[:, require_genes(adata, list(table.index))]
    strength = table["r2"].to_numpy() * dense(values).std(axis=0)
    table = table.iloc[np.argsort(-strength, kind="stable")[: 2 * n + 30]]
    chosen = table.iloc[_spread_by_peak(table["peak"].to_numpy() / TAU, n)]
    return list(chosen.sort_values("peak").index)


def marker_genes(adata: AnnData, key: str, paths: Paths, layer: str | None, n: int) -> list[str]:
    """`n` genes, from each path in turn: its markers, or else those that change most along it."""
    scores = _path_scores(adata, key, paths, layer).groupby("path", sort=False)
    turns = zip_longest(*(_cascade(table, n, n) for _, table in scores))
    return list(dict.fromkeys(gene for turn in turns for gene in turn if gene is not None))[:n]


def cascade_genes(
    adata: AnnData, key: str, paths: Paths, layer: str | None, n: int
) -> dict[str, list[str]]:
    """For each path, up to `n` genes: a few markers, and the clearest of each stretch of it."""
    _require_some(n)
    scores = _path_scores(adata, key, paths, layer).groupby("path", sort=False)
    return {path: _cascade(table, n, n // 4) for path, table in scores}


def _require_some(n_genes: int) -> None:
    if n_genes < 1:
        raise ValueError(f"`n_genes` must be at least 1, not {n_genes}.")


def _n_with_trend(scores: pd.DataFrame, least: int) -> int:
    """How many genes to show. Scaled to its own range, noise would look like a trend too."""
    return max(int((scores["qval"] < 0.05).sum()), least)


def _spread_by_peak(peaks: np.ndarray, n: int) -> np.ndarray:
    """Which `n` of some genes, best first, to show: in turn the best left in each stretch of time.

    `peaks` are in [0, 1]. The very best genes tend to peak together, and would show one thing.
    """
    stretch = np.minimum(peaks * N_STRETCHES, N_STRETCHES - 1).astype(int)
    turn = [(stretch[:index] == own).sum() for index, own in enumerate(stretch)]
    return np.argsort(turn, kind="stable")[:n]


def _path_scores(adata: AnnData, key: str, paths: Paths, layer: str | None) -> pd.DataFrame:
    """The genes of these paths, best first: as stored for this fit, or else scored now."""
    stored = adata.uns.get("rank_path_genes")
    fit = stored.get("sources", {}).get(key) if isinstance(stored, Mapping) else None
    if fit is not None and np.asarray(fit).item() == paths.record["id"]:
        table = path_genes(adata, paths=paths.ids)
    else:
        every, cells = Paths.read(adata, key), from_each_population(adata, key, SCORED)
        sample = Rows(log_expression(adata).take(cells))
        scores = score_genes(sample, every.times[cells], every.loops)
        table = best_first(pd.DataFrame(scores.columns(every.ids, adata.var_names)), paths.ids)
    if layer is not None:
        survey = Survey.of(read_matrix(adata, layer))
        usable = np.isfinite(survey.gene_totals) & survey.expressed & velocity_genes(adata, layer)
        table = table[table["gene"].isin(adata.var_names[usable])]
    if table.empty:
        raise ValueError("These paths have too few cells, or no gene has values, for a trend.")
    return table


def _cascade(scores: pd.DataFrame, n: int, n_markers: int) -> list[str]:
    """Up to so many of a path's own markers, then the clearest genes of each stretch of it."""
    scores = scores.drop_duplicates("gene")
    markers = scores[scores["specificity"] > 0].iloc[:n_markers]
    rest = scores.drop(markers.index).nlargest(N_STRETCHES * n, "r2")
    # Noise is let in only to fill a panel a gene, where it shows for what it is.
    rest = rest.iloc[: _n_with_trend(rest, n if n_markers == n else 1)]
    chosen = _spread_by_peak(rest["peak"].to_numpy(), n - len(markers))
    return [*markers["gene"], *rest["gene"].iloc[chosen]]
