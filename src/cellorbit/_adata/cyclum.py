"""What `tl.cyclum` and `tl.project_cycle` read from an object and write to it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._core.blocks import Rows
from .._core.circular import TAU, harmonics, wrap
from .._core.cyclum.phases import PHASE_STARTS, PHASES, STAGE_STARTS, STAGES, arc_of
from .._core.cyclum.prior import Prior
from .._core.regression import indicators
from . import markers as tables
from .columns import listing, obs_column, obs_groups, suggestion
from .genes import find_genes
from .keys import CyclumKeys
from .markers import PROCESSES, marker_table, synonyms
from .results import read_result

if TYPE_CHECKING:
    from anndata import AnnData

    from .._core.cyclum.model import Positions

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
        for stage, (_, _, share) in STAGES.items():
            if stage.replace("/", "") == "".join(filter(str.isalnum, peak)).upper():
                return TAU * share
    stages = f", or one of {', '.join(STAGES)}" if process == "cell_cycle" else ""
    raise ValueError(
        f"The peak of the marker {gene!r} is {peak!r}, but must be an angle in radians, up to "
        f"2π{stages}. For hours of a day, multiply by 2π/24."
    )


def read_prior(
    adata: AnnData,
    process: str | None,
    markers: Mapping[str, float | str] | None,
    usable: np.ndarray,
    rank: np.ndarray,
) -> Prior | None:
    """The usable markers and what is known of them; `ValueError` if they cannot fix a circle."""
    if process is None and markers is None:
        return None
    peaks = known_peaks(process, markers)
    positions = find_genes(adata, [[gene] for gene in peaks.index], rank=rank)
    found = (positions >= 0) & usable[positions]
    angles = peaks.to_numpy()[found]
    if found.sum() < MIN_MARKERS:
        whose = (
            f"the {len(peaks)} marker genes" if markers is None else f"your {len(peaks)} markers"
        )
        lost = lost_markers(adata, process, markers, int(found.sum()))
        raise ValueError(
            f"Only {found.sum()} of {whose} are present and expressed, and at least {MIN_MARKERS} "
            f"are needed. {lost or _advice(adata)}"
        )
    # Peaks that are all alike, or all opposite, span a line and no plane.
    if np.linalg.eigvalsh(harmonics(angles, 1).T @ harmonics(angles, 1))[0] < 1:
        raise ValueError(
            f"The {found.sum()} marker genes found peak at the same or at opposite times, so they "
            f"cannot tell a direction round the circle. {_advice(adata)}"
        )
    # An angle is taken as the user gives it, but a stage's name says less than the reference does.
    coarse = markers is None or all(isinstance(peak, str) for _, peak in markers.items())
    profiles = None
    if process == "cell_cycle" and coarse:
        profiles = reference_profiles(peaks.index[found], angles)
    return Prior.of(positions[found], angles, profiles, can_rest=process == "cell_cycle")


def reference_profiles(names: Iterable[str], peaks: np.ndarray) -> np.ndarray:
    """(genes, 6) rows of the reference; NaN for a gene that it lacks, or has at another time."""
    symbols = [synonyms().get(str(name).upper(), [""])[0] for name in names]
    profiles = tables.reference().reindex(symbols).to_numpy(dtype=float)
    agrees = (profiles[:, 1:3] * harmonics(peaks, 1)).sum(axis=1) > 0
    return np.where(agrees[:, None], profiles, np.nan)


def _advice(adata: AnnData) -> str:
    return (
        f"The object's genes are named like {listing(adata.var_names[:3])}. For another species or "
        f"rhythm, name its genes with `markers=`; or fit without markers, with `process=None`."
    )


def lost_markers(
    adata: AnnData, process: str | None, markers: Mapping[str, float | str] | None, n_found: int
) -> str:
    """A sentence that says so if a selection of genes has dropped most markers; else empty."""
    names = [[gene] for gene in known_peaks(process, markers).index]
    in_raw = 0 if adata.raw is None else int((find_genes(adata.raw, names) >= 0).sum())
    if in_raw >= max(2 * n_found, MIN_MARKERS):
        return (
            f"The markers were lost when genes were selected: {n_found} are left, and adata.raw "
            f"has {in_raw}. Run `co.tl.cyclum` before that step, or on `adata.raw.to_adata()`."
        )
    if 0 < n_found < len(names) / 4:
        return (
            f"Only {n_found} of the {len(names)} markers are among the {adata.n_vars} genes. If "
            f"genes were selected, run `co.tl.cyclum` before that step."
        )
    return ""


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
    key: str,
    cells: Positions,
    totals: np.ndarray | None,
    *,
    phases: pd.DataFrame | None,
    report: bool,
) -> dict[str, dict[str, Any]]:
    """The `obs` and `obsm` slots for `store`. Unless `report`, no angle and no cycling cell.

    `phases` has the `start` of each phase, for the cell cycle.
    """
    keys, embedding = CyclumKeys(key), cells.embedding.copy()
    angle = np.where(report, cells.angle, np.nan)
    if not report:
        embedding[:, :2] = np.nan
    obs = {
        keys.pseudotime: angle,
        keys.sd: np.where(report, cells.sd, np.nan),
        keys.phase: None,
        keys.stage: None,
        keys.cycling: cells.cycling * report,
        keys.size: totals,
    }
    if phases is not None:
        starts = phases["start"].to_numpy(dtype=float)
        # A saved model has its own boundaries, and the stages lie within those.
        within = np.interp(STAGE_STARTS, [*PHASE_STARTS, TAU], [*starts, TAU])
        stage = np.where(cells.cycling > 0.5, arc_of(angle, within) + 1, 0)
        obs[keys.phase] = pd.Categorical.from_codes(arc_of(angle, starts), PHASES)
        obs[keys.stage] = pd.Categorical.from_codes(
            np.where(np.isnan(angle), -1, stage), ["G0", *STAGES], ordered=True
        )
    return {"obs": obs, "obsm": {keys.embedding: embedding}}


def phase_table(process: str) -> pd.DataFrame | None:
    """The `start` and `end` of each phase in radians, if the process has phases."""
    table = pd.DataFrame({"start": PHASE_STARTS, "end": [*PHASE_STARTS[1:], TAU]}, list(PHASES))
    return table if process == "cell_cycle" else None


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
            else f"No cycle was found: {record.get('reason', 'the test was not passed')}. So there "
            f"are no angles. To get the best circle anyway, run `co.tl.cyclum(adata, force=True)`."
        )
