# %% [markdown]
# # Carbon storage: a field in, and fields out
#
# Dissolved CO2 sinks through rock whose permeability is a random field, as in Crevillén, Wilkinson and others (2014).
# We want the distribution of the flux through the surface, and the concentration everywhere.

# %% tags=["parameters"]
FINE_GRID, COARSE_GRID, MODES, COARSE_RUNS, FINE_RUNS, TEST_RUNS = (60, 60), (12, 12), 20, 256, 16, 40

# %%
import numpy as np
from matplotlib import pyplot

import finecast as fc
from finecast_models import carbon

field = fc.RandomField(FINE_GRID, "exponential", length_scale=1.0, sd=0.2, terms=MODES, extent=carbon.EXTENT)
ax = fc.plot_spectrum(field)
field

# %% [markdown]
# The first modes are the inputs. With its seed, each run also gets the rest, so the simulator sees a whole field.


# %%
def simulator(inputs, level, seed):
    grid = FINE_GRID if level == "fine" else COARSE_GRID
    return carbon.simulate(np.exp(field.realise(inputs, shape=grid, seed=seed)))


study = fc.Study(field.inputs, seed=1)
study.run(simulator, study.sample(COARSE_RUNS, method="sobol"), level="coarse")
study.run(simulator, study.sample(FINE_RUNS), level=study.levels)
fit = fc.fit(study)
fit

# %% [markdown]
# Each field is a sum of a few patterns. Here is a run that the fit has not seen.

# %%
unseen = fc.Study(field.inputs, seed=2)
test = unseen.run(simulator, unseen.sample(TEST_RUNS), level="fine")
grid = fc.plot_field(fc.diagnose(fit, test), "concentration")

# %% [markdown]
# ## The flux
#
# The emulator's band is far narrower than that of Monte Carlo on the same runs.

# %%
cdf = fc.forecast(fit, "flux")
figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), sharex=True, layout="constrained")
fc.plot_forecast(cdf, ax=left).set_title("Emulated")
title = fc.plot_monte_carlo(fc.monte_carlo(study, "flux"), ax=right).set_title("Multilevel Monte Carlo")

# %% [markdown]
# Any function of the fields is a fit too, with their uncertainty.

# %%
stored = fc.chain(fit, {"stored": lambda run: run["concentration"].mean(("depth", "x"))})
fc.summarise(stored.predict(test[:3]))

# %%
path = fc.report(fit, "../reports/carbon.html", test=test, forecast=cdf, title="Carbon storage")
