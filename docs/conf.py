"""Build with `sphinx-build -W docs docs/_build`. It needs no network, and runs no notebook."""

import shutil
from importlib.metadata import version as installed_version
from pathlib import Path

HERE = Path(__file__).parent

project = "cellorbit"
author = "The cellorbit developers"
copyright = author
release = version = installed_version("cellorbit")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "jupyter_execute"]
default_role = "literal"

autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_rtype = False
# Returns sections are prose that lists the slots written, not "name : type" pairs.
napoleon_custom_sections = ["Returns"]

myst_enable_extensions = ["amsmath", "colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
# The notebooks are stored with their figures, and the tests run them.
nb_execution_mode = "off"

html_theme = "furo"
html_title = "cellorbit"
html_static_path = ["_static"]
html_css_files = ["cellorbit.css"]

# Sphinx reads nothing outside this folder, and links do not survive every checkout.
shutil.copytree(
    HERE.parent / "notebooks",
    HERE / "generated" / "notebooks",
    ignore=shutil.ignore_patterns(".*", "data"),
    dirs_exist_ok=True,
)
