"""An `Emulator` that is itself a fit of lower levels, so that another level can be linked on top of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import ndtri

from finecast.arrays import RESOLUTION, Bools, Floats, Ints, digest, evenly
from finecast.data.pairing import MOST_ROUNDING, fingerprints, twins
from finecast.emulation.emulator import Column, Evaluation, Single
from finecast.emulation.kernels import AnyKernel
from finecast.emulation.process import Process
from finecast.emulation.trends import Terms
from finecast.fitting.link.conditioning import Conditional
from finecast.fitting.link.features import Features
from finecast.pickling import get_field_values

if TYPE_CHECKING:
    from finecast.fitting.fit import Fit
    from finecast.fitting.link.emulator import Linked

TYPICAL_RUNS = 1000


@dataclass(frozen=True, eq=False)
class Stacked:
    """The runs `x` and `y` are those of the `fit`'s top level, and its outputs are these, in other standard units.

    An output here is `shift + factor` times the fit's. One that `skips` that level is its coarse emulator's.
    The gradient is that of a regression on the `terms` and on the level below, which is all that a link needs of it.
    """

    x: Floats
    y: Floats
    fit: Fit
    skips: Bools
    shift: Floats
    factor: Floats
    terms: tuple[Terms, ...]

    @property
    def width(self) -> int:
        return self.fit.width + self.y.shape[1] * (self.x.shape[1] + 2)

    def single(self, output: int) -> Column:
        return Column(self, output)

    def kernel(self, output: int) -> AnyKernel:
        return self._lowest[output].kernel

    def without_noise(self, outputs: Bools) -> Self:
        """It is always of the simulator's mean."""
        return self

    __getstate__ = get_field_values

    @cached_property
    def _lowest(self) -> list[Single]:
        return [single for single, _ in self.fit.emulators().values()]

    @cached_property
    def _quiet(self) -> Fit:
        return self.fit.without_noise()

    @property
    def _link(self) -> Linked:
        assert self._quiet.linked
        return self._quiet.linked

    @cached_property
    def number(self) -> Ints:
        """Each output's number in the fit's link, or -1 if it rests on its own level's runs alone."""
        found = np.full(self.y.shape[1], -1)
        if self.fit.linked:
            found[self.fit.linked.columns] = np.arange(len(self.fit.linked.columns))
        if self.fit.alone:
            found[self.fit.alone.columns[~self.skips[self.fit.alone.columns]]] = -1
        return found

    @cached_property
    def _conditionals(self) -> list[Conditional]:
        return list(self._link.conditionals())

    @cached_property
    def sd_factor(self) -> Floats:
        """From a Gaussian sd of the fit to an honest one here: the lower level's tail is taken in."""
        end = np.array(0.975)
        widening = [self.fit.tail(j).quantile(end) / ndtri(end) for j in range(len(self.factor))]
        return self.factor * np.where(self.skips, 1, widening)

    @cached_property
    def _seen(self) -> dict[str, list[Features]]:
        return {}

    def _features(self, x: Floats) -> list[Features]:
        """They are costly and serve every output, so they are kept until the next evaluation."""
        if (key := digest(x)) not in self._seen:
            evidence, found = self._link.evidence, []
            for at in evidence.features(x, np.full((len(x), len(evidence.links)), np.nan)):
                # Identical points share their nugget between calls too.
                found.append(replace(at, place=np.where(at.place < len(evidence.x), at.place, fingerprints(x))))
            self._seen[key] = found
        return self._seen[key]

    def _alone(self, output: int) -> Process:
        assert self._quiet.alone
        return self._quiet.alone.emulator.processes[np.searchsorted(self._quiet.alone.columns, output)]

    def _beside_lower(self, x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean and variance `(point, output)`, and the mean and gradient of the emulator that each rests on."""
        self._seen.clear()
        (mean, variance, lower), gradient = np.empty((3, len(x), len(self.number))), []
        for j, i in enumerate(self.number.tolist()):
            if i < 0:
                mean[:, j], variance[:, j], slopes = self._alone(j).evaluate(x)
                lower[:, j] = mean[:, j]
                gradient.append(slopes)
                continue
            at = self._features(x)[i]
            mean[:, j], variance[:, j], lower[:, j] = at.coarse, at.coarse_sd**2, at.coarse
            gradient.append(at.gradient)
            if not self.skips[j]:
                own = self._conditionals[i].predict(at, self._link.evidence.correlation_with_runs(i, at))
                mean[:, j], variance[:, j] = own.mean[0], own.variance[0]
        return self.shift + self.factor * mean, self.sd_factor**2 * variance, lower, np.stack(gradient, axis=1)

    @cached_property
    def _typical(self) -> tuple[Floats, Floats, Floats]:
        x = self.fit.linked.evidence.coarse.typical[0] if self.fit.linked else self.x
        x = x[evenly(len(x), TYPICAL_RUNS)]
        mean, _, lower, _ = self._beside_lower(x)
        return x, mean, lower

    @property
    def typical(self) -> tuple[Floats, Floats]:
        """Its own runs may be few, so its mean at the lowest level's stands in for them."""
        return self._typical[:2]

    def with_terms(self, terms: tuple[Terms, ...]) -> Self:
        found = replace(self, terms=terms)
        vars(found).update({name: own for name, own in vars(self).items() if name.startswith("_")})
        return found

    @cached_property
    def _regressions(self) -> list[Floats]:
        """Each output's coefficients of its terms, and last that of the level below."""
        x, mean, lower = self._typical
        bases = (np.column_stack([own.basis(x), below]) for own, below in zip(self.terms, lower.T, strict=True))
        return [np.linalg.lstsq(basis, y, rcond=1e-6)[0] for basis, y in zip(bases, mean.T, strict=True)]

    def evaluate(self, x: Floats) -> Evaluation:
        regressions = self._regressions
        mean, variance, _, gradient = self._beside_lower(x)
        for j, (terms, slopes) in enumerate(zip(self.terms, regressions, strict=True)):
            gradient[:, j] = slopes[-1] * gradient[:, j] + terms.gradient(x, slopes[:-1])
        return Evaluation(mean, variance, gradient)

    def expect(self, x: Floats) -> tuple[Floats, Floats]:
        return self.evaluate(x)[::2]

    def covariance(self, output: int, a: Floats, b: Floats, sds: tuple[Floats, Floats]) -> Floats:
        i, factor = self.number[output], self.sd_factor[output]
        if i < 0:
            return factor**2 * self._alone(output).covariance(a, b)
        evidence = self._link.evidence
        if self.skips[output]:
            return factor**2 * evidence.coarse.covariance(i, a, b, (sds[0] / factor, sds[1] / factor))
        left, right = self._features(a)[i], self._features(b)[i]
        with_runs = evidence.correlation_with_runs(i, left), evidence.correlation_with_runs(i, right)
        between = evidence.correlation(i, left, right)
        return factor**2 * self._conditionals[i].covariance_between(left, right, with_runs, between)[0]

    def held_out(self) -> tuple[Floats, Floats]:
        return self._held_out[0], self._held_out[1]

    @cached_property
    def _held_out(self) -> Floats:
        """As at a new point, where the level below has not been run either."""
        found, run = (
            np.full((2, *self.y.shape), np.nan),
            twins(self.x, self.fit.run_points[0]),
        )
        for _, j, predictive in self.fit.held_out():
            mean, sd = np.hstack([predictive.standard_moments(), np.full((2, 1), np.nan)])[:, run]
            found[:, :, j] = self.factor[j] * mean, (self.sd_factor[j] * sd) ** 2
        if self.fit.linked:
            below = self.fit.linked.evidence.coarse
            mean, variance = below.held_out()
            partner = twins(self.x, below.x, MOST_ROUNDING)
            for j in np.flatnonzero(self.number >= 0).tolist():
                i, rows = self.number[j], partner[partner >= 0]
                if self.skips[j]:
                    found[:, partner >= 0, j] = self.factor[j] * mean[rows, i], self.factor[j] ** 2 * variance[rows, i]
                elif not self.fit.linked.evidence.links[i].noisy_coarse:
                    slope, error = self._slopes[j], (mean - below.y)[rows, i]
                    found[:, partner >= 0, j] += np.nan_to_num([slope * error, slope**2 * variance[rows, i]])
        found[0] += self.shift
        found[1] += RESOLUTION**2
        return np.where(np.isnan(self.y), np.nan, found)

    @cached_property
    def _slopes(self) -> Floats:
        """How far each output moves with the level below."""
        mean, lower = (part - part.mean(axis=0) for part in self._typical[1:])
        return np.vecdot(mean.T, lower.T) / np.maximum(np.vecdot(lower.T, lower.T), RESOLUTION)
