import numpy as np
import pytest
from matplotlib.figure import Figure

import finecast as fc
from examples import BOX, box_study, observed
from finecast.plots import style

NAME = "<b>$x$"
STUDY = fc.Study(BOX, {"name": [NAME, "q"], "unit": ["bar", ""]})
for level in STUDY.levels:
    STUDY.add_runs(box_study().runs(level).rename(columns={"p": NAME}), level, ignore="r")
FIT = fc.fit(STUDY)
CHECKS = fc.diagnose(FIT)


@pytest.mark.parametrize(
    "make",
    [
        lambda: STUDY,
        lambda: FIT,
        lambda: CHECKS,
        lambda: fc.screen(STUDY),
        lambda: fc.tune(FIT),
        lambda: FIT.predict(STUDY.sample(50)),
        lambda: fc.forecast(FIT, draws=5, points=32),
        lambda: fc.sensitivity(FIT, draws=5, points=32),
        lambda: FIT.draw(STUDY.sample(2), 3),
        lambda: fc.monte_carlo(STUDY),
        lambda: fc.compare({NAME: FIT}),
    ],
)
def test_a_summary_is_short_and_keeps_names_as_text(make):
    card = fc.summarise(make())
    assert NAME in repr(card) and len(repr(card).splitlines()) < 20
    assert "&lt;b&gt;$x$" in card._repr_html_() and NAME not in card._repr_html_()


def test_summaries_of_a_design_a_match_and_a_posterior():
    table = observed({NAME: 13}, 0.1)
    match, posterior = fc.history_match(FIT, table), fc.calibrate(FIT, table)
    assert match.description in repr(fc.summarise(match)) and "<table" in match._repr_html_()
    assert fc.summarise(fc.design(FIT, 2, effort=0.1)).title == "2 runs for forecast"
    assert fc.summarise(posterior).table.loc["a", "median"] == posterior["posterior"]["inputs"][..., 0].median()


def drawn(plot, *arguments, **options):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


def test_plots_of_checks_show_the_diagnosis():
    own = CHECKS.sel(output=NAME)
    curve = drawn(fc.plot_coverage, CHECKS, NAME).lines[0].get_ydata()
    np.testing.assert_allclose(curve[(100 * own["nominal"].values).round().astype(int)], own["coverage_curve"])
    assert drawn(fc.plot_pit, CHECKS).lines[0].get_ydata()[50] == (CHECKS["pit"] <= 0.5).mean()
    np.testing.assert_allclose(drawn(fc.plot_pivoted, CHECKS, NAME).lines[0].get_ydata(), own["pivoted_error"])
    np.testing.assert_allclose(drawn(fc.plot_variances, CHECKS, NAME).lines[0].get_xdata(), own["theta"])
    panels = fc.plot_errors(CHECKS, NAME, ["c", "b"], ax=Figure().subplots(1, 2))
    np.testing.assert_allclose(panels[0, 1].lines[0].get_xydata(), np.c_[STUDY.runs("fine")["b"], own["error"]])


def test_other_plots_show_their_results():
    ax = drawn(fc.plot_slice, FIT, NAME, "a", at={"c": 0.3})
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, FIT.predict({"a": x, "b": 1 + 0 * x, "c": 0.3 + 0 * x})["mean"][:, 0], rtol=1e-6)
    assert ax.get_ylabel() == r"<b>\$x\$ (bar)"
    np.testing.assert_allclose(
        drawn(fc.plot_runs, STUDY, "q", "b").lines[1].get_xydata(), STUDY.runs("fine")[["b", "q"]]
    )
    points = STUDY.sample(3)
    np.testing.assert_allclose(drawn(fc.plot_design, points, FIT, ("c", "a")).lines[0].get_xydata(), points[["c", "a"]])
    np.testing.assert_allclose(drawn(fc.plot_screening, found := fc.screen(STUDY)).lines[0].get_xdata(), found["score"])
    field = fc.RandomField(20, terms=4)
    assert drawn(fc.plot_spectrum, field).lines[0].get_ydata()[-1] == pytest.approx(field.explained)


def test_labels_keep_the_ends_of_names_and_the_digits_of_probabilities():
    names = [f"permeability_multiplier_layer_{i}" for i in (1, 2)]
    assert len({style.plain(name, 16) for name in names}) == 2 and len(style.plain(names[0], 16)) == 16
    ax = fc.plot_forecast(fc.forecast(FIT, "q", prob=0.999, draws=2, points=64), ax=Figure().subplots())
    assert "99.9% band" in ax.get_ylabel()
