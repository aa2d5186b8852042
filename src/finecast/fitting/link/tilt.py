"""Which inputs the difference between the levels depends on, and how quickly.

The coarse runs suggest an answer for each output. The fine runs tilt all those answers alike, since it is mostly the
same few inputs that a coarse simulator treats badly.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize

from finecast.arrays import Floats, Ints, evenly
from finecast.emulation.families import PROFILES
from finecast.fitting.link.chain import Posterior
from finecast.fitting.link.components import AlongInputs, Combined, Component, Slopes, slope_shares
from finecast.fitting.link.difference import RELATIVE_JITTER, Difference
from finecast.fitting.link.evidence import Evidence
from finecast.fitting.link.likelihood import Likelihood
from finecast.fitting.link.prior import VariancePrior

# The prior sds of the log of the tilt: for each input, and for them all.
INPUT_SD, COMMON_SD = 0.5, 0.5
# Fewer runs only mislead it, and more runs or outputs add little.
LEAST_RUNS, MOST_RUNS, MOST_OUTPUTS = 10, 64, 24
LEAST_STEPS, MOST_STEPS, WORK = 30, 150, 1e6
FURTHEST_SDS = 6

# A part's covariance `(output, run, run)`; and from weights `S` to the gradient of `Σ S ∘ K` in the log of the tilt.
type Tilted = tuple[Floats, Callable[[Floats], Floats]]


class Tilting:
    """The joint posterior of `θ` and the tilt, from some `runs`. A position is `Posterior`'s, and then the tilt's."""

    def __init__(self, prior: VariancePrior, differences: Sequence[Difference], x: Floats, runs: Ints) -> None:
        likelihood = Likelihood.of(differences, len(x), len(x), without=np.delete(np.arange(len(x)), runs).tolist())
        self.posterior, self.x = Posterior(prior, likelihood), x[runs]
        self.contrasts = likelihood.projections[..., runs]
        self.gaps = ((self.x[:, None] - self.x) ** 2).reshape(-1, x.shape[1])
        self.relevance = np.array([d.link.relevance for d in differences])

        def stacked(piece: Callable[[Difference], Floats]) -> Floats:
            """A run without a value stands in the place of another, and no contrast has it."""
            places = (np.searchsorted(d.rows, runs).clip(max=len(d.rows) - 1) for d in differences)
            return np.array([piece(d)[..., own[:, None], own] for d, own in zip(differences, places, strict=True)])

        fixed = stacked(lambda d: d.at_runs)
        # For each part that the tilt changes, what multiplies it in each component that has it.
        self.factors: dict[Component, dict[int, Floats]] = {}
        for k, component in enumerate(differences[0].components):
            match component:
                case AlongInputs() | Slopes():
                    self.factors.setdefault(component, {})[k] = np.ones(())
                case Combined(np.multiply, factor, AlongInputs() | Slopes() as part):
                    self.factors.setdefault(part, {})[k] = stacked(partial(_at_runs, factor))
                case _:
                    continue
            fixed[:, k] *= RELATIVE_JITTER * np.eye(len(runs))
        fixed += stacked(lambda d: d.passed_on if d.unpaired else 0 * d.at_runs)
        self.fixed = fixed.reshape(*fixed.shape[:2], -1)
        padding = np.arange(self.contrasts.shape[1]) >= likelihood.counts[:, None]
        self.base = self.contrasts @ stacked(lambda d: d.base) @ self.contrasts.mT
        self.base += padding[:, None] * np.eye(padding.shape[1])

    def tilt(self, position: Floats) -> Floats:
        own = position[self.posterior.size :]
        return np.exp(COMMON_SD * own[0] + INPUT_SD * own[1:])

    def _tilted(self, part: Component, tilt: Floats) -> Tilted:
        if isinstance(part, AlongInputs):
            squares, count = (self.relevance * tilt / part.length) ** 2, len(self.x)
            value, slope = PROFILES[part.family]((squares @ self.gaps.T).reshape(-1, count, count))
            return value, lambda weights: 2 * ((weights * slope).reshape(len(slope), -1) @ self.gaps * squares).sum(0)
        shares = slope_shares(self.relevance[0], tilt)

        def pull(weights: Floats) -> Floats:
            each = shares * np.vecdot(self.x.T, self.x.T @ weights.sum(axis=0))
            return 2 * (each - shares / shares.sum() * each.sum())

        return (self.x * shares) @ self.x.T, pull

    def energy(self, position: Floats) -> tuple[float, Floats]:
        """Minus the log posterior, and its gradient."""
        theta, tilt = self.posterior.theta(position[: self.posterior.size]), self.tilt(position)
        tilted = {part: self._tilted(part, tilt) for part in self.factors}
        sizes = {part: sum(theta[:, k, None, None] * f for k, f in own.items()) for part, own in self.factors.items()}
        covariance = np.vecmat(theta, self.fixed).reshape(len(theta), len(self.x), -1)
        covariance += sum(sizes[part] * value for part, (value, _) in tilted.items())
        try:
            root = np.linalg.cholesky(self.contrasts @ covariance @ self.contrasts.mT + self.base)
        except np.linalg.LinAlgError:
            return np.inf, position
        whitener = np.linalg.inv(root)
        white, whitener = np.matvec(whitener, self.posterior.likelihood.data), whitener @ self.contrasts
        pushes = np.vecmat(white, whitener)
        misfit = (whitener.mT @ whitener - pushes[:, :, None] * pushes[:, None]) / 2
        by_theta, by_tilt = np.matvec(self.fixed, misfit.reshape(len(theta), -1)), np.zeros(len(tilt))
        for part, (value, pull) in tilted.items():
            by_tilt += pull(misfit * sizes[part])
            for k, factor in self.factors[part].items():
                by_theta[:, k] += (misfit * value * factor).sum(axis=(1, 2))
        energy = (position @ position + (white**2).sum()) / 2 + np.log(np.einsum("jii->ji", root)).sum()
        gradient = self.posterior.pull(theta * by_theta), [COMMON_SD * by_tilt.sum()], INPUT_SD * by_tilt
        return float(energy), position + np.concatenate(gradient)

    def mode(self) -> Floats:
        counts, variances = self.posterior.likelihood.counts, np.zeros(self.posterior.size)
        curvature = self.posterior.rough_curvature(variances), np.full(1 + self.x.shape[1], 1 + counts.sum() / 100)
        scales = np.concatenate(curvature) ** -0.5

        def scaled(free: Floats) -> tuple[float, Floats]:
            energy, gradient = self.energy(free * scales)
            return energy, gradient * scales

        steps = int(np.clip(WORK / (counts**2 + 50).sum(), LEAST_STEPS, MOST_STEPS))
        bounds = np.outer(FURTHEST_SDS / scales, [-1, 1])
        return self.tilt(scales * minimize(scaled, 0 * scales, jac=True, bounds=bounds, options={"maxiter": steps}).x)


def _at_runs(component: Component, d: Difference) -> Floats:
    return component.covariance(d.runs, d.runs)


def tilted(evidence: Evidence, prior: VariancePrior) -> Evidence:
    """With the most probable tilt, for the outputs that do not have the paper's own residual."""
    free = ~prior.median[:, np.equal(prior.components, "residual")].any(axis=1)
    runs = evenly(len(evidence.x), MOST_RUNS)
    counts = np.array([np.isin(d.rows[d.informative], runs).sum() for d in evidence.differences])
    able = np.setdiff1d(np.flatnonzero(free & (counts >= LEAST_RUNS)), prior.set_apart)
    if not len(able):
        return evidence
    leaders = np.sort(able[np.unique(prior.group[able], return_index=True)[1]])
    chosen = leaders[evenly(len(leaders), MOST_OUTPUTS)]
    tilt = Tilting(prior.take(chosen), [evidence.differences[j] for j in chosen], evidence.x, runs).mode()
    links = (replace(link, tilt=tilt) if own else link for link, own in zip(evidence.links, free, strict=True))
    return replace(evidence, links=tuple(links))
