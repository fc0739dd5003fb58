"""Run the notebooks, and store them with their outputs: `python notebooks/run.py [name ...]`.

The pancreas notebook downloads its data, unless `CELLORBIT_DATA` names a folder that has
`velocity/pancreas.h5ad`.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in HERE.glob("*.ipynb"))


def execute(name, folder):
    """The notebook after a run in this folder, with nothing in it that depends on the machine."""
    if "CELLORBIT_DATA" in os.environ:
        (folder / "data").mkdir()
        pancreas = Path(os.environ["CELLORBIT_DATA"], "velocity", "pancreas.h5ad")
        shutil.copyfile(pancreas, folder / "data" / "pancreas.h5ad")
    notebook = nbformat.read(HERE / f"{name}.ipynb", as_version=4)
    client = NotebookClient(
        notebook, record_timing=False, coalesce_streams=True, store_widget_state=False
    )
    inline = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    client.execute(cwd=folder, env=os.environ | inline)
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # Progress bars and other libraries' warnings. What cellorbit says goes to stdout.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        with TemporaryDirectory() as folder:
            nbformat.write(execute(name, Path(folder)), HERE / f"{name}.ipynb")
        print(f"{name}: stored")
