"""Observations of the real system, and how far a prediction lies from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from finecast.arrays import RESOLUTION, Bools, Floats, Ints, digest
from finecast.data.covariances import Covariance, CovarianceLike, read_covariance
from finecast.data.observed import read_observed
from finecast.data.outputs import TRANSFORMS, OutputMap
from finecast.data.tables import TableLike
from finecast.data.versions import DIGEST_LENGTH
from finecast.messages import DataError, listed, require_known, say

MAX_MEASUREMENTS = 2000
# A variance has grown if it is this many times as large.
LOOSER = 1.1
# Observed values that differ by less than this many sds are the same value, rounded.
VALUE_TOLERANCE = 0.05


class Misfit(NamedTuple):
    """Over `(point, measurement)`, in the outputs' units: observed less predicted, and the emulator's sd."""

    residual: Floats
    sd: Floats


@dataclass(frozen=True, eq=False)
class Measurements:
    """One entry a measurement. `noise` is their errors' covariance, and `discrepancy` may name other outputs too."""

    outputs: OutputMap
    names: tuple[str, ...]
    value: Floats
    noise: Floats
    discrepancy: Covariance

    @classmethod
    def read(
        cls,
        outputs: OutputMap,
        observed: TableLike,
        chosen: list[str] | None,
        discrepancy: CovarianceLike | None,
        observation_covariance: CovarianceLike | None,
    ) -> Self:
        cells = None if chosen is None else {name: outputs.expanded(name) for name in chosen}
        require_known("output", [name for own in (cells or {}).values() for name in own], set(outputs.names))
        table = read_observed(observed, dict(zip(outputs.names, outputs.units, strict=True)), cells)
        names = table.outputs
        if len(names) > MAX_MEASUREMENTS:
            raise DataError(f"There are {len(names):,} observations, and the limit is {MAX_MEASUREMENTS:,}.")
        by_output = dict(zip(names, table.discrepancy_sd, strict=True))
        for name, sd in zip(names, table.discrepancy_sd, strict=True):
            if sd != by_output[name]:
                raise DataError(f"The observations of {name!r} give it different values of discrepancy_sd.")
        exact = pd.Series(table.value, names)[table.sd == 0].groupby(level=0).nunique()
        if len(torn := exact.index[exact > 1]):
            raise DataError(f"The observations of {listed(torn)} differ, though their sd is zero.")
        stated = Covariance.independent(list(by_output), np.array(list(by_output.values())))
        if discrepancy is not None:
            stated = _replacing(table.discrepancy_sd, names, discrepancy, outputs, "discrepancy").over(stated)
        noise = np.diag(table.sd**2)
        if observation_covariance is not None:
            given = _replacing(table.sd, names, observation_covariance, outputs, "observation_covariance")
            if repeated := [name for name in given.outputs if names.count(name) > 1]:
                raise DataError(f"observation_covariance= cannot name {listed(repeated)}, measured more than once.")
            noise = given.between(names, names) + noise * ~np.isin(names, given.outputs)
        return cls(outputs, names, table.value, noise, stated)

    def under(self, outputs: OutputMap) -> Self:
        """For another fit of the same simulator."""
        if missing := [name for name in dict.fromkeys(self.names) if name not in outputs.names]:
            raise DataError(f"This fit lacks {listed(missing)}, which were observed. Fit those outputs too.")
        return replace(self, outputs=outputs)

    def take(self, rows: Bools) -> Self:
        names = tuple(compress(self.names, rows))
        return replace(self, names=names, value=self.value[rows], noise=self.noise[np.ix_(rows, rows)])

    def looser_than(self, earlier: Measurements) -> list[str]:
        """The outputs with more discrepancy than they had earlier, or with more error in the same observed value."""
        own, other = (np.diag(each.discrepancy.between(earlier.names, earlier.names)) for each in (self, earlier))
        noise = dict(zip(zip(self.names, self.value, strict=True), np.diag(self.noise), strict=True))
        own = own + [
            noise.get(key[:2], key[2]) for key in zip(earlier.names, earlier.value, np.diag(earlier.noise), strict=True)
        ]
        return list(dict.fromkeys(np.array(earlier.names)[own > LOOSER * (other + np.diag(earlier.noise))].tolist()))

    def find_changed_values(self, earlier: Measurements) -> list[tuple[str, float]]:
        """Return the earlier observations whose outputs are observed here, but not with that value."""
        values = pd.Series(self.value).groupby(np.array(self.names, dtype=object)).agg(list).to_dict()
        tolerances = VALUE_TOLERANCE * np.sqrt(np.diag(earlier.noise)) + 1e-12 * np.abs(earlier.value)
        return [
            (name, value)
            for name, value, tolerance in zip(earlier.names, earlier.value.tolist(), tolerances, strict=True)
            if name in values and np.abs(np.subtract(values[name], value)).min() > tolerance
        ]

    @cached_property
    def digest(self) -> str:
        """Of the observed values, their errors and their discrepancy."""
        order = np.lexsort((self.value, np.array(self.names)))
        matrices = (matrix[np.ix_(order, order)] for matrix in (self.noise, self.systematic))
        return digest([self.names[index] for index in order], self.value[order], *matrices)[:DIGEST_LENGTH]

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def _numbers(self) -> tuple[Ints, Ints]:
        number = {name: j for j, name in enumerate(self.outputs.names)}
        return np.unique([number[name] for name in self.names], return_inverse=True)

    @property
    def columns(self) -> Ints:
        """The numbers of the outputs that are measured."""
        return self._numbers[0]

    @property
    def slots(self) -> Ints:
        """Each measurement's place among `columns`."""
        return self._numbers[1]

    @cached_property
    def systematic(self) -> Floats:
        """The discrepancy's covariance between the measurements."""
        return self.discrepancy.between(self.names, self.names)

    @cached_property
    def least_sd(self) -> Floats:
        """What rounding leaves of any comparison, so that exact values can be compared."""
        return RESOLUTION * np.maximum(
            self.outputs.scale[self.columns][self.slots] * self._plain, 1e-7 * abs(self.value)
        )

    @property
    def _plain(self) -> Floats:
        return np.array([not self.outputs.transforms[j] for j in self.columns[self.slots]], dtype=float)

    @property
    def subject(self) -> str:
        """What a match or a posterior from these describes."""
        return "the real system" if self.systematic.any() else "the simulator, with no discrepancy"

    def misfit(self, mean: Floats, sd: Floats) -> Misfit:
        """From standard moments over `(point, column)`."""
        numbers = self.columns[self.slots]
        mean, scale = mean[:, self.slots], self.outputs.scale[numbers]
        residual, sd = self.value - self.outputs.centre[numbers] - mean * scale, sd[:, self.slots] * scale
        for k, j in enumerate(numbers.tolist()):
            if self.outputs.transforms[j]:
                residual[:, k], slope = self._through_transform(k, j, mean[:, k])
                sd[:, k] *= slope
        return Misfit(residual, np.maximum(sd, self.least_sd + 1e-150, out=sd))

    def _through_transform(self, k: int, j: int, mean: Floats) -> tuple[Floats, Floats]:
        """The residual, and the slope of the chord from prediction to observation.

        With that slope, the misfit is exact if either the emulator's error or the observation's is all there is.
        """
        transform, value = TRANSFORMS[self.outputs.transforms[j]], self.value[[k]]
        start = mean * self.outputs.scale[j] + self.outputs.centre[j]
        step = 0 * start if transform.refuses(value)[0] else transform.forward(value) - start
        step = np.where(np.abs(step) < 1e-6, 1e-6, step)
        predicted = transform.backward(start)
        return value - predicted, (transform.backward(start + step) - predicted) / step


def _replacing(
    sds: Floats, names: tuple[str, ...], source: CovarianceLike, outputs: OutputMap, role: str
) -> Covariance:
    given = read_covariance(source, outputs.names, role)
    agrees = np.isclose(sds, np.sqrt(np.diag(given.between(names, names))), rtol=0.01, atol=0)
    if len(differing := np.array(names)[np.isin(names, given.outputs) & (sds > 0) & ~agrees]):
        say(f"{role}= gives {listed(differing)} another sd than the observed table does, and replaces it.")
    return given
