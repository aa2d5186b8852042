import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finecast as fc
from examples import LEVELS, box_study, ladder_simulator, ladder_study
from finecast.designs.budget import best_counts

COSTS = dict(zip(LEVELS, (1, 4, 40), strict=True))


@given(st.lists(st.floats(0.01, 1), min_size=3, max_size=3), st.integers(1, 60))
def test_counts_are_those_of_trying_every_plan(sizes, budget):
    curves, prices = [size / np.arange(2, 14) for size in sizes], np.array([9.0, 3, 1])

    def left(plan):
        return sum(curve[n] for curve, n in zip(curves, plan, strict=True))

    plans = [plan for plan in itertools.combinations_with_replacement(range(12), 3) if prices @ plan <= budget]
    found = tuple(best_counts(curves, prices, budget).tolist())
    assert found in plans and left(found) == pytest.approx(min(map(left, plans)))


def test_advice_keeps_to_the_budget_follows_the_costs_and_comes_true():
    study = ladder_study((40, 10, 4))
    fit, points = fc.fit(study), study.sample(200, seed=5)
    advice, dear = (fc.advise(fit, 200, costs) for costs in (COSTS, COSTS | {"medium": 100}))
    assert 199 <= advice.table["spent"].sum() <= 200 and advice.table["made"].tolist() == [40, 10, 4]
    assert dear.table.loc["medium", "runs"] < advice.table.loc["medium", "runs"]
    for lower, upper in itertools.pairwise(advice.points.values()):
        assert lower[: len(upper)].equals(upper)
    for level, own in advice.points.items():
        assert len(study.run(ladder_simulator, own, level, workers=1)) == advice.table.loc[level, "runs"]
    before, after = (own.predict(points)["sd"] / own.output_map.scale for own in (fit, fc.fit(study)))
    assert 0.4 < np.sqrt((after**2).mean() / (before**2).mean() / advice.table["after"].sum()) < 1.5


@pytest.mark.parametrize(
    ("fine", "budget", "costs", "message"),
    [
        (2, 10, {"coarse": 1, "fine": 5}, "at least 3 runs at 'fine'"),
        (3, 10, {"coarse": 1}, "has none for 'fine'"),
        (3, 10, {"coarse": 0, "fine": 5}, "cost at 'coarse' must be a positive"),
        (3, 0.5, {"coarse": 1, "fine": 5}, "does not pay for one run"),
    ],
)
def test_advice_that_cannot_be_given(fine, budget, costs, message):
    with pytest.raises(fc.DataError, match=message):
        fc.advise(fc.fit(box_study(20, fine), outputs="p"), budget, costs)
