"""A field or a series as plain outputs, one a cell, whose names say where they lie: `head[x=0.5,time=3]`."""

import functools
import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import Floats, Ints
from finecast.messages import DataError

# A coordinate names a cell if it is within this share of a step of it.
ROUNDING = 0.01
_PAIR = r"[^\[\],=]+=[^\[\],=]*"
_LABEL = re.compile(rf"(.+)\[({_PAIR}(?:,{_PAIR})*)\]", re.DOTALL)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")
_DURATION = re.compile(r"-?\d+ days [+\d:.]+")


def labels(variable: str, dims: Sequence[object], coordinates: Sequence[Iterable[object]]) -> tuple[str, ...]:
    """The names of a grid's cells, in the order of `ravel`."""
    axes = (tuple(f"{_text(dim)}={_text(value)}" for value in own) for dim, own in zip(dims, coordinates, strict=True))
    return _labels(variable, tuple(axes))


@functools.lru_cache(maxsize=64)
def _labels(variable: str, axes: tuple[tuple[str, ...], ...]) -> tuple[str, ...]:
    return tuple(f"{variable}[{','.join(place)}]" for place in itertools.product(*axes))


def _text(value: object) -> str:
    """Text that looks like a number or a date is put in quotes."""
    text = re.sub(r"[\[\],=%']", lambda found: quote(found[0]), str(value))
    return f"'{text}'" if isinstance(value, str) and _values([text]).dtype != object else text


def variable_of(label: str) -> str:
    """Empty for a name that is not a cell's."""
    found = _LABEL.fullmatch(label) if label.endswith("]") else None
    return found[1] if found else ""


def by_variable(places: Iterable[str]) -> dict[str, Ints]:
    """The positions of each variable's cells."""
    found: dict[str, list[int]] = {}
    for j, place in enumerate(places):
        found.setdefault(variable_of(place), []).append(j)
    return {variable: np.array(own) for variable, own in found.items() if variable}


def cells_by_variable(names: Sequence[str]) -> dict[str, list[str]]:
    return {variable: [names[j] for j in own.tolist()] for variable, own in by_variable(names).items()}


def expanded(chosen: Iterable[str], names: Sequence[str], places: Sequence[str]) -> list[str]:
    """Chosen outputs, where a variable stands for all its cells."""
    known, chosen = set(names), list(chosen)
    groups = {} if known.issuperset(chosen) else by_variable(places)
    each = ([names[j] for j in groups[name]] if name in groups and name not in known else [name] for name in chosen)
    return list(dict.fromkeys(spelt_cells(itertools.chain.from_iterable(each), names)))


def spelt_cells(given: Iterable[str], names: Sequence[str]) -> list[str]:
    """Names as they are known, where a cell's coordinates were rounded or written in another way."""
    known, found = set(names), list(given)
    unknown = [i for i, name in enumerate(found) if name not in known]
    fields = cells_by_variable(names) if unknown else {}
    grid = functools.cache(lambda variable: grid_of(fields[variable]))
    for i in unknown:
        if (variable := variable_of(found[i])) in fields:
            found[i] = _same_cell(found[i], fields[variable], *grid(variable))
    return found


def _same_cell(name: str, cells: list[str], grid: dict[str, np.ndarray], positions: Ints) -> str:
    wanted = grid_of([name])[0]
    if set(wanted) != set(grid):
        return name
    steps = np.zeros(len(cells))
    for (dim, along), place in zip(
        grid.items(), np.unravel_index(positions, [len(v) for v in grid.values()]), strict=True
    ):
        if {along.dtype.kind, wanted[dim].dtype.kind} in ({"i"}, {"f"}, {"i", "f"}, {"M"}, {"m"}) and len(along) > 1:
            steps += np.abs(along[place] - wanted[dim]) / np.diff(np.sort(along)).min()
        else:
            steps += along[place].astype(str) != str(wanted[dim][0])
    if steps.min() > ROUNDING:
        raise DataError(f"There is no cell {name!r}. The nearest is {cells[steps.argmin()]!r}.")
    return cells[steps.argmin()]


def flatten(name: str, field: xr.DataArray, kept: Collection[str] = ()) -> tuple[tuple[str, ...], Floats]:
    """The cells' names, and their values along the last axis, after any dimensions that are `kept`."""
    field = field.transpose(*kept, ...)
    dims = field.dims[len(kept) :]
    if field.dtype.kind not in "fiub" or not all(field.sizes[dim] for dim in dims):
        raise DataError(f"output {name!r} must hold real numbers, not {field.dtype} of shape {field.shape}")
    indexes = [field.get_index(dim) for dim in dims]
    for dim in (dim for dim, index in zip(dims, indexes, strict=True) if not index.is_unique):
        raise DataError(f"output {name!r} has the same {dim!r} twice")
    values = field.to_numpy().astype(float).reshape(*field.shape[: len(kept)], -1)
    return (labels(name, dims, indexes) if dims else (name,)), values


def grid_of(places: Sequence[str]) -> tuple[dict[str, np.ndarray], Ints]:
    """For the cells of one variable: the coordinates by dimension, and each cell's position in the flattened grid."""
    table = pd.DataFrame(
        dict(pair.split("=") for pair in place[place.rindex("[") + 1 : -1].split(",")) for place in places
    )
    if table.isna().any(axis=None):
        raise DataError(f"The cells of {variable_of(places[0])!r} do not all have the same dimensions.")
    found = {unquote(dim.strip("'")): pd.factorize(table[dim]) for dim in table}
    codes, texts = zip(*found.values(), strict=True)
    return dict(zip(found, map(_values, texts), strict=True)), np.ravel_multi_index(codes, tuple(map(len, texts)))


def _values(texts: Sequence[str]) -> np.ndarray:
    for kind in (int, float):
        try:
            return np.array([kind(text) for text in texts])
        except ValueError:
            continue
    for pattern, read in ((_DATE, functools.partial(pd.to_datetime, format="ISO8601")), (_DURATION, pd.to_timedelta)):
        if all(map(pattern.fullmatch, texts)):
            return read(list(texts)).to_numpy()
    return np.array([unquote(text.strip("'")) for text in texts], dtype=object)


def gridded(values: np.ndarray, places: Sequence[str]) -> tuple[np.ndarray, dict[str, Any]]:
    """`values[..., cell]` over the cells' own dimensions, with NaN where the grid has no cell; and its coordinates."""
    coordinates, positions = grid_of(places)
    shape = (*values.shape[:-1], *map(len, coordinates.values()))
    grid = np.full(shape, np.nan, dtype=float if values.dtype.kind in "fiu" else object)
    grid.reshape(*values.shape[:-1], math.prod(shape[values.ndim - 1 :]))[..., positions] = values
    return grid, coordinates
