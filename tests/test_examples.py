"""The examples in the docstrings run, and print what they show."""

import doctest
import pkgutil
from importlib import import_module

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import cellorbit as co

EXAMPLES = [
    example
    for module in pkgutil.walk_packages(co.__path__, "cellorbit.")
    for example in doctest.DocTestFinder().find(
        import_module(module.name), extraglobs={"co": co, "np": np, "pd": pd}
    )
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    failed = runner.run(example).failed
    plt.close("all")
    assert not failed
