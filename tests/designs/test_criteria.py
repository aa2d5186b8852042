"""Each criterion against a dense calculation. Points are coarse runs, where the textbook knows `g` exactly."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finecast as fc
from examples import BOX, box_points, box_runs, box_study, line_study, said
from finecast.designs.tableau import Adjustment, Regression
from textbook import STUDY, TERMS, Textbook

U, V, C = 0.09, 0.2, 0.07
COARSE = STUDY.runs("coarse")[:80]
NEW, GRID = COARSE[:5], COARSE[3:]
FIT = fc.fit(STUDY, link="terms", outputs=["p"], beliefs=fc.Beliefs(terms=TERMS, u=U, v=V, c=C))
BOOK = Textbook(FIT, U, (V - C) * np.eye(7) + C)
RUNS = pd.concat([BOOK.runs, NEW])
G = BOOK.g(RUNS)
K = G @ BOOK.V @ G.T + BOOK.residual(RUNS, RUNS)
X = np.c_[np.ones(len(G)), (G**2).sum(1), G.sum(1) ** 2 - (G**2).sum(1)]


def test_the_adjusted_variance_is_equation_30():
    g = BOOK.g(GRID)
    cross = g @ BOOK.V @ G.T + BOOK.residual(GRID, RUNS)
    adjusted = g @ BOOK.V @ g.T + BOOK.residual(GRID, GRID) - cross @ np.linalg.solve(K, cross.T)
    assert fc.score_design(FIT, NEW, "variance", grid=GRID) == pytest.approx(np.trace(adjusted) / len(g), rel=1e-4)


def test_cf_is_equation_32():
    g = BOOK.g(GRID)
    adjusted = BOOK.V - BOOK.V @ G.T @ np.linalg.solve(K, G @ BOOK.V)
    assert fc.score_design(FIT, NEW, "cf", grid=GRID) == pytest.approx(np.trace(adjusted @ g.T @ g) / len(g), rel=1e-4)


@pytest.mark.parametrize("criterion", ["wls", "pooled"])
def test_wls_is_equation_26(criterion):
    W = np.diag(1 / (2 * np.diag(K) ** 2))
    A = np.linalg.inv(X.T @ W @ X) @ X.T @ W
    assert fc.score_design(FIT, NEW, criterion) == pytest.approx(np.trace(A @ (2 * K * K) @ A.T), rel=1e-4)


def test_bl_is_equation_28():
    """`u`, the variance of the multipliers' mean, and `v - c` are independent, each with an sd equal to its mean."""
    together, apart = C + (V - C) / 7, V - C
    mean_row, centring = np.ones((7, 7)), np.eye(7) - 1 / 7
    pieces = [BOOK.residual(RUNS, RUNS), together * G @ mean_row @ G.T, apart * G @ centring @ G.T]
    moves = np.array([[BOOK.u, 0, 0], [0, together, apart * 6 / 7], [0, together, -apart / 7]])
    of_v = moves @ moves.T
    of_w = X @ of_v @ X.T + 2 * (K * K + sum(piece**2 for piece in pieces))
    resolution = np.trace(np.linalg.inv(of_v) @ of_v @ X.T @ np.linalg.inv(of_w) @ X @ of_v) / 3
    assert fc.score_design(FIT, NEW, "bl") == pytest.approx(resolution, rel=1e-4)


def test_the_variance_is_what_a_fit_with_those_runs_reports():
    """The default link, with its flat offset, is checked against prediction."""
    study, options = box_study(fine=5), {"moments": "prior", "tails": "gaussian"}
    fit = fc.fit(study, **options)
    study.add_runs(box_runs(NEW[["a", "b", "c"]], "fine"), "fine")
    after = fc.fit(study, **options).predict(GRID)["sd"] / fit.output_map.scale
    weights = {"p": 1, "q": 3, "r": 0.5}
    expected = np.average((after**2).mean("point"), weights=list(weights.values()))
    assert fc.score_design(fit, NEW, weights=weights, grid=GRID) == pytest.approx(expected, rel=1e-4)


def test_a_one_level_fit_is_scored_by_its_own_process():
    fit, grid = fc.fit(line_study(coarse_x=[]), tails="gaussian"), pd.DataFrame({"x": np.linspace(0.01, 0.99, 30)})
    expected = ((fit.predict(grid)["sd"] / fit.output_map.scale) ** 2).mean().item()
    assert fc.score_design(fit, grid[:0], grid=grid) == pytest.approx(expected)
    assert fc.score_design(fit, grid, grid=grid) < 1e-6 * expected


def test_pending_runs_count_as_part_of_the_design_and_repeats_add_nothing():
    whole = fc.score_design(FIT, NEW)
    assert fc.score_design(FIT, NEW[2:], pending=NEW[:2]) == pytest.approx(whole)
    assert fc.score_design(FIT, pd.concat([NEW, NEW[:2], BOOK.runs[:3]])) == pytest.approx(whole, rel=1e-5)
    assert fc.score_design(FIT, NEW[:4]) > whole


def test_weights_by_h_are_those_of_screening():
    study, points = box_study(fine=0), box_points(4, 1)
    fit, screened = fc.fit(study), fc.screen(study)
    weights = dict(zip(screened["principal"].values, screened["score"].values, strict=True))
    assert fc.score_design(fit, points, weights="H") == pytest.approx(fc.score_design(fit, points, weights=weights))
    squares = (study.runs("coarse")[["p", "q", "r"]].corr() ** 2).sum()[["q", "r"]]
    named = fc.score_design(fit, points, outputs=["q", "r"], weights="H")
    assert named == pytest.approx(fc.score_design(fit, points, weights=squares))


@given(st.integers(0, 10**6), st.lists(st.sets(st.integers(0, 11), min_size=3, max_size=6), min_size=1, max_size=5))
def test_updates_agree_with_direct_calculation(seed, designs):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((2, 17, 30))
    joint = root @ root.mT
    gram, loads, total = joint[:, :12, :12], joint[:, 12:, :12], np.trace(joint[:, 12:, 12:], axis1=1, axis2=2)
    regressors = rng.standard_normal((2, 12, 3))
    for tableau in (Adjustment(gram, loads, total), Regression(regressors, gram), Regression(regressors, gram, total)):
        moves = tableau.moves(6)
        for rows in map(sorted, designs):
            others = sorted(set(range(12)) - set(rows))
            direct = np.transpose([tableau.loss([*rows, other]) for other in others])
            np.testing.assert_allclose(moves.losses(rows)[:, others], direct, rtol=1e-5)


@pytest.mark.parametrize("criterion", ["variance", "wls", "bl", "misfit"])
def test_a_run_that_lacks_an_output_does_not_count_for_it(criterion):
    runs, scores = BOOK.runs[["a", "b", "c"]], []
    gappy = box_runs(runs, "fine").assign(p=lambda table: table["p"].where(table.index < 6))
    for fine in (gappy, gappy[:6]):
        study = box_study(fine=0)
        study.add_runs(BOOK.runs, "coarse")
        with said():
            study.add_runs(fine, "fine")
            fit = fc.fit(study, beliefs=fc.Beliefs(terms=TERMS, u=U, v=V, c=C))
        scores.append(fc.score_design(fit, NEW, criterion, outputs=["p"]))
    assert scores[0] == pytest.approx(scores[1], rel=0.04)


@pytest.mark.parametrize(
    ("inputs", "runs"), [(3, box_runs(box_points(12, 3), "fine")), (1, line_study().runs("coarse"))]
)
def test_repeating_a_run_of_a_one_level_fit_gains_nothing(inputs, runs):
    study = fc.Study(BOX if inputs == 3 else {"x": (0, 1)})
    study.add_runs(runs, "fine")
    fit = fc.fit(study)
    scores = [fc.score_design(fit, runs[i : i + 1]) for i in range(12)]
    np.testing.assert_allclose(scores, fc.score_design(fit, runs[:0]), rtol=1e-3, atol=1e-9)
