"""Expression, state and velocity as row blocks, checked and on a known scale."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

import numpy as np
from scipy import sparse

from .. import _log
from .._core.blocks import Block, Rows, SideJob, entries, with_entries
from .._core.lowrank import reciprocal
from .._core.memory import require_memory
from .columns import if_present, listing, obs_column, require_key
from .features import other_features

if TYPE_CHECKING:
    from anndata import AnnData

Scale = Literal["auto", "linear", "log"]

#: No logarithm of expression is larger: it is the log2 of a billion.
LARGEST_LOG = 30.0
#: Cell totals that vary less than this, relatively, were made equal and not logged.
EQUAL_TOTALS = 1e-4


def stored_x(adata: AnnData) -> Any:
    """`X`; that of a backed object as a Dask array, where it can be read by rows."""
    on_disk = adata.isbacked and not adata.is_view
    if on_disk and getattr(adata.X, "format", "csr") == "csr" and find_spec("dask") is not None:
        from anndata.experimental import read_elem_lazy

        # Saving closes the file, so a lazy layer must reopen it by name.
        return read_elem_lazy(adata.file["X"])
    return adata.X


def read_matrix(adata: AnnData, layer: str | None = None) -> Rows:
    """`X` or a layer, as it is. `.raw` is never read."""
    if layer is not None:
        require_key(layer, adata.layers, "adata.layers")
    matrix = stored_x(adata) if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError("adata.X is empty. Name the layer that holds the expression with `layer`.")
    if getattr(matrix, "format", "csr") != "csr":
        if not sparse.issparse(matrix):
            require_memory(
                24 * matrix.group["data"].shape[0],
                "Reading cells from a matrix that is stored by gene (CSC)",
                "Save it as CSR (`adata.X = adata.X.tocsr()`), which is read a block at a time.",
            )
            matrix = matrix.to_memory()
        matrix = matrix.tocsr()
    if sparse.issparse(matrix):
        # A plain matrix over the same arrays: slices of anndata's view classes are slow.
        matrix = sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    return Rows(matrix, track=_log.progress)


def read_gene_matrix(adata: AnnData, layer: str | None = None) -> Rows:
    """`X` or a layer, with zeros for the features that are not genes, such as antibodies."""
    return read_matrix(adata, layer).blanked(other_features(adata))


@dataclass(frozen=True)
class Survey:
    """What one pass over a matrix tells of it."""

    cell_totals: np.ndarray
    #: Number of non-zero entries in each cell.
    detected: np.ndarray
    gene_totals: np.ndarray
    #: Each gene's lowest value, or 0 if that is lower: what "not expressed" looks like.
    floor: np.ndarray
    largest: float
    integer: bool

    @classmethod
    def of(cls, rows: Rows, job: SideJob | None = None) -> Survey:
        """Survey a matrix. A gene with NaN or infinite values has a total that is not finite."""
        totals, detected, merged = [], [], None
        for part in rows.map_beside(cls._of_block, job):
            totals.append(part.cell_totals)
            detected.append(part.detected)
            merged = part if merged is None else merged._merge(part)
        assert merged is not None
        return cls(
            np.concatenate(totals),
            np.concatenate(detected),
            merged.gene_totals,
            merged.floor,
            merged.largest,
            merged.integer,
        )

    @classmethod
    def _of_block(cls, block: Block) -> Survey:
        values = entries(block)
        n_cells, n_genes = block.shape
        floor = np.zeros(n_genes, dtype=np.float32)
        with np.errstate(invalid="ignore"):
            if values.min(initial=0) < 0:
                lowest = block.min(axis=0)
                floor = np.minimum(floor, lowest.toarray()[0] if sparse.issparse(block) else lowest)
            ones = np.ones(n_genes, dtype=np.float32)
            return cls(
                (block @ ones).astype(float),
                with_entries(block, (values != 0).astype(np.float32)) @ ones,
                (np.ones(n_cells, dtype=np.float32) @ block).astype(float),
                floor,
                float(values.max(initial=0)),
                bool((values == np.rint(values)).all()),
            )

    def _merge(self, other: Survey) -> Survey:
        with np.errstate(invalid="ignore"):
            gene_totals = self.gene_totals + other.gene_totals
        return Survey(
            other.cell_totals,
            other.detected,
            gene_totals,
            np.minimum(self.floor, other.floor),
            max(self.largest, other.largest),
            self.integer and other.integer,
        )

    @property
    def expressed(self) -> np.ndarray:
        """Which genes are not zero in every cell."""
        return (self.gene_totals != 0) | (self.floor < 0)

    def follows(self, totals: np.ndarray | None) -> TypeGuard[np.ndarray]:
        """Whether these can be the cells' totals over more genes, with no normalising since."""
        if totals is None or not (totals[(seen := self.cell_totals > 0)] > 0).all():
            return False
        now = np.log(self.cell_totals[seen])
        return self.integer or bool((now - np.log(totals[seen])).var() <= now.var() + EQUAL_TOTALS)

    def guess_scale(self) -> Literal["linear", "log"]:
        """Counts, TPM and normalised values are linear; the rest is logged, and perhaps scaled."""
        if self.floor.min() < 0:
            return "log"
        totals = self.cell_totals[self.cell_totals > 0]
        equal = len(totals) > 1 and totals.std() < EQUAL_TOTALS * totals.mean()
        return "linear" if self.integer or equal or self.largest > LARGEST_LOG else "log"


def survey_finite(
    adata: AnnData, rows: Rows, layer: str | None, job: SideJob | None = None
) -> Survey:
    """Survey all genes of `X` or a layer; `ValueError`, naming genes, for NaN or infinity."""
    if 0 in adata.shape:
        raise ValueError(f"The object is empty: {adata.n_obs} cells x {adata.n_vars} genes.")
    survey = Survey.of(rows, job)
    if (bad := ~np.isfinite(survey.gene_totals)).any():
        where = "adata.X" if layer is None else f"adata.layers[{layer!r}]"
        raise ValueError(
            f"{where} has NaN or infinite values in {bad.sum()} genes: "
            f"{listing(adata.var_names[bad])}. Drop those genes, or fill the values in."
        )
    return survey


@dataclass(frozen=True)
class Expression:
    """Log expression of all genes, and how it was arrived at."""

    rows: Rows
    survey: Survey
    #: `layer`, `input_scale`, `size_factors` and `target_size`, for a result's `params`.
    params: dict[str, Any]
    #: The cells' totals, if they were normalised by those.
    totals: np.ndarray | None

    @property
    def scale(self) -> str:
        """What the values are, in words."""
        if self.params["input_scale"] == "linear":
            return f"log1p of expression normalised to {self.params['target_size']:.6g} a cell"
        return "the input's own " + ("scaled values" if self.survey.floor.min() < 0 else "logs")


def read_expression(
    adata: AnnData,
    *,
    layer: str | None = None,
    input_scale: Scale = "auto",
    size_factors: str | None = None,
    target_size: float | None = None,
    earlier_totals: np.ndarray | None = None,
    job: SideJob | None = None,
) -> Expression:
    """Log expression: linear input is brought to one size (by default the median) and logged.

    `earlier_totals` are from before genes were dropped, and are used if they still fit the cells.
    The `job` is done on the stored values, in the same pass as their survey.
    """
    if input_scale not in {"auto", "linear", "log"}:
        raise ValueError(f"`input_scale` is 'auto', 'linear' or 'log', not {input_scale!r}.")
    rows = read_gene_matrix(adata, layer)
    sizes = None if size_factors is None else obs_column(adata, size_factors).to_numpy(dtype=float)
    survey = survey_finite(adata, rows, layer, job)
    if survey.largest == 0 and survey.floor.min() == 0:
        raise ValueError("The expression is zero everywhere.")
    scale = survey.guess_scale() if input_scale == "auto" else input_scale
    if scale == "linear":
        if survey.floor.min() < 0:
            raise ValueError("The expression has negative values, so it cannot be 'linear'.")
        if sizes is None:
            sizes = earlier_totals if survey.follows(earlier_totals) else survey.cell_totals
        if not np.isfinite(sizes).all() or (sizes[survey.detected > 0] <= 0).any():
            raise ValueError(f"Size factors in adata.obs[{size_factors!r}] must be positive.")
        target_size = target_size or float(np.median(sizes[sizes > 0]))
        rows = rows.logged(target_size * reciprocal(sizes))
    params: dict[str, Any] = {"layer": layer, "input_scale": scale}
    if scale != survey.guess_scale():
        # Later steps guess again, as users log in between, unless guessing is known to fail.
        params["stated_scale"] = scale
    if scale == "linear":
        params |= {"size_factors": size_factors, "target_size": target_size}
    totals = sizes if scale == "linear" and size_factors is None else None
    return Expression(rows, survey, params, totals)


def reread_expression(
    adata: AnnData, params: Mapping[str, Any], layer: str | None = None
) -> Expression:
    """Log expression from where an earlier fit read it, on the scale that it has now.

    Users normalise and select genes between the steps, so the fit's scale may no longer hold.
    A `layer` is read instead, on its own terms.
    """
    if layer is not None:
        return read_expression(adata, layer=layer)
    totals = None
    if (column := if_present(params.get("totals_key"), adata.obs.columns)) is not None:
        totals = obs_column(adata, column, allow_missing=True).to_numpy(dtype=float)
    return read_expression(
        adata,
        layer=params.get("layer"),
        input_scale=params.get("stated_scale", "auto"),
        size_factors=if_present(params.get("size_factors"), adata.obs.columns),
        earlier_totals=totals,
    )
