"""What a Python simulator returns, as one row of plain outputs."""

import numbers
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from finecast.arrays import Floats
from finecast.data.fields.cells import flatten
from finecast.data.limits import MAX_OUTPUTS


class Result(NamedTuple):
    """`names` come in a tuple for each thing returned, and `units` by the name that it had."""

    names: tuple[tuple[str, ...], ...]
    values: Floats
    units: dict[str, str]


def read_result(outputs: object) -> Result:
    if not isinstance(outputs, Mapping) or not outputs:
        raise TypeError(f"a simulator must return a dict of numbers or DataArrays by output name, not {outputs!r}")
    if sum(np.size(value) for value in outputs.values()) > MAX_OUTPUTS:
        raise ValueError(f"a run may have at most {MAX_OUTPUTS:,} values, counting each cell of its fields")
    parts = [_cells(str(name).strip(), value) for name, value in outputs.items()]
    if not np.isfinite(values := np.concatenate([own for _, own in parts])).any():
        raise ValueError("every output is empty or infinite")
    return Result(tuple(names for names, _ in parts), values, _collect_units(outputs))


def _collect_units(outputs: Mapping) -> dict[str, str]:
    arrays = {str(name).strip(): value for name, value in outputs.items() if isinstance(value, xr.DataArray)}
    return {name: str(array.attrs["units"]) for name, array in arrays.items() if "units" in array.attrs}


def _cells(name: str, value: object) -> tuple[tuple[str, ...], Floats]:
    if isinstance(value, xr.DataArray):
        return flatten(name, value)
    values = np.asarray(np.nan if value is None else value)
    if values.size != 1:
        return flatten(name, xr.DataArray(value))
    if not isinstance(values.item(), numbers.Real):
        raise TypeError(f"output {name!r} must be a real number or an array of them, not {value!r}")
    return (name,), np.array([float(values.item())])
