"""An install where neither the package nor the home directory is writable, as in a container."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import finecast
import finecast_models

SCRIPT = """
import sys
import numpy as np
import finecast as fc
import finecast_models.carbon, finecast_models.reservoir

assert fc.__file__.startswith(sys.argv[1])
study = fc.Study({"x": (0, 1)})
x = np.linspace(0, 1, 13)
study.add_runs({"x": x, "y": np.sin(5 * x)}, "coarse")
study.add_runs({"x": x[::3], "y": 1.2 * np.sin(5 * x[::3])}, "fine")
print(fc.fit(study, sys.argv[2], draws=100, tune=100, chains=2).predict({"x": 0.3})["mean"].item())
"""


def test_fit_works_with_no_writable_cache_directory(tmp_path, method):
    # Permissions do not bind root, so a file stands where each cache directory would be.
    for package in (finecast, finecast_models):
        source = Path(package.__file__).parent
        shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in {path.parent for path in tmp_path.rglob("*.py")}:
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("XDG", "NUMBA", "PYTENSOR"))
    }
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path, method], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == pytest.approx(1.2 * 0.9975, abs=0.02)
