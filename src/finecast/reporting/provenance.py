"""What a colleague needs to make the same report again: versions, seeds and a digest of the runs."""

import hashlib
import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from finecast.checks.levels import at_level
from finecast.fitting.fit import Fit

PACKAGES = ("finecast", "numpy", "scipy", "numba", "pandas", "xarray", "pymc", "nutpie", "arviz")
DIGITS, DIGEST_LENGTH = 5, 16


def provenance(fits: Mapping[str, Fit]) -> dict[str, Any]:
    main = next(iter(fits.values()))
    levels = {}
    for level in main.levels:
        runs = at_level(main, level).fine_runs
        # Rounded, so that another machine's last digits do not change it.
        fractions, powers = np.frexp(np.nan_to_num(np.hstack([runs.points, runs.values])))
        numbers = np.unique(np.ldexp(fractions.round(DIGITS), powers) + 0.0, axis=0).tobytes()
        text = "\n".join([*main.inputs.names, *runs.outputs]).encode()
        levels[level] = {
            "runs": len(runs),
            "outputs": int(np.isfinite(runs.values).any(axis=0).sum()),
            "missing": int(np.isnan(runs.values).sum()),
            "digest": hashlib.sha256(text + numbers).hexdigest()[:DIGEST_LENGTH],
        }
    return {
        "versions": {"Python": platform.python_version()} | {name: version(name) for name in PACKAGES},
        "seeds": {name: fit.settings.seed for name, fit in fits.items()},
        "levels": levels,
    }
