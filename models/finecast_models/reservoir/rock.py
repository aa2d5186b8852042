"""Rock properties on a box of cells, and their averaging into fewer layers."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Rock:
    """A box of equal cells, draped from a top surface.

    Cell arrays have shape (nx, ny, nz), with layer 0 on top. Permeabilities are in mD.
    """

    cell_size: tuple[float, float, float]  # m
    top: np.ndarray  # (nx, ny), depth in m
    porosity: np.ndarray  # at the initial pressure
    kx: np.ndarray
    ky: np.ndarray
    kz: np.ndarray
    compressibility: float = 0.0  # of the pore volume, 1/bar

    @property
    def cell_numbers(self) -> np.ndarray:
        """Each cell's place in flat arrays. Layers vary fastest, so a well's cells are adjacent."""
        return np.arange(self.porosity.size).reshape(self.porosity.shape)

    @property
    def depth(self) -> np.ndarray:
        """Depth of the cell centres, in m."""
        layers = np.arange(self.porosity.shape[2])
        return self.top[:, :, None] + (layers + 0.5) * self.cell_size[2]

    @property
    def pore_volume(self) -> np.ndarray:
        """Pore volume of the cells at the initial pressure, in m³."""
        return self.porosity * np.prod(self.cell_size)

    def averaged(self, layers: int) -> Rock:
        """The same rock in `layers` equal layers, which must divide the present number."""
        nx, ny, nz = self.porosity.shape
        dx, dy, dz = self.cell_size

        def mean(values: np.ndarray) -> np.ndarray:
            return values.reshape(nx, ny, layers, nz // layers).mean(axis=3)

        # Layers conduct in parallel along the bedding and in series across it.
        return replace(
            self,
            cell_size=(dx, dy, dz * nz / layers),
            porosity=mean(self.porosity),
            kx=mean(self.kx),
            ky=mean(self.ky),
            kz=1 / mean(1 / self.kz),
        )
