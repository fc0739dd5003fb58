"""Genes of known peak time, for the cell cycle and the circadian clock.

`markers.csv` is our own short compilation; `docs/cyclum.md` gives its sources. Mouse symbols are
the human ones in another case, unless they are listed under `aliases`.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd

PROCESSES = ("cell_cycle", "circadian")


@cache
def _table() -> pd.DataFrame:
    with files(__package__).joinpath("markers.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file, index_col="symbol", keep_default_na=False)


def marker_table(process: str) -> pd.DataFrame:
    """The markers of a process by human symbol, with their `peak` in radians."""
    rows = _table()[_table()["process"] == process]
    return pd.DataFrame({"peak": np.radians(rows["peak_degrees"])})


@cache
def reference() -> pd.DataFrame:
    """The cell-cycle markers' measured profiles, by human symbol.

    `benchmarks/reference.py` builds the table, and names the data that it comes from.
    """
    with files(__package__).joinpath("reference.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file, index_col="symbol", comment="#")


@cache
def synonyms() -> dict[str, list[str]]:
    """For each upper-case symbol, old symbol or Ensembl ID of a marker, all of its names."""
    table = _table()
    columns = (table.index, table["aliases"], table["human_ensembl"], table["mouse_ensembl"])
    genes = [" ".join(row).upper().split() for row in zip(*columns, strict=True)]
    return {name: names for names in genes for name in names}
