"""A prediction as a distribution, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from finecast.arrays import RESOLUTION, Floats, Ints
from finecast.data.outputs import OutputMap
from finecast.emulation.tails import Tail
from finecast.jit import compile_cached

# Probabilities and weights that integrate a quantile function, crowded towards its steep ends.
_ANGLES = (np.arange(48) + 0.5) * np.pi / 48
NODES, NODE_WEIGHTS = (1 - np.cos(_ANGLES)) / 2, np.sin(_ANGLES) / np.sin(_ANGLES).sum()


@dataclass(frozen=True)
class Predictive:
    """One output at some points: a mixture over the rows of `means` and `variances`, with a tail.

    The rows are in standard units, and are even unless they have `weights`: a posterior's draws, or regimes. Bayes
    linear makes no claim about shape, so its tail sets the interval and leaves the adjusted variance alone.
    """

    means: Floats
    variances: Floats
    tail: Tail
    outputs: OutputMap
    output: int
    second_order: bool
    weights: Floats | None = None

    @property
    def shares(self) -> Floats:
        return np.full(self.means.shape, 1 / len(self.means)) if self.weights is None else self.weights

    def at(self, points: Ints) -> Predictive:
        weights = None if self.weights is None else self.weights[:, points]
        return replace(self, means=self.means[:, points], variances=self.variances[:, points], weights=weights)

    def _average(self, values: Floats) -> Floats:
        return values.mean(axis=0) if self.weights is None else (self.weights * values).sum(axis=0)

    @property
    def _sds(self) -> Floats:
        return np.sqrt(np.maximum(self.variances, 0) + RESOLUTION**2)

    def standard_moments(self) -> tuple[Floats, Floats]:
        mean, within = self._average(self.means), self._sds**2 * (1 if self.second_order else self.tail.sd**2)
        return mean, np.sqrt(self._average(within + (self.means - mean) ** 2))

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and sd. Through a transform, they are those of all but the outer 0.03% of each tail."""
        if self.outputs.transforms[self.output] and self.outputs.scale[self.output]:
            if self.weights is not None:
                return self._moments_by_member()
            values = self.quantiles(NODES)
            mean = NODE_WEIGHTS @ values
            return mean, np.sqrt(NODE_WEIGHTS @ (values - mean) ** 2)
        mean, sd = self.standard_moments()
        return self.outputs.decode(mean, self.output), sd * self.outputs.scale[self.output]

    def _moments_by_member(self) -> tuple[Floats, Floats]:
        """Between regimes the quantiles have a step, which a few nodes would miss."""
        steps, sds = self.tail.quantile(NODES), self._sds * (self.shares > 0)

        def expected(function: Callable[[Floats], Floats]) -> Floats:
            each = (self.outputs.decode(self.means + step * sds, self.output) for step in steps)
            return NODE_WEIGHTS @ np.array([self._average(function(values)) for values in each])

        mean = expected(lambda values: values)
        return mean, np.sqrt(expected(lambda values: (values - mean) ** 2))

    def quantiles(self, probabilities: Floats) -> Floats:
        """`(probability, point)`."""
        steps = self.tail.quantile(probabilities)
        if len(self.means) == 1:
            standard = self.means + steps[:, None] * self._sds
        else:
            means, sds, shares = (np.ascontiguousarray(each.T) for each in (self.means, self._sds, self.shares))
            standard = _mixture_quantiles(means, sds, shares, probabilities, steps, self.tail.cdf_table)
        return self.outputs.decode(standard, self.output)

    def sample(self, members: Floats, steps: Floats) -> Floats:
        """Standard values `(repeat, point)`, from uniform numbers that choose `members`, and the tail's `steps`."""
        chosen = (members * len(self.means)).astype(int)
        if self.weights is not None:
            chosen = np.array([(np.cumsum(self.weights[:-1], axis=0) <= own).sum(axis=0) for own in members])
        return np.take_along_axis(self.means, chosen, 0) + steps * np.take_along_axis(self._sds, chosen, 0)

    def interval(self, prob: float) -> Floats:
        """`(2, point)`: the lower and upper ends of the central interval."""
        if not self.tail.three_sigma:
            return self.quantiles(np.array([1 - prob, 1 + prob]) / 2)
        reach = self.tail.widening(prob) * self.tail.quantile(np.array((1 + prob) / 2))
        mean, sd = self.standard_moments()
        return self.outputs.decode(mean + np.array([[-reach], [reach]]) * sd, self.output)

    def crps(self, actual: Floats) -> Floats:
        """The continuous ranked probability score, as twice the mean quantile loss."""
        excess = self.quantiles(NODES) - actual
        return 2 * NODE_WEIGHTS @ (((excess > 0) - NODES[:, None]) * excess)

    def cdf(self, standard: Floats) -> Floats:
        return self._average(self.tail.cdf((standard - self.means) / self._sds))

    def log_density(self, standard: Floats) -> Floats:
        """At standard values, but of the output in its own units."""
        densities = self.tail.log_density((standard - self.means) / self._sds) - np.log(self._sds)
        most = np.where(self.shares > 0, densities, -np.inf).max(axis=0)
        found = most + np.log(self._average(np.exp(np.minimum(densities - most, 0))))
        return found - self.outputs.log_slope(standard, self.output)


@compile_cached(nogil=True, error_model="numpy")
def _mixture_quantiles(
    means: Floats, sds: Floats, shares: Floats, probabilities: Floats, steps: Floats, cdf: Floats
) -> Floats:
    """Newton's method, kept between the least and the greatest of the members' own quantiles."""
    points, members = means.shape
    half = (len(cdf) - 1) / 2
    result = np.empty((len(steps), points))
    for i in range(points):
        for k in range(len(steps)):
            low, high, value = np.inf, -np.inf, 0.0
            for s in range(members):
                own = means[i, s] + steps[k] * sds[i, s]
                if shares[i, s] != 0:
                    low, high, value = min(low, own), max(high, own), value + own * shares[i, s]
            for _ in range(100 if np.isfinite(value) else 0):
                excess, density = -probabilities[k], 0.0
                for s in range(members):
                    gap = value - means[i, s]
                    shrink = 1 / (sds[i, s] + abs(gap))
                    position = (gap * shrink + 1) * half
                    cell = min(int(position), len(cdf) - 2)
                    rise = cdf[cell + 1] - cdf[cell]
                    excess += shares[i, s] * (cdf[cell] + rise * (position - cell))
                    density += shares[i, s] * rise * half * sds[i, s] * shrink * shrink
                if abs(excess) < 1e-6 * probabilities[k] * (1 - probabilities[k]) or high - low < 1e-12:
                    break
                low, high = (low, value) if excess > 0 else (value, high)
                value -= excess / density
                if not low < value < high:
                    value = (low + high) / 2
            result[k, i] = value
    return result
