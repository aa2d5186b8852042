# %% [markdown]
# # A layered reservoir, from first runs to forecasts
#
# These are the stages of Table 1 in Cumming and Goldstein (2008). The fine simulator has 12 layers, the coarse one 2,
# and both have 20 inputs.

# %% tags=["parameters"]
COARSE_RUNS, TUNING_RUNS, WAVE_RUNS, TEST_RUNS, OUTPUTS = 600, 6, 9, 40, 12

# %% [markdown]
# ## Emulation
#
# Many coarse runs come first. A few principal outputs speak for the rest.

# %%
import numpy as np
import pandas as pd

import finecast as fc
from finecast_models import reservoir

study = fc.Study(reservoir.INPUTS, reservoir.OUTPUTS[["name", "unit"]], seed=1)
study.run(reservoir.simulate, study.sample(COARSE_RUNS), level="coarse")
screened = fc.screen(study)
principal = screened["principal"].values[:OUTPUTS].tolist()
fc.summarise(screened)

# %% [markdown]
# With no fine runs, a fit is the prior fine emulator. Its coarse emulator can be checked already.

# %%
prior = fc.fit(study, outputs=principal)
fc.summarise(fc.diagnose(prior, level="coarse"))

# %%
split = fc.partition(prior)
ax = fc.plot_graph(split)

# %% [markdown]
# ## Tuning
#
# A few fine runs show how far the levels differ.

# %%
designs = {"Tuning": fc.design(prior, TUNING_RUNS, purpose="tuning")}
study.run(reservoir.simulate, designs["Tuning"], level=study.levels)
fit = fc.fit(study, outputs=principal)
tuning = fc.tune(fit)
ax = fc.plot_tuning(tuning)

# %% [markdown]
# ## History matching
#
# One unseen run plays the real reservoir. We observe its early outputs to 5% of their spread, make fine runs for those
# outputs, and rule out the inputs that cannot have given them.

# %%
unseen = fc.Study(reservoir.INPUTS, seed=2)
test = unseen.run(reservoir.simulate, unseen.sample(TEST_RUNS), level="fine")
truth, past = test.iloc[0], [name for name in principal if name.endswith(".early")]
sd = 0.05 * study.runs("coarse")[past].std().to_numpy()
observed = pd.DataFrame({"output": past, "value": np.random.default_rng(1).normal(truth[past], sd), "sd": sd})

designs["Calibration"] = fc.design(fit, WAVE_RUNS, purpose="calibration", observed=observed)
study.run(reservoir.simulate, designs["Calibration"], level=study.levels)
first = fc.history_match(fc.fit(study, outputs=principal), observed)
first

# %% [markdown]
# The second wave has new runs of both levels inside the first. The fine ones are chosen for the late outputs, which are
# the future.

# %%
future = [name for name in principal if name not in past]
study.run(reservoir.simulate, study.sample(COARSE_RUNS // 4, within=first), level="coarse")
designs["Forecasting"] = fc.design(fc.fit(study, outputs=principal, within=first), WAVE_RUNS, outputs=future)
study.run(reservoir.simulate, designs["Forecasting"], level=study.levels)
match = fc.history_match(fc.fit(study, outputs=principal, within=first), observed)
print("The truth is kept:", match.keeps(test.iloc[:1]).item())
match

# %%
grid = fc.plot_match(match)

# %% [markdown]
# ## Calibration and forecasts
#
# Calibration weighs what is left. The dashed lines are the truth.

# %%
fit = fc.fit(study, outputs=principal)
posterior = fc.calibrate(fit, observed, within=match)
grid = fc.plot_posterior(posterior, truth=truth)

# %%
forecasts = {"before": fc.forecast(fit, future), "after": fc.forecast(fit, future, over=posterior)}
line = fc.plot_forecast(forecasts, future[0]).axvline(truth[future[0]], color="black", linestyle="--")
fc.summarise(forecasts["after"])

# %%
stages = {"partition": split, "tuning": tuning, "designs": designs, "match": match, "posterior": posterior}
path = fc.report(fit, "../reports/reservoir.html", test=test, forecast=forecasts, title="A layered reservoir", **stages)
