"""One wave of history matching: a fit, observations, a rule and its cutoff."""

from dataclasses import dataclass

import numpy as np

from finecast.arrays import Floats, chunks
from finecast.fitting.fit import Fit
from finecast.inference.measurements import Measurements, Misfit
from finecast.inference.rules import Rule
from finecast.inference.sketch import Sketch
from finecast.messages import counted

NUMBERS_AT_ONCE = 2**17
# It is finite, so that waves can still be rescaled to one another.
NO_CUTOFF = 1e30


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Observations of outputs whose emulators failed, each with the verdict and the advice."""

    measurements: Measurements
    verdicts: tuple[str, ...]
    advice: tuple[str, ...]

    def implausibility(self, fit: Fit, x: Floats) -> Floats:
        own = self.measurements
        misfit = own.misfit(*fit.moments(x, own.columns))
        return np.abs(misfit.residual) / np.sqrt(misfit.sd**2 + np.diag(own.noise + own.systematic))


@dataclass(frozen=True, eq=False)
class Wave:
    """`keep` is the chance that it keeps the truth, and `runs_kept` the share of held-out fine runs that it would.

    If it is not `exact`, the rule is applied to the `sketch`, whose error it allows for. Otherwise a sketch only
    drops the points that fail by more than its `margin`.
    """

    fit: Fit
    measurements: Measurements
    rule: Rule
    cutoff: float
    keep: float
    runs_kept: float
    sketch: Sketch | None
    exact: bool
    margin: float
    left_out: LeftOut | None = None

    @property
    def screens(self) -> bool:
        return self.exact and self.sketch is not None

    def misfit(self, x: Floats, rough: bool = False) -> Misfit:
        columns = self.measurements.columns
        if self.sketch is None or (self.exact and not rough):
            return self.measurements.misfit(*self.fit.moments(x, columns))
        mean, sd = self.sketch.moments(x)
        if (unusual := ~self.fit.inputs.usual(x)).any():
            mean[unusual], sd[unusual] = self.fit.moments(x[unusual], columns)
        return self.measurements.misfit(mean, sd)

    def implausibility(self, x: Floats, rough: bool = False) -> Floats:
        size, found = max(NUMBERS_AT_ONCE // len(self.measurements), 1024), np.empty(len(x))
        for rows in chunks(len(x), size):
            found[rows] = self.rule(self.misfit(x[rows], rough))
        return found

    def least(self, x: Floats) -> Floats:
        """A quick lower bound of the implausibility."""
        return self.implausibility(x, rough=True) - self.margin

    def screened(self, x: Floats) -> Floats:
        """The implausibility, or infinity where the sketch shows that it is past the cutoff."""
        if not self.screens:
            return self.implausibility(x)
        found, near = np.full(len(x), np.inf), self.least(x) <= self.cutoff
        found[near] = self.implausibility(x[near])
        return found

    @property
    def description(self) -> str:
        if self.cutoff == NO_CUTOFF:
            return "to rule out nothing, as every observed output's emulator fails"
        return f"{self.rule.name} of {counted(len(self.measurements), 'observation')}, with cutoff {self.cutoff:.3g}"
