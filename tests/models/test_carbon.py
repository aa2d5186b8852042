from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import solve_ivp
from scipy.sparse import coo_array

from finecast_models.carbon import DAMKOHLER, EXTENT, RAYLEIGH, simulate, solver
from finecast_models.carbon.equations import linearise, surface_flux
from finecast_models.carbon.layer import Layer
from finecast_models.carbon.linear import factorise
from finecast_models.carbon.states import initial_state

ONSET = 4 * np.pi**2


def centres(shape):
    return [(np.arange(cells) + 0.5) * length / cells for cells, length in zip(shape, EXTENT, strict=True)]


def rough_fields(count, shape, sd=0.5):
    z, x = (each.ravel() for each in np.meshgrid(*centres(shape), indexing="ij"))
    root = np.linalg.cholesky(np.exp(-np.hypot(z - z[:, None], x - x[:, None])))
    return np.exp(sd * np.random.default_rng(0).standard_normal((count, len(z))) @ root.T).reshape(count, *shape)


def smooth_field(shape):
    z, x = centres(shape)
    return np.exp(0.4 * np.sin(2 * z[:, None] + 3 * x))


def dense_jacobian(layer, state):
    entries = linearise(layer, state)[1]
    return coo_array((entries.value, (entries.row, entries.column))).toarray()


def classical(cells, rayleigh):
    return Layer(np.ones((cells, cells)), rayleigh, 0.0, extent=(1.0, 1.0), absorbing_base=True)


def onset(cells):
    low, high = 30.0, 50.0
    for _ in range(20):
        layer = classical(cells, (low + high) / 2)
        still = np.zeros((cells, cells, 2))
        still[..., 0] = 1 - layer.centres(0)[:, None]
        residual, jacobian = linearise(layer, still)
        assert np.abs(residual).max() < 1e-12
        low, high = (layer.rayleigh, high) if factorise(jacobian, layer.shape).is_positive else (low, layer.rayleigh)
    return low


def test_classical_convection_starts_at_four_pi_squared():
    coarse, fine = onset(16), onset(32)
    assert fine == pytest.approx(ONSET, rel=0.005)
    assert (4 * fine - coarse) / 3 == pytest.approx(ONSET, rel=1e-4)


@pytest.mark.parametrize(("rayleigh", "nusselt", "tolerance"), [(0.97 * ONSET, 1, 1e-8), (1.03 * ONSET, 1.06, 0.01)])
def test_classical_flux_rises_only_beyond_the_onset(rayleigh, nusselt, tolerance):
    # Weakly nonlinear theory gives 1 + 2 (Ra / onset - 1).
    layer = classical(32, rayleigh)
    state = np.zeros((32, 32, 2))
    z, x = layer.centres(0)[:, None], layer.centres(1)
    state[..., 0] = 1 - z + 0.1 * np.sin(np.pi * z) * np.cos(np.pi * x)
    assert surface_flux(layer, solver.evolve(layer, state)) == pytest.approx(nusselt, abs=tolerance)


@pytest.mark.parametrize("shape", [(8, 8), (13, 31), (200, 8), (9, 200), (60, 60)])
def test_surface_flux_equals_the_total_reaction(shape):
    result = simulate(smooth_field(shape) * np.random.default_rng(0).lognormal(0, 0.3, shape))
    concentration = result["concentration"].values
    assert result["flux"] == pytest.approx(RAYLEIGH * DAMKOHLER * concentration.mean() * np.prod(EXTENT), rel=1e-9)
    assert 0 < concentration.min() < concentration.max() < 1


def test_tight_rock_gives_the_closed_form_without_flow():
    (depth, width), decay = EXTENT, np.sqrt(RAYLEIGH * DAMKOHLER)
    result = simulate(0.01 * smooth_field((100, 8)))
    exact = np.cosh(decay * (depth - result["concentration"].depth)) / np.cosh(decay * depth)
    assert abs(result["concentration"] - exact).max() < 2e-4
    assert abs(result["stream"]).max() < 1e-10
    assert result["flux"] == pytest.approx(width * decay * np.tanh(decay * depth), rel=2e-4)


def test_grid_convergence_is_of_second_order():
    results = [simulate(smooth_field((cells, cells))) for cells in (25, 50, 100)]
    assert abs(results[-1]["stream"]).max() > 0.01
    for name in ("flux", "concentration", "stream"):
        values = [
            np.asarray(result[name]).reshape(25, n, 25, n).mean(axis=(1, 3)) if name != "flux" else result[name]
            for result, n in zip(results, (1, 2, 4), strict=True)
        ]
        order = np.log2(np.linalg.norm(values[1] - values[0]) / np.linalg.norm(values[2] - values[1]))
        assert order == pytest.approx(2, abs=0.2), name


def test_fields_obey_darcys_law_in_varying_rock():
    permeability = smooth_field((80, 80))
    result = simulate(permeability)
    down, across = -result["stream"].differentiate("x"), result["stream"].differentiate("depth")
    curl = (down / permeability).differentiate("x") - (across / permeability).differentiate("depth")
    buoyancy = result["concentration"].differentiate("x")
    assert abs(curl - buoyancy)[3:-3, 3:-3].max() < 0.03 * abs(buoyancy).max()


def test_jacobian_matches_finite_differences():
    layer = Layer(rough_fields(1, (8, 9))[0], RAYLEIGH, DAMKOHLER)
    state, direction = 0.05 * np.random.default_rng(0).standard_normal((2, 8, 9, 2))
    ahead, behind = (linearise(layer, state + step * direction)[0] for step in (1e-6, -1e-6))
    np.testing.assert_allclose(dense_jacobian(layer, state) @ direction.ravel(), (ahead - behind) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("permeability", rough_fields(4, (10, 10)))
def test_result_is_where_an_independent_integrator_ends(permeability):
    layer = Layer(permeability, RAYLEIGH, DAMKOHLER)
    jacobian = dense_jacobian(layer, initial_state(layer))
    to_stream = -np.linalg.solve(jacobian[1::2, 1::2], jacobian[1::2, ::2])

    def rate(_, concentration):
        state = np.stack([concentration, to_stream @ concentration], axis=-1)
        return -linearise(layer, state)[0][::2] / np.prod(layer.spacing)

    end = solve_ivp(rate, (0, 3000), initial_state(layer)[..., 0].ravel(), "LSODA", rtol=1e-7, atol=1e-9).y[:, -1]
    np.testing.assert_allclose(simulate(permeability)["concentration"].values.ravel(), end, atol=1e-4)


def test_refining_gives_the_state_of_evolving_on_the_fine_grid(monkeypatch):
    permeability = rough_fields(1, (36, 30))[0]
    refined = simulate(permeability)
    # A useless guess makes the solver start again on the fine grid.
    monkeypatch.setattr(solver, "refined", lambda _, shape: np.full((*shape, 2), np.nan))
    xr.testing.assert_allclose(simulate(permeability)["concentration"], refined["concentration"], atol=1e-8)


def test_rough_fields_convect_and_a_coarse_grid_follows_their_flux():
    fields = rough_fields(40, (36, 36))
    fine = np.array([simulate(field)["flux"] for field in fields])
    coarse = [simulate(np.exp(np.log(field).reshape(12, 3, 12, 3).mean(axis=(1, 3))))["flux"] for field in fields]
    assert fine.mean() > 1.25 * simulate(0.01 * fields[0])["flux"]
    assert fine.std() > 0.05 * fine.mean()
    assert np.corrcoef(coarse, fine)[0, 1] > 0.95


def test_fields_are_labelled_at_the_cell_centres():
    result = simulate([[1] * 9] * 12)
    assert list(result) == ["flux", "concentration", "stream"]
    assert type(result["flux"]) is float
    for field in (result["concentration"], result["stream"]):
        assert field.dims == ("depth", "x")
        assert field.attrs["units"] == "1"
        for dim, expected in zip(field.dims, centres((12, 9)), strict=True):
            np.testing.assert_allclose(field[dim], expected)


def test_threads_give_the_same_bits_and_leave_the_input_alone():
    fields = [smooth_field((cells, cells)) for cells in (12, 20, 56, 58)]
    for field in fields:
        field.setflags(write=False)
    alone = [simulate(field) for field in fields]
    with ThreadPoolExecutor(4) as pool:
        for result, expected in zip(pool.map(simulate, 2 * fields), 2 * alone, strict=True):
            assert result["flux"] == expected["flux"]
            xr.testing.assert_identical(result["stream"], expected["stream"])


def with_one(value):
    field = np.ones((8, 8))
    field[2, 3] = value
    return field


@pytest.mark.parametrize(
    ("permeability", "cause"),
    [
        (np.ones(64), "2-D"),
        (np.ones((8, 8, 8)), "2-D"),
        ([[1, 2], [3]], "2-D"),
        (np.ones((7, 20)), "too small"),
        (np.ones((20, 201)), "too large"),
        (np.ones((8, 8), complex), "real numbers"),
        (with_one(np.nan), r"finite.*\[2, 3\]"),
        (with_one(np.inf), "finite"),
        (with_one(0), "positive"),
        (with_one(-1), "positive"),
        (np.full((8, 8), 1e300), "does not settle"),
        (with_one(1e-320), "does not settle"),
    ],
)
def test_bad_permeability_is_refused(permeability, cause):
    with pytest.raises(ValueError, match=f"permeability.*{cause}"):
        simulate(permeability)


@pytest.mark.parametrize("name", ["rayleigh", "damkohler"])
@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1"])
def test_bad_numbers_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        simulate(np.ones((8, 8)), **{name: value})
