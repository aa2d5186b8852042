"""What matching and calibration both need of a fit in a region, worked out once for each fit."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary, ref

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.data.region import Boundary, Constraint, Region
from finecast.fitting.fit import Fit
from finecast.inference import sketch
from finecast.inference.errors import Errors

TYPICAL_POINTS, REMEMBERED = 256, 4

_SURVEYS: WeakKeyDictionary[Fit, dict[tuple, Survey]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Survey:
    """Some outputs of a fit over a region. The fit is held weakly, so that it and its surveys go together."""

    source: ref[Fit]
    columns: Ints
    region: Region

    @classmethod
    def of(cls, fit: Fit, columns: Ints, within: Constraint | Boundary | None) -> Survey:
        known, fresh = _SURVEYS.setdefault(fit, {}), cls(ref(fit), columns, Region(fit.inputs, within))
        # A function may give other answers next time, and a match may hold this very fit.
        if within is not None:
            return fresh
        if len(known) > REMEMBERED:
            del known[next(iter(known))]
        return known.setdefault(tuple(columns), fresh)

    @property
    def fit(self) -> Fit:
        fit = self.source()
        assert fit is not None
        return fit

    @cached_property
    def x(self) -> Floats:
        count = TYPICAL_POINTS if sketch.is_quick(self.fit, self.columns) else sketch.POINTS
        return self.region.sample(count, np.random.default_rng(0))

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        return self.fit.moments(self.x, self.columns)

    @cached_property
    def errors(self) -> Errors:
        return Errors.of(self.fit, self.columns, self.x)

    @cached_property
    def sketch(self) -> sketch.Sketch | None:
        return None if sketch.is_quick(self.fit, self.columns) else sketch.Sketch.learn(self.x, *self.moments)
