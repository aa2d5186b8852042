import shutil
import subprocess
import sys
from pathlib import Path

import jupytext
import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.whole
ROOT = Path(__file__).parent.parent
SMALL = {
    "2": "COARSE_RUNS, TUNING_RUNS, WAVE_RUNS, TEST_RUNS, OUTPUTS = 60, 4, 2, 4, 4",
    "3": "DESIGN_RUNS = 2",
    "4": "DRAWS = 100",
    "5": "FINE_GRID, COARSE_GRID, MODES, COARSE_RUNS, FINE_RUNS, TEST_RUNS = (16, 16), (10, 10), 4, 32, 6, 4",
    "6": "COARSE_RUNS, BUDGET = 30, 30",
}


# Jupyter's client leaves its sockets to the garbage collector.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("script", sorted((ROOT / "notebooks").glob("*.py")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_stored_with_its_outputs(script, tmp_path):
    notebook, stored = jupytext.read(script), nbformat.read(script.with_suffix(".ipynb"), 4)
    assert [cell.source for cell in stored.cells] == [cell.source for cell in notebook.cells], "run make notebooks"
    assert "image/png" in str(stored) and str(ROOT) not in str(stored) and "ipykernel_" not in str(stored)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source = SMALL[script.name[0]]
    shutil.copytree(script.parent / "data", tmp_path / "notebooks" / "data")
    (tmp_path / "reports").mkdir()
    NotebookClient(notebook, kernel_name="python3", resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    assert "image/png" in str(notebook)


def test_the_manual_builds_with_no_broken_link(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert "rational_quadratic" in (tmp_path / "api.html").read_text(encoding="utf-8")
