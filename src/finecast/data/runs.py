"""Runs of a simulator at one level, and their repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Floats, Ints
from finecast.data.decimals import has_conclusive_digits
from finecast.data.inputs import Inputs
from finecast.data.pairing import first_at_place

# Repeats that differ by less than this many sds of the output are the same result.
SAME_RESULT = 1e-5


@dataclass(frozen=True)
class Runs:
    """`points[run, input]` and `values[run, output]` in the user's units; NaN is a missing value."""

    points: Floats
    values: Floats
    outputs: tuple[str, ...]

    @classmethod
    def none(cls, inputs: Inputs) -> Self:
        return cls.without_outputs(np.empty((0, len(inputs.names))))

    @classmethod
    def without_outputs(cls, points: Floats) -> Self:
        return cls(points, np.empty((len(points), 0)), ())

    @classmethod
    def join(cls, batches: Sequence[Runs]) -> Self:
        outputs = tuple(dict.fromkeys(name for batch in batches for name in batch.outputs))
        values = np.vstack([batch.columns(outputs) for batch in batches])
        return cls(np.vstack([batch.points for batch in batches]), values, outputs)

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(self.points[rows], self.values[rows], self.outputs)

    def columns(self, outputs: Sequence[str]) -> Floats:
        """The values of these outputs, NaN for any that these runs lack."""
        if tuple(outputs) == self.outputs:
            return self.values.copy()
        padded = np.column_stack([self.values, np.full(len(self), np.nan)])
        return padded[:, pd.Index(self.outputs, dtype=object).get_indexer(list(outputs))]

    def to_frame(self, inputs: Inputs) -> pd.DataFrame:
        return pd.DataFrame(np.hstack([self.points, self.values]), columns=[*inputs.names, *self.outputs])

    def counted_once(self, inputs: Inputs) -> Self:
        """Merge rows that repeat a result, or that fill each other's gaps.

        Noisy repeats stay, even those that agree, if their values are short enough to agree by chance.
        """
        place = first_at_place(inputs.encode(self.points))
        values, keep = self.values.copy(), np.ones(len(self), dtype=bool)
        # The square of a fill value would overflow.
        tolerance = SAME_RESULT * centre_and_spread(values.clip(-1e100, 1e100))[1] + 1e-15 * np.abs(
            np.nan_to_num(values)
        )
        repeats = np.flatnonzero(place != np.arange(len(self)))
        is_noisy = (np.abs(values[repeats] - values[place[repeats]]) > tolerance[repeats]).any(axis=0)
        noisy_values = values[repeats][:, is_noisy]
        may_coincide = np.isfinite(noisy_values).any(axis=1) & ~has_conclusive_digits(noisy_values).any(axis=1)
        for row, is_chance in zip(repeats, may_coincide, strict=True):
            earlier = np.flatnonzero((place[:row] == place[row]) & keep[:row])
            agreeing = earlier[~(np.abs(values[earlier] - values[row]) > tolerance[row]).any(axis=1)]
            if is_chance:
                agreeing = agreeing[~np.isfinite(values[agreeing] + values[row])[:, is_noisy].any(axis=1)]
            if len(agreeing):
                first = agreeing[0]
                values[first] = np.where(np.isnan(values[first]), values[row], values[first])
                keep[row] = False
        return type(self)(self.points[keep], values[keep], self.outputs)


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and sd, without its missing values. A constant has sd exactly zero."""
    frame = pd.DataFrame(values)
    low, high = frame.min().to_numpy(), frame.max().to_numpy()
    varies = high - low > 4 * np.spacing(np.abs(high))
    return np.where(varies, frame.mean(), low), np.where(varies, frame.std(ddof=0), 0.0)


def separate_repeats(points: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Each standardised output's noise variance among repeats, and the values with idle repeats blanked."""
    place = first_at_place(points)
    groups = pd.DataFrame(values).groupby(place)
    scatter = np.nan_to_num(values - groups.transform("mean").to_numpy())
    degrees = np.maximum(groups.count().to_numpy() - 1, 0).sum(axis=0)
    noise = (scatter**2).sum(axis=0) / np.maximum(degrees, 1)
    noise[noise < SAME_RESULT**2] = 0
    seen_before = pd.DataFrame(np.isfinite(values)).groupby(place).cumsum().to_numpy() > 1
    return noise, np.where(seen_before & (noise == 0), np.nan, values)
