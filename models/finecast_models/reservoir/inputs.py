"""The twenty multipliers, and the checks on them."""

import math
from collections.abc import Mapping
from numbers import Real

import pandas as pd

_ROWS = (
    ("kx", 0.7, 1.4, "log", "Permeability from west to east"),
    ("ky", 0.7, 1.4, "log", "Permeability from south to north"),
    ("kz", 0.1, 10.0, "log", "Vertical permeability"),
    ("k_lower", 0.6, 1.6, "log", "Horizontal permeability of the lower six layers"),
    ("k_streak", 0.4, 2.5, "log", "Horizontal permeability of the two most permeable layers"),
    ("poro", 0.8, 1.2, "linear", "Porosity"),
    ("compress", 0.25, 4.0, "log", "Pore compressibility"),
    ("fault1", 0.1, 10.0, "log", "Transmissibility of the fault between I1 and W1"),
    ("fault2", 0.1, 10.0, "log", "Transmissibility of the fault between I1 and W3"),
    ("fault3", 0.1, 10.0, "log", "Transmissibility of the fault between W3 and W4"),
    ("aquifer", 0.3, 3.0, "log", "Aquifer strength"),
    ("krw", 0.6, 1.4, "linear", "Water's relative permeability at residual oil"),
    ("corey_water", 0.75, 1.25, "linear", "Corey exponent of water"),
    ("corey_oil", 0.75, 1.25, "linear", "Corey exponent of oil"),
    ("swc", 0.8, 1.2, "linear", "Connate water saturation"),
    ("sor", 0.7, 1.3, "linear", "Residual oil saturation"),
    ("oil_viscosity", 0.6, 1.6, "log", "Oil viscosity"),
    ("oil_density", 0.94, 1.06, "linear", "Oil density"),
    ("productivity", 0.7, 1.4, "log", "Well index of the four producers"),
    ("injectivity", 0.7, 1.4, "log", "Well index of the injector"),
)
INPUTS = pd.DataFrame(_ROWS, columns=["name", "low", "high", "scale", "description"])

_NAMES = tuple(row[0] for row in _ROWS)
_MAY_BE_ZERO = ("fault1", "fault2", "fault3", "aquifer")


def checked(inputs: Mapping[str, float]) -> dict[str, float]:
    """The inputs as floats, if all are there and positive. They may lie outside their ranges."""
    if unknown := [name for name in inputs if name not in _NAMES]:
        raise ValueError(f"unknown inputs {unknown}; the inputs are {', '.join(_NAMES)}")
    if missing := [name for name in _NAMES if name not in inputs]:
        raise ValueError(f"missing inputs {missing}")
    for name in _NAMES:
        value = inputs[name]
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"input {name!r} must be a finite number, not {value!r}")
        if value < 0 or (value == 0 and name not in _MAY_BE_ZERO):
            allowed = "zero or positive" if name in _MAY_BE_ZERO else "positive"
            raise ValueError(f"input {name!r} must be {allowed}, not {value}")
    return {name: float(inputs[name]) for name in _NAMES}


def out_of_range(multipliers: Mapping[str, float]) -> dict[str, float]:
    """The multipliers that lie outside their ranges."""
    return {name: multipliers[name] for name, low, high, *_ in _ROWS if not low <= multipliers[name] <= high}
