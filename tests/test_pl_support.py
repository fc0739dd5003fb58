"""For the tests of plots: results made by hand, so that the right picture is known."""

from itertools import combinations

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from cellorbit._adata.results import store

TAU = 2 * np.pi
N = 1200
PATHS = ["path_0", "path_1", "path_2"]
LABELS = ["_up $1 or $2", "G2/M é", "ring"]
PEAKS = {"g_$a$": 0.8, "late": 5.5, "early": 2.2, "middle": 4.0}
ONE_COLUMN = {"figure.figsize": (3.4, 3), "font.size": 7}
#: Each plot, with the arguments that make it a single panel (but for `remove_cycle`).
PLOTS = {
    "cyclum": {"color": "group"},
    "cycle_genes": {"color": "group", "genes": "g_$a$"},
    "cycle_heatmap": {},
    "cycle_dimensions": {},
    "remove_cycle": {"color": "group"},
    "cpvgti": {"color": "group"},
    "population_graph": {"color": "group"},
    "gene_trends": {"genes": "g_$a$"},
    "path_heatmap": {"paths": "path_0"},
}


def add_cycle(adata, process="cell_cycle", has_cycle=True, angle=True):
    resting = adata.obs["resting"].to_numpy()
    uns = {
        "params": {"process": process},
        "has_cycle": has_cycle,
        "pvalue": 0.001 if has_cycle else 0.4,
        "dimensions": pd.DataFrame(
            {
                "n_linear": [0, 1, 2],
                "cyclum_loss": [0.8, 0.6, 0.55],
                "pca_loss": [0.9, 0.7, 0.56],
                "chosen": [False, True, False],
            }
        ),
    }
    if process == "cell_cycle":
        edges = {"start": [0, 2.5, 4.5], "end": [2.5, 4.5, TAU]}
        uns["phases"] = pd.DataFrame(edges, index=["G1", "S", "G2M"])
    obs = {
        "cyclum_pseudotime": np.where(resting, 0.3, adata.obs["angle"]) + (0 if angle else np.nan),
        "cyclum_cycling": ~resting * float(has_cycle),
    }
    store(adata, "cyclum", "cyclum", uns, obs=obs)


def add_removal(adata):
    uns = {
        "params": {"key": "cyclum"},
        "report": pd.DataFrame({"before": [0.25], "after": [0.01]}, index=["expression"]),
        "components": pd.DataFrame({"before": [0.9, 0.5, 0.1], "after": [0.02, 0.01, 0.03]}),
    }
    xy = adata.obsm["X_umap"]
    obsm = {"X_before_cycle_removed": 2 * xy, "X_pca_cycle_removed": np.c_[-xy, xy]}
    store(adata, "cycle_removed", "remove_cycle", uns, obsm=obsm)


def add_paths(adata, times, part):
    xy = adata.obsm["X_umap"]
    step = (4 * np.nanmax(times, axis=1)).astype(int)
    member = np.where((part < 2) & (step < 2), step, 4 * part + step)
    ids = np.unique(member).astype(str)
    centers = pd.DataFrame(xy).groupby(member).median().to_numpy()
    routes = [[0, 1, 2, 3], [0, 1, 6, 7], [8, 9, 10, 11]]
    table = {"label": LABELS, "loop": [False, False, True], "support": [0.9, 0.2, 0.9]}
    uns = {
        "params": {},
        "paths": pd.DataFrame(table, index=PATHS),
        "populations": pd.DataFrame({"n_cells": 1}, index=ids),
        "edges": pd.DataFrame({"source": "1", "target": ["2", "6"], "probability": [0.8, 0.2]}),
        "routes": pd.DataFrame(
            [(PATHS[p], i, str(n)) for p, route in enumerate(routes) for i, n in enumerate(route)],
            columns=["path", "step", "population"],
        ),
        # The method's own space is the embedding turned by a quarter, and all cells move right.
        "centers": centers[:, ::-1] * [-1, 1],
        "velocities": np.tile([0.0, 1.0], (len(ids), 1)),
    }
    fate = np.where((part < 2) & (step >= 2), part, 0.5)
    store(
        adata,
        "cpvgti",
        "cpvgti",
        uns,
        obs={
            "cpvgti_pseudotime": np.nanmax(times, axis=1),
            "cpvgti_population": pd.Categorical(member.astype(str)),
            "cpvgti_path": pd.Categorical.from_codes(part, PATHS),
        },
        obsm={
            "cpvgti_paths": pd.DataFrame(times, index=adata.obs_names, columns=PATHS),
            "cpvgti_fates": pd.DataFrame({"path_0": 1 - fate, "path_1": fate}, adata.obs_names),
        },
    )


def made():
    """A trunk from (0, 0) that forks to (2, ±1), a clockwise ring round (-1, 0), and a rhythm."""
    rng = np.random.default_rng(0)
    time, angle, part = rng.random(N), TAU * rng.random(N), np.arange(N) % 3
    resting, late = rng.random(N) < 0.25, np.clip(2 * time - 1, 0, 1)
    genes = {name: ~resting * (2 + 1.5 * np.cos(angle - peak)) for name, peak in PEAKS.items()}
    genes |= {"up": 3 * late * (part == 0), "down": 3 * late * (part == 1)}
    genes |= {"round": (part == 2) * (2 - 2 * np.cos(TAU * time)), "first": 3 - 3 * time}
    genes |= {f"noise{i}": np.ones(N) for i in range(30)}
    values = np.abs(np.column_stack(list(genes.values())) + rng.normal(0, 0.1, (N, len(genes))))
    group = pd.Categorical.from_codes((angle * 3 / TAU).astype(int), ["_a $b$", "c_d", "e"])
    obs = {"angle": angle, "resting": resting, "group": group}
    adata = ad.AnnData(
        values.astype(np.float32),
        obs=pd.DataFrame(obs, index=np.arange(N).astype(str)),
        var=pd.DataFrame(index=list(genes)),
    )
    adata.layers["velocity"] = np.tile(time[:, None] - 0.5, len(genes))
    adata.layers["velocity"][:, 4] = np.nan
    fork = np.c_[2 * time, late * (1 - 2 * part)]
    ring = np.c_[0.5 * np.sin(TAU * time) - 1, 0.5 * np.cos(TAU * time)]
    adata.obsm["X_umap"] = np.where(part[:, None] < 2, fork, ring) + rng.normal(0, 0.03, (N, 2))
    on = np.eye(3, dtype=bool)[part] | np.outer((part < 2) & (time < 0.5), [True, True, False])
    add_cycle(adata)
    add_removal(adata)
    add_paths(adata, np.where(on, time[:, None], np.nan), part)
    return adata


def labelled(ax, label):
    return [artist for artist in ax.get_children() if artist.get_label() == label]


def points(ax, label):
    (artist,) = labelled(ax, label)
    return np.asarray(
        artist.get_xydata() if hasattr(artist, "get_xydata") else artist.get_offsets()
    )


def notes(ax):
    """The names that point at places on a map."""
    return {text.get_text(): text for text in ax.texts if hasattr(text, "xy")}


def by_x(xy):
    return xy[np.argsort(xy[:, 0])]


def clock(xy):
    return np.arctan2(*np.transpose(xy)) % TAU


def figure_of(axes):
    return np.ravel(axes)[0].figure


def drawn_texts(figure):
    """Each text that reaches the page, with its box."""
    found, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            found[id(text)] = text.get_text(), Text.get_window_extent(text, renderer).padded(-0.6)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.canvas.draw()
    return list(found.values())


def assert_legible(figure):
    texts = drawn_texts(figure)
    for text, box in texts:
        assert figure.bbox.contains(*box.p0), f"{text!r} is clipped"
        assert figure.bbox.contains(*box.p1), f"{text!r} is clipped"
    for (first, a), (second, b) in combinations(texts, 2):
        assert not a.overlaps(b), f"{first!r} overlaps {second!r}"
    return [text for text, _ in texts]


def many_groups(adata):
    names = [f"_type ${i}$ cells" for i in range(30)]
    adata.obs["group"] = pd.Categorical.from_codes(np.arange(N) * 7 % 30, names)
    return names


def test_the_check_of_legibility_sees_overlap_and_clipping():
    for x, message in ((0.5, "overlaps"), (0.99, "clipped")):
        figure = plt.figure()
        figure.text(0.5, 0.5, "first")
        figure.text(x, 0.5, "second")
        with pytest.raises(AssertionError, match=message):
            assert_legible(figure)
        plt.close(figure)
