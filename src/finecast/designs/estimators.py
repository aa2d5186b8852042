"""Estimating the variances of `PARTS` from squared differences: least squares, and Bayes linear adjustment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import digamma, polygamma

from finecast.arrays import RESOLUTION, Floats
from finecast.designs.squares import PARTS, Squares, to_parts
from finecast.fitting.link.conditioning import matrix_root

ITERATIONS = 12
# The share of each variance's prior variance that the outputs have in common.
COMMON_SHARE = 0.5
# No variance is put at zero: it keeps this many of its sds, up to this share of what the differences could hold.
FLOOR_SDS, FLOOR_SHARE = 0.25, 0.05

type Estimate = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Sample:
    """One output's squared differences `w`, the fit's `mean` and `sd` of the parts, and its weight in pooling."""

    squares: Squares
    w: Floats
    mean: Floats
    sd: Floats
    weight: float

    @property
    def excess(self) -> Floats:
        """What the parts have to explain."""
        return self.w - np.diag(self.squares.known)

    @property
    def room(self) -> Floats:
        """Each part's variance if it alone made the differences."""
        return max(self.w.mean(), RESOLUTION**2) / self.squares.slopes.mean(axis=0).clip(RESOLUTION)


def least_squares(samples: Sequence[Sample], iterations: int = ITERATIONS) -> list[Estimate]:
    """Each output's parts and their covariance. The outputs share `u : v : c`, and each has a size of its own.

    The first weights are the fit's, and later ones come from the last estimate.
    """
    # The output with most multipliers allows the least c, so what is valid for it is valid for all.
    from_shared = np.linalg.inv(to_parts(max(each.squares.multipliers for each in samples)))
    maps = [to_parts(each.squares.multipliers) @ from_shared for each in samples]
    parts, sizes, size_variances = [each.mean for each in samples], np.ones(len(samples)), np.zeros(len(samples))
    shared = np.mean([np.linalg.solve(*pair) for pair in zip(maps, parts, strict=True)], axis=0).clip(0)
    for _ in range(iterations):
        if len(samples) > 1:
            sizes, size_variances = _sizes(samples, [each @ shared for each in maps], sizes)
            parts = [size * each @ shared for size, each in zip(sizes, maps, strict=True)]
        normal, spread, moment = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3)
        for sample, to_own, own, size in zip(samples, maps, parts, sizes, strict=True):
            covariance, design = sample.squares.covariance(own), size * sample.squares.slopes @ to_own
            weighted = sample.weight * design.T / np.diag(covariance)
            normal, moment = normal + weighted @ design, moment + weighted @ sample.excess
            spread += weighted @ covariance @ weighted.T / max(sample.weight, 1e-300)
        inverse = _inverse(normal)
        shared_covariance = inverse @ spread @ inverse
        room = np.median([each.room / size for each, size in zip(samples, sizes, strict=True)], axis=0)
        shared = _inside(inverse @ moment, inverse, np.sqrt(np.diag(shared_covariance).clip(0)), room)
        parts = [size * each @ shared for size, each in zip(sizes, maps, strict=True)]
    return [
        (own, size**2 * each @ shared_covariance @ each.T + np.expm1(variance) * np.outer(own, own))
        for own, each, size, variance in zip(parts, maps, sizes, size_variances, strict=True)
    ]


def _sizes(samples: Sequence[Sample], shapes: list[Floats], sizes: Floats) -> tuple[Floats, Floats]:
    """Each output's multiple of its `shape`, drawn towards the others' by as much as they agree; its log's variance."""
    logs, noise = np.empty((2, len(samples)))
    for j, (sample, shape, size) in enumerate(zip(samples, shapes, sizes, strict=True)):
        covariance, expected = sample.squares.covariance(size * shape), sample.squares.slopes @ shape
        weights = expected / np.diag(covariance) / (expected**2 / np.diag(covariance)).sum()
        # The estimate is about a chi-square variable, and its logarithm's bias and variance are known.
        half = max(size**2 / float(weights @ covariance @ weights), 0.5)
        estimate = np.max([weights @ sample.excess, 0.1 * weights @ sample.w, RESOLUTION**2 / expected.mean()])
        logs[j], noise[j] = np.log(estimate) - digamma(half) + np.log(half), polygamma(1, half)
    shares = np.array([each.weight for each in samples]) / sum(each.weight for each in samples)
    centre, independent = shares @ logs, max(sum(each.weight for each in samples), 2)
    spread = max(shares @ (logs - centre) ** 2 * independent / (independent - 1) - shares @ noise, 0)
    # An output with no weight in the pooling is not one of the family.
    trust = np.where(shares > 0, spread / (spread + noise), 1)
    return np.exp(centre + trust * (logs - centre) + trust * noise / 2), trust * noise


def bayes_linear(samples: Sequence[Sample]) -> list[Estimate]:
    """Each output's adjusted expectation and variance (19), (20), where the outputs err alike in part.

    A variance is its mean plus its sd times a standard error, which is the sum of a common and an own one.
    """
    common, identity, seen = COMMON_SHARE, np.eye(len(PARTS)), []
    for sample in samples:
        loads = sample.squares.slopes * sample.sd
        # The inverse leaves out directions with no variance, as when two runs are at one place.
        own = (1 - common) * loads @ loads.T + sample.squares.covariance(sample.mean, sample.sd)
        weighted = loads.T @ _inverse(own)
        seen.append((weighted @ loads, weighted @ (sample.excess - sample.squares.slopes @ sample.mean)))
    information, surprise = (
        sum(sample.weight * pair[i] for sample, pair in zip(samples, seen, strict=True)) for i in range(2)
    )
    common_variance = np.linalg.inv(identity / common + information)
    common_mean, estimates = common_variance @ surprise, []
    for sample, (information, surprise) in zip(samples, seen, strict=True):
        passed = identity - (1 - common) * information
        mean = sample.mean + sample.sd * (passed @ common_mean + (1 - common) * surprise)
        covariance = np.outer(sample.sd, sample.sd) * (passed @ common_variance @ passed.T + (1 - common) * passed)
        estimates.append((_inside(mean, covariance, np.sqrt(np.diag(covariance).clip(0)), sample.room), covariance))
    return estimates


def _inverse(matrix: Floats) -> Floats:
    """Of a covariance whose variables may differ in scale by many orders."""
    scale = np.outer(*2 * [np.sqrt(np.diag(matrix).clip(1e-300))])
    return np.linalg.pinv(matrix / scale, rtol=1e-12, hermitian=True) / scale


def _inside(estimate: Floats, covariance: Floats, sd: Floats, room: Floats) -> Floats:
    """The nearest valid variances, as the estimate's own `covariance` measures distance."""
    floor = np.minimum(FLOOR_SDS * sd, FLOOR_SHARE * room).clip(1e-9 * room)
    if (estimate >= floor).all():
        return estimate
    scale = np.sqrt(np.diag(covariance).clip(1e-300))
    metric = matrix_root(np.linalg.inv(covariance / np.outer(scale, scale) + 1e-9 * np.eye(len(scale)))).T
    return floor + scale * nnls(metric, metric @ ((estimate - floor) / scale))[0]
