"""Oil and water: densities, viscosities and Corey relative permeabilities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

TABLE_INTERVALS = 1000


class MobilityTable(NamedTuple):
    """Mobilities (1/cP) at evenly spaced water saturations. Looking up is faster than taking powers."""

    lowest: float  # saturation of the first entry
    spacing: float
    water: np.ndarray
    oil: np.ndarray
    # The steepest slopes, against saturation, of the two fluxes that limit the time step.
    advection_slope: float
    segregation_slope: float


@dataclass(frozen=True)
class Fluids:
    """Two incompressible phases. Oil's relative permeability is 1 at connate water."""

    water_viscosity: float  # cP
    oil_viscosity: float
    water_density: float  # kg/m³
    oil_density: float
    connate_water: float
    residual_oil: float
    water_end_point: float  # water's relative permeability at residual oil
    water_exponent: float
    oil_exponent: float

    def density(self, water_fraction: np.ndarray) -> np.ndarray:
        """Density of a mixture, in kg/m³."""
        return self.oil_density + water_fraction * (self.water_density - self.oil_density)

    def tabulate(self) -> MobilityTable:
        """Sample the Corey curves from connate water to residual oil."""
        mobile = np.linspace(0, 1, TABLE_INTERVALS + 1)
        spacing = (1 - self.connate_water - self.residual_oil) / TABLE_INTERVALS
        water = self.water_end_point * mobile**self.water_exponent / self.water_viscosity
        oil = (1 - mobile) ** self.oil_exponent / self.oil_viscosity

        def steepest(values: np.ndarray) -> float:
            return float(np.abs(np.diff(values)).max() / spacing)

        # Segregation responds most to one phase where the other is at its most mobile.
        sinking = water * oil[0] / (water + oil[0])
        rising = oil * water[-1] / (oil + water[-1])
        return MobilityTable(
            lowest=float(self.connate_water),
            spacing=spacing,
            water=water,
            oil=oil,
            advection_slope=steepest(water / (water + oil)),
            segregation_slope=max(steepest(sinking), steepest(rising)),
        )
