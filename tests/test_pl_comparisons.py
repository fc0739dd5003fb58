"""The figures of the comparisons show the samples and the tests that are in the tables."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from cpvgti_data import fitted as with_paths
from cycle_data import TISSUE, fitted
from test_pl_support import ONE_COLUMN, assert_legible, figure_of, points

import cellorbit as co

ARMS = np.array(["_drug $a$", "mock", "vehicle"])


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


def compared(name, n_groups=2, sample_key="sample", adata=None):
    """The first group has lost most of its S phase, or of its glia."""
    if adata is None:
        adata = (
            fitted(**TISSUE | {"n_cells": 1800})
            if name == "compare_cycle"
            else with_paths(n_cells=2400)
        )
    adata.obs["sample"] = np.arange(adata.n_obs) % (3 * n_groups)
    adata.obs["arm"] = ARMS[adata.obs["sample"] // 3]
    hit = adata.obs.reindex(columns=["stage", "clusters"]).isin(["S", "Glia"]).any(axis=1)
    lost = hit & (adata.obs["sample"] < 3) & (np.random.default_rng(0).random(adata.n_obs) < 0.8)
    adata = adata[~lost].copy()
    getattr(co.tl, name)(adata, "arm", sample_key=sample_key, reference="mock")
    return adata


@pytest.mark.parametrize("n_groups", [2, 3])
@pytest.mark.parametrize("name", ["compare_cycle", "compare_paths"])
def test_the_figure_is_legible_and_counts_the_samples(name, n_groups, reload):
    adata = reload(compared(name, n_groups))[:100]
    with mpl.rc_context(ONE_COLUMN):
        texts = assert_legible(figure_of(getattr(co.pl, name)(adata)))
    assert {f"{arm} (n = 3)" for arm in ARMS[:n_groups]} <= set(texts)


@pytest.mark.parametrize("name", ["compare_cycle", "compare_paths"])
def test_in_the_users_grid_and_without_replicates(name):
    with mpl.rc_context(ONE_COLUMN):
        figure, axes = plt.subplots(1, 2, figsize=(6.8, 2.4), layout="constrained")
        getattr(co.pl, name)(compared(name, sample_key=None), ax=axes)
        texts = assert_legible(figure)
    assert any(text.endswith("not tested") for text in texts)
    assert not any("q =" in text for text in texts)


def test_the_cycles_dots_and_tests_are_those_of_the_tables():
    adata = compared("compare_cycle")
    densities, shares = co.pl.compare_cycle(adata, states=["S", "cycling"])
    own = co.get.cycle_comparison(adata, table="samples").query(f"group == '{ARMS[0]}'")
    drawn = points(shares, f"_S {ARMS[0]}")[:, 0]
    np.testing.assert_allclose(drawn, own.query("state == 'S'")["share"])
    row = co.get.cycle_comparison(adata, table="shares").query("state == 'S'").iloc[0]
    assert shares.texts[0].get_text().startswith(f"−{-100 * row['change']:.1f}, q ")
    assert shares.texts[0].get_weight() == "bold"
    area = points(densities, ARMS[0])[1:-1, 1].mean()
    assert area == pytest.approx(own.query("state == 'cycling'")["share"].mean(), abs=0.03)


def test_another_rhythm_has_the_densities_alone():
    adata = compared("compare_cycle", adata=fitted(process="circadian"))
    assert co.pl.compare_cycle(adata).get_xlim() == (0, 24)


def test_the_paths_dots_are_those_of_the_table():
    adata = compared("compare_paths")
    progression, fates = co.pl.compare_paths(adata, paths="Glia")
    own = co.get.path_comparison(adata, table="samples").query("group == 'mock'")
    own = own[own["label"].str.endswith("Glia")]
    for ax, column in ((progression, "pseudotime"), (fates, "share")):
        np.testing.assert_allclose(points(ax, f"_{own['path'].iloc[0]} mock")[:, 0], own[column])
    # Rows run downwards, so a lower density is a larger y.
    assert points(progression, ARMS[0])[-5, 1] > points(progression, "mock")[-5, 1]


def test_one_lineage_has_no_panel_of_fates():
    adata = compared("compare_paths", adata=with_paths("line"))
    assert co.pl.compare_paths(adata).get_xlabel() == "Pseudotime"
