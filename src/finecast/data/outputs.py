"""What the user says of the outputs, and the one place where outputs are scaled."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit

from finecast.arrays import Bools, Floats, Ints
from finecast.data.fields.cells import by_variable, expanded, labels
from finecast.data.reading.names import normalize_name
from finecast.data.reading.schema import TableSchema
from finecast.data.tables import Table, TableLike, read_table, unique_names
from finecast.messages import DataError, as_names

COLUMNS = ("name", "unit", "transform", "variable", "description")
# Beside `variable`, any other column may be a coordinate, but these would be mistaken for settings.
RESERVED_COLUMNS = ("low", "high", "lower", "upper", "min", "max", "scale", "units", "transformation", "transforms")


@dataclass(frozen=True)
class Transform:
    """An increasing map to the scale on which an output is emulated. It takes values in (low, high).

    `log_slope` is that of the map back.
    """

    forward: Callable[[Floats], Floats]
    backward: Callable[[Floats], Floats]
    low: float
    high: float
    log_slope: Callable[[Floats], Floats]

    def refuses(self, values: Floats) -> Bools:
        return (values <= self.low) | (values >= self.high)


TRANSFORMS = {
    "log": Transform(np.log, lambda y: np.exp(np.minimum(y, 300)), 0, np.inf, np.asarray),
    "logit": Transform(logit, expit, 0, 1, lambda y: log_expit(y) + log_expit(-y)),
}


@dataclass(frozen=True)
class Output:
    """`place` is the name that it would have as a cell, if a table gives it a variable and coordinates."""

    unit: str = ""
    transform: str = ""
    place: str = ""


def read_outputs(source: TableLike | Iterable[str]) -> dict[str, Output]:
    """An outputs table, or just the names."""
    if not isinstance(source, str | os.PathLike | pd.DataFrame | Mapping):
        source = pd.DataFrame({"name": as_names(map(str, source))})
    schema = TableSchema("outputs", COLUMNS[:1], COLUMNS[1:], label_column="name", has_summary_rows=False)
    table = read_table(source, schema)
    table.require(COLUMNS[:1], COLUMNS)
    if "transform" not in table.cells and {text.casefold() for text in table.get_settings("scale")} & set(TRANSFORMS):
        raise DataError(f"{table.source}: an output's 'log' or 'logit' belongs in a column 'transform', not 'scale'.")
    candidates = [
        name for name in table.columns if name not in COLUMNS and normalize_name(name) not in RESERVED_COLUMNS
    ]
    coordinate_names = candidates if any(table.get_settings("variable")) else []
    table.reject_unknown_columns([*COLUMNS, *coordinate_names])
    names, units = unique_names(table), table.get_settings("unit")
    transforms = [text.casefold() for text in table.get_settings("transform")]
    transforms = ["" if text in ("none", "identity", "linear") else text for text in transforms]
    for row, transform in enumerate(transforms):
        if transform and transform not in TRANSFORMS:
            raise DataError(f"{table.where(row, 'transform')}: {transform!r} must be 'log', 'logit' or empty.")
    return {
        name: Output(*rest)
        for name, *rest in zip(names, units, transforms, _places(table, coordinate_names), strict=True)
    }


def _places(table: Table, others: list[str]) -> list[str]:
    """A variable's coordinates are the other columns of numbers, or else all the others, that tell its rows apart."""
    variables, places = np.array(table.get_settings("variable")), np.full(len(table.cells), "", dtype=object)
    used_names: set[str] = set()
    columns = pd.DataFrame({name: _coordinate(table, name) for name in others}, range(len(places)))
    for variable in set(variables.tolist()) - {""}:
        own = columns[variables == variable].dropna(axis=1)
        for dims in (list(own.select_dtypes("number")), list(own)):
            if dims and not own.duplicated(dims).any():
                rows = own[dims].itertuples(index=False)
                places[own.index] = [labels(variable, dims, [[value] for value in row])[0] for row in rows]
                used_names.update(dims)
                break
    unused_names = [name for name in others if name not in used_names]
    table.warn_ignored_columns(unused_names, "not a coordinate that identifies the cells of a variable")
    return places.tolist()


def _coordinate(table: Table, column: str) -> pd.Series:
    try:
        return pd.Series(table.numbers([column])[:, 0]).convert_dtypes()
    except DataError:
        return pd.Series([text or None for text in table.texts(column)])


def transformed(values: Floats, transforms: Iterable[str]) -> Floats:
    values = np.array(values, dtype=float)
    for j, name in enumerate(transforms):
        if name:
            values[..., j] = TRANSFORMS[name].forward(values[..., j])
    return values


@dataclass(frozen=True)
class OutputMap:
    """Between the user's units and standard ones: a transform, then a centre and a scale.

    A constant output has scale zero, so that whatever is emulated for it decodes to the constant. The coarse level
    has another grid for the variables that were `regridded`.
    """

    names: tuple[str, ...]
    units: tuple[str, ...]
    transforms: tuple[str, ...]
    centre: Floats
    scale: Floats
    places: tuple[str, ...] = ()
    regridded: tuple[str, ...] = ()

    @classmethod
    def of(cls, outputs: Mapping[str, Output], centre: Floats, scale: Floats) -> Self:
        units, transforms = zip(*((output.unit, output.transform) for output in outputs.values()), strict=True)
        placed = any(output.place for output in outputs.values())
        places = tuple(output.place or name for name, output in outputs.items()) * placed
        return cls(tuple(outputs), units, transforms, centre, scale, places)

    def take(self, columns: Ints) -> Self:
        parts = self.names, self.units, self.transforms, self.places
        names, units, transforms, places = (part and tuple(part[j] for j in columns) for part in parts)
        return type(self)(names, units, transforms, self.centre[columns], self.scale[columns], places, self.regridded)

    def expanded(self, chosen: str | Iterable[str]) -> list[str]:
        """Names of outputs, where that of a field stands for all its cells."""
        return expanded(as_names(chosen), self.names, self.places or self.names)

    def variables(self) -> list[str]:
        """The names of the fields, and of the outputs that are in none."""
        found = np.array(self.names, dtype=object)
        for name, cells in by_variable(self.places or self.names).items():
            found[cells] = name
        return list(dict.fromkeys(found))

    def coordinates(self, columns: Ints | None = None) -> dict[str, Any]:
        """What labels the dimension `output` of a result."""
        own = self if columns is None else self.take(columns)
        places = {"place": ("output", list(own.places))} if own.places else {}
        return {"output": list(own.names), "unit": ("output", list(own.units)), **places}

    def encode(self, values: Floats) -> Floats:
        return (transformed(values, self.transforms) - self.centre) / np.where(self.scale > 0, self.scale, 1)

    def decode_all(self, standard: Floats) -> Floats:
        """`(output, sample)` in the user's units."""
        values = standard * self.scale[:, None] + self.centre[:, None]
        for name in set(self.transforms) - {""}:
            rows = np.array(self.transforms) == name
            values[rows] = TRANSFORMS[name].backward(values[rows])
        return values

    def log_slope(self, standard: Floats, j: int) -> Floats | float:
        """Of `decode`."""
        inner, name = float(np.log(self.scale[j] or 1)), self.transforms[j]
        return inner + TRANSFORMS[name].log_slope(standard * self.scale[j] + self.centre[j]) if name else inner

    def decode(self, standard: Floats, j: int) -> Floats:
        """Standard values of output `j` in the user's units."""
        values = standard * self.scale[j] + self.centre[j]
        return TRANSFORMS[self.transforms[j]].backward(values) if self.transforms[j] else values
