from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def test_notebooks_are_stored_without_outputs_and_say_that_their_data_is_generated():
    assert len(NOTEBOOKS) == 6
    for path in NOTEBOOKS:
        cells = nbformat.read(path, 4).cells
        assert not any(cell.get("outputs") for cell in cells), path
        assert "**generated**" in cells[0].source, path


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path, monkeypatch):
    """Its cells assert what its text claims."""
    notebook = nbformat.read(path, 4)
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    # With no installed kernel to find, this interpreter's own is used.
    specs = KernelSpecManager(kernel_dirs=[])
    kernel = AsyncKernelManager(ip="127.0.0.1", kernel_name="python3", kernel_spec_manager=specs)
    NotebookClient(notebook, km=kernel, timeout=150).execute(cwd=str(tmp_path), cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("<canvas" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
