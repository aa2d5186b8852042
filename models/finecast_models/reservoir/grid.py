"""The finite-volume grid: cells joined by two-point transmissibilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .rock import Rock
from .units import DARCY


@dataclass(frozen=True)
class Fault:
    """A vertical baffle without throw, through all layers."""

    axis: int  # the flow that it hinders: 0 along x, 1 along y
    after: int  # it lies between the cells `after` and `after + 1` on that axis
    span: tuple[int, int]  # half-open range of cells on the other horizontal axis
    openness: float  # factor on the transmissibility; 0 seals


class Grid(NamedTuple):
    """Flat arrays over cells and faces. Flux counts as positive from `first` to `second`."""

    pore_volume: np.ndarray  # per cell, m³ at the initial pressure
    storage: np.ndarray  # per cell, m³ of pore volume gained per bar
    depth: np.ndarray  # per cell, m
    first: np.ndarray  # per face, the cell with the lower number
    second: np.ndarray
    transmissibility: np.ndarray  # per face, cP m³/day/bar


def build_grid(rock: Rock, faults: Sequence[Fault] = ()) -> Grid:
    """Join each cell to its six neighbours through the harmonic mean of their permeabilities."""
    numbers = rock.cell_numbers
    first, second, transmissibility = [], [], []
    for axis, permeability in enumerate((rock.kx, rock.ky, rock.kz)):
        cells, k = numbers.swapaxes(0, axis), permeability.swapaxes(0, axis)
        area_over_length = np.prod(rock.cell_size) / rock.cell_size[axis] ** 2
        faces = DARCY * area_over_length * 2 / (1 / k[:-1] + 1 / k[1:])
        for fault in faults:
            if fault.axis == axis:
                faces[fault.after, slice(*fault.span)] *= fault.openness
        first.append(cells[:-1].ravel())
        second.append(cells[1:].ravel())
        transmissibility.append(faces.ravel())
    pore_volume = rock.pore_volume.ravel()
    return Grid(
        pore_volume=pore_volume,
        storage=rock.compressibility * pore_volume,
        depth=rock.depth.ravel(),
        # Unsigned indices spare the compiled loops a test for negative ones.
        first=np.concatenate(first).astype(np.uint32),
        second=np.concatenate(second).astype(np.uint32),
        transmissibility=np.concatenate(transmissibility),
    )
