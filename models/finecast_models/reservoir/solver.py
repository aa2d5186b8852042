"""Time stepping by IMPES: implicit pressure, then explicit saturation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .fluids import Fluids
from .grid import Grid
from .pressure import Flow, solve_pressure
from .transport import mobilities, move_water, stable_step, water_outflow
from .units import GRAVITY
from .wells import PRODUCES, Boundary, connect

MOST_TRANSPORT_STEPS = 100_000  # in one pressure step


class FlowError(ValueError):
    """The reservoir has left the conditions that the solver can follow."""


@dataclass(frozen=True)
class Reservoir:
    """Everything that a run needs."""

    grid: Grid
    fluids: Fluids
    boundaries: tuple[Boundary, ...]
    initial_pressure: np.ndarray  # per cell, bar
    initial_saturation: np.ndarray  # per cell, of water
    datum: float = 0.0  # depth (m) at which bottom-hole pressure is reported


@dataclass(frozen=True)
class State:
    """The reservoir on one day. Rates (m³/day) and totals (m³) are net, and positive out of the rock."""

    day: float
    # Per cell.
    pressure: np.ndarray
    saturation: np.ndarray
    pore_volume: np.ndarray
    # Per boundary.
    bottom_hole_pressure: np.ndarray
    oil_rate: np.ndarray
    water_rate: np.ndarray
    oil_total: np.ndarray
    water_total: np.ndarray


def run(reservoir: Reservoir, step_ends: Iterable[float]) -> Iterator[State]:
    """Yield the state after each pressure step; `step_ends` are increasing days since the start."""
    grid, fluids = reservoir.grid, reservoir.fluids
    connections, table = connect(reservoir.boundaries), fluids.tabulate()
    descent = grid.depth[grid.second] - grid.depth[grid.first]
    buoyancy = grid.transmissibility * (fluids.water_density - fluids.oil_density) * GRAVITY * descent

    def net(per_connection: np.ndarray, flow: Flow) -> np.ndarray:
        # Crossflow in a shut well cancels only to rounding error, which would give it a water cut.
        return np.where(flow.is_open, np.add.reduceat(per_connection, connections.start[:-1]), 0.0)

    day, pore_volume = 0.0, grid.pore_volume
    pressure, saturation = reservoir.initial_pressure, reservoir.initial_saturation
    oil_total = water_total = np.zeros(len(reservoir.boundaries))
    is_producer = connections.direction == PRODUCES
    column_water = np.where(is_producer, 0.0, 1.0)
    water, oil = mobilities(table, saturation)
    for end in step_ends:
        days, day = float(end - day), end
        density, column_density = fluids.density(water / (water + oil)), fluids.density(column_water)
        flow = solve_pressure(grid, connections, pressure, water + oil, density, column_density, days)

        growth = grid.storage * (flow.pressure - pressure)
        least_volume = pore_volume + np.minimum(growth, 0)
        if not least_volume.min() > 0:
            raise FlowError(f"a cell has no pore volume left on day {day:g}")
        step = stable_step(grid, connections, table, flow, buoyancy, least_volume)
        if not step * MOST_TRANSPORT_STEPS > days:
            raise FlowError(f"transport is stable only in steps of {step:.2g} days")
        saturation, water_out = move_water(
            grid, connections, table, flow, buoyancy, saturation, pore_volume, growth / days, days, step
        )
        if not 0 <= saturation.min() <= saturation.max() <= 1:
            raise FlowError(f"a cell has compacted around its trapped fluid on day {day:g}")
        pressure, pore_volume = flow.pressure, pore_volume + growth

        water, oil = mobilities(table, saturation)
        liquid_rate = net(flow.outflow, flow)
        water_rate = net(water_outflow(connections, flow.outflow, water / (water + oil)), flow)
        water_total = water_total + net(water_out, flow)
        oil_total = oil_total + net(flow.outflow * days - water_out, flow)
        head = GRAVITY * column_density * reservoir.datum
        yield State(
            day=day,
            pressure=pressure,
            saturation=saturation,
            pore_volume=pore_volume,
            bottom_hole_pressure=connections.surface_pressure + head + flow.back_pressure,
            oil_rate=liquid_rate - water_rate,
            water_rate=water_rate,
            oil_total=oil_total,
            water_total=water_total,
        )
        # A producer's column grows heavier with its water cut; a shut one keeps what it holds.
        flowing = is_producer & (liquid_rate > 0)
        column_water[flowing] = water_rate[flowing] / liquid_rate[flowing]
