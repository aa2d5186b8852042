# %% [markdown]
# # Someone else's program
#
# `data/cooling.py` stands in for a real simulator. It reads `case.txt`, solves for the heat in a cooling fin on a grid
# of any size, and writes `result.csv`. Like a real one, it sometimes fails. We run it on three grids.

# %% tags=["parameters"]
COARSE_RUNS, BUDGET = 60, 400

# %%
import sys
import tempfile
import warnings
from pathlib import Path

import finecast as fc

print(Path("data/case.txt").read_text())
program = fc.Program(
    [sys.executable, Path("data/cooling.py").resolve()],
    templates=["data/case.txt"],
    outputs="result.csv",
    time_limit=60,
)

# %% [markdown]
# A study with a path keeps each run as it ends, with its folder and log.

# %%
ranges = {"conductivity": (0.5, 5, "log"), "convection": (1, 30, "log"), "radiation": (0, 8), "taper": (0, 0.8)}
folder = tempfile.TemporaryDirectory()
warnings.formatwarning = lambda message, *_: f"{message}\n".replace(folder.name, "…")  # only to keep them short
study = fc.Study(ranges, levels=("coarse", "medium", "fine"), path=Path(folder.name) / "fin.study")
points = study.sample(COARSE_RUNS)
study.run(program, points, level="coarse")
study

# %% [markdown]
# Failures are recorded with their cause. Where they cluster, the fit says so and designs keep away.

# %%
first = fc.design(fc.fit(study), 8)
study.run(program, first, level=("coarse", "medium"))
study.run(program, first[:4], level="fine")
fit = fc.fit(study)
fit

# %% [markdown]
# ## Spend a budget
#
# Say that runs cost 1, 8 and 100. `study.costs()` would give the seconds that they took.

# %%
advice = fc.advise(fit, BUDGET, {"coarse": 1, "medium": 8, "fine": 100})
ax = fc.plot_advice(advice)
advice

# %% [markdown]
# Planned runs are pending until they are made, so this last call would also carry on after a crash.

# %%
for level, planned in advice.points.items():
    study.plan(planned, level)
fc.Study.open(study.path).run(program)
ax = fc.plot_slice({"before": fit, "after": fc.fit(study)}, "heat", "convection")
folder.cleanup()
