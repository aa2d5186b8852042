"""The finite-volume equations and their derivatives.

A state has shape (rows, columns, 2): each cell's concentration, and the stream function at its lower right
corner. Pairing them keeps the Jacobian in a narrow band. Corners on the edge of the layer stay at zero.
"""

from typing import NamedTuple

import numpy as np

from finecast_models.jit import compile_cached

from .layer import Layer

CONCENTRATION, STREAM = 0, 1
_EDGE = -1  # stands for any corner on the edge


class Entries(NamedTuple):
    """A sparse matrix. Entries in the same place add up."""

    row: np.ndarray
    column: np.ndarray
    value: np.ndarray


def linearise(layer: Layer, state: np.ndarray, step: float = np.inf) -> tuple[np.ndarray, Entries]:
    """The steady equations' flat residual, and the Jacobian of a backward Euler step of the given length.

    A cell's residual is the rate at which it loses CO2. A corner's is the sum of the pressure drops around it.
    """
    residual, *entries = _linearise(
        1 / layer.permeability,
        state.ravel(),
        *layer.spacing,
        1 / layer.rayleigh,
        layer.damkohler,
        layer.absorbing_base,
        1 / step,
    )
    return residual, Entries(*entries)


def surface_flux(layer: Layer, state: np.ndarray) -> float:
    """The integral of -dC/dz along the top."""
    height, width = layer.spacing
    return float((1 - state[0, :, CONCENTRATION]).sum() * width / (height / 2))


@compile_cached(nogil=True, error_model="numpy")
def _linearise(
    resistivity: np.ndarray,
    unknowns: np.ndarray,
    height: float,
    width: float,
    diffusivity: float,
    damkohler: float,
    absorbing_base: bool,
    per_step: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = resistivity.shape
    residual = np.zeros(len(unknowns))
    most = 34 * rows * columns  # two faces of sixteen entries to a cell, and two on the diagonal
    row, column, value = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most)
    count = 0

    def cell(i: int, j: int) -> int:
        return 2 * (i * columns + j)

    def corner(i: int, j: int) -> int:
        return cell(i, j) + 1 if 0 <= i < rows - 1 and 0 <= j < columns - 1 else _EDGE

    def add(count: int, equation: int, unknown: int, slope: float) -> int:
        if equation == _EDGE or unknown == _EDGE:
            return count
        row[count], column[count], value[count] = equation, unknown, slope
        return count + 1

    for i in range(rows):
        for j in range(columns):
            a = cell(i, j)
            to_boundary = diffusivity * width / (height / 2)
            from_top = to_boundary if i == 0 else 0.0
            to_base = to_boundary if absorbing_base and i == rows - 1 else 0.0
            loss = damkohler * height * width + from_top + to_base
            residual[a] += loss * unknowns[a] - from_top
            count = add(count, a, a, loss + height * width * per_step)
            if corner(i, j) == _EDGE:
                residual[a + 1] = unknowns[a + 1]
                count = add(count, a + 1, a + 1, 1.0)

            # Each face leads from cell a to cell b. Its flow is the stream function at corner p less that at q.
            for axis in range(2):
                if axis == 0 and i < rows - 1:
                    b, p, q = cell(i + 1, j), corner(i, j - 1), corner(i, j)
                    openness, descent, beyond = width / height, height, resistivity[i + 1, j]
                elif axis == 1 and j < columns - 1:
                    b, p, q = cell(i, j + 1), corner(i, j), corner(i - 1, j)
                    openness, descent, beyond = height / width, 0.0, resistivity[i, j + 1]
                else:
                    continue
                flow = (0.0 if p == _EDGE else unknowns[p]) - (0.0 if q == _EDGE else unknowns[q])
                mean, fall = (unknowns[a] + unknowns[b]) / 2, unknowns[a] - unknowns[b]

                conductance, slope = _conductance(diffusivity * openness, flow)
                carried, by_flow = flow * mean + conductance * fall, mean + slope * fall
                for equation, sign in ((a, 1.0), (b, -1.0)):
                    residual[equation] += sign * carried
                    count = add(count, equation, a, sign * (flow / 2 + conductance))
                    count = add(count, equation, b, sign * (flow / 2 - conductance))
                    count = add(count, equation, p, sign * by_flow)
                    count = add(count, equation, q, -sign * by_flow)

                resistance = (resistivity[i, j] + beyond) / (2 * openness)
                for equation, sign in ((p, 1.0), (q, -1.0)):
                    if equation != _EDGE:
                        residual[equation] += sign * (resistance * flow - descent * mean)
                    count = add(count, equation, p, sign * resistance)
                    count = add(count, equation, q, -sign * resistance)
                    if descent > 0:
                        count = add(count, equation, a, -sign * descent / 2)
                        count = add(count, equation, b, -sign * descent / 2)
    return residual, row[:count], column[:count], value[:count]


@compile_cached(nogil=True, error_model="numpy")
def _conductance(diffusive: float, flow: float) -> tuple[float, float]:
    """A smooth maximum of `diffusive` and |flow| / 2, and its slope against the flow.

    Central differences overshoot with any less. What is added vanishes as the fourth power of the cell size.
    """
    conductance = np.sqrt(np.sqrt(diffusive**4 + (flow / 2) ** 4))
    return conductance, (flow / (2 * conductance)) ** 3 / 2
