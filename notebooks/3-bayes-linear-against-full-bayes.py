# %% [markdown]
# # Is Bayes linear enough?
#
# Bayes linear uses one value for each of the link's variances, and full Bayes samples them. We set the two against
# each other on the runs of the first notebook.

# %% tags=["parameters"]
DESIGN_RUNS = 6

# %%
import finecast as fc

study = fc.Study("data/inputs.csv")
study.add_runs("data/coarse.csv", level="coarse")
study.add_runs("data/fine.csv", level="fine")

fits = {"Bayes linear": fc.fit(study), "full Bayes": fc.fit(study, method="full_bayes")}
fc.compare(fits)[["nrmse", "nrmse_se", "coverage", "crps", "crps_se", "seconds"]].round(3)

# %% [markdown]
# `contrast` goes through everything that a fit is used for. Here two outputs are observed, and the others forecast.

# %%
typical = study.runs("fine")[["W1.wct.late", "W3.pre.late"]]
observed = {"output": typical.columns, "value": typical.median().values, "sd": 0.1 * typical.std().values}
found = fc.contrast(fits, observed=observed, runs=DESIGN_RUNS)
found

# %%
ax = fc.plot_contrast(found)

# %% [markdown]
# The grey bars are the variances' priors. Bayes linear takes each one's mean, and leaves out its spread.

# %%
ax = fc.plot_variances(found.diagnoses, "W1.oiltot.late")

# %%
ax = fc.plot_forecast(found.forecasts, "W1.oiltot.late")

# %% [markdown]
# ## Were separate multipliers needed?
#
# The same comparison works between links. This is the question of the paper's Table 3.

# %%
links = {"one multiplier": fc.fit(study, link="single"), "one for each term": fc.fit(study, link="terms")}
between = fc.contrast(links, runs=DESIGN_RUNS)
print(between.statement)
between.multipliers.loc["W1.oiltot.late"].head(8).round(2)

# %%
path = fc.report(fits, "../reports/two-methods.html", contrast=found, title="Bayes linear against full Bayes")
