"""The simulator's inputs, and the one place where they are scaled to [-1, 1]."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import erf, ndtri

from finecast.arrays import Bools, Floats, snap
from finecast.data.distributions import (
    as_text,
    from_text,
    is_distribution,
    limits,
    resolve_range,
    truncate_distribution,
)
from finecast.data.reading.schema import TableSchema
from finecast.data.tables import Table, TableLike, read_table, unique_names
from finecast.messages import DataError, listed, say

MAX_INPUTS = 1000
COLUMNS = ("name", "low", "high", "scale", "distribution", "unit", "description")
SCALES = {"": False, "linear": False, "lin": False, "log": True, "log10": True}
# How far a rounded file may put a value beyond its range, in half ranges.
ROUNDING_MARGIN = 1e-3
UNBOUNDED_REACH, RAREST = 1.25, 1e-15


@dataclass(frozen=True)
class Inputs:
    """Named ranges. An input with `low == high` is held fixed and has no scaled column.

    `distributions` holds the text of each input's own, or is empty where it is uniform on its scale. A range that
    is not that distribution's default truncates it.
    """

    names: tuple[str, ...]
    low: Floats
    high: Floats
    logged: Bools
    descriptions: tuple[str, ...]
    distributions: tuple[str, ...] = ()
    units: tuple[str, ...] = ()

    @classmethod
    def read(cls, source: TableLike, has_summary_rows: bool = True) -> Self:
        schema = TableSchema("inputs", COLUMNS[:3], COLUMNS[3:], label_column="name", has_summary_rows=has_summary_rows)
        if isinstance(source, Mapping) and not _is_columns(source):
            return cls.read(_ranges_as_frame(source), has_summary_rows=False)
        table = read_table(source, schema)
        table.require(COLUMNS[:3], COLUMNS)
        table.reject_unknown_columns(COLUMNS)
        names = unique_names(table)
        if len(names) > MAX_INPUTS:
            raise DataError(f"{table.source}: it has {len(names):,} inputs; the limit is {MAX_INPUTS:,}.")
        low, high = table.numbers(["low", "high"]).T.copy()
        scales = [scale.casefold() for scale in table.get_settings("scale")]
        stated = table.get_settings("distribution")
        for row, name in enumerate(names):
            if stated[row]:
                frozen = _distribution(stated[row], name)
                low[row], high[row] = resolve_range(frozen, low[row], high[row])
                scales[row] = _resolve_scale(table, row, frozen, scales[row], low[row], high[row])
            fault = _range_fault(low[row], high[row], scales[row])
            if fault:
                raise DataError(f"{table.where(row, fault[0])}: input {name!r} {fault[1]}.")
        if (low == high).all():
            raise DataError(f"{table.source}: every input has low = high, so nothing varies.")
        logged = np.array([SCALES[scale] for scale in scales])
        descriptions = tuple(table.texts("description"))
        units = tuple(table.get_settings("unit"))
        return cls(tuple(names), low, high, logged, descriptions, tuple(stated) * any(stated), units * any(units))

    @property
    def varying(self) -> Bools:
        return self.low < self.high

    @property
    def varying_names(self) -> list[str]:
        return [name for name, varies in zip(self.names, self.varying, strict=True) if varies]

    def to_frame(self) -> pd.DataFrame:
        scales = np.where(self.logged, "log", "linear")
        columns = {"low": self.low, "high": self.high, "scale": scales, "description": self.descriptions}
        stated = {"distribution": self.distributions} if self.distributions else {}
        units = {"unit": self.units} if self.units else {}
        return pd.DataFrame({"name": self.names, **columns, **stated, **units})

    def same_as(self, other: Inputs) -> bool:
        frames = [inputs.to_frame().drop(columns=["description", "unit"], errors="ignore") for inputs in (self, other)]
        return frames[0].equals(frames[1])

    @cached_property
    def _stated(self) -> list[tuple[int, int, Any]]:
        """Each input with a distribution of its own: its number, its scaled column, and that distribution."""
        column = np.cumsum(self.varying) - 1
        return [
            (i, int(column[i]), truncate_distribution(from_text(text), self.low[i], self.high[i]))
            for i, text in enumerate(self.distributions)
            if text
        ]

    @cached_property
    def _support(self) -> Floats:
        ends = np.array([self.low, self.high])
        for i, _, distribution in self._stated:
            ends[:, i] = distribution.support()
        return ends

    @property
    def has_finite_support(self) -> Bools:
        return np.isfinite(self._support).all(axis=0)

    @property
    def bounded(self) -> Bools:
        """Which of the inputs that vary never leave their ranges."""
        return (self._support == [self.low, self.high]).all(axis=0)[self.varying]

    def place(self, even: Floats) -> Floats:
        """Points that are even on [-1, 1] to scaled points that follow the inputs' distribution."""
        x = even.copy()
        for i, k, distribution in self._stated:
            unbend = np.log if self.logged[i] else np.asarray
            values = unbend(distribution.ppf(((even[:, k] + 1) / 2).clip(RAREST, 1 - RAREST)))
            x[:, k] = 2 * (values - unbend(self.low[i])) / (unbend(self.high[i]) - unbend(self.low[i])) - 1
        return snap(x)

    def quantiles(self, shares: Floats) -> Floats:
        """`(share, input)` in the user's units, from one column of probabilities, or one for each input that varies."""
        return self.decode(self.place(2 * shares - np.ones(self.varying.sum())))

    def from_scores(self, z: Floats) -> Floats:
        """As `place`, from standard normal points."""
        return self.place(erf(z / np.sqrt(2)))

    def shares(self, x: Floats) -> Floats:
        """The probability that each input lies below these scaled values."""
        shares, values = (x + 1) / 2, self.decode(x) if self._stated else x
        for i, k, distribution in self._stated:
            shares[:, k] = distribution.cdf(values[:, i])
        return shares

    def scores(self, x: Floats) -> Floats:
        """The inverse of `from_scores`."""
        return ndtri(self.shares(x).clip(RAREST, 1 - RAREST))

    def usual(self, x: Floats) -> Bools:
        """Which scaled points lie within the ranges, or not far beyond those of inputs that have no bounds."""
        return (np.abs(x) <= np.where(self.bounded, 1 + ROUNDING_MARGIN, UNBOUNDED_REACH)).all(axis=1)

    def encode(self, values: Floats) -> Floats:
        """`(point, input)` in the user's units to `(point, varying input)` on [-1, 1]."""
        low, high, values = (self._unbent(part)[..., self.varying] for part in (self.low, self.high, values))
        return snap(2 * (values - low) / (high - low) - 1)

    def decode(self, scaled: Floats) -> Floats:
        """Points on [-1, 1] back in the user's units, with the fixed inputs filled in."""
        return np.clip(self.unscaled(scaled), *self._support)

    def unscaled(self, scaled: Floats) -> Floats:
        """The inverse of `encode`, beyond the ranges too."""
        share = np.zeros((len(scaled), len(self.names)))
        share[:, self.varying] = (scaled + 1) / 2
        low, high = self._unbent(self.low), self._unbent(self.high)
        values = low + share * (high - low)
        values[:, self.logged] = np.exp(values[:, self.logged])
        return values

    def frame(self, values: Floats) -> pd.DataFrame:
        """Points in the user's units as a table."""
        return pd.DataFrame(values, columns=list(self.names))

    def _unbent(self, values: Floats) -> Floats:
        return np.log(values, out=np.array(values, dtype=float), where=self.logged)

    def values_in(self, table: Table, other_columns: Collection[str] = ()) -> Floats:
        """The checked input columns of a table. A fixed input's column may be left out."""
        table.require(self.varying_names, [*self.names, *other_columns])
        for name, unit in zip(self.names, self.units, strict=False):
            table.require_unit(name, table.units.get(name, ""), unit)
        given = np.array([name in table.cells for name in self.names])
        values = np.tile(self.low, (len(table.cells), 1))
        values[:, given] = table.numbers([name for name in self.names if name in table.cells])
        faults = {
            "an input must be a finite number": ~np.isfinite(values),
            "an input on a log scale must be positive": self.logged & (values <= 0),
            "this input is held fixed at {low:g}": ~self.varying & ~np.isclose(values, self.low, 1e-3, 0),
        }
        for fault, cells in faults.items():
            if cells.any():
                row, i = np.argwhere(cells)[0]
                found = "the cell is empty" if np.isnan(values[row, i]) else f"it is {values[row, i]:g}"
                raise DataError(f"{table.where(row, self.names[i])}: {fault.format(low=self.low[i])}; {found}.")
        return values

    def mention_outside(self, table: Table, values: Floats, consequence: str) -> None:
        margin = ROUNDING_MARGIN * (self.high - self.low) / 2
        low, high = self._support
        below = low - np.where(self.logged, ROUNDING_MARGIN * self.low, margin)
        outside = ((values < below) | (values > high + margin)) & self.varying
        if outside.any():
            names = listed(np.array(self.names)[outside.any(axis=0)])
            rows = table.rows(outside.any(axis=1))
            say(f"{table.source}, {rows}: outside the stated range of {names}. {consequence}")


def _resolve_scale(table: Table, row: int, frozen: Any, scale: str, low: float, high: float) -> str:
    """Return the scale of an input that has a distribution, after checking its other columns against that."""
    text = table.get_settings("distribution")[row]
    if not (frozen.cdf(high) > frozen.cdf(low) or frozen.sf(low) > frozen.sf(high)):
        raise DataError(f"{table.where(row, 'low')}: {text} has no probability between low={low:g} and high={high:g}.")
    is_logged = limits(frozen)[2]
    if SCALES.get(scale) and not is_logged:
        raise DataError(
            f"{table.where(row, 'scale')}: {text} is in the input's own units, so scale must be empty. "
            "For a log scale, use lognorm or loguniform."
        )
    return scale if scale not in SCALES else "log" if is_logged else "linear"


def _range_fault(low: float, high: float, scale: str) -> tuple[str, str] | None:
    """The column at fault, and what is wrong with it."""
    if not (np.isfinite(low) and np.isfinite(high)):
        return "high" if np.isfinite(low) else "low", "needs a finite low and high"
    if low > high:
        return "low", f"has low ({low:g}) above high ({high:g})"
    if scale not in SCALES:
        return "scale", f"has scale {scale!r}, which must be 'linear' or 'log'"
    if SCALES[scale] and low <= 0:
        return "low", f"is on a log scale, so low ({low:g}) must be above zero"
    return None


def _is_columns(source: Mapping) -> bool:
    return {"name", "low", "high"} <= source.keys() and all(isinstance(name, str) for name in np.ravel(source["name"]))


def _ranges_as_frame(ranges: Mapping[Any, Any]) -> pd.DataFrame:
    rows = []
    for name, given in ranges.items():
        if is_distribution(given):
            rows.append([name, np.nan, np.nan, "", as_text(given)])
        elif isinstance(given, tuple | list | np.ndarray) and len(given) in (2, 3):
            rows.append([*[name, *given, "linear"][:4], ""])
        else:
            raise DataError(
                f"Input {name!r} must be (low, high), (low, high, 'log') or a continuous distribution such as "
                f"scipy.stats.norm(0, 1), not {given!r}."
            )
    return pd.DataFrame(rows, index=list(ranges), columns=list(COLUMNS[:5]))


def _distribution(text: str, name: str) -> Any:
    try:
        return from_text(text)
    except ValueError:
        raise DataError(
            f"Input {name!r} has the distribution {text!r}, which must be one of scipy.stats's continuous ones with "
            "valid parameters, such as 'norm(0, 1)'."
        ) from None
