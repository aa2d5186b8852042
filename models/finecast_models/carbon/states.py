"""The starting state, and the moving of states between grids."""

import numpy as np

from .equations import CONCENTRATION, STREAM
from .layer import Layer

TILT = 0.5


def initial_state(layer: Layer) -> np.ndarray:
    """The profile of diffusion and reaction alone, made deeper on the left and shallower on the right.

    A level profile drives no flow, whatever the permeability, so something has to start the convection.
    """
    depth, width = layer.extent
    z = layer.centres(0)[:, None]
    decay = np.sqrt(layer.rayleigh * layer.damkohler) / (1 + TILT * np.cos(np.pi * layer.centres(1) / width))
    state = np.zeros((*layer.shape, 2))
    # cosh(decay (depth - z)) / cosh(decay depth), in a form that cannot overflow.
    state[..., CONCENTRATION] = (np.exp(-decay * z) + np.exp(decay * (z - 2 * depth))) / (
        1 + np.exp(-2 * decay * depth)
    )
    return state


def refined(state: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A state interpolated linearly to more cells."""
    concentration, stream = state[..., CONCENTRATION], _corners(state)
    for new, old in zip(shape, state.shape[:2], strict=True):
        concentration = _interpolate(concentration, (np.arange(new) + 0.5) * old / new - 0.5).T
        stream = _interpolate(stream, np.arange(1, new + 1) * old / new).T
    return np.ascontiguousarray(np.stack([concentration, stream], axis=-1))


def centred_stream(state: np.ndarray) -> np.ndarray:
    """The stream function at the cell centres."""
    corners = _corners(state)
    return (corners[:-1, :-1] + corners[:-1, 1:] + corners[1:, :-1] + corners[1:, 1:]) / 4


def _corners(state: np.ndarray) -> np.ndarray:
    return np.pad(state[..., STREAM], ((1, 0), (1, 0)))


def _interpolate(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows at fractional positions, which may lie a little beyond the ends."""
    before = np.clip(positions.astype(int), 0, len(values) - 2)
    share = (positions - before)[:, None]
    return (1 - share) * values[before] + share * values[before + 1]
