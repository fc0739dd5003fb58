"""`tl.cpvgti`: lineages and loops from RNA velocity."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from .. import _log
from .._adata.columns import obs_column, obs_groups, suggestion
from .._adata.keys import CpvgtiKeys, CyclumKeys
from .._adata.results import check_key, read_result, store
from .._adata.velocity import lineage_genes, read_velocity
from .._core.cpvgti.fit import fit_trajectories
from .._core.cpvgti.graph import Settings
from .._core.cpvgti.populations import MIN_POPULATION_CELLS
from .._core.cpvgti.space import SKETCH_CELLS, embed
from .._core.threads import serial_blas
from ._cpvgti_tables import cautions, tables

if TYPE_CHECKING:
    from anndata import AnnData

#: Floyd-Warshall is cubic in the populations, and runs several times in each resample.
MOST_POPULATIONS = 500
#: Beyond this, the weights of eq. 28 span more than floating point can add up.
LARGEST_SCALING = 10


@serial_blas()
def cpvgti(
    adata: AnnData,
    *,
    vkey: str = "velocity",
    xkey: str | None = None,
    groupby: str | None = None,
    root: str | Sequence[str] | None = None,
    terminals: str | Sequence[str] | None = None,
    time_key: str | None = None,
    n_populations: int | Literal["auto"] = "auto",
    n_neighbors: int = Settings.n_neighbors,
    scaling: float = Settings.scaling,
    distance_weight: float = Settings.distance_weight,
    cycle_key: str | None = "cyclum",
    key_added: str = "cpvgti",
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> AnnData | None:
    r"""Find lineages and loops from RNA velocity, and order the cells along them (CPvGTI).

    A Gaussian mixture groups the cells into populations, a Gaussian process gives each a velocity,
    and the paths are shortest routes in their neighbour graph, whose edges weigh

    .. math:: e_{sq} = \lambda [1 - \cos(v_s, x_q - x_s) + \beta d_{sq} / d_{max}]^\lambda

    The roots, the ends and the number of paths are found from the data. Read each path's
    ``support`` before you rely on it.

    Parameters
    ----------
    adata
        An object with a velocity layer, as from ``scv.tl.velocity``. It needs no neighbour graph
        or embedding. The layers may be dense, sparse or Dask arrays.
    vkey
        The velocity layer; ``"velocity_cycle_removed"`` after :func:`remove_cycle`.
    xkey
        The layer of which that is the velocity, in linear units. By default the one that belongs
        with `vkey`: ``"Ms_cycle_removed"``, or the first of ``"Ms"``, ``"M_s"`` and ``"spliced"``.
        Counts that are not yet means over neighbours are averaged inside.
    groupby
        An ``obs`` column of cell types, to name the paths after. It never changes the result.
    root
        Where the paths start: one or more groups of `groupby`, or cell names.
    terminals
        Where the open paths end, likewise. Cells on other branches are then on no path. A
        connected part of the data in which no root, or no terminal, is named finds its own.
    time_key
        An ``obs`` column of sampling times, numbers or ordered categories. They outweigh the
        velocity in choosing the roots.
    n_populations
        How many populations to split the cells into; ``"auto"`` is one for 15 cells, up to 100.
        Those with fewer than four cells are dissolved.
    n_neighbors
        The paper's k: how many nearest populations each may be linked to.
    scaling
        The paper's λ. Higher values make routes avoid any long or ill-aligned step.
    distance_weight
        The paper's β. Higher values make routes follow the cells more, and the velocity less.
    cycle_key
        The key of a :func:`cyclum` result. If the object has one, its cycle is tried as a loop,
        and kept if the velocity goes round it. Not used with a cycle-free velocity, or if `None`.
    key_added
        The prefix of the slots written.
    rng
        Seed or generator.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    The copy if `copy`, else `None`. These slots are written:

    ``obs["cpvgti_pseudotime"]``
        In [0, 1] within each connected part, rising from the roots. It is level on a loop that
        feeds other paths, and goes once round any other loop. Only a cell whose state is all zeros
        has NaN, here and in the other slots.
    ``obs["cpvgti_population"]``, ``obs["cpvgti_path"]``
        The cell's population, and its most likely path.
    ``obsm["cpvgti_paths"]``
        Cells x paths: time in [0, 1] along each, NaN off it. A trunk cell is on every path that
        shares the trunk.
    ``obsm["cpvgti_fates"]``
        Cells x open paths: probabilities that sum to 1; NaN in a connected part that has only
        loops. Absent if there is no open path.
    ``uns["cpvgti"]``
        ``paths``, by path ID: ``label``, ``start``, ``end``, ``loop``, ``n_cells``, ``support``
        (the share of resamples that find the path and its direction) and ``velocity_agreement``
        (the mean cosine of the velocity along it). ``routes``: ``path``, ``step``, ``population``.
        ``populations``, by ID: ``n_cells``, ``pseudotime``, ``label``, ``part``, with their
        ``centers`` and ``velocities`` in principal components. ``edges``: ``source``, ``target``,
        ``weight``, ``cosine``, ``probability``. ``has_direction`` and ``velocity_pvalue``: whether
        the velocity depends on the state at all. ``warnings``: what was logged, such as conflicts
        with the velocity. ``kernel``, ``mixture_converged`` and ``params``.

    Examples
    --------
    >>> co.tl.cpvgti(adata, groupby="clusters")  # doctest: +SKIP
    >>> adata.uns["cpvgti"]["paths"]  # doctest: +SKIP
    """
    started = _log.info("finding paths with CPvGTI")
    keys = CpvgtiKeys(key_added)
    check_key(adata, key_added, "cpvgti")
    _check_numbers(adata.n_obs, n_populations, n_neighbors, scaling, distance_weight)
    groups = None if groupby is None else obs_groups(adata, groupby, allow_missing=True)
    roots = _named_cells(adata, groups, root, "root")
    ends = _named_cells(adata, groups, terminals, "terminals")
    if both := roots.keys() & ends.keys():
        raise ValueError(f"{min(both)!r} cannot be both a root and a terminal.")
    time = None if time_key is None else _time_ranks(adata, time_key)
    layers = read_velocity(adata, vkey, xkey)

    cycle_free = layers.removal_key is not None or layers.xkey.endswith("cycle_removed")
    phase = None if cycle_free or cycle_key is None else _cycle_phase(adata, cycle_key)
    used = (layers.removal_key, None if phase is None else cycle_key)
    sources = {key: adata.uns[key]["id"] for key in used if key is not None}

    generator = np.random.default_rng(rng)
    kept = lineage_genes(adata, layers)
    cells = embed(
        layers.state.select(kept),
        layers.velocity.select(kept),
        genes=layers.usable[kept],
        factors=layers.factors,
        order=np.argsort(pd.util.hash_array(np.asarray(adata.obs_names, object)), kind="stable"),
        rng=generator,
    )
    fit = fit_trajectories(
        replace(cells, roots=(*roots.values(),), ends=(*ends.values(),), time=time, phase=phase),
        Settings(int(n_neighbors), float(scaling), float(distance_weight)),
        n_populations=None if n_populations == "auto" else int(n_populations),
        smoothed=layers.smoothed,
        rng=generator,
    )

    result = tables(fit, groups, list(roots), list(ends))
    result["warnings"] = cautions(fit, result["paths"], told=bool(roots or ends), time_key=time_key)
    result["params"] = {
        "vkey": vkey,
        "xkey": layers.xkey,
        "groupby": groupby,
        "root": list(roots) or None,
        "terminals": list(ends) or None,
        "time_key": time_key,
        "n_populations": n_populations,
        "n_neighbors": n_neighbors,
        "scaling": scaling,
        "distance_weight": distance_weight,
        "cycle_key": used[1],
        "rng": rng,
    }
    ids = pd.Index(result["paths"].index, dtype=object)
    open_ids = ids[~result["paths"]["loop"].to_numpy()]
    placed, names = fit.cells, adata.obs_names
    fates = pd.DataFrame(placed.fates, names, open_ids) if len(open_ids) else None
    changed = store(
        adata,
        key_added,
        "cpvgti",
        result,
        obs={
            keys.pseudotime: placed.pseudotime,
            keys.population: pd.Categorical.from_codes(
                placed.population, result["populations"].index
            ),
            keys.path: pd.Categorical.from_codes(placed.best_path, ids),
        },
        obsm={keys.paths: pd.DataFrame(placed.path_times, names, ids), keys.fates: fates},
        sources=sources,
        copy=copy,
    )
    for message in result["warnings"]:
        _log.warning(message)
    _log.info(
        f"    found {', '.join(result['paths']['label'])}; added obs[{keys.pseudotime!r}], "
        f"obs[{keys.population!r}], obs[{keys.path!r}], obsm[{keys.paths!r}], "
        + ("" if fates is None else f"obsm[{keys.fates!r}], ")
        + f"uns[{key_added!r}]",
        since=started,
    )
    return changed


def _check_numbers(
    n_cells: int, n_populations: object, n_neighbors: object, scaling: float, distance_weight: float
) -> None:
    most = min(min(n_cells, SKETCH_CELLS) // MIN_POPULATION_CELLS, MOST_POPULATIONS)
    if n_populations != "auto" and not (
        isinstance(n_populations, Integral) and 2 <= int(n_populations) <= most
    ):
        raise ValueError(
            f"`n_populations` must be 'auto' or, for {n_cells} cells, an integer from 2 to {most}: "
            f"got {n_populations!r}."
        )
    if not (isinstance(n_neighbors, Integral) and int(n_neighbors) >= 1):
        raise ValueError(f"`n_neighbors` must be a positive integer: got {n_neighbors!r}.")
    if not (isinstance(scaling, Real) and 0 < scaling <= LARGEST_SCALING):
        raise ValueError(
            f"`scaling` must be above 0 and at most {LARGEST_SCALING}: got {scaling!r}."
        )
    if not (isinstance(distance_weight, Real) and 0 <= distance_weight < np.inf):
        raise ValueError(f"`distance_weight` must be 0 or more: got {distance_weight!r}.")


def _named_cells(
    adata: AnnData, groups: pd.Categorical | None, names: str | Sequence[str] | None, argument: str
) -> dict[str, np.ndarray]:
    """For each name, the cells of that group, or else the cell of that name."""
    masks = {}
    for name in map(str, [] if names is None else np.atleast_1d(names)):
        if groups is not None and name in groups.categories:
            masks[name] = np.asarray(groups == name)
        elif name in adata.obs_names:
            masks[name] = np.asarray(adata.obs_names == name)
        elif groups is None:
            raise KeyError(
                f"{name!r} in `{argument}` is not the name of a cell. To name a cell type, pass "
                f"its column as `groupby`."
            )
        else:
            raise KeyError(
                f"{name!r} in `{argument}` is neither a group nor a cell. "
                f"{suggestion(name, groups.categories)}"
            )
    return masks


def _time_ranks(adata: AnnData, time_key: str) -> np.ndarray:
    """The rank of each cell's sampling time, so that uneven spacing does not matter."""
    column = obs_column(adata, time_key)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        column = column.cat.codes
    try:
        return rankdata(pd.to_numeric(np.asarray(column)))
    except (TypeError, ValueError):
        raise ValueError(
            f"adata.obs[{time_key!r}] must hold numbers or ordered categories, to say which time "
            f"comes first: use `pd.Categorical(values, categories=[...], ordered=True)`."
        ) from None


def _cycle_phase(adata: AnnData, key: str) -> np.ndarray | None:
    """`exp(iθ)` of the cells that a Cyclum fit, if any, calls cycling; 0 for the rest."""
    keys = CyclumKeys(key)
    if key == "cyclum" and not (key in adata.uns and keys.pseudotime in adata.obs.columns):
        return None
    if not read_result(adata, key, "cyclum")["has_cycle"]:
        return None
    angle, cycling = (
        obs_column(adata, name, allow_missing=True).to_numpy(dtype=float)
        for name in (keys.pseudotime, keys.cycling)
    )
    return np.exp(1j * np.nan_to_num(angle)) * (np.isfinite(angle) & (cycling > 0.5))
