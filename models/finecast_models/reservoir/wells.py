"""Wells and the aquifer: the only ways into and out of the grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .rock import Rock
from .units import DARCY

WELL_RADIUS = 0.1  # m
PRODUCES, INJECTS, EITHER_WAY = 1, -1, 0


@dataclass(frozen=True)
class Boundary:
    """A column of fluid, open to some cells and held at a fixed pressure at the surface.

    At depth z and net outflow q its pressure is `surface_pressure + ρ g z + q / conductance`.
    """

    cells: np.ndarray
    index: np.ndarray  # per cell, cP m³/day/bar
    surface_pressure: float  # bar
    conductance: float  # m³/day/bar, of the choke and tubing; infinite for an aquifer
    direction: int  # the sign of the net outflow that its check valve lets through


class Connections(NamedTuple):
    """All boundaries in flat arrays. Boundary b owns the connections `start[b]:start[b + 1]`."""

    start: np.ndarray
    cell: np.ndarray  # per connection
    factor: np.ndarray  # per connection, the boundary's index there
    surface_pressure: np.ndarray  # per boundary
    conductance: np.ndarray
    direction: np.ndarray


def vertical_well(
    rock: Rock,
    column: tuple[int, int],
    *,
    direction: int,
    wellhead_pressure: float,
    conductance: float,
    efficiency: float = 1.0,
) -> Boundary:
    """A well open to every layer, with Peaceman's index for anisotropic rock times `efficiency`."""
    dx, dy, dz = rock.cell_size
    kx, ky = rock.kx[column], rock.ky[column]
    ratio = np.sqrt(ky / kx)
    block_radius = 0.28 * np.sqrt(ratio * dx**2 + dy**2 / ratio) / (ratio**0.5 + ratio**-0.5)
    index = DARCY * 2 * np.pi * np.sqrt(kx * ky) * dz / np.log(block_radius / WELL_RADIUS)
    return Boundary(rock.cell_numbers[column], efficiency * index, wellhead_pressure, conductance, direction)


def western_aquifer(rock: Rock, *, surface_pressure: float, distance: float, strength: float) -> Boundary:
    """Water at constant pressure, `distance` metres beyond the face x = 0, through rock like the edge's."""
    _, dy, dz = rock.cell_size
    index = strength * DARCY * rock.kx[0] * dy * dz / distance
    return Boundary(rock.cell_numbers[0].ravel(), index.ravel(), surface_pressure, np.inf, EITHER_WAY)


def connect(boundaries: Sequence[Boundary]) -> Connections:
    """Flatten the boundaries for the compiled loops."""
    return Connections(
        start=np.cumsum([0, *(len(each.cells) for each in boundaries)]),
        cell=np.concatenate([each.cells for each in boundaries]),
        factor=np.concatenate([each.index for each in boundaries]),
        surface_pressure=np.array([each.surface_pressure for each in boundaries], dtype=float),
        conductance=np.array([each.conductance for each in boundaries], dtype=float),
        direction=np.array([each.direction for each in boundaries]),
    )
