import numpy as np
import pandas as pd
import pytest
from scipy import stats

import finecast as fc

INPUTS, AT = {"u": stats.norm(), "v": stats.norm()}, [-2, 0, 1, 2.5]
# The fine level is 1 + 1.2 u + 0.2 v, and the coarse one is u.
EXACT = stats.norm(1, np.hypot(1.2, 0.2))


def random_study(coarse, both, seed):
    rng, study = np.random.default_rng(seed), fc.Study(INPUTS)
    points = pd.DataFrame(rng.standard_normal((coarse + both, 2)), columns=list(INPUTS))
    if coarse:
        study.add_runs(points.assign(y=points["u"]), "coarse")
    study.add_runs(points[coarse:].assign(y=lambda at: 1 + 1.2 * at["u"] + 0.2 * at["v"]), "fine")
    return study


def test_with_fine_runs_alone_it_is_the_textbook_mean_and_empirical_cdf():
    y, found = random_study(0, 30, 0).runs("fine")["y"], fc.monte_carlo(random_study(0, 30, 0), at=AT).sel(output="y")
    np.testing.assert_allclose(
        [found["mean_lower"], found["mean_upper"]], stats.ttest_1samp(y, 0).confidence_interval()
    )
    np.testing.assert_allclose(found["cdf"], stats.ecdf(y).cdf.evaluate(AT))


def test_two_levels_are_unbiased_and_their_errors_are_as_stated():
    found = [fc.monte_carlo(random_study(200, 15, seed), at=AT).sel(output="y") for seed in range(100)]
    means, cdf = np.array([each["mean"] for each in found]), EXACT.cdf(AT)
    expected = np.sqrt(1 / 200 + 0.08 / 15)
    assert means.mean() == pytest.approx(1, abs=0.3 * expected) and means.std() == pytest.approx(expected, rel=0.2)
    assert np.mean([each["mean_se"] for each in found]) == pytest.approx(expected, rel=0.05)
    assert np.mean([(each["lower"] <= cdf) & (cdf <= each["upper"]) for each in found], axis=0).min() >= 0.9
    assert all((np.diff(each["cdf"]) >= 0).all() for each in found)


def test_an_emulator_takes_most_of_the_error_away():
    study = random_study(0, 30, 1)
    plain, helped = (fc.monte_carlo(study, at=AT, emulator=each).sel(output="y") for each in (False, True))
    assert helped["mean_se"] < plain["mean_se"] / 10 and helped["mean_lower"] < 1 < helped["mean_upper"]
    np.testing.assert_allclose(helped["cdf"], EXACT.cdf(AT), atol=0.01)


def test_the_allocation_has_the_least_variance_for_its_budget():
    study = random_study(2000, 2000, 0)
    plan, both = fc.allocate(study, {"coarse": 1, "fine": 49}, 5000), np.arange(2, 99)
    assert plan["runs"]["both"] == pytest.approx(both[np.argmin(1 / (5000 - 50 * both) + 0.08 / both)], abs=2)
    assert plan["runs"] @ plan["cost"] == 5000


def test_runs_that_would_bias_it_are_refused():
    study = random_study(0, 200, 0).only(lambda points: points[:, 0] > 0)
    with pytest.raises(fc.DataError, match="do not follow the inputs' distribution"):
        fc.monte_carlo(study)
    with pytest.raises(fc.DataError, match="'y' from points run at both levels"):
        fc.monte_carlo(random_study(20, 1, 0))


def test_the_band_of_a_cdf_holds_in_its_tails():
    study = random_study(0, 40, 0)
    at = np.append(-np.inf, np.sort(study.runs("fine")["y"]))
    found, chances = fc.monte_carlo(study, at=at).sel(output="y"), np.linspace(0.002, 0.998, 499)[:, None]
    holds = (found["lower"].values <= chances) & (chances <= found["upper"].values)
    assert (stats.binom.pmf(np.arange(41), 40, chances) * holds).sum(axis=1).min() > 0.94
