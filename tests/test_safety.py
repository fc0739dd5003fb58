"""No tool loses the user's data, or reads a result that no longer holds."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cpvgti_data import simulated
from cycle_data import angles, array, assert_untouched

import cellorbit as co
from cellorbit._adata.results import read_result
from cellorbit._adata.velocity import read_velocity

CORRECTED = "velocity_cycle_removed"
#: Each tool with the default key of its result and the name in its record, in working order.
TOOLS = {
    "cyclum": ("cyclum", "cyclum", co.tl.cyclum),
    "project_cycle": ("cyclum", "cyclum", lambda a, **k: co.tl.project_cycle(a, a[:1], **k)),
    "remove_cycle": ("cycle_removed", "remove_cycle", co.tl.remove_cycle),
    "cpvgti": ("cpvgti", "cpvgti", lambda a, **k: co.tl.cpvgti(a, vkey=CORRECTED, **k)),
    "rank_path_genes": ("rank_path_genes", "rank_path_genes", co.tl.rank_path_genes),
    "compare_cycle": (
        "compare_cycle",
        "compare_cycle",
        lambda a, **k: co.tl.compare_cycle(a, "half", **k),
    ),
}
CELL_TOOLS = ("cyclum", "remove_cycle", "cpvgti")


def cells():
    adata = simulated("cycle_tree", 700)
    adata.obs["half"] = pd.Categorical(np.where(np.arange(adata.n_obs) % 2, "a", "b"))
    return adata


def analyse(adata, tools=CELL_TOOLS):
    for name in tools:
        TOOLS[name][2](adata)
    return adata


@pytest.fixture(scope="module")
def _whole():
    return analyse(cells(), [name for name in TOOLS if name != "project_cycle"])


@pytest.fixture
def whole(_whole):
    return _whole.copy()


@pytest.fixture(scope="module")
def halves():
    return [analyse(cells()[start::2].copy()) for start in range(2)]


def put(adata, part, name):
    shapes = {"obs": adata.n_obs, "var": adata.n_vars, "obsm": (adata.n_obs, 2)}
    getattr(adata, part)[name] = np.full(shapes.get(part, adata.shape), 7.0)


def read_all(adata):
    for key, tool, _ in TOOLS.values():
        read_result(adata, key, tool)
    return read_velocity(adata, CORRECTED)


@pytest.mark.parametrize("name", TOOLS)
def test_a_slot_of_the_users_is_refused_whichever_it_is(name, whole):
    run = TOOLS[name][2]
    written = run(whole, key_added="mine", copy=True)
    new = {
        (part, slot)
        for part in ("obs", "var", "obsm", "layers", "uns")
        for slot in set(getattr(written, part)) - set(getattr(whole, part))
    }
    assert ("uns", "mine") in new
    for part, slot in new:
        adata = whole.copy()
        put(adata, part, slot)
        before = adata.copy()
        with pytest.raises(ValueError, match=rf"adata\.{part}\['{slot}'\].*another `key_added`"):
            run(adata, key_added="mine")
        assert_untouched(adata, before)


@pytest.mark.parametrize(
    ("name", "slots", "options"),
    [
        ("cyclum", [("obs", "mine_phase"), ("obs", "mine_pseudotime")], {}),
        ("cpvgti", [("obs", "mine_path"), ("obs", "mine_pseudotime")], {}),
        ("project_cycle", [("var", "mine_peak")], {}),
        ("remove_cycle", [("layers", "mine"), ("obsm", "X_pca_mine")], {}),
        ("remove_cycle", [("layers", "velocity_mine")], {"vkey": None}),
    ],
)
def test_several_slots_and_those_that_would_be_deleted_are_refused(name, slots, options, whole):
    for slot in slots:
        put(whole, *slot)
    with pytest.raises(ValueError, match="did not write"):
        TOOLS[name][2](whole, key_added="mine", **options)


def test_a_slot_that_the_user_added_beside_a_result_is_not_the_results(whole):
    co.tl.remove_cycle(whole, vkey=None, key_added="mine")
    whole.layers["velocity_mine"] = whole.layers["velocity"]
    assert read_velocity(whole, "velocity_mine", "Ms").removal_key is None
    with pytest.raises(ValueError, match=r"layers\['velocity_mine'\]"):
        co.tl.remove_cycle(whole, key_added="mine")


def test_colours_chosen_before_the_fit_or_by_name_are_kept():
    adata = cells()
    adata.uns["cyclum_phase_colors"] = ["red", "green", "blue"]
    analyse(adata, ["cyclum"])
    assert adata.uns["cyclum_phase_colors"] == ["red", "green", "blue"]
    adata.uns["cyclum_phase_colors"] = {"G1": "red"}
    adata.obs["cyclum_phase"] = adata.obs["cyclum_phase"].cat.remove_categories("S")
    assert analyse(adata, ["cyclum"]).uns["cyclum_phase_colors"] == {"G1": "red"}


@pytest.mark.parametrize("name", TOOLS)
@pytest.mark.parametrize("key", ["G2/M", "", None])
def test_a_key_that_files_cannot_hold_is_refused_before_anything_is_read(name, key):
    with pytest.raises(ValueError, match="without '/'"):
        TOOLS[name][2](ad.AnnData(np.ones((2, 2))), key_added=key)


@pytest.mark.parametrize("merge", [None, "first", "same"])
def test_joined_fits_are_refused_and_can_be_fitted_again(merge, halves):
    both = ad.concat(halves, merge=merge, uns_merge=merge)
    for name in CELL_TOOLS:
        with pytest.raises((KeyError, ValueError), match=rf"`concat`.*`co\.tl\.{name}` again"):
            read_result(both, *TOOLS[name][:2])
    for use in (co.tl.rank_path_genes, co.pl.cpvgti, co.get.cycle_genes, co.tl.remove_cycle):
        with pytest.raises((KeyError, ValueError), match="`concat`"):
            use(both)
    analyse(both, [*CELL_TOOLS, "rank_path_genes"])
    assert len(co.get.path_genes(both))


def test_cells_of_another_fit_or_of_none_are_noticed(halves):
    second = ad.concat(halves, merge="first", uns_merge="first")[halves[0].n_obs :].copy()
    unfitted = ad.concat([halves[0], cells()[1::2]], join="outer", merge="first", uns_merge="first")
    for adata in (second, unfitted):
        with pytest.raises(ValueError, match="not the result of one fit"):
            co.get.cycle_genes(adata)


def test_projections_on_one_reference_can_be_joined(whole):
    parts = [co.tl.project_cycle(cells()[start::2], whole, copy=True) for start in range(2)]
    both = ad.concat(parts, uns_merge="first")
    co.tl.compare_cycle(both, "half")
    assert len(co.get.cycle_comparison(both))


def renamed(adata):
    adata.obs_names = [str(i) for i in range(adata.n_obs)]
    return adata


def without(adata, *layers):
    for name in layers:
        del adata.layers[name]
    return adata


def in_double_precision(adata):
    adata.layers["velocity"] = adata.layers["velocity"].astype(float)
    return adata


HARMLESS = {
    "few_cells": lambda a: a[5::12],
    "few_genes": lambda a: a[:, 3::10],
    "both": lambda a: a[1::5, ::4],
    "reordered": lambda a: a[::-1, np.random.default_rng(0).permutation(a.n_vars)],
    "renamed": lambda a: renamed(a[::-2].copy()),
    "rejoined": lambda a: ad.concat(
        [a[300:], a[:300]], index_unique="-", merge="same", uns_merge="first"
    ),
    "double_precision": in_double_precision,
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_a_new_velocity_is_noticed_and_nothing_else_is(change, whole):
    adata = change(whole).copy()
    assert read_all(adata).removal_key == "cycle_removed"
    for layer in ("velocity", "Ms"):
        changed = adata.copy()
        changed.layers[layer] = changed.layers[layer] * 1.05
        with pytest.raises(ValueError, match=rf"'{layer}'\] has changed.*remove_cycle` again"):
            co.tl.cpvgti(changed, vkey=CORRECTED)


def test_a_new_velocity_is_noticed_after_saving(whole, reload):
    adata = reload(whole)
    assert read_all(adata).removal_key == "cycle_removed"
    adata.layers["velocity"] *= -1
    with pytest.raises(ValueError, match="out of date"):
        read_all(adata)


def test_a_new_velocity_on_disk_is_noticed_from_a_few_stretches(whole, tmp_path, monkeypatch):
    monkeypatch.setattr("cellorbit._adata.checksum.STRETCH_CELLS", 10)
    whole.write_zarr(tmp_path / "cells.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    assert read_velocity(lazy, "velocity_cycle_removed").removal_key == "cycle_removed"
    lazy.layers["velocity"] = -lazy.layers["velocity"]
    with pytest.raises(ValueError, match="out of date"):
        read_velocity(lazy, "velocity_cycle_removed")


def test_a_new_velocity_is_noticed_after_a_concat_has_dropped_the_record(halves):
    both = ad.concat(halves)
    assert read_velocity(both, CORRECTED).xkey == "Ms_cycle_removed"
    both.layers["velocity"][-50:] *= -1
    with pytest.raises(ValueError, match="out of date"):
        read_velocity(both, CORRECTED)


def test_the_source_layers_can_be_deleted_and_a_new_correction_is_current(whole):
    assert read_all(without(whole.copy(), "velocity", "Ms")).xkey == "Ms_cycle_removed"
    whole.layers["velocity"] = -whole.layers["velocity"]
    co.tl.remove_cycle(whole)
    assert read_velocity(whole, CORRECTED).removal_key == "cycle_removed"


def test_results_from_a_legacy_generator_save(whole, tmp_path):
    for name in ("project_cycle", *CELL_TOOLS):
        TOOLS[name][2](whole, key_added=f"{name}_2", rng=np.random.RandomState(0))
    whole.write_h5ad(tmp_path / "saved.h5ad")
    assert ad.read_h5ad(tmp_path / "saved.h5ad").uns["cpvgti_2"]["params"]["rng"] == "RandomState"


@pytest.mark.parametrize(("first", "second"), [("zarr", "h5ad"), ("h5ad", "zarr")])
def test_a_lazy_object_spares_its_source_after_every_tool_and_saves(first, second, whole, tmp_path):
    adata, source = cells(), tmp_path / f"cells.{first}"
    adata.raw = adata
    co.write(adata, source)
    lazy = ad.experimental.read_lazy(source, load_annotation_index=first == "h5ad")
    for name in TOOLS:
        TOOLS[name][2](lazy, **({"key_added": "projected"} if name == "project_cycle" else {}))
        with pytest.raises(NotImplementedError):
            getattr(lazy, f"write_{first}")(source)
    with pytest.raises(FileExistsError):
        co.write(lazy, source)
    np.testing.assert_array_equal(getattr(ad, f"read_{first}")(source).X, whole.X)

    co.write(lazy, tmp_path / f"new.{second}")
    saved = getattr(ad, f"read_{second}")(tmp_path / f"new.{second}")
    read_all(saved)
    for part in ("obs", "var", "obsm", "layers", "uns"):
        assert set(getattr(saved, part)) >= set(getattr(whole, part))
    np.testing.assert_array_equal(saved.raw.X, whole.X)
    np.testing.assert_allclose(
        saved.layers["cycle_removed"], whole.layers["cycle_removed"], atol=0.02
    )
    assert (saved.obs["cyclum_phase"] == whole.obs["cyclum_phase"]).mean() > 0.99


def test_stored_results_of_a_lazy_object_are_drawn_replaced_and_saved(whole, tmp_path):
    whole.write_h5ad(tmp_path / "cells.h5ad")
    lazy = ad.experimental.read_lazy(tmp_path / "cells.h5ad")
    co.pl.cyclum(lazy, show=False)
    co.pl.cpvgti(lazy, show=False)
    plt.close("all")
    co.tl.project_cycle(lazy, whole)
    co.write(lazy[::2], tmp_path / "new.h5ad")
    saved = ad.read_h5ad(tmp_path / "new.h5ad")
    assert "cyclum_peak" not in saved.var
    assert list(saved.obsm["cpvgti_paths"].index) == list(whole.obs_names[::2])
    assert saved.uns["cpvgti"]["paths"].to_dict() == whole.uns["cpvgti"]["paths"].to_dict()


def test_every_container_is_saved_whole(contain, whole, tmp_path):
    adata = contain(cells())
    analyse(adata, CELL_TOOLS[:2])
    co.write(adata, tmp_path / "new.h5ad")
    saved = ad.read_h5ad(tmp_path / "new.h5ad")
    np.testing.assert_array_equal(array(saved.X), whole.X)
    np.testing.assert_array_equal(angles(saved), angles(adata))
    np.testing.assert_array_equal(array(saved.layers[CORRECTED]), array(adata.layers[CORRECTED]))


def test_lazy_matrices_are_saved_a_block_at_a_time(tmp_path):
    import dask.array as da

    sizes = []

    def block(values):
        sizes.append(len(values))
        return values

    adata = ad.AnnData(da.ones((400, 5), chunks=(100, 5)).map_blocks(block, meta=np.ones((0, 0))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(da.Array, "compute", lambda *_, **__: pytest.fail("read whole"))
        co.write(adata, tmp_path / "new.zarr")
    assert max(sizes) == 100
    assert ad.read_zarr(tmp_path / "new.zarr").X.sum() == 2000


@pytest.mark.parametrize("name", ["new.h5ad", "new.zarr", "new.csv"])
def test_a_failed_save_leaves_no_file(name, tmp_path):
    adata = cells()
    adata.uns["unsavable"] = object()
    with pytest.raises(Exception, match=r"object|must end in"):
        co.write(adata, tmp_path / name)
    assert not list(tmp_path.iterdir())
