"""Joint draws through the link: draws from the prior at the runs and points, corrected by their misfit to the runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from finecast.arrays import Floats, Ints, chunks
from finecast.emulation.joint import ErrorCorrelation, Noise, error_field, gaussian_field
from finecast.fitting.link.conditioning import Conditional
from finecast.fitting.link.difference import Difference
from finecast.fitting.link.evidence import Evidence
from finecast.fitting.link.features import Features


@dataclass(frozen=True, eq=False)
class Drawing:
    """`conditionals` are those of the `chosen` outputs, and `correlation` is between all the link's errors."""

    evidence: Evidence
    chosen: Ints
    conditionals: Sequence[Conditional]
    correlation: ErrorCorrelation
    noise: Noise

    def at(self, x: Floats, coarse: Floats, stretches: Floats) -> Floats:
        """`(chosen, draw, point)`. Each draw's errors are multiplied by its stretch."""
        evidence, noise, runs = self.evidence, self.noise, len(self.evidence.x)
        features = evidence.features(x, coarse, runs_first=True)
        features, thetas = [features[j] for j in self.chosen], len(self.conditionals[0].theta)
        members = noise.shared.permutation(max(noise.draws, thetas))[: noise.draws] % thetas
        priors = self._differences(features, members)
        white = evidence.coarse_correlation.white_noise(self.chosen, noise, runs + len(x), runs)
        result = noise.normal(len(features), len(x))
        for i, (j, conditional) in enumerate(zip(self.chosen.tolist(), self.conditionals, strict=True)):
            # One θ broadcasts, and need not be factorised for each draw.
            d, drawn = conditional.difference, conditional.take(members) if thetas > 1 else conditional
            errors = self._coarse_errors(j, features[i], white[i])
            run_responses = 0 if drawn.run_responses is None else drawn.run_responses
            at_runs = priors[i][:, d.rows] + run_responses * errors[:, d.rows]
            weights, level = drawn.solve(drawn.surprise - stretches * at_runs)
            for chunk in chunks(len(x), 2048):
                rows = slice(runs + chunk.start, runs + chunk.stop)
                at = features[i].take(rows)
                responses = conditional.responses(at)[members]
                values = drawn.prior_mean(at) + stretches * (priors[i][:, rows] + responses * errors[:, rows]) + level
                values += np.einsum("dk,dr,kpr->dp", drawn.theta, weights, d.between(at, d.runs), optimize=True)
                values += stretches * np.sqrt(conditional.spill(at)) * result[i, :, chunk]
                if d.unpaired:
                    values += responses * ((run_responses * weights) @ evidence.correlation_with_runs(j, at).T)
                result[i, :, chunk] = values
        return result

    def _coarse_errors(self, j: int, at: Features, white: Floats) -> Floats:
        """`(draw, run and point)`, over their sds; zero where the coarse value is known."""
        errors, unknown, runs = np.zeros_like(white), np.flatnonzero(at.coarse_sd > 0), len(self.evidence.x)
        if len(unknown):
            sd, exact = at.coarse_sd[unknown], int((unknown < runs + self.noise.anchors).sum())
            errors[:, unknown] = (
                error_field(self.evidence.coarse, j, at.x[unknown], sd**2, white[:, unknown], exact) / sd
            )
        return errors[:, np.where(at.place < runs, at.place, np.arange(len(at)))]

    def _differences(self, features: list[Features], members: Ints) -> Floats:
        """`(chosen, draw, run and point)`. Each component is factorised once, whatever the number of draws."""
        runs, (thetas, count) = len(self.evidence.x), self.conditionals[0].theta.shape
        priors = np.zeros((len(features), len(members), len(features[0])))
        # With one θ, the components can be summed first.
        for part in np.eye(count) if thetas > 1 else np.ones((1, count)):
            for i, white in enumerate(self.correlation.white_noise(self.chosen, self.noise, priors.shape[2], runs)):
                d, theta, at = self.conditionals[i].difference, self.conditionals[i].theta * part, features[i]
                mix = theta.mean(axis=0)
                if mix.any():
                    between = partial(_mixed, d, mix, at)
                    drawn = gaussian_field(between, mix @ d.variances(at), white, runs + self.noise.anchors)
                    priors[i] += np.sqrt(theta[members].sum(axis=1, keepdims=True) / mix.sum()) * drawn
        return priors


def _mixed(difference: Difference, mix: Floats, at: Features, a: Ints, b: Ints) -> Floats:
    return difference.covariance(mix[None], at.take(a), at.take(b))[0]
