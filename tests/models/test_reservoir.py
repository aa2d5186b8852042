from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import qmc

from finecast_models.reservoir import INPUTS, OUTPUTS, simulate
from finecast_models.reservoir.case import STEP_ENDS, build_reservoir
from finecast_models.reservoir.fluids import Fluids
from finecast_models.reservoir.geology import base_rock
from finecast_models.reservoir.grid import Fault, build_grid
from finecast_models.reservoir.pressure import solve_banded
from finecast_models.reservoir.rock import Rock
from finecast_models.reservoir.solver import Reservoir, run
from finecast_models.reservoir.wells import EITHER_WAY, INJECTS, PRODUCES, Boundary, vertical_well

BASE = dict.fromkeys(INPUTS["name"], 1.0)
LEVELS = ["coarse", "fine"]
FLUIDS = Fluids(
    water_viscosity=0.5,
    oil_viscosity=3.0,
    water_density=1000.0,
    oil_density=800.0,
    connate_water=0.2,
    residual_oil=0.25,
    water_end_point=0.4,
    water_exponent=2.5,
    oil_exponent=2.0,
)


def inputs_at(unit_point):
    return {
        row.name: row.low * (row.high / row.low) ** u if row.scale == "log" else row.low + (row.high - row.low) * u
        for row, u in zip(INPUTS.itertuples(), unit_point, strict=True)
    }


def uniform_rock(shape, cell_size):
    k = np.full(shape, 100.0)
    return Rock(cell_size, np.zeros(shape[:2]), np.full(shape, 0.2), k, k, k)


def uniform_reservoir(rock, boundaries, saturation):
    cells = rock.porosity.size
    return Reservoir(build_grid(rock), FLUIDS, boundaries, np.zeros(cells), np.full(cells, saturation))


def assert_conserved_and_bounded(reservoir):
    water = reservoir.grid.pore_volume @ reservoir.initial_saturation
    oil = reservoir.grid.pore_volume.sum() - water
    for state in run(reservoir, STEP_ENDS):
        swelling = reservoir.grid.storage * (state.pressure - reservoir.initial_pressure)
        pore_volume = reservoir.grid.pore_volume + swelling
        assert pore_volume @ state.saturation + state.water_total.sum() == pytest.approx(water, rel=1e-9)
        assert pore_volume @ (1 - state.saturation) + state.oil_total.sum() == pytest.approx(oil, rel=1e-9)
        assert 0 < state.saturation.min() <= state.saturation.max() < 1
    assert state.oil_total.sum() > 0.01 * oil


@pytest.mark.parametrize("level", LEVELS)
@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(unit_point=st.lists(st.floats(0, 1), min_size=20, max_size=20))
def test_each_phase_is_conserved_anywhere_in_the_ranges(level, unit_point):
    assert_conserved_and_bounded(build_reservoir(inputs_at(unit_point), level))


@pytest.mark.parametrize("level", LEVELS)
def test_saturation_in_rigid_rock_stays_between_the_end_points(level):
    reservoir = build_reservoir(BASE | {"kz": 10.0, "corey_oil": 0.5, "swc": 1.45}, level)
    rigid = replace(reservoir, grid=reservoir.grid._replace(storage=0 * reservoir.grid.storage))
    saturation = np.array([state.saturation for state in run(rigid, STEP_ENDS)])
    lowest, highest = rigid.fluids.connate_water, 1 - rigid.fluids.residual_oil
    assert saturation.min() >= lowest - 1e-9
    assert highest - 1e-3 < saturation.max() <= highest + 1e-9


def buckley_leverett(position, pore_volumes_injected):
    """Saturation along a core of length 1, from Welge's tangent."""

    def fraction(s):
        mobile = (s - 0.2) / 0.55
        water, oil = 0.4 * mobile**2.5 / 0.5, (1 - mobile) ** 2 / 3.0
        return water / (water + oil)

    def slope(s):
        return fraction(s + 1e-20j).imag / 1e-20

    front = brentq(lambda s: slope(s) - fraction(s) / (s - 0.2), 0.25, 0.74)
    behind = np.linspace(0.75, front, 2000)
    return np.interp(position, pore_volumes_injected * slope(behind), behind, right=0.2)


def test_a_core_flood_converges_to_buckley_leverett():
    errors = []
    for cells in (50, 200, 800):
        rock = uniform_rock((cells, 1, 1), (100 / cells, 10.0, 10.0))
        inlet = Boundary(np.array([0]), np.array([1e3]), 100.0, 1e3, INJECTS)
        outlet = Boundary(np.array([cells - 1]), np.array([1e3]), 0.0, 1e3, PRODUCES)
        *_, state = run(uniform_reservoir(rock, (inlet, outlet), 0.2), np.linspace(2, 20, 10))
        injected = -state.water_total[0] / rock.pore_volume.sum()
        exact = buckley_leverett((np.arange(cells) + 0.5) / cells, injected)
        assert 0.3 < (exact > 0.2).mean() < 0.9, "the front should be well inside the core"
        errors.append(np.abs(state.saturation - exact).mean())
    assert errors[1] < errors[0] / 2
    assert errors[2] < errors[1] / 2
    assert errors[2] < 1e-3


def test_gravity_puts_water_under_oil_at_hydrostatic_pressure():
    rock = uniform_rock((1, 1, 10), (10.0, 10.0, 1.0))
    vent = Boundary(np.array([0]), np.array([1.0]), 0.0, np.inf, EITHER_WAY)
    *_, state = run(uniform_reservoir(rock, (vent,), 0.475), np.linspace(1e4, 1e6, 100))
    np.testing.assert_allclose(state.saturation, [0.2] * 5 + [0.75] * 5, atol=0.02)
    gradient = np.diff(state.pressure) * 1e5 / 9.80665
    np.testing.assert_allclose(gradient[[0, -1]], [800, 1000], rtol=1e-3)


def test_a_well_inside_a_ring_at_fixed_pressure_matches_radial_flow():
    side, cell, thickness = 41, 10.0, 5.0
    rock = uniform_rock((side, side, 1), (cell, cell, thickness))
    well = vertical_well(rock, (20, 20), direction=INJECTS, wellhead_pressure=50.0, conductance=1e12)
    x, y = np.indices((side, side)) - 20
    ring = rock.cell_numbers[np.hypot(x, y) >= 19.6].ravel()
    edge = Boundary(ring, np.full(len(ring), 1e9), 0.0, np.inf, EITHER_WAY)
    (state,) = run(uniform_reservoir(rock, (well, edge), 0.75), [1.0])
    permeability, viscosity = 0.4 * 100 * 9.869233e-16, 0.5e-3  # SI units
    radial_flow = 2 * np.pi * permeability * thickness * 50e5 / (viscosity * np.log(200 / 0.1))
    assert -state.water_rate[0] == pytest.approx(radial_flow * 86400, rel=0.005)


def test_a_producer_that_cannot_lift_its_column_is_shut():
    reservoir = build_reservoir(BASE, "fine")
    choked = replace(reservoir.boundaries[0], surface_pressure=300.0)
    reservoir = replace(reservoir, boundaries=(choked, *reservoir.boundaries[1:]))
    assert_conserved_and_bounded(reservoir)
    (state,) = run(reservoir, [30.0])
    assert state.oil_rate[0] == state.water_rate[0] == 0
    assert (state.oil_rate[1:4] > 0).all()


def test_the_banded_solver_agrees_with_a_dense_one():
    random, size, width = np.random.default_rng(0), 40, 9
    lower = np.triu(np.tril(random.uniform(-1, 1, (size, size))), -width)
    matrix, load = lower + lower.T + 20 * np.eye(size), random.normal(size=size)
    padded = np.pad(matrix, ((0, 0), (width, 0)))
    band = np.array([padded[i, i : i + width + 1] for i in range(size)])
    np.testing.assert_allclose(solve_banded(band, load), np.linalg.solve(matrix, load), rtol=1e-10)


def test_a_sealing_fault_closes_only_the_faces_on_it():
    rock = uniform_rock((3, 4, 1), (1.0, 1.0, 1.0))
    grid = build_grid(rock, [Fault(axis=1, after=2, span=(0, 2), openness=0.0)])
    closed = grid.transmissibility == 0
    assert list(grid.first[closed]) == list(rock.cell_numbers[:2, 2, 0])
    assert list(grid.second[closed]) == list(rock.cell_numbers[:2, 3, 0])


def test_the_coarse_grid_keeps_the_pore_volume_of_each_half_column():
    coarse, fine = (build_reservoir(BASE | {"poro": 1.1}, level).grid for level in LEVELS)
    np.testing.assert_allclose(coarse.pore_volume, fine.pore_volume.reshape(-1, 6).sum(axis=1))
    np.testing.assert_allclose(coarse.depth, fine.depth.reshape(-1, 6).mean(axis=1))


@pytest.fixture(scope="module")
def runs():
    design = [inputs_at(point) for point in qmc.LatinHypercube(20, rng=0).random(20)]
    return {level: pd.DataFrame([simulate(inputs, level) for inputs in design]) for level in LEVELS}


def test_the_tables_describe_what_simulate_takes_and_gives(runs):
    assert list(INPUTS) == ["name", "low", "high", "scale", "description"]
    assert INPUTS["name"].nunique() == len(INPUTS) == 20
    assert ((INPUTS["low"] < 1) & (INPUTS["high"] > 1)).all()
    assert set(INPUTS["scale"]) == {"linear", "log"}
    assert list(OUTPUTS) == ["name", "variable", "unit", "time"]
    assert len(OUTPUTS) >= 60
    assert list(runs["coarse"]) == list(runs["fine"]) == list(OUTPUTS["name"])


@pytest.mark.parametrize("level", LEVELS)
def test_outputs_are_positive_vary_and_are_not_copies(runs, level):
    assert (runs[level] > 0).all(axis=None)
    assert (runs[level].nunique() == len(runs[level])).all()
    assert np.abs(np.triu(runs[level].corr(), 1)).max() < 0.9999


def test_the_levels_are_related_but_differ(runs):
    assert 0.85 < runs["coarse"].corrwith(runs["fine"]).median() < 0.98


@pytest.mark.parametrize("name", INPUTS["name"])
def test_every_input_moves_some_output(name):
    row = INPUTS.set_index("name").loc[name]
    low, high = (pd.Series(simulate(BASE | {name: value}, "coarse")) for value in (row["low"], row["high"]))
    assert (high / low - 1).abs().max() > 0.01


def test_outputs_are_smooth_along_a_line(runs):
    line = [simulate(inputs_at(np.full(20, u)), "coarse") for u in np.linspace(0.45, 0.55, 41)]
    roughness = np.abs(np.diff(pd.DataFrame(line), 4, axis=0)).max(axis=0)
    assert (roughness < 0.01 * runs["coarse"].std()).all()


def test_threads_give_the_same_results_as_one_run_after_another():
    design = [BASE | {"kx": kx} for kx in np.linspace(0.7, 1.4, 12)]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(simulate, design, ["coarse"] * len(design)))
    assert threaded == [simulate(inputs, "coarse") for inputs in design]


def test_drawing_the_rock_leaves_the_global_random_state_alone():
    base_rock.cache_clear()
    before = np.random.get_state()  # noqa: NPY002
    simulate(BASE, "coarse")
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_faults_and_the_aquifer_may_be_closed():
    closed = simulate(BASE | dict.fromkeys(["fault1", "fault2", "fault3", "aquifer"], 0), "coarse")
    assert closed["W3.oiltot.late"] < simulate(BASE, "coarse")["W3.oiltot.late"] / 2


def test_an_unknown_level_and_unknown_or_missing_inputs_are_named():
    with pytest.raises(ValueError, match="unknown level 'medium'"):
        simulate(BASE, "medium")
    with pytest.raises(ValueError, match=r"unknown inputs \['depth'\]"):
        simulate(BASE | {"depth": 1.0}, "coarse")
    with pytest.raises(ValueError, match=r"missing inputs \['kz'\]"):
        simulate({name: 1.0 for name in BASE if name != "kz"}, "coarse")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kx", 0.0),
        ("fault1", -1.0),
        ("ky", np.nan),
        ("kz", np.inf),
        ("aquifer", "1"),
        ("poro", 5.0),
        ("poro", 1e-9),
        ("compress", 1e4),
        ("swc", 2.0),
        ("sor", 4.0),
        ("krw", 3.0),
        ("corey_water", 0.2),
        ("corey_oil", 0.2),
        ("oil_density", 1.5),
    ],
)
def test_a_non_physical_multiplier_is_named(name, value):
    with pytest.raises(ValueError, match=f"'{name}'"):
        simulate(BASE | {name: value}, "coarse")
