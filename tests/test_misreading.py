"""Ordinary files from other programs give the same results as clean ones."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cpvgti_data import simulated
from cycle_data import (
    TISSUE,
    angles,
    array,
    assert_same_angles,
    counts,
    degrees_apart,
    fitted,
    logs,
    with_velocity,
)
from scipy import sparse

import cellorbit as co
from cellorbit._adata import markers
from cellorbit._adata.gene_values import log_expression, read_genes
from cellorbit._adata.genes import find_genes, gene_names, require_genes
from cellorbit._adata.matrices import read_expression
from cellorbit._adata.velocity import read_velocity

CORRECTED = "velocity_cycle_removed"


def with_antibodies(adata):
    """Twenty abundant features that follow the cycle, of which one has a marker's very name."""
    rng = np.random.default_rng(0)
    phase = np.nan_to_num(adata.obs[["true_phase"]].to_numpy())
    tags = rng.poisson(rng.lognormal(4 + np.cos(phase), 1, (adata.n_obs, 20))).astype("f4")
    names = [*adata.var_names.str.capitalize(), "TOP2A", *(f"tag{i}" for i in range(19))]
    types = ["Gene Expression"] * adata.n_vars + ["Antibody Capture", "CRISPR Guide Capture"] * 10
    return ad.AnnData(
        np.c_[array(adata.X), tags],
        adata.obs.copy(),
        pd.DataFrame({"feature_types": pd.Categorical(types)}, index=names),
        layers={name: np.c_[adata.layers[name], tags] for name in ("Ms", "velocity")},
    )


def test_every_container_reads_other_features_as_zero(contain):
    clean = with_velocity(counts(**TISSUE))
    adata, everyone = contain(with_antibodies(clean)), np.arange(clean.n_obs)
    velocity = read_velocity(adata, "velocity")
    for rows, expected in [
        (read_expression(adata).rows, logs(clean)),
        (velocity.state, clean.layers["Ms"]),
        (velocity.velocity, clean.layers["velocity"]),
    ]:
        expected = np.pad(expected, ((0, 0), (0, 20)))
        np.testing.assert_allclose(array(rows.take(everyone)), expected, atol=1e-5)
        np.testing.assert_allclose(
            rows.select([405, 3]) @ np.eye(2), expected[:, [405, 3]], atol=1e-5
        )


def test_antibodies_change_no_fit_and_no_correction_and_can_be_shown():
    clean = with_velocity(fitted(**TISSUE))
    adata = with_antibodies(with_velocity(counts(**TISSUE)))
    co.tl.cyclum(adata)
    assert_same_angles(adata, clean, 3)
    np.testing.assert_allclose(adata.obs["cyclum_size"], clean.obs["cyclum_size"])
    assert adata.uns["cyclum"]["params"]["n_markers"] == clean.uns["cyclum"]["params"]["n_markers"]
    assert_same_angles(co.tl.project_cycle(adata, clean, copy=True), clean, 1)
    co.tl.remove_cycle(adata)
    for layer in ("cycle_removed", "Ms_cycle_removed", CORRECTED):
        assert not array(adata.layers[layer])[:, 400:].any()
    assert array(read_genes(adata, log_expression(adata), ["tag3"])).mean() > 1


@pytest.mark.parametrize(
    "types", [["protein_coding", "lncRNA"], ["Antibody Capture"] * 2, ["Gene Expression", None]]
)
def test_other_kinds_of_type_leave_all_features_in(types):
    adata = counts()
    adata.var["feature_types"] = pd.Categorical(types * 200)
    np.testing.assert_allclose(read_expression(adata).totals, array(adata.X).sum(axis=1))


NOT_NAMES = {
    "lengths": lambda a, rng: pd.Categorical(rng.integers(500, 1500, a.n_vars)),
    "lengths_as_text": lambda a, rng: rng.integers(500, 1500, a.n_vars).astype(str),
    "paralogues": lambda a, rng: rng.permutation(a.var_names),
}


@pytest.mark.parametrize("column", NOT_NAMES.values(), ids=NOT_NAMES)
def test_an_absent_gene_is_not_matched_by_a_column_that_names_none(column):
    reference = counts()
    reference.var["other"] = column(reference, np.random.default_rng(0))
    names = np.column_stack(gene_names(reference)).tolist()
    found = find_genes(reference[:, 1::2], names)
    np.testing.assert_array_equal(found[::2], -1)
    np.testing.assert_array_equal(found[1::2], np.arange(200))


def test_genes_are_not_matched_by_row_number_but_by_entrez_id():
    def numbered(adata):
        return ad.AnnData(adata.X, var=adata.var.reset_index(names="symbol").rename(index=str))

    reference = counts()
    names = np.column_stack(gene_names(numbered(reference))).tolist()
    found = find_genes(numbered(reference[:, 100:]), names)
    np.testing.assert_array_equal(found, np.r_[[-1] * 100, np.arange(300)])
    reference.var["entrez_id"] = np.arange(7000, 7400).astype(str)
    assert require_genes(reference, ["7153"]).tolist() == [153]


@pytest.mark.parametrize("prefix", ["mm10___", "GRCh38_", "hg19_", "GRCm39-2024-A_", "mouse__"])
def test_a_genome_prefix_changes_nothing(prefix):
    adata, clean = counts(), fitted()
    adata.var_names = prefix + adata.var_names
    assert_same_angles(co.tl.cyclum(adata, copy=True), clean)
    assert_same_angles(co.tl.project_cycle(adata, clean, copy=True), clean)


def test_what_follows_a_genes_name_is_not_taken_for_the_gene():
    adata = counts()
    adata.var_names += "__chr1"
    assert find_genes(adata, [["absent__chr1"]]).tolist() == [-1]


def test_of_two_genomes_the_expressed_one_is_used_and_a_mix_is_refused():
    human, mouse = counts(), counts()
    human.var_names, mouse.var_names = "GRCh38_" + human.var_names, "mm10___" + mouse.var_names
    with pytest.raises(ValueError, match=r"several genomes \('GRCh38_', 'mm10___'\)"):
        co.tl.cyclum(ad.concat([human, mouse], join="outer", index_unique="-"))
    human.X = 0 * human.X
    both = co.tl.cyclum(ad.concat([human, mouse], axis=1), copy=True)
    assert degrees_apart(angles(both), angles(fitted())).mean() < 1


def test_every_marker_that_mice_have_has_its_ensembl_id():
    table = markers._table()
    assert set(table.index[table["mouse_ensembl"] == ""]) <= {"FAM111B"}
    assert table["mouse_ensembl"].is_unique


def test_a_gene_that_is_only_in_raw_is_said_to_be():
    adata = counts()
    adata.raw = adata
    with pytest.raises(KeyError, match=r"'gene_399' is only in adata\.raw"):
        require_genes(adata[:, :100], ["gene_399"])


@pytest.mark.parametrize("kind", [object, "boolean", float, str])
def test_a_flag_that_a_concat_left_missing_is_false(kind):
    clean = fitted()
    clean.var["highly_variable"] = np.arange(400) < 300
    adata = clean.copy()
    adata.var["highly_variable"] = pd.Series(
        [True] * 300 + [False, np.nan] * 50, adata.var_names, dtype=object
    ).astype(kind)
    for each in (adata, clean):
        co.tl.cyclum(each, mask_var="highly_variable")
        co.tl.remove_cycle(each)
    np.testing.assert_array_equal(*(a.obsm["X_pca_cycle_removed"] for a in (adata, clean)))


@pytest.mark.parametrize("name", ["spliced", "X_spliced", "state"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_the_values_tell_whether_a_state_is_smoothed(name, convert):
    adata = simulated()
    raw, means = adata.layers["spliced"], adata.layers["Ms"]
    shallow = np.random.default_rng(0).binomial(raw.astype(int), 0.1)
    states = [(raw, False), (means, True)]
    states += [(each * 1000 / each.sum(axis=1, keepdims=True), False) for each in (raw, shallow)]
    for values, smoothed in states:
        adata.layers[name] = convert(values)
        assert read_velocity(adata, "velocity", name).smoothed == smoothed


def test_a_corrected_state_is_as_smoothed_as_its_source():
    adata = with_velocity(fitted())
    adata.layers["X_spliced"] = np.expm1(logs(adata))
    for xkey, smoothed in {"Ms": True, "X_spliced": False}.items():
        co.tl.remove_cycle(adata, xkey=xkey, genes="all")
        assert read_velocity(adata, CORRECTED).smoothed == smoothed


@pytest.mark.parametrize(("vkey", "xkey"), [("velocity_S", "M_s"), ("velocity_T", "M_t")])
def test_dynamos_layers_are_paired_and_corrected(vkey, xkey):
    clean = with_velocity(fitted())
    clean.var["velocity_genes"] = np.arange(400) % 3 > 0
    adata = clean.copy()
    adata.var = adata.var.rename(columns={"velocity_genes": "use_for_transition"})
    adata.layers["M_s"] = adata.layers["M_t"] = np.ones(adata.shape)
    adata.layers[xkey] = adata.layers.pop("Ms")
    adata.layers[vkey] = sparse.csr_matrix(adata.layers.pop("velocity"))
    for each in (adata, clean):
        co.tl.remove_cycle(each)
    np.testing.assert_allclose(array(adata.layers[CORRECTED]), clean.layers[CORRECTED], atol=1e-3)
    assert adata.var[f"{CORRECTED}_genes"].equals(clean.var[f"{CORRECTED}_genes"])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("every", [240, 4])
def test_cells_without_a_velocity_keep_none_and_spoil_nothing(convert, every):
    clean = with_velocity(fitted())
    clean.layers["velocity"][:, 100] = np.nan
    adata, lacking = clean.copy(), np.arange(240) % every == 0
    adata.layers["velocity"] = convert(np.where(lacking[:, None], np.nan, clean.layers["velocity"]))
    velocity = read_velocity(adata, "velocity")
    np.testing.assert_array_equal(velocity.has_velocity, ~lacking)
    np.testing.assert_array_equal(velocity.finite, read_velocity(clean, "velocity").finite)
    assert not array(velocity.velocity.take(np.flatnonzero(lacking))).any()

    found, expected = (
        array(co.tl.remove_cycle(each, copy=True).layers[CORRECTED])[:, velocity.finite]
        for each in (adata, clean)
    )
    assert np.isnan(found[lacking]).all()
    removed = (clean.layers["velocity"][:, velocity.finite] - expected)[~lacking]
    assert np.linalg.norm((found - expected)[~lacking]) < 0.05 * np.linalg.norm(removed)


def test_a_gene_is_dropped_for_many_nan_but_not_for_one():
    adata = simulated()
    adata.layers["velocity"][0, :80] = adata.layers["velocity"][:200, 80] = np.nan
    assert np.flatnonzero(~read_velocity(adata, "velocity").finite).tolist() == [80]


def test_the_corrected_velocity_keeps_scvelos_mode_and_a_correct_call_is_silent(monkeypatch):
    adata = with_velocity(fitted())
    adata.uns["velocity_params"] = {"mode": "stochastic", "embeddings": ["umap"]}
    monkeypatch.setattr("scanpy.logging.warning", pytest.fail)
    co.tl.remove_cycle(adata)
    assert adata.uns[f"{CORRECTED}_params"] == {"mode": "stochastic"}
    co.tl.remove_cycle(adata, vkey=None)
    assert f"{CORRECTED}_params" not in adata.uns
