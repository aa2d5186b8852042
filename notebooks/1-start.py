# %% [markdown]
# # Five minutes from two CSV files
#
# `data/coarse.csv` has 162 runs of a fast, two-layer model of an oil field, and `data/fine.csv` 12 runs of the
# twelve-layer one. Both are from `finecast_models.reservoir`, with nine of its inputs varied. Each has a column for
# every input and output.

# %%
import finecast as fc

ranges = {
    "kx": (0.7, 1.4, "log"),
    "ky": (0.7, 1.4, "log"),
    "poro": (0.8, 1.2),
    "fault1": (0.1, 10, "log"),
    "aquifer": (0.3, 3, "log"),
    "krw": (0.6, 1.4),
    "sor": (0.7, 1.3),
    "oil_viscosity": (0.6, 1.6, "log"),
    "productivity": (0.7, 1.4, "log"),
}
study = fc.Study(ranges)
study.add_runs("data/coarse.csv", level="coarse")
study.add_runs("data/fine.csv", level="fine")
study

# %% [markdown]
# The two models differ, but they move together.

# %%
ax = fc.plot_runs(study, "W1.oiltot.late", "oil_viscosity")

# %% [markdown]
# A fit learns the coarse model, and links the fine one to it.

# %%
fit = fc.fit(study)
fit

# %% [markdown]
# Before we trust it, each fine run is predicted from the others. Every output gets a verdict.

# %%
checks = fc.diagnose(fit)
fc.summarise(checks)

# %%
ax = fc.plot_predictions(checks, "W1.oiltot.late")

# %% [markdown]
# Now we can predict anywhere, with 95% intervals.

# %%
fc.summarise(fit.predict(study.sample(2)))

# %%
ax = fc.plot_slice(fit, "W1.oiltot.late", "fault1")

# %% [markdown]
# These are the four runs that would teach it most, and the report is one file for a colleague.

# %%
points = fc.design(fit, 4)
path = fc.report(fit, "../reports/start.html", designs=points, title="An oil field, from 12 fine runs")
fc.summarise(points)
