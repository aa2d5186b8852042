"""A kernel's free parameters as one vector, and their prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from finecast.arrays import Floats, Ints
from finecast.emulation.families import FAMILIES, squared_distances
from finecast.emulation.kernels import AnyKernel, Compound, Kernel

LOG_NUGGET_BOUNDS, BOUNDS = (np.log(1e-12), np.log(100)), (-14.0, 8.0)
LOG_WEIGHT2_SD, LOG_SHAPE_SD, LOG_SHARE_SD = 1.8, 1.5, 2.0
FIRST_NUGGET, SHORT_GAP = 1e-2, 0.8


def untrained(family: str, size: int, free: Ints) -> Kernel:
    """Where learning starts, for a kernel of `size` features that uses the `free` ones."""
    weights = np.zeros(size)
    weights[free] = np.sqrt(2 / max(len(free), 1))
    return Kernel(family, weights, FIRST_NUGGET)


@dataclass(frozen=True, eq=False)
class Parameters:
    """The logs of each factor's squared weights and shape, of the shares, and last of the nugget.

    A weight that is zero in the `template` stays so. `seen` holds each factor's free features at some runs.
    A warp stays as it is, and `sds` are its sizes there.
    """

    template: AnyKernel
    seen: tuple[Floats, ...]
    sds: Floats | None = None

    @classmethod
    def of(cls, template: AnyKernel, x: Floats) -> Self:
        seen, warp = tuple(own.seen(x)[:, own.weights > 0] for own in template.factors), template.factors[0].warp
        return cls(template, seen, warp.sd(x) if warp else None)

    @cached_property
    def _slots(self) -> list[tuple[slice, slice]]:
        """Each factor's weights and shape."""
        slots, start = [], 0
        for factor, seen in zip(self.template.factors, self.seen, strict=True):
            middle = start + seen.shape[1]
            slots.append((slice(start, middle), slice(middle, start := middle + FAMILIES[factor.family].has_shape)))
        return slots

    @property
    def _shares(self) -> slice:
        return slice(self._slots[-1][1].stop, -1)

    @property
    def start(self) -> Floats:
        values = [
            np.append(factor.weights[factor.weights > 0] ** 2, [factor.shape] * FAMILIES[factor.family].has_shape)
            for factor in self.template.factors
        ]
        shares = self.template.shares if isinstance(self.template, Compound) else np.empty(0)
        return np.log(np.concatenate([*values, shares * len(shares), [self.template.nugget]]))

    def short_start(self) -> Floats | None:
        """With length scales of about the gap between runs. None if the usual start has those already."""
        position, shorter = self.start, False
        for seen, (own, _) in zip(self.seen, self._slots, strict=True):
            stretched = seen * np.exp(position[own] / 2)
            gaps = squared_distances(stretched, stretched)
            gap2 = np.median(np.where(gaps > 0, gaps, np.inf).min(axis=1))
            if gap2 < SHORT_GAP**2 / 2:
                position[own], shorter = np.minimum(position[own] + np.log(SHORT_GAP**2 / gap2), BOUNDS[1]), True
        position[-1] = np.log(FIRST_NUGGET)
        return position if shorter else None

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [BOUNDS] * (len(self.start) - 1) + [LOG_NUGGET_BOUNDS]

    def kernel(self, position: Floats) -> AnyKernel:
        factors, nugget = [], float(np.exp(position[-1]))
        for factor, (own, shape) in zip(self.template.factors, self._slots, strict=True):
            weights = np.zeros(len(factor.weights))
            weights[factor.weights > 0] = np.exp(position[own] / 2)
            factors.append(replace(factor, weights=weights, shape=float(np.exp(position[shape].sum()))))
        if isinstance(self.template, Kernel):
            return replace(factors[0], nugget=nugget)
        return Compound(tuple(factors), self.template.products, softmax(position[self._shares]), nugget)

    def covariance(self, position: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """`K` at the runs, with its nugget; and from a symmetric `S` to the gradient of `Σ S ∘ K / 2`."""
        nugget, stretched, values, pulls = np.exp(position[-1]), [], [], []
        for factor, seen, (own, shape) in zip(self.template.factors, self.seen, self._slots, strict=True):
            stretched.append(z := seen * np.exp(position[own] / 2))
            value, pull = FAMILIES[factor.family].between(z, z, np.exp(position[shape].sum()))
            values.append(value)
            pulls.append(pull)
        compound, sizes = None, 1.0 if self.sds is None else np.outer(self.sds, self.sds)
        if isinstance(self.template, Compound):
            compound = replace(self.template, shares=softmax(position[self._shares]))

        def gradient(weights: Floats) -> Floats:
            found = np.empty(len(position))
            found[-1] = nugget * weights.trace()
            for f, (own, shape) in enumerate(self._slots):
                by_points, found[shape] = pulls[f](weights * (compound.cofactor(values, f) if compound else sizes))
                found[own] = np.vecdot(stretched[f].T, by_points.T)
            if compound:
                by_terms = np.array([np.vdot(weights, term) for term in compound.terms(values)])
                found[self._shares] = by_terms - compound.shares * by_terms.sum()
            return found / 2

        whole = np.asarray(sum(compound.terms(values))) if compound else values[0] * sizes
        whole.flat[:: len(whole) + 1] += nugget
        return whole, gradient

    def penalty(self, position: Floats) -> tuple[float, Floats]:
        """Minus the log prior, and its gradient. The nugget's log is uniform within its bounds."""
        gradient, loss = np.zeros(len(position)), 0.0
        for factor, (own, shape) in zip(self.template.factors, self._slots, strict=True):
            # A gamma prior on the length of the weights keeps few runs from choosing a flat or a white residual.
            weights2 = np.exp(position[own]) / FAMILIES[factor.family].usual_stretch ** 2
            length = (weights2.sum() + 1e-12) ** 0.5
            # Few runs cannot show that an input is idle, so the length scales are drawn towards each other.
            apart = position[own] - position[own].sum() / max(len(weights2), 1)
            gradient[own] = (length - 1) / (2 * length**2) * weights2 + apart / LOG_WEIGHT2_SD**2
            gradient[shape] = position[shape] / LOG_SHAPE_SD**2
            loss += length - np.log(length) + apart @ apart / (2 * LOG_WEIGHT2_SD**2)
            loss += gradient[shape] @ position[shape] / 2
        gradient[self._shares] = position[self._shares] / LOG_SHARE_SD**2
        return float(loss + gradient[self._shares] @ position[self._shares] / 2), gradient

    def curvature(self, position: Floats) -> Floats:
        """The convex part of the penalty's Hessian, for one stationary factor."""
        weights2, found = np.exp(position[:-1]), np.zeros((len(position),) * 2)
        length, count = (weights2.sum() + 1e-12) ** 0.5, max(len(weights2), 1)
        shares = weights2 / length**2
        together = np.outer(shares, shares)
        found[:-1, :-1] = length * together / 4 + max(length - 1, 0) * (np.diag(shares) - together) / 2
        found[:-1, :-1] += (np.eye(len(shares)) - 1 / count) / LOG_WEIGHT2_SD**2
        return found
