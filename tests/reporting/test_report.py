import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import finecast as fc
from examples import box_points, box_runs, box_study, line_study

STUDY, TEST = box_study(), box_runs(box_points(30, 5), "fine")
FIT = fc.fit(STUDY)


def test_the_report_sets_fits_side_by_side_and_needs_no_network(tmp_path):
    other = fc.fit(STUDY, link="independent")
    page = fc.report(FIT, tmp_path / "report.html", compare={"<other>": other}, test=TEST).read_text()
    for fit in (FIT, other):
        assert f"{fc.diagnose(fit, TEST)['nrmse'].mean().item():#.3g}" in page
    assert "against &lt;other&gt;" in page and page.count('src="data:image/png') == 21
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.parametrize("runs", [{"fine_x": []}, {"fine_x": [0.5]}, {"coarse_x": []}])
def test_a_study_with_little_in_it_still_reports(tmp_path, runs):
    page = fc.report(fc.fit(line_study(**runs)), tmp_path / "report.html").read_text()
    assert "<h3>y</h3>" in page and not re.search(r"\bnan\b", re.sub(r'"data:.*?"', "", page))


def test_plots_show_the_fits_own_numbers():
    scores, ax = fc.diagnose(FIT, TEST), Figure().subplots()
    assert fc.plot_predictions(scores, "q", ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[TEST["q"], FIT.predict(TEST)["mean"].sel(output="q")])
    ax = fc.plot_multipliers(FIT, "p", Figure().subplots())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    np.testing.assert_allclose(ax.lines[0].get_xdata().astype(float), FIT.trend("p").loc[labels, "rho"])
    np.testing.assert_allclose(fc.plot_scores(scores, ax=Figure().subplots()).lines[0].get_xdata(), scores["nrmse"])
    np.testing.assert_allclose(fc.plot_shares(FIT, Figure().subplots()).images[0].get_array().sum(1), 1)
