"""Fates, progression and genes along paths, as values of each sample that can be compared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .between_samples import LEVEL, Design, compare_samples, gene_prior
from .blocks import Rows
from .cell_sums import sum_cells
from .lowrank import reciprocal
from .regression import indicators

#: A path is cut into stretches of equal length, in which genes are tested. Cells are compared
#: only with others at the same step of a stretch, so that a stall changes no gene.
N_STRETCHES, STEPS_PER_STRETCH = 5, 6
N_STEPS = N_STRETCHES * STEPS_PER_STRETCH
#: The stretches, then the whole path, as shares of its length.
STARTS = np.r_[np.arange(N_STRETCHES), 0] / N_STRETCHES
ENDS = np.r_[np.arange(N_STRETCHES) + 1, N_STRETCHES] / N_STRETCHES
#: The fewest cells with which a sample takes part in a stretch.
MIN_CELLS = 3
#: A gene is tested in a stretch if its expression there is spread over at least so many cells.
MIN_EXPRESSING = 8
#: A sample with so many cells in a stretch has half the weight of a large one.
HALF_WEIGHT_CELLS = 20
#: A sample's overall level in a stretch is its median over this many of the best-measured genes.
N_SCALING_GENES = 200
#: Added to both sides of a fold change, as a share of their mean, so that it stays finite.
PSEUDO_LEVEL = 0.005
CLEAR_PVAL = 0.001


def forks(on_path: np.ndarray, end: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each tree with several ends, the cells that have passed the last branch before each.

    Parameters
    ----------
    on_path
        (cells, open paths): whether the cell is on the path.
    end
        (open paths,) codes, equal for paths that converge on one end.

    Yields
    ------
    The position of the first path to each of a tree's ends, and a (cells, ends) mask.
    """
    overlap = on_path.T.astype(np.float32) @ on_path
    n_trees, tree = connected_components((overlap > 0) | (end[:, None] == end))
    for paths in (np.flatnonzero(tree == own) for own in range(n_trees)):
        paths = np.sort(paths[np.unique(end[paths], return_index=True)[1]])
        reaches = on_path @ (end[:, None] == end[paths])
        committed = reaches & (reaches.sum(axis=1, keepdims=True) == 1)
        if len(paths) > 1 and committed.any():
            yield paths, committed


@dataclass(frozen=True)
class PathSums:
    """One path's linear expression, summed over cells."""

    #: (samples, steps) numbers of cells.
    n_cells: np.ndarray
    #: (samples, stretches, genes).
    by_sample: np.ndarray
    #: (groups, steps, genes): the expression, and its square.
    by_group: np.ndarray
    squares: np.ndarray


def sum_paths(
    rows: Rows, log_base: float, positions: np.ndarray, sample: np.ndarray, design: Design
) -> Iterator[PathSums]:
    """Each path's sums, from one pass over `rows` of log1p expression.

    `positions` is (cells, paths), from 0 at a path's start to 1 at its end, and NaN off it.
    """
    n_paths, n_samples, n_genes = positions.shape[1], len(design.group), rows.shape[1]
    shapes = (n_paths, n_samples, N_STRETCHES), (n_paths, design.n_groups, N_STEPS)
    cell, path = np.nonzero(np.isfinite(positions))
    step = np.minimum((positions[cell, path] * N_STEPS).astype(int), N_STEPS - 1)
    places = (
        (path, sample[cell], step // STEPS_PER_STRETCH),
        (path, design.group[sample[cell]], step),
    )
    members = [
        sparse.csr_matrix(
            (np.ones(len(cell), np.float32), (cell, np.ravel_multi_index(place, shape))),
            (len(sample), np.prod(shape)),
        )
        for place, shape in zip(places, shapes, strict=True)
    ]
    # Counts that would only be logged on the way in are read as they are.
    base = None if rows.log else log_base
    totals = sum_cells(replace(rows, log=False), [*members, members[1]], (1, 1, 2), base)
    n_cells = np.zeros((n_paths, n_samples, N_STEPS))
    np.add.at(n_cells, (path, sample[cell], step), 1)
    arrays = [
        total.reshape(*shape, n_genes)
        for total, shape in zip(totals, (*shapes, shapes[1]), strict=True)
    ]
    return map(PathSums, n_cells, *arrays)


@dataclass(frozen=True)
class Levels:
    """The samples' expression in one stretch, relative to that of all cells at the same steps."""

    #: (samples,) and (genes,): which have cells enough. The other arrays are of those alone.
    samples: np.ndarray
    genes: np.ndarray
    #: (samples, genes), with the variances from the sampling of cells.
    values: np.ndarray
    noise: np.ndarray
    #: (samples,).
    weights: np.ndarray
    #: (genes,) mean linear expression.
    mean: np.ndarray

    @property
    def offset(self) -> np.ndarray:
        """(genes,) what is added to a level before its log is taken: twice the noise's size."""
        return 2 * np.sqrt(self.noise.sum(axis=0) / max(len(self.noise), 1))

    def logs(self, design: Design) -> np.ndarray:
        """The values on a log scale, as a higher level scatters more. Its slope at 1 is 1.

        Each is linear about its group's mean, since the log of a noisy value would be biased.
        """
        means = design.means(self.values, self.weights)[design.group]
        shifted = means.clip(min=0) + self.offset
        return (1 + self.offset) * (np.log(shifted) + (self.values - means) / shifted)


def relative_levels(sums: PathSums, design: Design) -> Iterator[Levels]:
    """The levels in each stretch, and then over the whole path.

    They are means of linear expression, which unlike means of logs do not change with depth.
    """
    by_group = indicators(design.group, design.n_groups) @ sums.n_cells
    per_cell = reciprocal(by_group.sum(axis=0))[:, None]
    curve = sums.by_group.sum(axis=0) * per_cell
    errors = (sums.squares - 2 * curve * sums.by_group + by_group[..., None] * curve**2).clip(min=0)
    pooled, own = errors.sum(axis=0) * per_cell, errors * reciprocal(by_group)[..., None]
    for start, end in np.rint(np.c_[STARTS, ENDS] * N_STRETCHES).astype(int):
        steps = slice(start * STEPS_PER_STRETCH, end * STEPS_PER_STRETCH)
        n_cells, observed = sums.n_cells[:, steps], sums.by_sample[:, start:end].sum(axis=1)
        total = observed.sum(axis=0)
        expressing = total**2 * reciprocal(sums.squares[:, steps].sum(axis=(0, 1)))
        genes, expected = expressing >= MIN_EXPRESSING, n_cells @ curve[steps]

        # When one abundant gene rises, normalising by the total lowers all the others.
        best = np.argsort(-expressing, kind="stable")[
            : np.clip(genes.sum() // 2, 1, N_SCALING_GENES)
        ]
        size = np.median(observed[:, best] * reciprocal(expected[:, best]), axis=1)
        samples = (n_cells.sum(axis=1) >= MIN_CELLS) & (size > 0)
        # A shallow group is noisier than the rest. Where it has no count of a gene, its own cells
        # do not show that, but the noise of counting is there all the same.
        noise = n_cells @ pooled[steps]
        for group in range(design.n_groups):
            its = design.group == group
            count = _one_count(observed[its].sum(axis=0), errors[group, steps].sum(axis=0), total)
            noise[its] = np.max(
                [noise[its], n_cells[its] @ own[group, steps], count * expected[its]], axis=0
            )

        kept, n = np.ix_(samples, genes), n_cells.sum(axis=1)[samples]
        mean = total[genes] / max(n_cells.sum(), 1)
        unit = np.outer(n, mean)
        values = 1 + (observed[kept] / size[samples, None] - expected[kept]) / unit
        yield Levels(
            samples, genes, values, noise[kept] / unit**2, n / (n + HALF_WEIGHT_CELLS), mean
        )


def _one_count(sums: np.ndarray, errors: np.ndarray, overall: np.ndarray) -> float:
    """What one count is worth after normalising: the variance over the mean of the weaker genes.

    The arrays are (genes,): a group's expression and squared errors, and all cells' expression.
    """
    (seen,) = np.nonzero(sums > 0)
    weaker = seen[np.argsort(overall[seen], kind="stable")[: len(seen) // 2]]
    return float(np.median(errors[weaker] / sums[weaker])) if len(weaker) else 0.0


def compare_genes(sums: PathSums, design: Design) -> Iterator[dict[str, np.ndarray]]:
    """For each group but the reference, (genes,) columns on the stretch where a gene differs most.

    They are `stretch` (a position in `STARTS`), `mean`, `log2_fold_change` with its interval from
    `lower` to `upper`, and `pval`, which is Simes's combination of all stretches' p-values; and
    (genes, samples) `levels`. A gene with too few cells in every stretch has NaN.
    """
    stretches = list(relative_levels(sums, design))
    designs = [design.only(own.samples) for own in stretches]
    tests = [
        compare_samples(own.logs(part), own.noise, part, weights=own.weights, prior=gene_prior)
        for own, part in zip(stretches, designs, strict=True)
    ]
    n_genes = sums.by_group.shape[2]
    pvals = np.full((design.n_groups, len(stretches), n_genes), np.nan)
    for index, (own, test) in enumerate(zip(stretches, tests, strict=True)):
        pvals[:, index, own.genes] = test.pval

    for group in design.others:
        n_tests = np.isfinite(pvals[group]).sum(axis=0)
        ranks = np.arange(1, len(stretches) + 1)[:, None]
        combined = np.fmin.reduce(np.sort(pvals[group], axis=0) * n_tests / ranks, axis=0)
        # The whole path says least about where, so it yields to a stretch that is clear by itself.
        rivals = np.nan_to_num(pvals[group], nan=2)
        rivals[-1, rivals[:-1].min(axis=0) < CLEAR_PVAL] = 2
        chosen = np.where(n_tests > 0, rivals.argmin(axis=0), N_STRETCHES)
        mean, change, lower, upper = np.full((4, n_genes), np.nan)
        levels = np.full((n_genes, len(design.group)), np.nan, dtype=np.float32)
        for index, (own, test) in enumerate(zip(stretches, tests, strict=True)):
            genes, features = own.genes & (chosen == index), chosen[own.genes] == index
            values, effect = own.values[:, features], test.effect[group, features]
            middle = designs[index].means(values, own.weights)[[group, design.reference]].mean(0)
            # Bonferroni's level, as the stretch was picked for its difference.
            margin = test.margin(group, features, 1 - (1 - LEVEL) / len(stretches))
            change[genes], lower[genes], upper[genes] = (
                _log2_fold_change(effect + side * margin, middle, own.offset[features])
                for side in (0, -1, 1)
            )
            mean[genes], levels[np.ix_(genes, own.samples)] = own.mean[features], values.T
        yield {
            "stretch": chosen,
            "mean": mean,
            "log2_fold_change": change,
            "lower": lower,
            "upper": upper,
            "pval": combined,
            "levels": levels,
        }


def _log2_fold_change(effect: np.ndarray, middle: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Of two levels to either side of a middle, whose `Levels.logs` differ by this effect."""
    half = (middle + offset) * np.tanh(effect / (1 + offset) / 2)
    half = np.clip(half / np.maximum(middle, PSEUDO_LEVEL), -1, 1)
    return np.log2((1 + half + PSEUDO_LEVEL) / (1 - half + PSEUDO_LEVEL))
