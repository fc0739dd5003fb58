"""Results that earlier releases saved still open, plot, project and feed the later tools.

`data/format_1.h5ad` holds every tool's result as release 0.1.0 saved it, on `simulate_trajectory`.
"""

from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest
from cycle_data import angles, degrees_apart

import cellorbit as co
from cellorbit._adata.migrations import FORMAT_VERSION
from cellorbit._adata.results import read_result

FILE = Path(__file__).parent / "data" / "format_1.h5ad"
TOOLS = {
    "cyclum": "cyclum",
    "cycle_removed": "remove_cycle",
    "compare_cycle": "compare_cycle",
    "cpvgti": "cpvgti",
    "rank_path_genes": "rank_path_genes",
}
PLOTS = [
    "cyclum",
    "cycle_genes",
    "cycle_heatmap",
    "cycle_dimensions",
    "remove_cycle",
    "cpvgti",
    "population_graph",
    "gene_trends",
    "path_heatmap",
]


@pytest.fixture
def released():
    return ad.read_h5ad(FILE)


@pytest.mark.parametrize("key", TOOLS)
def test_every_record_opens_whole_and_is_migrated_in_memory_only(released, key):
    stored = set(released.uns[key])
    record = read_result(released, key, TOOLS[key])
    assert record["format_version"] == FORMAT_VERSION
    assert record["id"] == released.uns[key]["id"]
    assert released.uns[key]["format_version"] == 1
    assert set(released.uns[key]) == stored


@pytest.mark.parametrize(
    "table", ["cycle_genes", "cycle_comparison", "path_genes", "population_graph"]
)
def test_every_table_is_read_also_after_saving_again(released, reload, table):
    read = getattr(co.get, table)
    assert len(read(released)) == len(read(reload(released))) > 0


@pytest.mark.parametrize("plot", PLOTS)
def test_every_plot_is_drawn(released, plot):
    plt.close("all")
    getattr(co.pl, plot)(released, show=False)
    assert any(ax.has_data() for ax in plt.gcf().axes)
    plt.close("all")


def test_the_model_gives_its_own_cells_their_stored_angles(released):
    cells = ad.AnnData(released.X.copy(), var=released.var[[]])
    co.tl.project_cycle(cells, released)
    assert np.nanmean(degrees_apart(angles(cells), angles(released))) < 3


def test_each_stored_result_feeds_the_next_tool(released):
    co.tl.rank_path_genes(released)
    co.tl.compare_cycle(released, "group", sample_key="sample")
    assert len(co.get.path_genes(released))
    assert len(co.get.cycle_comparison(released))
    for _ in ("the stored correction", "a new correction from the stored cycle"):
        co.tl.cpvgti(released, vkey="velocity_cycle_removed", groupby="clusters")
        assert {"Glia", "Neuron"} <= set(released.uns["cpvgti"]["paths"]["end"])
        co.tl.remove_cycle(released)
