"""The accuracy that the docs state, on real data."""

import anndata as ad
import measures
import numpy as np
import pytest
from cycle_data import angles, array, degrees_apart

import cellorbit as co

ENDOCRINE = ["Alpha", "Beta", "Delta", "Epsilon", "Pre-endocrine"]


def test_sorted_cells_are_ordered_and_lose_their_stage(real):
    rows = []
    for adata in map(real.load, real.SORTED):
        co.tl.cyclum(adata)
        co.tl.remove_cycle(adata)
        stage = adata.obs["stage"].astype(str)
        order = measures.arc_accuracy(angles(adata), stage)
        left = measures.neighbour_agreement(adata.layers["cycle_removed"], stage)
        rows.append([order, (adata.obs["cyclum_phase"].astype(str) == stage).mean(), left])
    order, phase, left = np.transpose(rows)
    assert (order > [0.645, 0.77, 0.82, 0.76]).all()
    assert order.mean() > 0.84
    assert phase.mean() > 0.7
    assert left.mean() < 0.2


@pytest.mark.parametrize(
    ("name", "batch_key", "hours"), [("liver", None, 1), ("12tissues", "tissue", 1.2)]
)
def test_the_clock_tells_the_time(real, name, batch_key, hours):
    adata = real.load(f"circadian_wang_{name}_bulk")
    co.tl.cyclum(adata, process="circadian", batch_key=batch_key)
    assert degrees_apart(angles(adata), adata.obs["zt"] * np.pi / 12).mean() < 15 * hours


@pytest.mark.parametrize(("batch_key", "least"), [(None, 0.72), ("line", 0.72)])
def test_two_lines_share_one_circle(real, batch_key, least):
    adata = ad.concat([real.load(name) for name in real.SORTED[:2]], label="line", index_unique="-")
    co.tl.cyclum(adata, batch_key=batch_key)
    assert measures.arc_accuracy(angles(adata), adata.obs["stage"]) > least


@pytest.mark.parametrize("phase", ["G1", "S", "G2M"])
@pytest.mark.parametrize("name", ["mixology_celseq2_3lines", "revelio_hela_intronic"])
def test_one_phase_of_a_line_is_not_spread_round_the_circle(real, name, phase):
    adata = co.tl.cyclum(real.load(name), copy=True)
    alone = co.tl.cyclum(adata[adata.obs["cyclum_phase"] == phase], copy=True).obs["cyclum_phase"]
    assert (alone.notna() & (alone != phase)).mean() < 0.35


def test_subclones_do_not_move_the_angles(real):
    adata = co.tl.cyclum(real.load("leng_h1_fucci"), copy=True)
    tumour = co.datasets.virtual_tumor(adata, n_genes=1600, n_cycle_genes=90)
    assert degrees_apart(angles(co.tl.cyclum(tumour, copy=True)), angles(adata)).mean() < 10


def test_the_whole_workflow_on_the_pancreas(real, reload):
    adata = real.load("pancreas_739")
    endocrine = adata.obs["clusters"].isin(ENDOCRINE)
    assert not co.tl.cyclum(adata[endocrine], copy=True).uns["cyclum"]["has_cycle"]
    adata = real.load_with_velocity("pancreas_739")
    co.tl.cyclum(adata)
    co.tl.remove_cycle(adata)
    co.tl.cpvgti(adata, vkey="velocity_cycle_removed", groupby="clusters")
    adata = reload(adata)
    by_type = adata.obs.groupby("clusters", observed=True)
    cycling = adata.obs["cyclum_cycling"] > 0.5
    assert cycling[adata.obs["clusters"] == "Ductal"].mean() > 0.35
    assert cycling[endocrine].mean() < 0.02
    order = by_type["cpvgti_pseudotime"].median()[
        ["Ductal", "Ngn3 high EP", "Pre-endocrine", "Beta"]
    ]
    assert order.is_monotonic_increasing
    assert not adata.uns["cpvgti"]["paths"]["loop"].any()
    rests = ~cycling.to_numpy()
    np.testing.assert_array_equal(
        array(adata.layers["cycle_removed"])[rests], array(adata.X)[rests]
    )
    for plot in (co.pl.cyclum, co.pl.cpvgti):
        assert plot(adata, color="clusters", show=False).has_data()
