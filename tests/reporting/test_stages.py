"""The report's sections and plots for designs, matches, posteriors, forecasts and indices."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import finecast as fc
from examples import known_fit, observed, said

INPUTS = {"k/x": (1, 100, "log"), "<b>": (0, 1), "$\\bad$": stats.norm()}
OUTPUTS = ["Δp [bar]", "<script>", "=1+1", "output"]
FIT = known_fit(
    INPUTS,
    lambda at: dict(
        zip(OUTPUTS, [np.log10(at["k/x"]), at["<b>"], *[at["$\\bad$"] + at["<b>"] ** p for p in (1, 2)]], strict=True)
    ),
)
SEEN = observed({"Δp [bar]": 0.5, "<script>": 0.5}, [0.1, 1 / 14 / 3])
MATCH = fc.history_match(FIT, SEEN, cutoff=3)
POSTERIOR = fc.calibrate(FIT, SEEN, within=MATCH)
FORECAST = fc.forecast(FIT, over=POSTERIOR, draws=50)


def text_of(path):
    return re.sub(r'"data:.*?"', "", path.read_text(encoding="utf-8"))


def figure():
    return Figure(layout="constrained")


def test_every_section_has_its_numbers_and_names_stay_text(tmp_path):
    points = fc.design(FIT, 3)
    stages = {"partition": fc.partition(FIT), "designs": {"<i>": points}, "sizes": fc.design_sizes(FIT, points)}
    stages |= {"tuning": fc.tune(FIT), "match": MATCH, "posterior": {"<u>": POSTERIOR}, "forecast": FORECAST}
    page = text_of(fc.report(FIT, tmp_path / "report.html", sensitivity=fc.sensitivity(FIT, draws=20), **stages))
    assert not re.search(r"<script>|<h3><i>|<u>|<td><b>|\bnan\b", page) and "&lt;script&gt;" in page
    assert f"{100 * MATCH.volume:.3g}%" in page and f"{points['k/x'].iloc[0]:.4g}" in page
    shown = re.search(r"&lt;script&gt;</td>\s*<td class=\"n\">\S+ \((\S+) to (\S+)\)", page).groups()
    np.testing.assert_allclose(np.array(shown, dtype=float), FORECAST["interval"].sel(output="<script>"), atol=1e-4)


def test_an_empty_match_is_reported_with_its_cause(tmp_path):
    with said():
        match = fc.history_match(FIT, observed({"<script>": 5}, 0.1))
    assert "No point comes near" in text_of(fc.report(FIT, tmp_path / "report.html", match=match))


def test_the_pairs_plot_shows_the_known_region():
    grid = fc.plot_match(MATCH, ["k/x", "<b>"], figure())
    least, depth = (grid[place].collections[0].get_array() for place in ((0, 1), (1, 0)))
    corners = np.asarray(grid[1, 0].collections[0].get_coordinates())
    edges = [(np.log10(corners[0, :, 0]) - 0.5) / 0.1, (corners[:, 0, 1] - 0.5) * 42]
    expected = np.maximum.outer(*(np.abs(np.clip(0, each[:-1], each[1:])) for each in edges))
    np.testing.assert_allclose(least, expected, atol=0.5)
    assert depth.T[expected < 1.5].min() > 0.8 and not depth.T[expected > 3.05].any()


def test_the_other_plots_show_their_results_own_numbers():
    ax = fc.plot_forecast(FORECAST, "=1+1", figure().subplots())
    np.testing.assert_allclose(
        ax.lines[0].get_xydata().T, FORECAST.sel(output="=1+1")[["value", "median"]].to_dataarray()
    )
    indices = fc.sensitivity(FIT, "=1+1", draws=20)
    totals = fc.plot_sensitivity(indices, ax=figure().subplots()).lines[1].get_xdata().astype(float)
    np.testing.assert_allclose(totals, np.sort(indices["total"].values[0])[::-1])
    before, after = fc.plot_waves(MATCH, ax=figure().subplots()).collections
    assert before.get_segments()[0][:, 0] == pytest.approx([-4.5, 14.5], abs=0.5)
    assert after.get_segments()[0][:, 0] == pytest.approx([-2.85, 2.85], abs=0.2)
    prior, _, posterior = fc.plot_posterior(POSTERIOR, "<b>", figure())[0, 0].patches
    assert np.ptp(prior.get_data().edges) > 0.99 > 0.15 > np.ptp(posterior.get_data().edges)


@pytest.mark.parametrize("stage", ["match", "posterior", "forecast", "sensitivity"])
def test_the_wrong_kind_of_result_is_refused(tmp_path, stage):
    with pytest.raises((TypeError, fc.DataError), match=r"that fc\.\w+ gives"):
        fc.report(FIT, tmp_path / "report.html", **{stage: SEEN})
