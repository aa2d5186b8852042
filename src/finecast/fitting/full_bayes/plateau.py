"""A change of variable for the log of a variance that may not be needed."""

from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

# The slope is MIDDLE + SPREAD far below zero and MIDDLE - SPREAD far above it.
MIDDLE, SPREAD, ROUNDING = 6.0, 5.0, 0.55


class Plateau(Transform):
    """The likelihood is flat below zero and falls steeply above. This hyperbola lets one step size suit both."""

    name = "plateau"
    ndim_supp = 0

    def backward(self, value: Any, *_: Any) -> Any:
        return MIDDLE * value - SPREAD * pt.sqrt(value**2 + ROUNDING**2)

    def forward(self, value: Any, *_: Any) -> Any:
        product = MIDDLE**2 - SPREAD**2
        return (MIDDLE * value + SPREAD * pt.sqrt(value**2 + product * ROUNDING**2)) / product

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        return pt.log(MIDDLE - SPREAD * value / pt.sqrt(value**2 + ROUNDING**2))
