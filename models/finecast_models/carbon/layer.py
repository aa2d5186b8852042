"""The porous layer: its rock, its dimensionless numbers and its cells."""

from dataclasses import dataclass, replace

import numpy as np

EXTENT = (2.0, 1.0)  # depth, width; a narrow layer favours a single roll


@dataclass(frozen=True)
class Layer:
    """A rectangle of equal cells, with row 0 on top. No fluid crosses its edges."""

    permeability: np.ndarray
    rayleigh: float
    damkohler: float
    extent: tuple[float, float] = EXTENT
    absorbing_base: bool = False  # holds C = 0 at the bottom, as in the classical problem

    @property
    def shape(self) -> tuple[int, int]:
        """Cells down and across."""
        return self.permeability.shape

    @property
    def spacing(self) -> tuple[float, float]:
        """Height and width of a cell."""
        return self.extent[0] / self.shape[0], self.extent[1] / self.shape[1]

    def centres(self, axis: int) -> np.ndarray:
        """Coordinates of the cell centres along one axis."""
        return (np.arange(self.shape[axis]) + 0.5) * self.spacing[axis]

    def averaged(self, shape: tuple[int, int]) -> Layer:
        """The same layer in fewer cells, by geometric means. The new cells may cut the old ones."""
        if shape == self.shape:
            return self
        down, across = (_overlaps(new, old) for new, old in zip(shape, self.shape, strict=True))
        return replace(self, permeability=np.exp(down @ np.log(self.permeability) @ across.T))


def _overlaps(new: int, old: int) -> np.ndarray:
    """The share of each new cell that each old cell fills."""
    old_edges = np.arange(old + 1) * new / old
    return np.diff(np.clip(old_edges - np.arange(new)[:, None], 0, 1), axis=1)
