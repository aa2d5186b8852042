"""The fine emulator: the coarse one, carried through the link, mixed over draws of `θ`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np

from finecast.arrays import Bools, Floats, Ints
from finecast.emulation.emulator import Single
from finecast.emulation.joint import ErrorCorrelation, Noise
from finecast.emulation.sharing import map_outputs
from finecast.emulation.tails import Tail, student_widening
from finecast.emulation.trends import Trend
from finecast.fitting.link.conditioning import Conditional, Moments
from finecast.fitting.link.drawing import Drawing
from finecast.fitting.link.evidence import Evidence
from finecast.fitting.link.prior import VariancePrior
from finecast.fitting.parts import Drawn, held_out_errors, learn_tail, ready, reweighted

# The coarse emulator's errors count as this many fine runs towards how the link's errors are correlated.
COARSE_CORRELATION_WEIGHT = 3
# Outputs repeat one another's evidence, so however many there are, a run counts as no more than this many.
DEGREES_PER_RUN = 3
# A few runs seldom include a hard point, so new runs err by about this much more than held-out ones.
FLATTERY = 1.07
# In held-out sds, and in the output's own. Sound runs have heavy tails, but not these.
WILD_SDS, WILD_SIZE = 25, 1.5
OUTPUTS_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Linked:
    """A `Part` whose state is `theta[draw, output, component]`; Bayes linear has one draw, `E[θ]`.

    `fold_theta[fold, output, component]` is `E[θ]` without the runs whose number leaves that remainder.
    `multipliers[draw, output, multiplier]` holds `ρ - 1` where it was sampled and not integrated out.
    """

    columns: Ints
    evidence: Evidence
    prior: VariancePrior
    theta: Floats
    fold_theta: Floats | None
    multipliers: Floats | None = None
    tail: Tail = field(default_factory=Tail)

    def with_tail(self, kind: str) -> Self:
        weights = self.prior.weights * ~np.isin(np.arange(len(self.columns)), self.prior.set_apart)
        flattery = 1.0 if self.prior.fixed else FLATTERY
        return replace(self, tail=learn_tail(kind, self._errors, weights, self._least_widening(), flattery))

    @cached_property
    def wild(self) -> Bools:
        """The outputs with a value so far out that it says nothing of the others. They cannot all be."""
        sizes = np.abs(self.evidence.y - np.array([own.mean.mean(axis=0) for own in self.left_out_by_folds]).T)
        found = ((np.abs(self._errors) > WILD_SDS) & (sizes > WILD_SIZE)).any(axis=0)
        return found & ~found.all()

    @cached_property
    def left_out_by_folds(self) -> list[Moments]:
        return list(self.held_out(by_folds=True))

    def without_noise(self) -> Self:
        return replace(self, evidence=replace(self.evidence, quiet=True))

    def _least_widening(self) -> float:
        """Student's allowance for variances learnt from few runs, which errors among those runs cannot show."""
        runs = len(self.evidence.x)
        if self.prior.fixed or not runs:
            return 1.0
        degrees = max((runs - 1) * min(self.prior.groups, DEGREES_PER_RUN), 2)
        return student_widening(degrees)

    def conditionals(self, chosen: Ints | None = None) -> Iterator[Conditional]:
        return (each.settled() for each in condition(self.evidence, self.theta, self.multipliers, chosen))

    def given_mean(self, j: int) -> Conditional:
        """One output's adjustment given `E[θ]`, which under full Bayes is the posterior mean."""
        return Conditional.given(self.evidence.differences[j], self.theta[:, j].mean(axis=0, keepdims=True)).settled()

    @property
    def emulators(self) -> list[tuple[Single, Trend]]:
        return [(self.evidence.coarse.single(j), link.trend) for j, link in enumerate(self.evidence.links)]

    @property
    def width(self) -> int:
        _, outputs, components = self.evidence.rotation.shape
        patterns = 2 * components * (outputs + components)
        per_run = len(self.theta) + 2 * len(self.prior.components)
        return self.evidence.coarse.width + patterns + per_run * (len(self.evidence.x) + 2)

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Moments]:
        features = dict(enumerate(self.evidence.features(x, coarse)))

        def one(j: int) -> Moments:
            # Each output's features are dropped once used, with the terms that they have cached.
            at, (conditional,) = features.pop(j), self.conditionals(np.array([j]))
            return conditional.predict(at, self.evidence.correlation_with_runs(j, at))

        for some in batched(chosen.tolist(), OUTPUTS_AT_ONCE, strict=False):
            yield from list(map_outputs(one, some, int((len(x) * len(self.evidence.x)) ** 0.5)))

    def held_out(self, by_folds: bool = False) -> Iterator[Moments]:
        """Draws of `θ` are reweighted to forget the run. A single `θ` gives way to the one without its fold."""
        folds = self.fold_theta if by_folds or len(self.theta) == 1 else None
        for j, conditional in enumerate(self.conditionals()):
            d = conditional.difference
            if folds is None:
                left_out = reweighted(conditional.held_out_by_point(), d.values)
            else:
                by_fold = Conditional.given(d, folds[:, j]).settled()
                own = d.rows[None] % len(folds)
                left_out = Moments(*(np.take_along_axis(part, own, axis=0) for part in by_fold.held_out_by_point()))
            mean, variance = np.full((2, len(left_out.mean), len(self.evidence.x)), np.nan)
            mean[:, d.rows], variance[:, d.rows] = left_out.mean + d.runs.coarse, left_out.variance
            yield Moments(mean, variance)

    @cached_property
    def _errors(self) -> Floats:
        errors = held_out_errors(iter(self.left_out_by_folds), self.evidence.y)
        for j, d in enumerate(self.evidence.differences):
            errors[np.delete(d.rows, d.informative), j] = np.nan
        return errors

    @cached_property
    def error_correlation(self) -> ErrorCorrelation:
        coarse = self.evidence.coarse_errors, COARSE_CORRELATION_WEIGHT
        return ErrorCorrelation.estimate(coarse, (self._errors, len(self.evidence.x)))

    def draw(self, x: Floats, coarse: Floats, chosen: Ints, noise: Noise) -> Drawn:
        conditionals = list(self.conditionals(chosen))
        drawn = Drawing(self.evidence, chosen, conditionals, self.error_correlation, noise)
        return ready(drawn.at(x, coarse, self.tail.stretches(noise.draws, noise.shared)[:, None]))


def condition(
    evidence: Evidence, theta: Floats, multipliers: Floats | None = None, chosen: Ints | None = None
) -> Iterator[Conditional]:
    """Each output, or each `chosen` one, given its draws of `θ`, and of `ρ - 1` if there are any."""
    for j in range(len(evidence.links)) if chosen is None else chosen.tolist():
        d = evidence.differences[j]
        own = None if multipliers is None else multipliers[:, j, : d.link.multipliers]
        yield Conditional.given(d, theta[:, j], own)
