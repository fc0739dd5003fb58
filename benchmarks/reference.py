"""Build the table of how the markers behave round the cell cycle and at rest.

    python benchmarks/reference.py   # writes src/cellorbit/_adata/reference.csv

It starts from a cosine at each marker's published peak. Each round fits all the data sets with the
table as the prior, and takes the mean of the fitted profiles for the next table. None of the sets
has a known stage or phase, and no label is read.
"""

from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import scanpy as sc
from _common import load

import cellorbit as co
from cellorbit._adata import markers
from cellorbit._adata.genes import find_genes
from cellorbit._core.cyclum import prior

SOURCES = {
    "pancreas_739": "Bastidas-Ponce et al. 2019, Development 146:dev173849",
    "tricycle_neurosphere": "Zheng et al. 2022, Genome Biology 23:41",
    "mixology_celseq2_3lines": "Tian et al. 2019, Nature Methods 16:479",
    "neurogenesis": "Paun et al. 2023, Genes & Development 37:218",
    "intestine": "Yan et al. 2017, as analysed by Moor et al. 2018, Cell 175:1156",
    "trapnell_myoblast": "Trapnell et al. 2014, Nature Biotechnology 32:381",
}
SIZE_FACTORS = {"tricycle_neurosphere": "total_umis"}
N_ROUNDS = 4
#: While the table is being learned, a data set may lie further from it than in a user's fit.
LOOSE_SD = (1.5, 0.3, 0.3, 0.15, 0.15, 1.0)
#: A set says nothing of rest with a smaller share of resting cells.
LEAST_RESTING = 0.2


@contextmanager
def using(table):
    """Fit with this table in place of the package's."""
    with patch.object(markers, "reference", lambda: table):
        yield


def profiles(name, symbols):
    """(markers, 6) in one data set; NaN for what it cannot tell."""
    adata = load(name)
    co.tl.cyclum(adata, size_factors=SIZE_FACTORS.get(name), force=True)
    model = adata.uns["cyclum"]["model"]
    fitted = model["weights"]["markers"]["profile"].astype(float)
    if (adata.obs["cyclum_cycling"] < 0.5).mean() < LEAST_RESTING:
        fitted[:, -1] = np.nan
    rows = pd.Index(model["genes"][: len(fitted), 0]).get_indexer(adata.var_names)
    columns = find_genes(adata, [[symbol] for symbol in symbols])
    rows = np.where(columns < 0, -1, rows[columns])
    return np.where(rows[:, None] < 0, np.nan, fitted[rows])


def build_start():
    """A table that knows nothing, so that the fit guesses from the published peaks."""
    return pd.DataFrame(np.nan, markers.marker_table("cell_cycle").index, prior.PROFILE)


@cache
def build(without=None):
    """The table from all the sources, or from all but one."""
    peaks = markers.marker_table("cell_cycle")["peak"]
    table = build_start()
    for _ in range(N_ROUNDS):
        with using(table), patch.object(prior, "REFERENCE_SD", LOOSE_SD):
            found = np.stack([profiles(name, peaks.index) for name in SOURCES if name != without])
        # Sets differ in their overall level, and each lacks other genes.
        level = np.nanmean(found[..., 0] - np.nanmean(found[..., 0], axis=0), axis=1)
        found[..., 0] -= level[:, None] - level.mean()
        mean = np.nanmean(found, axis=0)
        # Turn the circle so that the markers peak, on average, when they are known to.
        first, second = mean[:, 1] + 1j * mean[:, 2], mean[:, 3] + 1j * mean[:, 4]
        turn = np.exp(1j * np.angle(np.nansum(np.exp(1j * peaks.to_numpy()) * first.conj())))
        first, second = first * turn, second * turn**2
        mean[:, 1:5] = np.c_[first.real, first.imag, second.real, second.imag]
        table = pd.DataFrame(mean, peaks.index, prior.PROFILE).dropna().round(2)
    return table


@contextmanager
def left_out(name):
    """Fit with a reference that this data set did not go into."""
    with using(build(name) if name in SOURCES else markers.reference()):
        yield


if __name__ == "__main__":
    sc.settings.verbosity = 0
    credit = "".join(f"# {paper}\n" for paper in SOURCES.values())
    text = f"# Built by benchmarks/reference.py from the data of:\n{credit}{build().to_csv()}"
    Path(markers.__file__).with_name("reference.csv").write_text(text, encoding="utf-8")
