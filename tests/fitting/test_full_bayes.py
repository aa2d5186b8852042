from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

import calibration
import finecast as fc
from examples import box_points, box_study, line_study, said
from finecast.fitting.full_bayes.plateau import Plateau
from finecast.fitting.link.chain import Posterior
from finecast.fitting.link.likelihood import Likelihood

STUDY, POINTS = box_study(fine=10), box_points(20, 5)
SIMPLE = {"link": "independent", "outputs": ["p", "r"], "beliefs": fc.Beliefs(terms=["a", "c", "a:c"])}


@pytest.fixture(scope="module")
def full():
    return fc.fit(STUDY, "full_bayes")


@pytest.fixture(scope="module")
def simple():
    return fc.fit(STUDY, "full_bayes", **SIMPLE)


def test_the_posterior_is_whole_and_converged(full):
    idata = full.idata
    assert set(idata.children) == {
        "posterior",
        "prior",
        "sample_stats",
        "observed_data",
        "constant_data",
        "log_likelihood",
    }
    for group in ("posterior", "prior"):
        assert idata[group]["rho"].dims == ("chain", "draw", "output", "term")
        assert idata[group]["r1"].dims == ("chain", "draw", "output", "run")
        np.testing.assert_allclose(idata[group]["share"].sum("component"), 1)
    assert not idata["sample_stats"]["diverging"].any()
    assert az.rhat(idata, var_names="theta")["theta"].max() <= 1.01
    # The fine level has 4a where the coarse has 3a.
    assert idata["posterior"]["rho"].sel(output="p", term="a").mean() == pytest.approx(4 / 3, abs=0.2)
    fine = STUDY.runs("fine")
    np.testing.assert_allclose(
        idata["observed_data"]["difference"][:10], fine["p"] - STUDY.runs("coarse")["p"][80:].values, atol=1e-5
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_loo_uses_the_log_likelihood(full):
    pointwise = full.idata["log_likelihood"]["difference"]
    loo = az.loo(full.idata)
    assert loo.n_data_points == 30
    assert -np.log(np.exp(-pointwise).mean(("chain", "draw"))).sum() == pytest.approx(loo.elpd, abs=2)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_the_samplers_checks_are_arvizs(full):
    found, thinned = fc.diagnose(full), full.idata.copy()
    for name, check in (("r_hat", az.rhat), ("ess", az.ess)):
        each = check(full.idata, var_names="theta")["theta"]
        np.testing.assert_allclose(found[name], each.max("component") if name == "r_hat" else each.min("component"))
    step = full.idata["posterior"].sizes["draw"] * 4 // 1000
    shapes = az.loo(thinned.isel(draw=slice(None, None, step)), pointwise=True, reff=1).pareto_k
    np.testing.assert_allclose(found["pareto_k"], shapes.values.reshape(3, 10).max(axis=1), atol=0.02)
    assert found.attrs["divergences"] == 0 and (found["theta_prior"][0] < found["theta_posterior"][2]).all()


def test_where_the_methods_agree_bayes_linear_is_enough(full):
    assert "'Bayes linear' is enough" in fc.contrast([fc.fit(STUDY), full], runs=2, outputs="p").statement


def test_the_plateau_has_the_right_inverse_and_jacobian():
    plateau, at = Plateau(), np.linspace(-3, 3, 13)
    np.testing.assert_allclose(plateau.forward(plateau.backward(at)).eval(), at, atol=1e-6)
    slopes = (plateau.backward(at + 1e-6) - plateau.backward(at - 1e-6)).eval() / 2e-6
    np.testing.assert_allclose(plateau.log_jac_det(at).eval(), np.log(slopes), atol=1e-6)


def test_pymc_and_the_short_chain_share_one_posterior(full):
    posterior = Posterior(full.linked.prior, Likelihood.of(full.linked.evidence.differences, 10, 10))
    model, gaps = remove_value_transforms(full.model), []
    logp, mean = model.compile_logp(), model.compile_fn(model["component_mean"], inputs=model.free_RVs)
    for layers in np.random.default_rng(0).normal(size=(3, 4, posterior.size // 4)) / 2:
        point = {"overall_level": 2 * layers[0, 0], "output_level": 1.5 * layers[1:, 0], "deviation": layers[1:, 1:]}
        point["component_excess"] = np.zeros(layers.shape[1] - 1)
        point["component_excess"] = 2.5 * layers[0, 1:] - mean(point)
        gaps.append(logp(point) + posterior.energy(layers.ravel())[0])
    assert np.ptp(gaps) < 1e-6


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_the_model_can_be_drawn_and_simulated(full):
    assert "difference" in pm.model_to_graphviz(full.model).source
    thinned = full.idata["posterior"].to_dataset().thin(draw=50)
    replicates = pm.sample_posterior_predictive(thinned, full.model, random_seed=0, progressbar=False)
    replicates = replicates["posterior_predictive"]["difference"][..., :10]
    observed = full.idata["observed_data"]["difference"][:10]
    assert 0.5 < replicates.std("observation").median() / observed.std() < 2


def test_bayes_linear_takes_its_moments_from_a_posterior(full):
    linear = fc.fit(STUDY, moments=full)
    np.testing.assert_allclose(
        linear.idata["adjusted"]["theta"], full.idata["posterior"]["theta"].mean(("chain", "draw"))
    )
    assert "full-Bayes posterior" in repr(linear) and "posterior" not in linear.idata.children
    for other in (linear, fc.fit(STUDY)):
        ours, theirs = other.predict(POINTS), full.predict(POINTS)
        assert (abs(ours["mean"] - theirs["mean"]) < 0.5 * theirs["sd"]).all()


def test_draws_follow_the_mixture(full):
    draws, prediction = full.draw(POINTS, 4000), full.predict(POINTS, prob=0.8)
    inside = ((prediction["lower"] < draws) & (draws < prediction["upper"])).mean("draw")
    np.testing.assert_allclose(inside, 0.8, atol=0.04)


def by_hand(fit):
    """The hierarchy of method.md with rho sampled, in plain PyMC."""
    differences, prior = fit.linked.evidence.differences, fit.linked.prior
    with pm.Model() as model:
        shared = pm.Normal("overall", 0, 1) + pm.Normal("component", 0, 2.5, shape=2)
        own = pm.Normal("level", 0, 1.5, shape=(2, 1)) + pm.Normal("own", 0, 1, shape=(2, 2))
        log_theta = pm.Deterministic("log_theta", np.log(prior.median) + shared + own)
        v, u = pm.math.exp(log_theta[:, 0]), pm.math.exp(log_theta[:, 1])
        rho = pm.Deterministic("rho", pm.Normal("z", shape=(2, 5)) * pm.math.sqrt(v)[:, None])
        mean = (np.array([d.runs.terms for d in differences]) * rho[:, None]).sum(-1)
        roots = np.linalg.cholesky([d.at_runs[1] for d in differences])
        gaps = np.array([d.values for d in differences]) - mean
        white = (np.linalg.inv(roots) * gaps[:, None]).sum(-1)
        pm.Potential("runs", pm.logp(pm.Normal.dist(0, pm.math.sqrt(u)[:, None]), white).sum())
    return model


def assert_same_posterior(ours, theirs):
    ours, theirs = (np.asarray(draws).reshape(-1, np.prod(draws.shape[2:])) for draws in (ours, theirs))
    np.testing.assert_allclose((ours.mean(0) - theirs.mean(0)) / theirs.std(0), 0, atol=0.2)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.2)


def test_integrating_rho_out_agrees_with_sampling_it(simple):
    sampled = pm.sample(2000, chains=2, model=by_hand(simple), random_seed=0, target_accept=0.95, progressbar=False)
    assert_same_posterior(np.log(simple.idata["posterior"]["theta"]), sampled["posterior"]["log_theta"])
    assert_same_posterior(simple.idata["posterior"]["rho"] - [0, 1, 1, 1, 1], sampled["posterior"]["rho"])


def test_the_explicit_model_agrees_and_can_be_handed_back(simple):
    explicit = fc.fit(STUDY, marginalise=False, **SIMPLE)
    assert {"rho", "r1"} <= set(explicit.model.named_vars) and "rho" not in simple.model.named_vars
    sampled = pm.sample(2000, chains=2, model=explicit.model, random_seed=0, target_accept=0.95, progressbar=False)
    with said():
        handed_back = explicit.with_posterior(sampled)
    assert "data_digest" in sampled["constant_data"]
    assert handed_back.method == "full_bayes" and explicit.method == "bayes_linear"
    for name in ("rho", "r1"):
        assert_same_posterior(sampled["posterior"][name], simple.idata["posterior"][name])
        np.testing.assert_allclose(handed_back.idata["posterior"][name], sampled["posterior"][name], atol=1e-3)
    ours, theirs = handed_back.predict(POINTS), simple.predict(POINTS)
    assert (abs(ours["mean"] - theirs["mean"]) < 0.25 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.2)


def test_rho_and_r1_take_any_prior():
    priors = {
        "rho": lambda name, dims: pm.Uniform(name, 0.9, 1.0, dims=dims),
        "r1": lambda covariance: pm.MvStudentT.dist(nu=4, mu=0, scale=covariance),
        "output_level": lambda name, dims: pm.Laplace(name, 0, 1, dims=dims),
    }
    options = SIMPLE | {"outputs": "p", "beliefs": fc.Beliefs(terms=["a"], priors=priors)}
    with said():
        fit = fc.fit(STUDY, "full_bayes", marginalise=False, draws=200, tune=200, chains=1, **options)
    rho = fit.idata["posterior"]["rho"]
    assert 0.9 <= rho.min() < rho.max() <= 1
    assert fit.trend("p").loc["a", "rho"] == pytest.approx(rho.sel(term="a").mean().item())
    with pytest.raises(fc.DataError, match="marginalise=False"):
        fc.fit(STUDY, "full_bayes", **options)
    with pytest.raises(ValueError, match="Only PyMC"):
        fc.fit(STUDY, **options)


def test_a_failed_sampler_is_reported_plainly(full, tmp_path):
    with pytest.warns(fc.FinecastWarning, match="The sampler did not converge"):
        poor = fc.fit(STUDY, "full_bayes", draws=30, tune=30)
    assert "did not converge" in fc.report(poor, tmp_path / "report.html").read_text()
    assert not full.sampler_notes
    diverged = full.idata.copy(deep=True)
    diverged["sample_stats"]["diverging"][0, :3] = True
    with pytest.warns(fc.FinecastWarning, match="3 of its steps diverged"):
        full.with_posterior(diverged)


@pytest.mark.parametrize("recorded_group", ["constant_data", "observed_data"])
def test_posterior_of_another_study_with_the_same_labels_is_rejected(full, recorded_group):
    idata = xr.DataTree.from_dict({name: full.idata[name].to_dataset() for name in ("posterior", recorded_group)})
    assert fc.fit(STUDY).with_posterior(idata).method == "full_bayes"
    other = STUDY.mapped(lambda level, runs: replace(runs, values=runs.values + (level == "fine") * runs.points**2))
    with said():
        other_fit = fc.fit(other)
    with pytest.raises(fc.DataError, match="sampled from other runs"):
        other_fit.with_posterior(idata)


def test_hessian_of_the_model_is_an_error(full):
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        pm.find_hessian(full.model.initial_point(), model=full.model, negate_output=False)


def test_a_posterior_of_another_model_is_refused(full, simple):
    with pytest.raises(fc.DataError, match="another model"):
        fc.fit(STUDY, outputs=simple.outputs).with_posterior(simple.idata)
    with pytest.raises(fc.DataError, match="no 'theta'"), pytest.warns(match="cannot be checked"):
        full.with_posterior(xr.DataTree.from_dict({"posterior": full.idata["posterior"].to_dataset()[["rho"]]}))
    with pytest.raises(fc.DataError, match="another link"):
        fc.fit(STUDY, outputs="p", moments=simple)
    with pytest.raises(fc.DataError, match="one level"):
        _ = fc.fit(line_study(coarse_x=[])).model


def test_a_saved_posterior_comes_back_whole(full, tmp_path):
    full.save(tmp_path / "fit.nc")
    loaded = fc.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.predict(POINTS), full.predict(POINTS))
    for group in ("posterior", "prior", "log_likelihood"):
        xr.testing.assert_allclose(loaded.idata[group].to_dataset(), full.idata[group].to_dataset())
    assert [v.name for v in loaded.model.free_RVs] == [v.name for v in full.model.free_RVs]
    full.idata.to_netcdf(tmp_path / "idata.nc", engine="h5netcdf")


@pytest.mark.whole
def test_simulation_based_calibration():
    assert calibration.uniformity(calibration.ranks(32), 4).min() > 0.002
