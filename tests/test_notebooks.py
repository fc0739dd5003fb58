import json
import os
import re
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
runner = runpy.run_path(str(FOLDER / "run.py"))


def cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def figures(notebook):
    """How many figures each cell shows."""
    return [
        sum("image/png" in output.get("data", {}) for output in cell["outputs"])
        for cell in cells(notebook)
    ]


def stored(name):
    return json.loads((FOLDER / f"{name}.ipynb").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", runner["NAMES"])
def test_a_notebook_runs_and_shows_the_figures_that_are_stored(name, tmp_path):
    if name == "pancreas" and "CELLORBIT_DATA" not in os.environ:
        pytest.skip("CELLORBIT_DATA does not name a folder with the pancreas data")
    assert figures(runner["execute"](name, tmp_path)) == figures(stored(name))


@pytest.mark.parametrize("name", runner["NAMES"])
def test_a_stored_notebook_is_small_and_clean(name):
    notebook = stored(name)
    assert sum(figures(notebook)) >= 3
    assert (FOLDER / f"{name}.ipynb").stat().st_size < 1_000_000
    for output in (output for cell in cells(notebook) for output in cell["outputs"]):
        text = "".join(output.get("text", output.get("data", {}).get("text/plain", "")))
        assert output["output_type"] != "error"
        assert not re.search(r"Warning|(^|[\s'\"])/\w+/|0x[0-9a-f]{6}", text)
