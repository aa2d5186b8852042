"""The named well outputs, and how each is read from a state."""

import numpy as np
import pandas as pd

from .case import INJECTOR, WELLS
from .solver import Reservoir, State
from .units import GRAVITY, YEAR

DATES = {"early": 2 * YEAR, "late": 7 * YEAR}  # each is the end of a pressure step

_PRODUCER_UNITS = {
    "bhp": "bar",
    "pre": "bar",
    "oilrt": "m3/day",
    "watrt": "m3/day",
    "wct": "fraction",
    "oiltot": "m3",
    "wattot": "m3",
}
# The injection rate is left out because it is a linear function of the bottom-hole pressure.
_INJECTOR_UNITS = {"bhp": "bar", "pre": "bar", "injtot": "m3"}
_KEYS = tuple(
    (well, variable, date, unit)
    for well in WELLS
    for variable, unit in (_INJECTOR_UNITS if well in INJECTOR else _PRODUCER_UNITS).items()
    for date in DATES
)
OUTPUTS = pd.DataFrame(
    [(f"{well}.{variable}.{date}", variable, unit, DATES[date]) for well, variable, date, unit in _KEYS],
    columns=["name", "variable", "unit", "time"],
)


def read_outputs(reservoir: Reservoir, states: dict[float, State]) -> dict[str, float]:
    """Every output, in the order of `OUTPUTS`, from the states by day."""
    readings = {
        (well, date): _read_well(reservoir, states[day], number)
        for number, well in enumerate(WELLS)
        for date, day in DATES.items()
    }
    return {f"{well}.{variable}.{date}": float(readings[well, date][variable]) for well, variable, date, _ in _KEYS}


def _read_well(reservoir: Reservoir, state: State, number: int) -> dict[str, float]:
    cells = reservoir.boundaries[number].cells
    oil_head = GRAVITY * reservoir.fluids.oil_density * (reservoir.grid.depth[cells] - reservoir.datum)
    oil, water = state.oil_rate[number], state.water_rate[number]
    return {
        "bhp": state.bottom_hole_pressure[number],
        "pre": np.average(state.pressure[cells] - oil_head, weights=state.pore_volume[cells]),
        "oilrt": oil,
        "watrt": water,
        "wct": water / (oil + water) if oil + water > 0 else 0.0,
        "oiltot": state.oil_total[number],
        "wattot": state.water_total[number],
        "injtot": -state.water_total[number],
    }
