import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import finecast as fc
from examples import BOX, box_points, box_simulator, box_study, line_study, rough_forrester, said

STUDY = box_study(fine=6)
FIT = fc.fit(STUDY)
POOL = box_points(40, 3).set_axis([f"run {i}" for i in range(40)])


def quick(fit, n, *arguments, **options):
    return fc.design(fit, n, *arguments, effort=0.3, **options)


def is_hypercube(column, low=-1, high=1):
    return sorted(((column - low) / (high - low) * len(column)).astype(int)) == list(range(len(column)))


def blocks_study():
    study = fc.Study(dict.fromkeys("abcdef", (-1, 1)))
    x = study.sample(80)
    outputs = pd.DataFrame({"p": x.a + x.b * x.c + x.b**2, "q": x.a**2 + x.d * x.e + x.e})
    study.add_runs(pd.concat([x, outputs], axis=1), "coarse")
    return study


@pytest.mark.parametrize("criterion", ["variance", "cf", "pooled", "wls", "bl"])
def test_exchange_beats_the_papers_search_which_beats_hypercubes(criterion):
    fit, sign = fc.fit(blocks_study(), link="terms"), -1 if criterion == "bl" else 1
    designs = [quick(fit, 7, criterion=criterion, search=search, max_block=2) for search in ("exchange", "paper")]
    designs += [blocks_study().sample(7, seed=seed) for seed in range(5)]
    exchange, paper, *hypercubes = (sign * fc.score_design(fit, points, criterion) for points in designs)
    assert exchange < paper < min(hypercubes)
    assert sign * exchange == pytest.approx(designs[0].attrs["after"])
    assert is_hypercube(designs[0]["f"]) and all(is_hypercube(designs[1][name]) for name in "abcdef")


def test_among_few_candidates_the_best_set_is_found():
    grid, pool = box_points(60, 8), POOL[:7]
    best = min(
        itertools.combinations(pool.index, 2), key=lambda rows: fc.score_design(FIT, pool.loc[list(rows)], grid=grid)
    )
    assert set(fc.design(FIT, 2, candidates=pool, grid=grid).index) == set(best)


def test_designed_runs_give_less_real_error_than_hypercubes():
    def simulator(inputs, level):
        x = np.array(list(inputs.values()))
        gains = np.array([1.6, 0.5, 1.3, 0.8, 1.5, 0.6, 1.2, 1.4]) if level == "fine" else 1
        return {"y": (gains * x).sum() + 0.2 * (level == "fine") * np.sin(30 * x.sum())}

    def error(points):
        study = fc.Study(start.inputs.to_frame())
        study.add_runs(start.runs("coarse"), "coarse")
        study.run(simulator, points, study.levels)
        with said():
            return fc.diagnose(fc.fit(study, beliefs=beliefs), test)["nrmse"].item()

    start = fc.Study(dict.fromkeys("abcdefgh", (-1, 1)))
    start.run(simulator, start.sample(70), "coarse")
    test = fc.Study(start.inputs.to_frame()).run(simulator, start.sample(200), "fine")
    beliefs = fc.Beliefs(v=0.2, c=0, u=0.02)
    prior = fc.fit(start, beliefs=beliefs)
    designed = [error(quick(prior, 9, seed=seed)) for seed in range(6)]
    assert np.mean(designed) < 0.95 * np.mean([error(start.sample(9, seed=seed)) for seed in range(6)])


def test_a_design_is_in_the_users_units_and_repeats_with_its_seed():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    points = quick(FIT, 4)
    assert list(points.columns) == list(BOX) and list(points.index) == [0, 1, 2, 3]
    assert all(points[name].between(*limits[:2]).all() for name, limits in BOX.items())
    pd.testing.assert_frame_equal(points, quick(FIT, 4, seed=STUDY.seed))
    assert not points.equals(quick(FIT, 4, seed=1)) and (state == np.random.get_state()[1]).all()  # noqa: NPY002


def test_a_constant_bias_does_not_change_the_design():
    shifted = line_study(coarse=lambda x: rough_forrester(x) - 100)
    pd.testing.assert_frame_equal(quick(fc.fit(line_study()), 3), quick(fc.fit(shifted), 3), atol=1e-6)


@pytest.mark.parametrize("runs", [{}, {"coarse_x": []}])
def test_new_runs_fill_the_gaps_between_runs_made_and_under_way(runs):
    made = np.linspace(0, 0.5, 7)
    fit = fc.fit(line_study(fine_x=made, **runs))
    first = quick(fit, 2)
    second = quick(fit, 2, pending=first)
    together = np.sort(np.r_[made, first["x"], second["x"]])
    assert first["x"].min() > 0.55 and np.diff(together).min() > 0.03


def test_candidates_keep_their_rows_and_are_never_runs_already_made(tmp_path):
    table = pd.concat([POOL[:6], STUDY.runs("fine").round(4)[list(BOX)], POOL[:2].rename(index=str.upper)]).assign(
        note="x"
    )
    chosen = fc.design(FIT, 5, candidates=table, pending=POOL[:1])
    pd.testing.assert_frame_equal(chosen.sort_index(), table[1:6], check_index_type=False)
    with pytest.raises(fc.DataError, match=r"14 rows, 6 can be chosen \(6 already run or pending, 2 repeated\)"):
        fc.design(FIT, 7, candidates=table)
    POOL.to_csv(tmp_path / "pool.csv", sep=";", decimal=",", index=False)
    rows = fc.design(FIT, 3, candidates=tmp_path / "pool.csv").index
    assert list(POOL.index[rows]) == list(fc.design(FIT, 3, candidates=POOL).index)


def test_a_long_table_of_candidates_gives_a_design_as_good_as_a_free_one():
    chosen = fc.design(FIT, 4, candidates=box_points(3000, 2), effort=0.5)
    assert chosen.index.is_unique and chosen.attrs["after"] < 1.05 * quick(FIT, 4).attrs["after"]


@pytest.mark.parametrize("options", [{}, {"search": "paper"}, {"candidates": POOL}, {"purpose": "tuning"}])
def test_a_constraint_is_kept(options):
    points = quick(FIT, 4, within=lambda p: p["a"] + p["b"] < 1.4, **options)
    assert (points["a"] + points["b"] < 1.4).all() and not points.duplicated().any()


def test_a_tiny_region_in_two_parts_gets_distinct_runs_in_both():
    points = quick(FIT, 4, within=lambda p: (abs(abs(p["c"]) - 0.8) < 0.01) & (abs(p["a"] - 0.5) < 0.005))
    assert set(np.round(points["c"], 1)) == {-0.8, 0.8} and not points.duplicated().any()


def test_calibration_is_for_the_observed_outputs():
    observed = pd.DataFrame({"output": ["Q "], "value": [2.0], "sd": [0.1]})
    points = quick(FIT, 3, "calibration", observed=observed)
    pd.testing.assert_frame_equal(points, quick(FIT, 3, outputs=["q"]))
    assert points.attrs["outputs"] == ["q"]


def test_an_output_that_the_coarse_level_does_not_inform_leaves_the_design():
    def simulator(inputs, level):
        a, c = inputs["a"], inputs["c"]
        return box_simulator(inputs, level) | {"odd": 3 * a if level == "fine" else np.sin(9 * c), "flat": 1.0}

    study = fc.Study(BOX)
    study.run(simulator, study.sample(80), "coarse")
    study.run(simulator, study.sample(10), study.levels)
    with said():
        fit = fc.fit(study)
        tuned = fc.tune(fit)
        again = fc.fit(study, link="terms", beliefs=tuned)
    assert sorted(quick(fit, 2).attrs["outputs"]) == sorted(fc.partition(again).active) == ["p", "q", "r"]
    assert tuned["informed"].values.tolist() == [True, True, True, False, False]
    np.testing.assert_allclose(again.predict(POOL)["mean"].sel(output="odd"), 3 * POOL["a"], atol=0.01)
    assert quick(fit, 2, outputs=["odd", "p"]).attrs["outputs"] == ["odd", "p"]
    with pytest.raises(fc.DataError, match="rest on the fine runs alone: 'odd'"):
        fc.design(fit, 4, "tuning", outputs=["odd"])


def test_exploration_goes_where_the_link_breaks_down():
    def simulator(inputs, level):
        a, b, c = inputs.values()
        return {"y": a + b**2 + c + (level == "fine") * (0.2 * a + (b > 0.7) * np.sin(25 * a + 17 * c))}

    shares = []
    for seed in range(3):
        study = fc.Study(dict.fromkeys("abc", (0, 1)), seed=seed)
        study.run(simulator, study.sample(60), "coarse")
        study.run(simulator, study.sample(24), study.levels)
        fit = fc.fit(study, regimes=False)
        shares.append([(quick(fit, 8, purpose)["b"] > 0.65).mean() for purpose in ("exploration", "forecast")])
    exploring, forecasting = np.mean(shares, axis=0)
    assert exploring > 0.75 and forecasting < 0.6


def test_the_table_of_sizes_scores_the_first_runs_of_a_design():
    points = quick(FIT, 7)
    sizes = fc.design_sizes(FIT, points, step=2)
    assert list(sizes.index) == [0, 2, 4, 6, 7] and (sizes["design"][1:] < sizes["hypercubes"][1:]).all()
    np.testing.assert_allclose(sizes["design"], [fc.score_design(FIT, points[:n]) for n in sizes.index], rtol=1e-6)
    assert sizes["design"][4] == pytest.approx(sizes["design"][2] * (1 - sizes["gain"][4]) ** 2)
    assert fc.score_design(FIT, points[:1]) == min(fc.score_design(FIT, points[i : i + 1]) for i in range(7))


def test_a_noisy_simulator_gains_from_a_repeat():
    study = box_study(fine=6)
    study.add_runs(STUDY.runs("fine")[:3].assign(p=lambda runs: runs["p"] + [0.3, -0.2, 0.4]), "fine", replicates=True)
    with said():
        fit = fc.fit(study, outputs=["p"])
    assert fc.score_design(fit, POOL.iloc[[0, 0, 0]]) < 0.99 * fc.score_design(fit, POOL[:1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "n must be a whole number from 1 to 500"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"outputs": ["pp"]}, "no output 'pp'. The nearest name is 'p'"),
        ({"outputs": []}, "nothing to design for"),
        ({"weights": {"p": -1}}, "weight of 'p' must be"),
        ({"weights": {"p": 0}}, "Every weight is zero"),
        ({"weights": {"p": 1}, "outputs": ["q"]}, "none for 'q'"),
        ({"candidates": POOL[:2]}, "too few candidates for 3 runs"),
        ({"candidates": POOL.drop(columns="b")}, "no column 'b'"),
        ({"candidates": POOL, "within": lambda p: p["a"] < 0.02}, "refused by within="),
        ({"candidates": POOL, "search": "paper"}, "cannot choose among"),
        ({"within": lambda p: p["a"] > 2}, "No point meets the constraint"),
        ({"within": lambda p: p["a"]}, "one boolean for each"),
        ({"purpose": "calibration"}, "needs observed="),
        ({"observed": {"output": ["z"], "value": [1], "sd": [1]}}, "row 0, column 'output': the fit has no output 'z'"),
        ({"observed": {"output": ["p"], "value": [1], "sd": [-1]}}, "row 0, column 'sd'"),
        ({"observed": {"output": ["p"], "value": [1], "sd": [1]}, "outputs": ["q"]}, "not in observed=: 'q'"),
        ({"seed": -1}, "seed must be"),
        ({"purpose": "tune"}, "purpose must be one of"),
        ({"grid": POOL[:0]}, "grid= must have from 1"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fc.design(FIT, **{"n": 3} | arguments)


def test_too_few_runs_for_a_purpose_are_refused():
    prior = fc.fit(box_study(fine=0))
    with pytest.raises(fc.DataError, match="needs 3 runs in all"):
        fc.design(prior, 2, "tuning")
    with pytest.raises(fc.DataError, match="at least 5 fine runs"):
        fc.design(prior, 2, "exploration")
    with pytest.raises(TypeError, match="needs a Fit, not a Study"):
        fc.design(STUDY, 2)


def wave_study(outputs):
    study = fc.Study({"a": (0, 1), "b": (0, 1)}, seed=1)

    def simulator(inputs, level):
        return outputs(np.sin(3 * inputs["a"]) + inputs["b"] ** 2, level == "fine", **inputs)

    study.run(simulator, study.sample(50), "coarse")
    study.run(simulator, study.sample(8), study.levels)
    return study


def test_an_uncertain_output_is_designed_for_even_if_it_looks_like_another_at_the_coarse_level():
    study = wave_study(lambda y, fine, a, b: {"easy": y, "hard": y + 0.01 * a + fine * 0.5 * np.sin(6 * b) * a})
    assert fc.screen(study)["principal"].values.tolist() == ["easy"]
    assert quick(fc.fit(study), 2).attrs["outputs"] == ["easy", "hard"]


def test_tuning_runs_stay_apart_when_the_link_is_exact():
    fit = fc.fit(wave_study(lambda y, fine, a, b: {"y": y * (1 + fine)}))
    assert pdist(fc.design(fit, 4, "tuning")).min() > 0.05


def test_a_constraint_may_answer_in_another_order():
    assert (quick(FIT, 3, within=lambda p: p.sort_values("a")["a"] < 0.3)["a"] < 0.3).all()


def test_a_full_bayes_fit_designs_with_its_posterior_moments():
    full = fc.fit(STUDY, "full_bayes")
    points, linear = quick(full, 4), fc.fit(STUDY, moments=full)
    assert fc.score_design(full, points) == pytest.approx(fc.score_design(linear, points), rel=0.1)
    assert fc.score_design(full, points) < min(fc.score_design(full, box_points(4, seed)) for seed in range(10))
