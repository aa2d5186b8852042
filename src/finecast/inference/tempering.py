"""Sequential Monte Carlo: a few independent populations, carried from one likelihood to another in small steps."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from finecast.arrays import Floats
from finecast.inference.walker import Walker, resample
from finecast.progress import progress

# Each step keeps this share of the effective sample.
EFFECTIVE_SHARE = 0.6
MOST_STAGES, MOST_STEPS, MEMORY = 300, 25, 0.5
LAST_STEPS, LAST_MEMORY = 250, 0.1


def bridge(
    z: Floats, both: Callable[[Floats], Floats], chains: int, rng: np.random.Generator, thorough: bool
) -> tuple[Floats, Floats]:
    """From points that follow one posterior to points that follow another; and each chain's log evidence ratio.

    `both` gives the two log likelihoods `(point, 2)`. Chains lie one after another, and never exchange points.
    """
    walker, values, reached, evidence = Walker(both, rng), both(z), 0.0, np.zeros(chains)
    with progress("Calibrating", 100) as report:
        for _ in range(MOST_STAGES):
            gains = (values[:, 1] - values[:, 0]).reshape(chains, -1)
            step = _step(gains - gains.max(axis=1, keepdims=True), 1 - reached)
            reached = 1.0 if step == 1 - reached else reached + step
            evidence += logsumexp(step * gains, axis=1) - np.log(gains.shape[1])
            rows = np.array([resample(softmax(step * own), len(own), rng) for own in gains])
            rows = (rows + gains.shape[1] * np.arange(chains)[:, None]).ravel()
            effort = (LAST_MEMORY, LAST_STEPS) if reached == 1 and thorough else (MEMORY, MOST_STEPS)
            z, values = walker.move(z[rows], values[rows], partial(_between, reached), *effort)
            report(int(100 * reached))
            if reached == 1:
                return z, evidence
    raise RuntimeError(f"The sampler did not reach the posterior in {MOST_STAGES} steps. Check the observations' sds.")


def _between(share: float, values: Floats) -> Floats:
    return values[:, 1] if share == 1 else (1 - share) * values[:, 0] + share * values[:, 1]


def _step(gains: Floats, most: float) -> float:
    def spare(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * gains)
        return float((weights.mean(axis=1) ** 2 / (weights**2).mean(axis=1)).mean()) - EFFECTIVE_SHARE

    return most if spare(np.log(most)) >= 0 else float(np.exp(brentq(spare, -200, np.log(most), xtol=1e-2)))
