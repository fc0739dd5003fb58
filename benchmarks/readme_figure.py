"""Draw `docs/_static/readme.png`, from real data and with default arguments."""

from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc
from _common import load, load_with_velocity

import cellorbit as co

if __name__ == "__main__":
    stem_cells = load("buettner_mesc_182")
    co.tl.cyclum(stem_cells)
    pancreas = load_with_velocity("pancreas")
    sc.tl.umap(pancreas)
    co.tl.cpvgti(pancreas, groupby="clusters")

    plt.rcParams.update({"font.size": 9, "axes.titlesize": 10})
    figure = plt.figure(figsize=(10.5, 3.5), layout="constrained")
    axes = [part.subplots() for part in figure.subfigures(1, 3, width_ratios=[1, 1.4, 1])]
    co.pl.cyclum(stem_cells, color="stage", legend_loc="bottom margin", ax=axes[0])
    co.pl.cpvgti(pancreas, legend_loc="bottom margin", ax=axes[1])
    co.pl.path_heatmap(pancreas, paths="Beta", n_genes=18, ax=axes[2])
    titles = "Cell cycle of sorted stem cells", "Lineages of the pancreas", "Genes of the beta path"
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
    figure.savefig(Path(__file__).parents[1] / "docs" / "_static" / "readme.png", dpi=170)
