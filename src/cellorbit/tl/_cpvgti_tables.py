"""A CPvGTI fit as the tables and warnings that `tl.cpvgti` stores."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from .._adata.columns import listing
from .._core.cpvgti.fit import Trajectories
from .._core.cpvgti.genes import CHANCE_SCORE, WHOLE_SCORE, direction_pvalue

LOW_SUPPORT = 0.5
#: The share of resamples with a further path from which the user is told of it.
OVERLOOKED = 1 / 3
#: The pseudotime's rank correlation with sampling times below which they do not bear it out.
LEAST_RISE = 0.3
MOST_LOOPS = 2
#: The share of cells on no lineage from which it is a warning, and not just a note.
MANY_CELLS = 0.01


def name_paths(
    fit: Trajectories,
    state: np.ndarray,
    groups: pd.Categorical | None,
    roots: list[str],
    ends: list[str],
) -> tuple[Trajectories, pd.DataFrame]:
    """The fit with its paths sorted by name, loops first, and their table.

    `roots` and `ends` are the names that the user gave.
    """

    def name(path: int, node: int, given: list[str], place: int) -> str:
        if groups is None:
            return str(node)
        # A rare type that the user named may be outnumbered where it is.
        if place >= 0 and given[place] in groups.categories:
            return given[place]
        return _commonest(groups[fit.cells_at(state, path, node)], str(node))

    rows = []
    for number, path in enumerate(fit.paths):
        start = name(number, path.route[0], roots, path.root_name)
        end = start if path.loop else name(number, path.route[-1], ends, path.end_name)
        if groups is None:
            label = "Loop" if path.loop else "Lineage"
        elif path.loop:
            label = (
                f"{_commonest(groups[np.isfinite(fit.cells.path_times[:, number])], start)} loop"
            )
        else:
            label = f"{start} → {end}"
        rows.append((label, start, end, path.loop))
    order = sorted(range(len(rows)), key=lambda number: (not rows[number][3], rows[number][0]))
    fit, rows = fit.reordered(np.array(order, dtype=int)), [rows[number] for number in order]

    labels = [row[0] for row in rows]
    numbered = [
        f"{label} {labels[:place].count(label) + 1}" if labels.count(label) > 1 else label
        for place, label in enumerate(labels)
    ]
    ids = pd.Index([f"path_{number}" for number in range(len(rows))], dtype=object)
    table = pd.DataFrame(rows, ids, ["label", "start", "end", "loop"], dtype=object)
    return fit, table.astype({"loop": bool}).assign(
        label=pd.Series(numbered, ids, dtype=object),
        n_cells=np.isfinite(fit.cells.path_times).sum(axis=0),
        support=fit.support,
        velocity_agreement=np.nan if fit.kernel is None else fit.cosine,
        gene_agreement=np.nan if fit.kernel is None else fit.consensus,
    )


def _commonest(groups: pd.Categorical, default: str) -> str:
    counts = groups.value_counts()
    return str(counts.idxmax()) if counts.any() else default


def tables(fit: Trajectories, paths: pd.DataFrame, groups: pd.Categorical | None) -> dict[str, Any]:
    """The entries of `uns`."""
    graph, placed = fit.graph, fit.cells.population >= 0
    population = fit.cells.population[placed]
    ids = np.array([str(number) for number in range(len(graph))], dtype=object)
    source, target = np.nonzero(graph.linked)
    lengths = [len(path.route) for path in fit.paths]
    time = pd.Series(fit.cells.pseudotime[placed]).groupby(population).mean()
    return {
        "paths": paths,
        "routes": pd.DataFrame(
            {
                "path": np.repeat(paths.index.to_numpy(), lengths),
                "step": np.array([step for length in lengths for step in range(length)], int),
                "population": ids[[node for path in fit.paths for node in path.route]],
            }
        ),
        "populations": pd.DataFrame(
            {
                "n_cells": np.bincount(population, minlength=len(ids)),
                "pseudotime": time.reindex(range(len(ids))).to_numpy(),
                "label": ids if groups is None else _majority(groups[placed], population, ids),
                "part": fit.part,
            },
            index=pd.Index(ids, dtype=object),
        ),
        "edges": pd.DataFrame(
            {
                "source": ids[source],
                "target": ids[target],
                "weight": graph.weight[source, target],
                "cosine": graph.cosine[source, target],
                "probability": fit.cells.transitions[source, target],
            }
        ),
        "centers": graph.centers,
        "velocities": fit.velocities,
        "kernel": None if fit.kernel is None else asdict(fit.kernel),
        "mixture_converged": fit.mixture_converged,
        "has_direction": _has_direction(fit),
        "velocity_pvalue": direction_pvalue(fit.consensus, len(graph)),
        "n_cells_off": int(np.isnan(fit.cells.pseudotime).sum()),
    }


def _has_direction(fit: Trajectories) -> bool:
    """Whether the genes' velocities agree on a direction along some path, either way."""
    return bool((np.abs(fit.consensus) > WHOLE_SCORE).any())


def _majority(groups: pd.Categorical, population: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each population's commonest group, or its ID if none of its cells has one."""
    known = groups.codes >= 0
    counts = np.zeros((len(ids), len(groups.categories) + 1))
    np.add.at(counts, (population[known], groups.codes[known]), 1)
    names = np.array([*groups.categories, ""], dtype=object)
    return np.where(counts.any(axis=1), names[counts.argmax(axis=1)], ids)


def cautions(
    fit: Trajectories,
    paths: pd.DataFrame,
    groups: pd.Categorical | None,
    *,
    named: dict[str, np.ndarray],
    time_key: str | None,
    time: np.ndarray | None,
) -> list[str]:
    """What the user must know before relying on the paths. `named`: the roots' and ends' cells."""
    messages = []
    if time_key is not None and not fit.used_time:
        messages.append(
            f"adata.obs[{time_key!r}] does not differ between the populations, so it was not used."
        )
    if not fit.paths:
        cause = "The cells are one type, or several types with no cells in transit between them."
        if fit.kernel is None and not (named or fit.used_time):
            cause = "Nothing gives a direction: name a `root`."
        return [*messages, f"There is no path, and no cell has a pseudotime. {cause}"]
    messages += _direction_cautions(fit, paths, guided=bool(named) or fit.used_time)
    if fit.used_time:
        rise = pd.Series(fit.cells.pseudotime).corr(pd.Series(time), method="spearman")
        if rise < LEAST_RISE:
            messages.append(
                f"The pseudotime hardly rises with adata.obs[{time_key!r}] (Spearman {rise:.2f}): "
                f"the cells differ more in something else, such as their type or quality."
            )
    if fit.more_loops >= OVERLOOKED:
        messages.append(f"{fit.more_loops:.0%} of the resamples find a loop that is not reported.")
    if fit.more_lineages >= OVERLOOKED:
        messages.append(
            f"{fit.more_lineages:.0%} of the resamples find more lineages than are reported. If "
            f"you miss one, name its end in `terminals` or its start in `root`."
        )
    if (n_loops := paths["loop"].sum()) > MOST_LOOPS:
        messages.append(
            f"There are {n_loops} loops, as when cells keep dividing while they differentiate. To "
            f"see their lineages, run `co.tl.remove_cycle` and use its velocity as `vkey`."
        )
    if (n_parts := fit.part.max() + 1) > 1:
        messages.append(
            f"The cells fall into {n_parts} disconnected parts. Each has its own pseudotime, which "
            f"cannot be compared with another's."
        )
    if n_empty := (fit.cells.population < 0).sum():
        messages.append(f"{n_empty} cells have a state of all zeros, and were given no pseudotime.")
    off = np.isnan(fit.cells.pseudotime) & (fit.cells.population >= 0)
    if missed := [name for name, cells in named.items() if off[cells].all()]:
        messages.append(f"No cells link {listing(missed)} to a lineage, so no path goes there.")
    if off.mean() >= MANY_CELLS:
        whole = []
        if groups is not None:
            whole = list(groups.categories[2 * groups[off].value_counts() > groups.value_counts()])
        messages.append(
            f"{off.sum()} cells are on no lineage, and have no path or pseudotime: they are "
            f"doublets, strays, or types that no cells link to the paths."
            + (f" That includes most of {listing(whole)}." if whole else "")
        )
    return messages


def _direction_cautions(fit: Trajectories, paths: pd.DataFrame, *, guided: bool) -> list[str]:
    messages, has_velocity = [], fit.kernel is not None
    against = fit.consensus < -CHANCE_SCORE
    if has_velocity and not (_has_direction(fit) or (guided and against.any())):
        messages.append(
            "The genes' velocities do not agree on any path, so the velocity says nothing about "
            "direction. "
            + (
                "The direction of the paths rests on your arguments alone."
                if guided
                else "The roots and the direction of the paths are guesses: give `root` or "
                "`time_key`, or estimate the velocity again."
            )
        )
        if not guided:
            return messages
    if against.any():
        cause = " It conflicts with `root`, `terminals` or `time_key`, which were followed."
        messages.append(
            f"The velocity runs against {listing(paths['label'][against])}." + cause * guided
        )
    if (weak := fit.support < LOW_SUPPORT).any():
        messages.append(
            f"Do not rely on {listing(paths['label'][weak])}: most resamples of the cells do not "
            f"find the path, or the genes do not agree on its direction. See `support`."
        )
    return messages
