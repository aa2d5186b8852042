"""The explicit half of a time step: upwind transport of water at frozen total flux."""

import numpy as np

from finecast_models.jit import compile_cached

from .fluids import MobilityTable
from .grid import Grid
from .pressure import Flow
from .wells import Connections

COURANT_NUMBER = 0.95


@compile_cached(nogil=True)
def mobilities(table: MobilityTable, saturation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Water's and oil's mobility in each cell, interpolated linearly."""
    water, oil = np.empty_like(saturation), np.empty_like(saturation)
    intervals, per_saturation = len(table.water) - 1, 1 / table.spacing
    for cell in range(len(saturation)):
        position = min(max((saturation[cell] - table.lowest) * per_saturation, 0.0), intervals)
        entry = min(int(position), intervals - 1)
        weight = position - entry
        water[cell] = (1 - weight) * table.water[entry] + weight * table.water[entry + 1]
        oil[cell] = (1 - weight) * table.oil[entry] + weight * table.oil[entry + 1]
    return water, oil


@compile_cached(nogil=True)
def water_outflow(connections: Connections, outflow: np.ndarray, water_fraction: np.ndarray) -> np.ndarray:
    """The water in each connection's `outflow`, in m³/day.

    Fluid that crosses from one layer to another through a well has the make-up of all that enters
    the well. An aquifer gives only water.
    """
    water = np.empty_like(outflow)
    for boundary in range(len(connections.conductance)):
        own = range(connections.start[boundary], connections.start[boundary + 1])
        taken, oil_taken, given = 0.0, 0.0, 0.0
        for c in own:
            if outflow[c] > 0:
                water[c] = outflow[c] * water_fraction[connections.cell[c]]
                taken += outflow[c]
                oil_taken += outflow[c] - water[c]
            else:
                given -= outflow[c]
        is_well = np.isfinite(connections.conductance[boundary])
        oil_fraction = oil_taken / max(taken, given) if is_well and taken > 0 else 0.0
        for c in own:
            if outflow[c] <= 0:
                water[c] = outflow[c] * (1 - oil_fraction)
    return water


@compile_cached(nogil=True)
def stable_step(
    grid: Grid,
    connections: Connections,
    table: MobilityTable,
    flow: Flow,
    buoyancy: np.ndarray,
    pore_volume: np.ndarray,
) -> float:
    """The longest step, in days, that keeps the scheme monotone at any saturation (the CFL limit)."""
    sensitivity = np.zeros_like(pore_volume)
    for face in range(len(grid.first)):
        i, j, flux = grid.first[face], grid.second[face], flow.face_flux[face]
        sensitivity[i if flux > 0 else j] += abs(flux) * table.advection_slope
        sensitivity[i] += abs(buoyancy[face]) * table.segregation_slope
        sensitivity[j] += abs(buoyancy[face]) * table.segregation_slope
    for c in range(len(connections.cell)):
        sensitivity[connections.cell[c]] += max(flow.outflow[c], 0.0) * table.advection_slope
    fastest = (sensitivity / pore_volume).max()
    return COURANT_NUMBER / fastest if fastest > 0 else np.inf


@compile_cached(nogil=True, error_model="numpy")
def move_water(
    grid: Grid,
    connections: Connections,
    table: MobilityTable,
    flow: Flow,
    buoyancy: np.ndarray,
    saturation: np.ndarray,
    pore_volume: np.ndarray,
    swelling: np.ndarray,
    days: float,
    longest_step: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The saturation after `days`, and the water (m³) that left through each connection.

    `buoyancy` is Δρ g Δz times the transmissibility of each face, and `swelling` the growth of
    each cell's pore volume in m³/day.
    """
    saturation = saturation.copy()
    water_volume = saturation * pore_volume
    water_out = np.zeros_like(flow.outflow)
    # Water goes with the flow from the upstream cell, and sinks from the upper cell.
    upstream = np.where(flow.face_flux > 0, grid.first, grid.second)
    upper = np.where(buoyancy > 0, grid.first, grid.second)
    lower = np.where(buoyancy > 0, grid.second, grid.first)
    elapsed = 0.0
    while elapsed < days:
        # Full steps and then a remainder: equal steps would make results jump with their number.
        end = min(elapsed + longest_step, days)
        step, elapsed = end - elapsed, end
        water, oil = mobilities(table, saturation)
        fraction = water / (water + oil)
        for face in range(len(upstream)):
            sinking, rising = water[upper[face]], oil[lower[face]]
            exchange = sinking * rising / (sinking + rising + 1e-300)
            moved = step * (flow.face_flux[face] * fraction[upstream[face]] + buoyancy[face] * exchange)
            water_volume[grid.first[face]] -= moved
            water_volume[grid.second[face]] += moved
        for c, rate in enumerate(water_outflow(connections, flow.outflow, fraction)):
            water_volume[connections.cell[c]] -= step * rate
            water_out[c] += step * rate
        for cell in range(len(saturation)):
            saturation[cell] = water_volume[cell] / (pore_volume[cell] + elapsed * swelling[cell])
    return saturation, water_out
