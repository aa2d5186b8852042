import numpy as np
import pytest
import xarray as xr

import finecast as fc
from examples import BOX, box_points

PLACES = xr.DataArray(np.linspace(0, 1, 120), {"s": np.linspace(0, 1, 120)})
QUANTITIES = {
    "total": lambda run: run["head"].mean("s"),
    "peak": lambda run: run["head"].max("s") * run["b"],
    "ratio": lambda run: run["head"].sel(s=1) / run["rate"],
}


def simulator(inputs, level):
    a, b, c = inputs["a"], np.log(inputs["b"]), inputs["c"]
    head = np.sin(3 * PLACES + 2 * a * c) * (2 + b) + PLACES**2 * np.cos(5 * c) + 0.1 * (level == "fine") * a * PLACES
    return {"head": head, "rate": 3 + a + np.sin(2 * b * c)}


def truth(points):
    rows = [simulator(point, "fine") | point for point in points.to_dict("records")]
    return points.assign(**{name: [float(function(row)) for row in rows] for name, function in QUANTITIES.items()})


@pytest.fixture(scope="module", params=[0, 40])
def fits(request):
    study = fc.Study(BOX)
    if request.param:
        study.run(simulator, study.sample(request.param), "coarse")
    study.run(simulator, study.sample(10 if request.param else 25), study.levels if request.param else "fine")
    fit = fc.fit(study)
    return fit, fc.chain(fit, QUANTITIES)


def test_intervals_hold_and_runs_are_reproduced(fits):
    fit, chained = fits
    scores, made = fc.diagnose(chained, truth(box_points(100, 7))), fit.inputs.frame(fit.fine_runs.points)
    assert scores["coverage"].min() > 0.9 and scores["nrmse"].max() < 0.4 and scores["width"].max() < 2
    np.testing.assert_allclose(chained.predict(made)["upper"], truth(made)[list(QUANTITIES)], atol=1e-4)
    assert fc.diagnose(chained)["runs"].min() == len(made)


def test_it_is_the_function_of_the_fields_draws(fits):
    chained, points = fits[1], box_points(3, 8)
    by_hand = fc.unstack(chained.derived.source.draw(points, 4000), "head").mean("s")
    sd = by_hand.std("draw").values
    prediction, draws = chained.predict(points).sel(output="total"), chained.draw(points, 4000).sel(output="total")
    for mean, spread in ((prediction["mean"], prediction["sd"]), (draws.mean("draw"), draws.std("draw"))):
        assert (abs(mean.values - by_hand.mean("draw").values) < 0.1 * sd).all()
        np.testing.assert_allclose(spread, sd, rtol=0.3)
    alone = chained.predict(points[1:2]).sel(output="total")
    assert alone["upper"].item() == pytest.approx(prediction["upper"][1].item(), rel=1e-5)


def test_the_band_of_its_cdf_holds(fits):
    chances = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    at = np.quantile(truth(box_points(300, 1))["total"], chances)
    found = fc.forecast(fits[1], "total", at=at, draws=100, points=256).isel(output=0)
    assert ((found["lower"] < chances) & (chances < found["upper"])).all()
    assert (found["upper"] - found["lower"]).max() < 0.3


def test_a_quantity_keeps_its_range(fits):
    chained = fc.chain(fits[0], {"above": lambda run: run["head"].sel(s=1) > 0.5, "size": lambda run: run["rate"] ** 8})
    draws, prediction = chained.draw(box_points(40, 2), 50), chained.predict(box_points(40, 2))
    assert set(np.unique(draws.sel(output="above").round(9))) == {0, 1} and draws.sel(output="size").min() > 0
    assert prediction["lower"].min() > -1e-6 and prediction["upper"].sel(output="above").max() < 1 + 1e-6


def test_faults_are_named(fits, tmp_path):
    fit, chained = fits
    for function, message in [
        (lambda run: run["heed"], "nearest name is 'head'"),
        (lambda run: run["head"].mean(), "one number for each 'sample'"),
        (lambda run: run["rate"] - run["rate"].mean(), "mixes samples"),
        (lambda run: run["a"], "No function reads"),
        (lambda run: run["rate"].where(run["rate"] < 0), "not finite"),
    ]:
        with pytest.raises(fc.DataError, match=message):
            fc.chain(fit, {"q": function})
    with pytest.raises(fc.DataError, match="Save the fit that was chained"):
        chained.save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())
