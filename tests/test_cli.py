import subprocess
import sys

import pytest
from typer.testing import CliRunner

import finecast as fc
from finecast.cli import app


@pytest.mark.whole
def test_the_demo_runs_at_a_small_size(tmp_path):
    arguments = ["demo", "--out", str(tmp_path), "--coarse-runs", "60", "--fine-runs", "8", "--test-runs", "8"]
    result = subprocess.run(
        [sys.executable, "-c", "from finecast.cli import app; app()", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    assert len(result.stdout.splitlines()) == 6 and "the paper's priors" in result.stdout
    assert "report.html" in result.stderr and len(fc.load(tmp_path / "full_bayes.nc").fine_runs) == 8
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("full Bayes", "Border:", "6 runs for tuning", "for forecast", "Group"))
    assert all(text in page for text in ("After 2 waves", "<h2>Calibration", "before calibration", "Sobol"))
    error = fc.diagnose(fc.load(tmp_path / "full_bayes.nc"), tmp_path / "test.csv")["nrmse"].mean().item()
    assert f"{error:.3f}" in result.stdout.splitlines()[2]


def test_a_mistake_gets_a_message_and_no_traceback(tmp_path):
    (tmp_path / "taken").touch()
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / "taken")])
    assert result.exit_code == 1 and result.stderr.startswith("Error:")


def test_help_loads_nothing_heavy():
    subprocess.run([sys.executable, "-c", "import sys, finecast.cli; assert 'numpy' not in sys.modules"], check=True)
