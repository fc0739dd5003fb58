"""The conditions, samples and pairs of an experiment, and the tables of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _log
from .._core.between_samples import Design, compare_samples
from .._core.regression import q_values
from .columns import listing, obs_groups, require_key

if TYPE_CHECKING:
    from anndata import AnnData

#: The bins in which each sample's cells are counted, round the cycle or along a path.
N_BINS = 60


@dataclass(frozen=True)
class Experiment:
    """The samples of an object. A donor that appears in several conditions is a sample of each."""

    design: Design
    groups: pd.Index
    #: (cells,) each cell's sample, as a row of `samples`.
    sample: np.ndarray
    #: A row for each sample: its `sample`, `group` and, in a paired design, `pair`.
    samples: pd.DataFrame
    #: Whether every row of the object is a replicate, as in bulk data. Each group is then one
    #: "sample", whose rows are independent.
    bulk: bool
    params: dict[str, Any]

    @classmethod
    def read(
        cls,
        adata: AnnData,
        groupby: str,
        sample_key: str | None,
        reference: str | None,
        pair_key: str | None,
    ) -> Experiment:
        """From columns of `obs`. Without `sample_key`, each pair has one sample in each group."""
        groups = obs_groups(adata, groupby)
        names = groups.categories
        if len(names) < 2:
            raise ValueError(
                f"adata.obs[{groupby!r}] has one group only, so nothing can be compared."
            )
        if reference is None:
            reference = names[0]
            _log.info(f"    the reference is {reference!r}, the first category of {groupby!r}")
        require_key(reference := str(reference), names, f"adata.obs[{groupby!r}]")

        samples = obs_groups(adata, sample_key or pair_key or groupby)
        bulk = sample_key is not None and len(samples.categories) == adata.n_obs
        samples = obs_groups(adata, pair_key or groupby) if bulk else samples
        bulk = bulk and pair_key is None
        combined = groups.codes.astype(np.int64) * adata.n_obs + samples.codes.astype(np.int64)
        _, first, sample = np.unique(combined, return_index=True, return_inverse=True)
        table = pd.DataFrame({"sample": samples[first], "group": groups[first]}).astype(object)
        pair = np.zeros(len(first), dtype=int)
        if pair_key is not None:
            pairs = obs_groups(adata, pair_key)
            pair, table["pair"] = pairs.codes[first], np.asarray(pairs[first], dtype=object)
            if (split := pairs.codes != pair[sample]).any():
                raise ValueError(
                    f"A sample must lie in one pair, but {listing(samples[split].unique())} have "
                    f"several values of adata.obs[{pair_key!r}]."
                )
        design = Design(groups.codes[first].astype(int), pair, len(names), names.get_loc(reference))
        params = {"groupby": groupby, "sample_key": sample_key, "pair_key": pair_key}
        experiment = cls(design, names, sample, table, bulk, params | {"reference": reference})
        if len(apart := names[np.isnan(experiment._blank_test()[0])]):
            raise ValueError(
                f"No value of adata.obs[{pair_key!r}] links {listing(apart)} to {reference!r}. "
                f"`pair_key` names what samples of different groups share, such as a donor."
            )
        return experiment

    def _blank_test(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's effect and p-value on constant data: NaN if the design cannot give them."""
        ones = np.ones((len(self.samples), 1))
        found = compare_samples(ones, ones, self.design)
        return found.effect[:, 0], found.pval[:, 0]

    def cautions(self) -> list[str]:
        """Why some groups get no p-values, if they do not."""
        others = self.design.others
        untested = self.groups[others[np.isnan(self._blank_test()[1][others])]]
        if self.bulk or untested.empty:
            return []
        if self.params["sample_key"] is None and self.params["pair_key"] is None:
            return [
                "Without replicates the differences are not tested: cells of one sample are not "
                "independent. Name the samples with `sample_key`."
            ]
        kind = "samples" if self.params["pair_key"] is None else "paired samples"
        return [
            f"There are no p-values for {listing(untested)} against {self.params['reference']!r}. "
            f"A test needs two {kind} in each group, as one cannot show how samples vary."
        ]

    def by_sample(self, features: pd.DataFrame, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """A long table of (samples, features) arrays; `features` has a row that names each."""
        return long_table(self.samples, features, columns)

    def by_group(
        self, features: pd.DataFrame, n_cells: np.ndarray, columns: Mapping[str, np.ndarray]
    ) -> pd.DataFrame:
        """A long table of (groups, features) arrays, with the numbers behind them and q-values.

        `n_cells` is (samples, features). All the table's p-values are adjusted together.
        """
        member = (self.design.group == np.arange(len(self.groups))[:, None]).astype(int)
        counts = {"n_samples": member @ (n_cells > 0), "n_cells": member @ n_cells.astype(int)}
        table = long_table(pd.DataFrame({"group": self.groups}), features, counts | dict(columns))
        return table.assign(qval=q_values(table["pval"].to_numpy()))


def long_table(
    rows: pd.DataFrame, features: pd.DataFrame, columns: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Every row with every feature, and the entries of some (rows, features) arrays."""
    table = rows.merge(features, how="cross")
    return table.assign(**{name: np.ravel(values) for name, values in columns.items()})
