from pathlib import Path

import nbformat
import pytest

from tests.query.display.ipython import run_cells

NOTEBOOKS = sorted((Path(__file__).parents[3] / "notebooks").glob("*.ipynb"))


def test_notebooks_are_stored_without_outputs_and_say_that_their_data_is_generated():
    assert len(NOTEBOOKS) == 6
    for path in NOTEBOOKS:
        cells = nbformat.read(path, 4).cells
        assert not any(cell.get("outputs") for cell in cells), path
        assert "**generated**" in cells[0].source, path


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    """Its cells assert what its text claims."""
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    shown, printed = run_cells(cells, tmp_path)
    assert any("<cliplake-player" in forms.get("text/html", "") for forms in shown)
    assert "Warning" not in printed
    assert "Traceback" not in printed  # IPython only prints an error in a repr
