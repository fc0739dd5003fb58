"""`get.population_graph`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import networkx as nx

from .._adata.results import read_result

if TYPE_CHECKING:
    from anndata import AnnData


def population_graph(adata: AnnData, *, key: str = "cpvgti") -> nx.DiGraph:
    """The directed graph of populations that :func:`cellorbit.tl.cpvgti` found its paths in.

    Parameters
    ----------
    adata
        An object with a result of :func:`cellorbit.tl.cpvgti`.
    key
        That result's `key_added`.

    Returns
    -------
    A graph whose nodes are the IDs in ``obs["cpvgti_population"]``, with ``n_cells`` (when
    fitted), ``pseudotime``, ``label``, ``part`` (-1 off all lineages), ``center`` and
    ``velocity``. Neighbours that cells bridge are linked both ways.
    An edge has its ``weight`` (a cost: low along the velocity), ``cosine``, the
    ``probability`` that the walk behind the fates takes it, and ``paths``, the IDs of those that
    take it.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> graph = co.get.population_graph(adata)
    >>> sorted({label for _, label in graph.nodes(data="label")})
    ['Glia', 'Neuron', 'Precursor', 'Progenitor']
    """
    result = read_result(adata, key, "cpvgti")
    graph = nx.DiGraph()
    populations = result["populations"].to_dict("index").items()
    for (name, values), center, velocity in zip(
        populations, result["centers"], result["velocities"], strict=True
    ):
        graph.add_node(str(name), **values, center=center.copy(), velocity=velocity.copy())
    for edge in result["edges"].to_dict("records"):
        graph.add_edge(str(edge.pop("source")), str(edge.pop("target")), **edge, paths=[])
    for path, route in result["routes"].groupby("path", sort=False, observed=True):
        closed = bool(result["paths"].loc[path, "loop"])
        for step in nx.utils.pairwise(map(str, route["population"]), cyclic=closed):
            graph.edges[step]["paths"].append(path)
    return graph
