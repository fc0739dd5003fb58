"""`tl.cpvgti`: lineages and loops from RNA velocity."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from .. import _log
from .._adata.columns import obs_column, obs_groups, suggestion
from .._adata.keys import CpvgtiKeys, CyclumKeys
from .._adata.lineage_layers import read_lineage_input
from .._adata.results import check_key, read_result, store
from .._core.cpvgti.fit import fit_trajectories
from .._core.cpvgti.graph import Settings
from .._core.cpvgti.populations import MIN_POPULATION_CELLS
from .._core.cpvgti.space import SKETCH_CELLS, embed
from .._core.threads import serial_blas
from ._cpvgti_tables import cautions, name_paths, tables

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
    vkey: str | None = "velocity",
    xkey: str | None = None,
    use_rep: str | None = None,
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
    r"""Find lineages and loops, and order the cells along them (CPvGTI).

    A Gaussian mixture groups the cells into populations, and a Gaussian process gives each a
    velocity. Populations are linked where real cells bridge them, and the paths are shortest routes
    in that graph, whose edges weigh

    .. math:: e_{sq} = \lambda [1 - \cos(v_s, x_q - x_s) + \beta d_{sq} / d_{max}]^\lambda

    The roots, the ends and the number of paths are found from the data. Doublets, strays and
    isolated cell types are on no path. Read each path's ``support`` before you rely on it.

    Parameters
    ----------
    adata
        An object with a velocity layer from scvelo or dynamo, or with expression alone. It needs no
        neighbour graph or embedding. The layers may be dense, sparse or Dask arrays.
    vkey
        The velocity layer; ``"velocity_cycle_removed"`` after :func:`remove_cycle`. With `None`,
        the direction comes from `root` or `time_key`, and no loop can be found.
    xkey
        The layer of which that is the velocity, in linear units. By default the one that belongs
        with `vkey`, such as ``"Ms"``, ``"Ms_cycle_removed"`` or ``"spliced"``. With ``vkey=None``,
        the layer of expression, as counts or logs; by default ``X``. Its ``highly_variable`` genes
        are used, or else the 1,000 most variable. Values that are not yet means over neighbours
        are averaged inside.
    use_rep
        An ``obsm`` embedding to use as the state, such as Harmony's or scVI's for several samples.
        The velocity is carried into it.
    groupby
        An ``obs`` column of cell types, to name the paths after and number them by name. It does
        not change which paths are found.
    root
        Where the paths start: one or more groups of `groupby`, or cell names.
    terminals
        Where the open paths end, likewise. Cells on other branches are then on no path. A
        connected part of the data in which no terminal is named finds its own, and so for roots if
        there is a velocity.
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
        feeds other paths, and goes once round any other loop. A cell that is on no lineage has NaN,
        here and in the slots of paths and fates.
    ``obs["cpvgti_population"]``
        The cell's population.
    ``obs["cpvgti_path"]``, ``obs["cpvgti_lineage"]``
        The ID and the label of the cell's loop, or else of its most probable fate.
    ``obsm["cpvgti_paths"]``
        Cells x paths: time in [0, 1] along each, NaN off it. A trunk cell is on every path that
        shares the trunk.
    ``obsm["cpvgti_fates"]``
        Cells x open paths: probabilities that sum to 1; NaN in a connected part that has only
        loops. Absent if there is no open path. :func:`cellorbit.get.fates` gives it with labels.
    ``uns["cpvgti"]``
        ``paths``, by path ID, with no rows if there is no path: ``label``, ``start``, ``end``,
        ``loop``, ``n_cells``, ``support`` (the share of resamples that find the path, with genes
        that agree on its direction), ``velocity_agreement`` (the mean cosine of the velocity along
        it) and ``gene_agreement`` (the genes' consensus, in standard errors). ``routes``: ``path``,
        ``step``, ``population``. ``populations``, by ID: ``n_cells``, ``pseudotime``, ``label``,
        ``part`` (-1 off all lineages), with their ``centers`` and ``velocities`` in principal
        components. ``edges``: ``source``, ``target``, ``weight``, ``cosine``, ``probability``.
        ``has_direction`` and ``velocity_pvalue``: whether the genes agree on any path.
        ``n_cells_off``: how many cells are on no lineage. ``warnings``: what was logged, such as
        conflicts with the velocity. ``kernel``, ``mixture_converged`` and ``params``.

    Examples
    --------
    With a velocity, ``co.tl.cpvgti(adata, groupby="clusters")`` is enough. Without one:

    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> adata.uns["cpvgti"]["paths"].query("support >= 0.5")["label"].tolist()
    ['Progenitor → Glia', 'Progenitor → Neuron']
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
    if vkey is None and not roots and time is None:
        raise ValueError(
            "Without a velocity, nothing says which way the cells move. Name where they start "
            "with `root`, or give their sampling times with `time_key`."
        )
    source = read_lineage_input(adata, vkey, xkey, use_rep)

    cycle_free = source.removal_key is not None or str(source.xkey).endswith("cycle_removed")
    no_loops = cycle_free or vkey is None
    phase = None if no_loops or cycle_key is None else _cycle_phase(adata, cycle_key)
    used = (source.removal_key, None if phase is None else cycle_key)
    sources = {key: adata.uns[key]["id"] for key in used if key is not None}

    cells, sketch = embed(
        source.layers,
        np.argsort(pd.util.hash_array(np.asarray(adata.obs_names, object)), kind="stable"),
        roots=(*roots.values(),),
        ends=(*ends.values(),),
        time=time,
        phase=phase,
    )
    fit = fit_trajectories(
        cells,
        sketch,
        Settings(int(n_neighbors), float(scaling), float(distance_weight)),
        n_populations=None if n_populations == "auto" else int(n_populations),
        rng=np.random.default_rng(rng),
    )

    fit, paths = name_paths(fit, cells.state, groups, list(roots), list(ends))
    result = tables(fit, paths, groups)
    result["warnings"] = cautions(
        fit, paths, groups, named=roots | ends, time_key=time_key, time=time
    )
    result["params"] = {
        "vkey": source.vkey,
        "xkey": source.xkey,
        "use_rep": use_rep,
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
    labels = pd.Index(result["paths"]["label"].to_numpy(), dtype=object)
    is_open = ~result["paths"]["loop"].to_numpy()
    placed, names = fit.cells, adata.obs_names
    fates = pd.DataFrame(placed.fates[:, is_open], names, ids[is_open]) if is_open.any() else None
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
            keys.lineage: pd.Categorical.from_codes(placed.best_path, labels),
        },
        obsm={keys.paths: pd.DataFrame(placed.path_times, names, ids), keys.fates: fates},
        sources=sources,
        copy=copy,
    )
    for message in result["warnings"]:
        _log.warning(message)
    _log.info(
        f"    found {', '.join(labels) or 'no path'}, with {result['n_cells_off']} cells on no "
        f"lineage; added obs[{keys.pseudotime!r}], "
        f"obs[{keys.population!r}], obs[{keys.path!r}], obs[{keys.lineage!r}], "
        f"obsm[{keys.paths!r}], "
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
