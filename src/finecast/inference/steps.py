"""The outputs and the values at which CDFs are found."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from finecast.arrays import Floats
from finecast.messages import DataError, require_known

MAX_STEPS, MAX_OUTPUTS = 10_000, 5000
# The default steps are these quantiles of an output.
STEP_CHANCES = ndtr(np.linspace(-3, 3, 101))


def require_few(outputs: int) -> None:
    if outputs > MAX_OUTPUTS:
        raise DataError(
            f"That is {outputs:,} outputs, and the limit for one call is {MAX_OUTPUTS:,}. Name some in outputs=."
        )


def read_steps(at: Any, names: list[str], known: tuple[str, ...]) -> Floats:
    """`(output, step)`, filled out with NaN."""
    if isinstance(at, xr.DataArray) and "output" in at.dims:
        at = {name: at.sel(output=name).values for name in at["output"].values.tolist()}
    if isinstance(at, pd.Series) and at.index.isin(known).all():
        at = at.to_dict()
    if isinstance(at, Mapping | pd.DataFrame):
        require_known("entry in at= for the output", names, [str(key) for key in at])
        each = [at[name] for name in names]
    else:
        by_output = (
            isinstance(at, list | tuple | np.ndarray | xr.DataArray)
            and np.iterable(at)
            and len(at) == len(names)
            and all(map(np.iterable, at))
        )
        each = list(at) if by_output else [at] * len(names)
    try:
        rows = [np.atleast_1d(np.asarray(own, dtype=float)) for own in each]
    except TypeError, ValueError:
        rows = []
    if not rows or any(own.ndim != 1 or not 0 < len(own) <= MAX_STEPS for own in rows):
        raise DataError(
            f"at= must hold 1 to {MAX_STEPS:,} values of the outputs at which to find the CDF: one list for all, or "
            "a dict of lists by output. Points go in over=."
        )
    return np.array([np.pad(own, (0, max(map(len, rows)) - len(own)), constant_values=np.nan) for own in rows])
