"""The steady state: implicit time steps on a small grid, then Newton's method on finer ones."""

import numpy as np

from .equations import CONCENTRATION, linearise
from .layer import Layer
from .linear import Factors, factorise
from .states import initial_state, refined

FIRST_GRID = 25  # most cells along a side of the grid on which the evolution is followed
FIRST_STEP = 0.5
CHANGE = 0.06  # of concentration, at which each time step aims
LONG_STEP = 200.0  # a step this long is as good as infinite
MOST_STEPS = 500
NEAR = 0.3  # in concentration; after a larger Newton step the flow could be a different one
TOLERANCE = 1e-10  # in concentration


class FlowError(ValueError):
    """The flow has not reached a steady state."""


def steady_state(layer: Layer) -> np.ndarray:
    """The state in which the layer settles after starting from `initial_state`."""
    if max(layer.shape) > FIRST_GRID:
        rows, columns = (min(cells, max(FIRST_GRID, (cells + 1) // 2)) for cells in layer.shape)
        guess = refined(steady_state(layer.averaged((rows, columns))), layer.shape)
        # A flow that is stable on one grid may be unstable on the next, or not exist there.
        if (state := newton(layer, guess)) is not None:
            return state
    return evolve(layer, initial_state(layer))


def evolve(layer: Layer, state: np.ndarray, change: float = CHANGE) -> np.ndarray:
    """Take linearised backward Euler steps until the flow is steady. A smaller `change` follows it more closely."""
    step = FIRST_STEP
    for _ in range(MOST_STEPS * int(np.ceil(CHANGE / change))):
        factors, update = _step(layer, state, step)
        size = _size(update)
        # A negative determinant means that the step would damp a disturbance that really grows.
        if not (factors.is_positive and size < 2 * change):
            step /= 3
            continue
        state = state + update
        step *= change / max(size, change / 2)
        if step > LONG_STEP:
            if (steady := newton(layer, state)) is not None:
                return steady
            step = LONG_STEP / 4
    raise FlowError(f"the flow does not settle on {layer.shape[0]} x {layer.shape[1]} cells")


def newton(layer: Layer, state: np.ndarray) -> np.ndarray | None:
    """The steady state near this one; None if there is none, or if its determinant shows it to be unstable."""
    factors, update = _step(layer, state, np.inf)
    limit = NEAR
    for _ in range(30):
        size = _size(update)
        if not (factors.is_positive and size < limit):
            return None
        state = state + update
        if size < TOLERANCE:
            return state
        limit = size
        # Factorising is most of the cost, so the factors are kept while they converge quickly.
        update = -factors.solve(linearise(layer, state)[0]).reshape(state.shape)
        if _size(update) > max(0.3 * size, TOLERANCE):
            factors, update = _step(layer, state, np.inf)
    return None


def _step(layer: Layer, state: np.ndarray, step: float) -> tuple[Factors, np.ndarray]:
    residual, jacobian = linearise(layer, state, step)
    factors = factorise(jacobian, layer.shape)
    return factors, -factors.solve(residual).reshape(state.shape)


def _size(update: np.ndarray) -> float:
    # The stream function is linear in the concentration, so it needs no test of its own.
    return float(np.abs(update[..., CONCENTRATION]).max())
