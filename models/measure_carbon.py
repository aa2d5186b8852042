"""Print the figures in the carbon simulator's manual. Takes about a minute."""

import time
from collections import Counter

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from finecast_models.carbon import DAMKOHLER, EXTENT, RAYLEIGH, simulate
from finecast_models.carbon.equations import linearise, surface_flux
from finecast_models.carbon.layer import Layer
from finecast_models.carbon.solver import CHANGE, evolve, steady_state
from finecast_models.carbon.states import initial_state

DEFAULTS = {"rayleigh": RAYLEIGH, "damkohler": DAMKOHLER}
VIGOROUS = {"rayleigh": 150.0, "damkohler": 0.1}


def log_fields(count: int, cells: int, sd: float, seed: int) -> list[np.ndarray]:
    """Gaussian fields with exponential covariance and a length scale of half the depth, by circulant embedding."""
    random, size = np.random.default_rng(seed), (4 * cells, 8 * cells)
    down, across = (np.fft.fftfreq(n) * n * length / cells for n, length in zip(size, EXTENT, strict=True))
    covariance = np.exp(-np.hypot(down[:, None], across) / (EXTENT[0] / 2))
    root = np.sqrt(np.fft.rfft2(covariance).real.clip(0))
    return [sd * np.fft.irfft2(root * np.fft.rfft2(random.standard_normal(size)))[:cells, :cells] for _ in range(count)]


def regime(stream: np.ndarray) -> str:
    """The rolls in the upper half from left to right, "-" sinking on its left and "+" on its right."""
    if np.abs(stream).max() < 1e-6:
        return "still"
    line = stream[: len(stream) // 2].mean(axis=0)
    signs = np.sign(line[np.abs(line) > 0.1 * np.abs(line).max()])
    return "".join("+" if sign > 0 else "-" for sign in signs[np.diff(signs, prepend=0) != 0])


def run_all(fields: list[np.ndarray], cells: int, numbers: dict[str, float]) -> pd.DataFrame:
    rows = []
    for field in fields:
        permeability = Layer(np.exp(field), **numbers).averaged((cells, cells)).permeability
        start = time.process_time()
        try:
            result = simulate(permeability, **numbers)
        except ValueError:
            rows.append((np.nan, "unsteady", np.nan))
        else:
            rows.append((result["flux"], regime(result["stream"].values), 1000 * (time.process_time() - start)))
    return pd.DataFrame(rows, columns=["flux", "regime", "ms"])


def describe(runs: pd.DataFrame) -> str:
    return f"flux {runs.flux.mean():.2f} (sd {runs.flux.std():.2f}), regimes {dict(Counter(runs.regime))}"


def largest_jump(first: np.ndarray, second: np.ndarray, numbers: dict[str, float]) -> float:
    """The step in flux that is left after bisecting the roughest part of an arc between two fields."""

    def flux(angle: float) -> float:
        return run_all([np.cos(angle) * first + np.sin(angle) * second], len(first), numbers).flux[0]

    angles = np.linspace(0, np.pi / 2, 21)
    fluxes = np.array([flux(angle) for angle in angles])
    steps = pd.Series(np.diff(fluxes))
    i = (steps - steps.rolling(3, center=True, min_periods=1).median()).abs().argmax()
    (low, high), (at_low, at_high) = angles[i : i + 2], fluxes[i : i + 2]
    for _ in range(8):
        at_middle = flux(middle := (low + high) / 2)
        if abs(at_middle - at_low) > abs(at_middle - at_high):
            high, at_high = middle, at_middle
        else:
            low, at_low = middle, at_middle
    return abs(at_high - at_low)


def measure_levels() -> None:
    for sd in (0.3, 0.5):
        fields = log_fields(80, 100, sd, seed=1)
        levels = {cells: run_all(fields, cells, DEFAULTS) for cells in (100, 25, 16, 12)}
        for cells, runs in levels.items():
            print(
                f"sd {sd}, {cells} cells: median {runs.ms.median():.1f} ms, mean {runs.ms.mean():.1f},",
                f"slowest {runs.ms.max():.0f}, correlation {runs.flux.corr(levels[100].flux):.4f},",
                describe(runs),
            )
    print(f"200 cells: median {run_all(log_fields(3, 200, 0.5, seed=2), 200, DEFAULTS).ms.median():.0f} ms")


def measure_regimes() -> None:
    for numbers, sd in ((DEFAULTS, 0.3), (DEFAULTS, 0.5), (VIGOROUS, 0.5)):
        runs = run_all(log_fields(300, 25, sd, seed=3), 25, numbers)
        ends = log_fields(40, 16, sd, seed=4)
        jumps = np.array([largest_jump(*pair, numbers) for pair in zip(ends[::2], ends[1::2], strict=True)])
        jumps = np.sort(jumps / runs.flux.std())
        print(f"{numbers}, sd {sd}: {describe(runs)}; jumps over spread on 20 arcs {jumps[jumps > 0.01].round(2)}")


def measure_evolution() -> None:
    for cells, count, change in ((25, 100, CHANGE / 6), (50, 30, CHANGE / 2)):
        same = 0
        for field in log_fields(count, cells, 0.5, seed=5):
            layer = Layer(np.exp(field), **DEFAULTS)
            followed = surface_flux(layer, evolve(layer, initial_state(layer), change))
            same += abs(simulate(layer.permeability)["flux"] - followed) < 1e-6
        print(f"{cells} cells, steps of {change:g} in concentration: the same flux for {same} of {count} fields")


def measure_stability() -> None:
    fields, stable = log_fields(200, 16, 0.5, seed=6), 0
    for field in fields:
        layer = Layer(np.exp(field), **DEFAULTS)
        entries = linearise(layer, steady_state(layer))[1]
        jacobian = coo_array((entries.value, (entries.row, entries.column))).toarray()
        # The stream function has no time derivative, so it is eliminated.
        through_flow = jacobian[::2, 1::2] @ np.linalg.solve(jacobian[1::2, 1::2], jacobian[1::2, ::2])
        stable += np.linalg.eigvals(jacobian[::2, ::2] - through_flow).real.min() > 0
    print(f"16 cells: every disturbance decays for {stable} of {len(fields)} fields")


def main() -> None:
    simulate(np.ones((8, 8)))  # compile before timing
    for label, k in (("still", 0.01), ("uniform", 1.0)):
        print(f"Flux, {label}: {simulate(np.full((100, 100), k))['flux']:.2f}")
    measure_levels()
    measure_regimes()
    measure_evolution()
    measure_stability()


if __name__ == "__main__":
    main()
