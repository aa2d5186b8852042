from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finecast as fc
from examples import BOX, box_points, box_runs, box_simulator
from finecast.data.pairing import pair


@given(n=st.integers(1, 40), seed=st.integers(0, 1000))
def test_a_hypercube_has_one_point_in_each_slice_of_each_scale(n, seed):
    points = fc.Study(BOX, seed=seed).sample(n)
    shares = np.c_[points["a"], (np.log2(points["b"]) + 1) / 2, (points["c"] + 1) / 2]
    assert (np.sort((shares * n).astype(int), axis=0) == np.arange(n)[:, None]).all()


@pytest.mark.parametrize("method", ["lhs", "sobol"])
def test_samples_fill_the_space_and_are_new(method):
    study = fc.Study(BOX)
    first = study.sample(32, method)
    assert (np.histogram(first["a"], 8, (0, 1))[0] == 4).all()
    study.run(box_simulator, first, "coarse")
    assert study.sample(32, method).merge(first).empty


def test_an_inputs_file(tmp_path):
    (tmp_path / "inputs.csv").write_text(
        "Name;Low;High;Scale;Description\na;0;1;;First\nb;0,5;2;LOG;\nc;-1;1;linear;\n"
    )
    pd.testing.assert_frame_equal(fc.Study(tmp_path / "inputs.csv").sample(5), fc.Study(BOX).sample(5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.Study({"a": 1}), r"must be \(low, high\)"),
        (lambda: fc.Study({"a": (0, 1, "logit")}), "must be 'linear' or 'log'"),
        (lambda: fc.Study({"a": (1, 1)}), "nothing varies"),
        (lambda: fc.Study({f"x{i}": (0, 1) for i in range(1001)}), "the limit is 1,000"),
        (lambda: fc.Study(pd.DataFrame({"name": ["a", "a"], "low": 0, "high": 1})), "listed twice"),
        (lambda: fc.Study(BOX, {"name": ["y"], "transformation": ["log"]}), "If it means 'transform'"),
        (lambda: fc.Study(BOX, {"name": ["y"], "scale": ["log"]}), "belongs in a column 'transform'"),
        (lambda: fc.Study(BOX, ["a"]), "is an input"),
        (lambda: fc.Study(BOX).runs("fien"), "nearest name is 'fine'"),
        (lambda: fc.Study(BOX).sample(0), "whole number"),
        (lambda: fc.Study(BOX).add_runs({"a": 0, "b": 0, "c": 0, "y": 1}, "fine"), "must be positive"),
        (lambda: fc.Study({"a": (0, 1), "g": (2, 2)}).add_runs({"a": 0, "g": 3, "y": 1}, "fine"), "held fixed at 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_running_both_levels_in_threads():
    study, points = fc.Study(BOX), box_points(5, 0)
    with ThreadPoolExecutor(2) as threads:
        new = study.run(box_simulator, points, ("coarse", "fine"), executor=threads)
    for level in study.levels:
        pd.testing.assert_frame_equal(study.runs(level), box_runs(points, level))
        pd.testing.assert_frame_equal(new.loc[level], box_runs(points, level))


def test_a_random_simulator_gets_its_own_seeds():
    def noisy(inputs, level, seed):
        return {"y": np.random.default_rng(seed).random()}

    first, again = (fc.Study(BOX).run(noisy, box_points(2, 0), "fine", repeats=3) for _ in range(2))
    assert first.equals(again) and first["y"].nunique() == 6


@pytest.mark.parametrize("trouble", [RuntimeError("no convergence"), KeyboardInterrupt()])
def test_finished_runs_are_never_lost(trouble):
    study, points = fc.Study(BOX), box_points(5, 0)

    def fragile(inputs, level):
        if inputs["a"] == points["a"][3]:
            raise trouble
        return box_simulator(inputs, level)

    interrupted = isinstance(trouble, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt) if interrupted else pytest.warns(match="row 3.*RuntimeError: no convergence"):
        study.run(fragile, points, "fine")
    assert study.runs("fine")["a"].tolist() == points["a"][[0, 1, 2] if interrupted else [0, 1, 2, 4]].tolist()


def test_a_simulator_that_never_works_is_an_error():
    with pytest.raises(fc.DataError, match=r"Every run failed.*must return a dict"):
        fc.Study(BOX).run(lambda inputs, level: 3.0, box_points(2, 0), "fine")


def test_rows_that_fill_each_others_gaps_are_one_run():
    study, runs = fc.Study(BOX), box_runs(box_points(4, 0), "fine")
    study.add_runs(runs.drop(columns=["q", "r"]), "fine")
    study.add_runs(runs.drop(columns="p")[::-1], "fine")
    pd.testing.assert_frame_equal(study.runs("fine"), runs)


@given(seed=st.integers(0, 1000), form=st.sampled_from(["{:.3f}", "{:.4g}", "{:.7g}"]))
def test_rounded_inputs_pair_up_and_strangers_do_not(seed, form):
    inputs, runs = fc.Study(BOX).inputs, box_points(200, seed)
    rounded = runs[::9].map(lambda value: float(form.format(value))).values
    assert pair(inputs, rounded, runs.values).tolist() == list(range(0, 200, 9))
    assert (pair(inputs, runs.values[:9] + 1e-3 / 3, runs.values) == -1).all()


def test_a_round_number_near_a_run_by_chance_is_not_paired():
    inputs = fc.Study({"x": (0, 1)}).inputs
    assert pair(inputs, np.array([[0.2], [0.3]]), np.linspace(0, 1, 200)[:, None]).tolist() == [-1, -1]
