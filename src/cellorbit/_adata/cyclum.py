"""What `tl.cyclum` and `tl.project_cycle` read from an object and write to it."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._core.blocks import Rows
from .._core.circular import TAU, harmonics, wrap
from .._core.regression import indicators
from .columns import listing, obs_column, obs_groups, suggestion
from .genes import find_genes
from .keys import CyclumKeys
from .markers import PROCESSES, marker_table
from .results import read_result

if TYPE_CHECKING:
    from anndata import AnnData

    from .._core.cyclum.model import Cells

PHASES = ("G1", "S", "G2M")
#: When the transcripts of a stage's genes peak, as a share of the cell cycle.
STAGES = {"G1": 0.25, "G1S": 0.45, "S": 0.52, "G2": 0.78, "G2M": 0.85, "M": 0.91, "MG1": 0.98}
MIN_MARKERS = 8
#: A batch of so many cells lacks genes if those that are zero in it are this share of the others'.
ABSENT_CELLS, ABSENT_SHARE = 30, 0.1


def known_peaks(process: str | None, markers: Mapping[str, float | str] | None) -> pd.Series:
    """Peak angles by gene name: the user's, else those of the process, else none."""
    if process is not None and process not in PROCESSES:
        raise ValueError(f"Unknown process {process!r}. {suggestion(process, PROCESSES)}")
    if markers is None:
        return pd.Series(dtype=float) if process is None else marker_table(process)["peak"]
    if not isinstance(markers, Mapping | pd.Series):
        raise TypeError("`markers` maps each gene to its peak angle in radians or to its stage.")
    peaks = {str(gene): _peak(gene, peak, process) for gene, peak in markers.items()}
    return pd.Series(peaks, dtype=float).sort_index().sort_values(kind="stable")


def _peak(gene: Any, peak: Any, process: str | None) -> float:
    if isinstance(peak, Real) and abs(float(peak)) <= TAU + 1e-6:
        return float(wrap(np.array(peak, dtype=float)))
    if isinstance(peak, str) and process == "cell_cycle":
        stage = "".join(filter(str.isalnum, peak)).upper()
        if stage in STAGES:
            return TAU * STAGES[stage]
    stages = f", or one of {', '.join(STAGES)}" if process == "cell_cycle" else ""
    raise ValueError(
        f"The peak of the marker {gene!r} is {peak!r}, but must be an angle in radians, up to "
        f"2π{stages}. For hours of a day, multiply by 2π/24."
    )


def find_markers(
    adata: AnnData, peaks: pd.Series, usable: np.ndarray, rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and peaks of the usable markers; `ValueError` if they cannot fix a circle."""
    positions = find_genes(adata, [[gene] for gene in peaks.index], rank=rank)
    found = (positions >= 0) & usable[positions]
    angles = peaks.to_numpy()[found]
    advice = (
        "Run `tl.cyclum` before selecting variable genes; or, for another species or rhythm, name "
        "its genes with `markers=`; or fit without markers, with `process=None`."
    )
    if found.sum() < MIN_MARKERS:
        raise ValueError(
            f"Only {found.sum()} of the {len(peaks)} marker genes are present and expressed, and "
            f"at least {MIN_MARKERS} are needed. The object's genes are named like "
            f"{listing(adata.var_names[:3])}. {advice}"
        )
    # Peaks that are all alike, or all opposite, span a line and no plane.
    if np.linalg.eigvalsh(harmonics(angles, 1).T @ harmonics(angles, 1))[0] < 1:
        raise ValueError(
            f"The {found.sum()} marker genes found peak at the same or at opposite times, so they "
            f"cannot tell a direction round the circle. {advice}"
        )
    return positions[found], angles


def read_batches(adata: AnnData, batch_key: str | None) -> pd.Categorical:
    """Each cell's batch; one for all without a key."""
    if batch_key is None:
        return pd.Categorical.from_codes(np.zeros(adata.n_obs, dtype=int), ["all"])
    return obs_groups(adata, batch_key)


def measured_everywhere(rows: Rows, batches: pd.Categorical) -> np.ndarray:
    """Which genes no batch lacks. An outer `concat` fills a batch's absent genes with zeros."""
    n = len(batches.categories)
    sums = np.abs(rows.cross(indicators(batches.codes, n).T.tocsr())).T
    others = sums.sum(axis=0) - sums
    lacking = (others * (sums == 0)).sum(axis=1) > ABSENT_SHARE * others.sum(axis=1)
    # In a few cells, many genes are zero by chance.
    return sums[lacking & (np.bincount(batches.codes) >= ABSENT_CELLS)].all(axis=0)


def cell_slots(
    key: str, cells: Cells, totals: np.ndarray | None, *, process: str, report: bool
) -> dict[str, dict[str, Any]]:
    """The `obs` and `obsm` slots for `store`. Unless `report`, no angle and no cycling cell."""
    keys = CyclumKeys(key)
    blank = np.full(len(cells.angle), np.nan)
    codes = cells.phase if report else np.full(len(blank), -1)
    embedding = cells.embedding.copy()
    if not report:
        embedding[:, :2] = np.nan
    return {
        "obs": {
            keys.pseudotime: cells.angle if report else blank,
            keys.sd: cells.sd if report else blank,
            keys.phase: pd.Categorical.from_codes(codes, PHASES)
            if process == "cell_cycle"
            else None,
            keys.cycling: cells.cycling if report else np.zeros(len(blank)),
            keys.size: totals,
        },
        "obsm": {keys.embedding: embedding},
    }


def read_angles(adata: AnnData, key: str) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """A Cyclum result's record, each cell's angle, and whether the cell is called cycling."""
    record, keys = read_result(adata, key, "cyclum"), CyclumKeys(key)
    angle = obs_column(adata, keys.pseudotime, allow_missing=True).to_numpy(dtype=float)
    cycling = obs_column(adata, keys.cycling, allow_missing=True).to_numpy(dtype=float) > 0.5
    return record, angle, cycling & np.isfinite(angle)


def require_angles(record: Mapping[str, Any], angle: np.ndarray) -> None:
    """Raise `ValueError` if no cell has an angle."""
    if not np.isfinite(angle).any():
        raise ValueError(
            "These cells have no angles."
            if record["has_cycle"]
            else f"No cycle was found (p = {record['pvalue']:.2g}), so there are no angles. To get "
            f"the best circle anyway, run `co.tl.cyclum(adata, force=True)`."
        )
