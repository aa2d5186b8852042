"""The implicit half of a time step: pressure and total flux at frozen mobilities."""

from typing import NamedTuple

import numpy as np

from finecast_models.jit import compile_cached

from .grid import Grid
from .units import GRAVITY
from .wells import Connections


class Flow(NamedTuple):
    """Pressures (bar) at the end of a step, and fluxes of oil plus water (m³/day) during it."""

    pressure: np.ndarray  # per cell
    face_flux: np.ndarray  # per face
    outflow: np.ndarray  # per connection, out of the rock
    back_pressure: np.ndarray  # per boundary, over that of its column at rest
    is_open: np.ndarray  # per boundary


@compile_cached(nogil=True)
def solve_pressure(
    grid: Grid,
    connections: Connections,
    pressure: np.ndarray,
    mobility: np.ndarray,
    density: np.ndarray,
    column_density: np.ndarray,
    days: float,
) -> Flow:
    """Take one backward Euler step, shutting any well that would flow the wrong way.

    `mobility` (both phases together) and `density` (of what flows) are per cell, and
    `column_density` is per boundary.
    """
    conductance = connections.conductance.copy()
    while True:
        flow = _solve(grid, connections, conductance, pressure, mobility, density, column_density, days)
        backwards = (flow.back_pressure * connections.direction < 0) & flow.is_open
        if not backwards.any():
            return flow
        conductance[backwards] = 0.0


@compile_cached(nogil=True)
def _solve(
    grid: Grid,
    connections: Connections,
    conductance: np.ndarray,
    old_pressure: np.ndarray,
    mobility: np.ndarray,
    density: np.ndarray,
    column_density: np.ndarray,
    days: float,
) -> Flow:
    faces, boundaries = len(grid.first), len(conductance)
    width = 0
    for face in range(faces):
        width = max(width, int(np.int64(grid.second[face]) - np.int64(grid.first[face])))
    band = np.zeros((len(old_pressure), width + 1))
    load = np.empty(len(old_pressure))
    for cell in range(len(load)):
        band[cell, width] = grid.storage[cell] / days
        load[cell] = band[cell, width] * old_pressure[cell]

    # Mobility is averaged, not upwinded, so that nothing jumps when a flux changes sign.
    face_ease, gravity_flux = np.empty(faces), np.empty(faces)
    for face in range(faces):
        i, j = np.int64(grid.first[face]), np.int64(grid.second[face])
        half = grid.transmissibility[face] / 2
        face_ease[face] = half * (mobility[i] + mobility[j])
        weight = GRAVITY * (mobility[i] * density[i] + mobility[j] * density[j])
        gravity_flux[face] = half * weight * (grid.depth[j] - grid.depth[i])
        band[i, width] += face_ease[face]
        band[j, width] += face_ease[face]
        band[j, width - (j - i)] -= face_ease[face]
        load[i] -= gravity_flux[face]
        load[j] += gravity_flux[face]

    # A well's back pressure is a weighted sum of its cells' pressures. Eliminating it
    # couples the cells of one column, which lie inside the band.
    cells = connections.cell
    ease, at_rest, share = np.empty(len(cells)), np.empty(len(cells)), np.empty(len(cells))
    for boundary in range(boundaries):
        own = range(connections.start[boundary], connections.start[boundary + 1])
        total_ease = conductance[boundary]
        for c in own:
            ease[c] = connections.factor[c] * mobility[cells[c]]
            head = GRAVITY * column_density[boundary] * grid.depth[cells[c]]
            at_rest[c] = connections.surface_pressure[boundary] + head
            total_ease += ease[c]
        for c in own:
            share[c] = ease[c] / total_ease
            band[cells[c], width] += ease[c]
            load[cells[c]] += ease[c] * at_rest[c]
        if np.isinf(total_ease):
            continue
        for c in own:
            for other in own:
                coupling = ease[c] * share[other]
                load[cells[c]] -= coupling * at_rest[other]
                if cells[other] <= cells[c]:
                    band[cells[c], width - (cells[c] - cells[other])] -= coupling

    pressure = solve_banded(band, load)

    face_flux, outflow, back_pressure = np.empty(faces), np.empty(len(cells)), np.zeros(boundaries)
    for face in range(faces):
        drop = pressure[grid.first[face]] - pressure[grid.second[face]]
        face_flux[face] = face_ease[face] * drop + gravity_flux[face]
    for boundary in range(boundaries):
        own = range(connections.start[boundary], connections.start[boundary + 1])
        for c in own:
            back_pressure[boundary] += share[c] * (pressure[cells[c]] - at_rest[c])
        for c in own:
            outflow[c] = ease[c] * (pressure[cells[c]] - at_rest[c] - back_pressure[boundary])
    return Flow(pressure, face_flux, outflow, back_pressure, conductance > 0)


@compile_cached(nogil=True)
def solve_banded(band: np.ndarray, load: np.ndarray) -> np.ndarray:
    """Solve a symmetric positive definite system by Cholesky's method, overwriting `band`.

    Row i of `band` holds the entries (i, i - width) to (i, i). Unlike LAPACK's routine this
    starts no threads, so runs side by side do not compete and results do not depend on BLAS.
    """
    size, width = band.shape[0], band.shape[1] - 1
    solution = load.copy()
    for i in range(size):
        row, begin = band[i], max(0, width - i)
        for k in range(begin, width):
            earlier = band[i - width + k]
            row[k] = (row[k] - _dot(row, begin, earlier, begin + width - k, k - begin)) * earlier[width]
        # The diagonal is kept as its reciprocal.
        row[width] = 1 / np.sqrt(row[width] - _dot(row, begin, row, begin, width - begin))
        solution[i] = (solution[i] - _dot(row, begin, solution, i - width + begin, width - begin)) * row[width]
    for i in range(size - 1, -1, -1):
        solution[i] *= band[i, width]
        for k in range(max(0, width - i), width):
            solution[i - width + k] -= band[i, k] * solution[i]
    return solution


@compile_cached(nogil=True, fastmath={"reassoc", "contract"})
def _dot(left: np.ndarray, left_start: int, right: np.ndarray, right_start: int, length: int) -> float:
    # Unsigned indices and a sum that may be reordered let the compiler vectorise the loop.
    i, j, total = np.uint64(left_start), np.uint64(right_start), 0.0
    for k in range(np.uint64(length)):
        total += left[i + np.uint64(k)] * right[j + np.uint64(k)]
    return total
