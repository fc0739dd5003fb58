"""A CPvGTI fit as the tables and warnings that `tl.cpvgti` stores."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from .._adata.columns import listing
from .._core.cpvgti.fit import Trajectories
from .._core.cpvgti.geometry import group_means
from .._core.cpvgti.support import DIRECTION_SCORE

LOW_SUPPORT = 0.5
#: The share of resamples with a further path from which the user is told of it.
OVERLOOKED = 1 / 3
MOST_LOOPS = 2


def tables(
    fit: Trajectories, groups: pd.Categorical | None, roots: list[str], ends: list[str]
) -> dict[str, Any]:
    """The entries of `uns`. `roots` and `ends` are the names that the user gave."""
    graph, placed = fit.graph, fit.cells.population >= 0
    population = fit.cells.population[placed]
    ids = np.array([str(number) for number in range(len(graph))], dtype=object)
    labels = ids if groups is None else _majority(groups[placed], population, ids)
    paths = _paths(fit, labels, groups, roots, ends)
    source, target = np.nonzero(graph.linked)
    routes = [path.route for path in fit.paths]
    return {
        "paths": paths,
        "routes": pd.DataFrame(
            {
                "path": np.repeat(paths.index.to_numpy(), [len(route) for route in routes]),
                "step": np.concatenate([np.arange(len(route)) for route in routes]),
                "population": ids[np.concatenate(routes)],
            }
        ),
        "populations": pd.DataFrame(
            {
                "n_cells": np.bincount(population, minlength=len(ids)),
                "pseudotime": group_means(fit.cells.pseudotime[placed], population, len(ids)),
                "label": labels,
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
        "kernel": asdict(fit.kernel),
        "mixture_converged": fit.mixture_converged,
        "has_direction": fit.has_direction,
        "velocity_pvalue": fit.velocity_pvalue,
    }


def _majority(groups: pd.Categorical, population: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each population's commonest group, or its ID if none of its cells has one."""
    known = groups.codes >= 0
    counts = np.zeros((len(ids), len(groups.categories) + 1))
    np.add.at(counts, (population[known], groups.codes[known]), 1)
    names = np.array([*groups.categories, ""], dtype=object)
    return np.where(counts.any(axis=1), names[counts.argmax(axis=1)], ids)


def _paths(
    fit: Trajectories,
    labels: np.ndarray,
    groups: pd.Categorical | None,
    roots: list[str],
    ends: list[str],
) -> pd.DataFrame:
    def name(node: int, given: list[str], place: int) -> str:
        # A rare type that the user named may be outnumbered in its own population.
        is_group = place >= 0 and groups is not None and given[place] in groups.categories
        return given[place] if is_group else labels[node]

    rows = []
    for path in fit.paths:
        start = name(path.route[0], roots, path.root_name)
        end = start if path.loop else name(path.route[-1], ends, path.end_name)
        if groups is None:
            label = "Loop" if path.loop else "Lineage"
        elif path.loop:
            sizes = pd.Series(fit.graph.counts[path.route]).groupby(labels[path.route]).sum()
            label = f"{sizes.idxmax()} loop"
        else:
            label = f"{start} → {end}"
        rows.append((label, start, end, path.loop))
    ids = pd.Index([f"path_{number}" for number in range(len(rows))], dtype=object)
    table = pd.DataFrame(rows, index=ids, columns=["label", "start", "end", "loop"])
    number = (table.groupby("label").cumcount() + 1).astype(str)
    table["label"] = table["label"].mask(
        table["label"].duplicated(keep=False), table["label"] + " " + number
    )
    return table.assign(
        n_cells=np.isfinite(fit.cells.path_times).sum(axis=0),
        support=fit.support,
        velocity_agreement=fit.agreement,
    )


def cautions(
    fit: Trajectories, paths: pd.DataFrame, *, told: bool, time_key: str | None
) -> list[str]:
    """What the user must know before relying on the paths. `told`: roots or ends were named."""
    messages = []
    if time_key is not None and not fit.used_time:
        messages.append(
            f"adata.obs[{time_key!r}] does not differ between the populations, so it was not used."
        )
    if not fit.has_direction:
        guided = told or fit.used_time
        messages.append(
            f"The velocity does not depend on the cells' state (p = {fit.velocity_pvalue:.2g}), so "
            f"it says nothing about direction, and no loop can be found. "
            + (
                "The direction of the paths rests on your arguments alone."
                if guided
                else "The roots and the direction of the paths are guesses: give `root` or "
                "`time_key`, or estimate the velocity again."
            )
        )
    elif (against := fit.score < -DIRECTION_SCORE).any():
        cause = " It conflicts with `root`, `terminals` or `time_key`, which were followed."
        messages.append(
            f"The velocity runs against {listing(paths['label'][against])}."
            + (cause if told or fit.used_time else "")
        )
    if fit.has_direction and (weak := fit.support < LOW_SUPPORT).any():
        messages.append(
            f"Most resamples do not find {listing(paths['label'][weak])}, or not the direction: "
            f"see `support`."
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
    return messages
