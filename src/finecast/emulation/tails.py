"""The predictive layer that gives errors their heavy tails."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import stats
from scipy.special import ndtri, stdtr, stdtrit

from finecast.arrays import Floats

TAILS = ("student", "gaussian", "three_sigma")
DEGREES = np.geomspace(3, 60, 14)
# The 95% interval's width over the normal one. It starts at 1, so the layer never narrows it.
WIDENINGS = np.concatenate([np.linspace(1, 1.5, 26), np.geomspace(1.54, 30, 50)])
TABLE_SIZE = 8193


def student_widening(degrees: float) -> float:
    """Student's 95% interval over the normal one."""
    return float(stdtrit(degrees, 0.975) / ndtri(0.975))


@dataclass(frozen=True)
class Tail:
    """The distribution of an error over its Gaussian sd: `scale` times a Student t.

    With `three_sigma`, intervals hold for every unimodal distribution (Pukelsheim, 1994).
    """

    degrees: float = np.inf
    scale: float = 1.0
    three_sigma: bool = False

    @classmethod
    def learn(cls, kind: str, errors: Floats, weights: Floats, least: float = 1, flattery: float = 1) -> Self:
        """The posterior mean of the layer, from held-out errors over their sds, each with a weight.

        It widens the 95% interval by `flattery` times what the errors ask, and by `least` or more.
        """
        if kind != "student":
            return cls(three_sigma=kind == "three_sigma")
        # Binned by size, any number of errors costs the same.
        edges = np.append(0, np.geomspace(0.02, 1e3, 150))
        counts = np.histogram(np.minimum(np.abs(errors), 999), edges, weights=weights)[0]
        degrees, widening = np.meshgrid(DEGREES, WIDENINGS)
        # Errors well inside the interval say nothing of its ends, so they count only as being inside.
        core = edges[1:] <= 1
        scale = widening * ndtri(0.975) / stdtrit(degrees, 0.975)
        sizes = np.sqrt(edges[1:] * edges[:-1])[~core & (counts > 0)]
        outer = stats.t.logpdf(sizes, degrees[..., None], scale=scale[..., None]) @ counts[~core & (counts > 0)]
        inner = counts[core].sum() * np.log(2 * stdtr(degrees, edges[1:][core][-1] / scale) - 1)
        prior = -0.5 * np.log(degrees / 6) ** 2 - np.log(widening) / 0.25
        log_posterior = outer + inner + prior
        posterior = np.exp(log_posterior - log_posterior.max()) * np.gradient(np.log(WIDENINGS))[:, None]
        chosen = 1 / np.average(1 / degrees, weights=posterior)
        width = max(flattery * np.average(widening, weights=posterior), least) * ndtri(0.975)
        return cls(float(chosen), float(width / stdtrit(chosen, 0.975)))

    @property
    def sd(self) -> float:
        return self.scale / float(np.sqrt(1 - 2 / self.degrees))

    def quantile(self, p: Floats) -> Floats:
        return self.scale * stdtrit(self.degrees, p)

    def widening(self, prob: float) -> float:
        """What the three-sigma rule asks beyond the quantiles: the Vysochanskij-Petunin inequality, solved for sds."""
        reach = np.sqrt(4 / (9 * (1 - prob)) if prob >= 5 / 6 else 4 / (3 * (1 - prob) + 1))
        return float(reach / ndtri((1 + prob) / 2)) if self.three_sigma else 1.0

    def log_density(self, z: Floats) -> Floats:
        # SciPy's own checks of its arguments would cost more than this, for each cell of a field.
        if np.isinf(self.degrees):
            return self._log_peak - (z / self.scale) ** 2 / 2
        return self._log_peak - (self.degrees + 1) / 2 * np.log1p((z / self.scale) ** 2 / self.degrees)

    @cached_property
    def _log_peak(self) -> float:
        return float(stats.t.logpdf(0, self.degrees, scale=self.scale))

    def cdf(self, z: Floats) -> Floats:
        return stdtr(self.degrees, z / self.scale)

    @cached_property
    def cdf_table(self) -> Floats:
        """The distribution function at even steps of `z / (1 + |z|)`."""
        u = np.linspace(-1, 1, TABLE_SIZE)[1:-1]
        return np.concatenate([[0], stdtr(self.degrees, u / (1 - np.abs(u)) / self.scale), [1]])

    def stretches(self, draws: int, rng: np.random.Generator) -> Floats:
        """Factors that turn Gaussian errors into these."""
        if np.isinf(self.degrees):
            return np.full(draws, self.scale)
        return self.scale * np.sqrt(self.degrees / rng.chisquare(self.degrees, draws))
