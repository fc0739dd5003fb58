"""What importing costs, and which way imports run."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cellorbit as co

SOURCE = Path(co.__file__).parent
FORBIDDEN = {
    "_core": (
        "anndata",
        "scanpy",
        "scvelo",
        "pandas",
        "matplotlib",
        ".tl",
        ".pl",
        ".get",
        "._adata",
    ),
    "_core/cyclum": ("._core.cpvgti",),
    "_core/cpvgti": ("._core.cyclum",),
    "_adata": (".tl", ".pl", ".get"),
    "get": (".tl", ".pl"),
    "tl": (".pl", ".get"),
    "pl": (".tl",),
}


def imports(path):
    package = ".".join(path.relative_to(SOURCE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".removeprefix("cellorbit") for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_run_one_way(folder):
    names = {name for path in (SOURCE / folder).rglob("*.py") for name in imports(path)}
    assert names
    assert not [name for name in names if name.startswith(FORBIDDEN[folder])]


def test_importing_loads_neither_torch_nor_scvelo():
    code = "import sys, cellorbit; print({'torch', 'scvelo', 'scanpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
