# %% [markdown]
# # Changing the PyMC model and its priors
#
# The link between the levels is an ordinary PyMC model. We look at it, replace a prior, add to it, and see what that
# changes. The runs are those of the first notebook.

# %% tags=["parameters"]
DRAWS = 1000

# %%
import arviz as az
import pymc as pm

import finecast as fc

study = fc.Study("data/inputs.csv")
study.add_runs("data/coarse.csv", level="coarse")
study.add_runs("data/fine.csv", level="fine")

linear = fc.fit(study)
print(linear.model.str_repr())

# %% [markdown]
# ## Replace a prior
#
# `output_level` says how much the size of the difference varies between outputs. This prior has heavier tails.

# %%
priors = {"output_level": lambda name, dims: pm.StudentT(name, nu=4, sigma=1.5, dims=dims)}
heavy = fc.fit(study, method="full_bayes", beliefs=fc.Beliefs(priors=priors), draws=DRAWS)
az.summary(heavy.idata, var_names=["output_level"], ci_prob=0.95)

# %% [markdown]
# ## Add to the model, and sample it yourself
#
# Suppose that we believe the two models to differ by more than they seem to. A potential says so, and `with_posterior`
# makes a fit of the draws.

# %%
with linear.model.copy() as model:
    pm.Potential("rougher", pm.logp(pm.Normal.dist(2, 0.5), model["overall_level"]))
    idata = pm.sample(DRAWS, chains=4, target_accept=0.95, random_seed=1, progressbar=False)
mine = linear.with_posterior(idata)

# %% [markdown]
# ## State the variances outright
#
# These are the paper's own beliefs, with no learning.

# %%
paper = fc.fit(study, link="terms", beliefs=fc.Beliefs.paper())
fits = {"default": linear, "heavy tails": heavy, "rougher": mine, "the paper's": paper}
ax = fc.plot_comparison(fc.compare(fits))

# %%
ax = fc.plot_variances({"heavy tails": fc.diagnose(heavy), "rougher": fc.diagnose(mine)}, "W1.oiltot.late")
