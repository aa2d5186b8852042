"""Covariance functions of scaled points, relative to the residual's variance, and their sums of products."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from finecast.arrays import Floats
from finecast.emulation.families import FAMILIES
from finecast.emulation.warps import Warp

# From weights `S` to the gradient of `Σ S ∘ K(a, b)` in the points `a`. It can be called once.
type Slope = Callable[[Floats], Floats]


class View(Protocol):
    """A transform of scaled points to features of about the same range."""

    @property
    def slopes(self) -> Floats:
        """`(input, feature)`: the usual size of each derivative."""

    @property
    def labels(self) -> list[str]: ...

    def __call__(self, x: Floats) -> Floats: ...

    def pull(self, x: Floats, gradient: Floats) -> Floats:
        """From a gradient in the features to one in the inputs."""


@dataclass(frozen=True)
class Kernel:
    """One family, with an inverse length scale for each input, or for each feature of a `view` or a `warp`."""

    family: str
    weights: Floats
    nugget: float
    shape: float = 1.0
    view: View | None = None
    warp: Warp | None = None

    @property
    def factors(self) -> tuple[Kernel, ...]:
        return (self,)

    @property
    def relevance(self) -> Floats:
        """How fast it changes along each input."""
        if self.warp:
            return self.warp.relevance(self.weights)
        return np.linalg.norm(self.view.slopes * self.weights, axis=1) if self.view else self.weights

    def seen(self, x: Floats) -> Floats:
        transform = self.view or self.warp
        return transform(x) if transform else x

    def with_slope(self, a: Floats, b: Floats) -> tuple[Floats, Slope]:
        family, transform, warp = FAMILIES[self.family], self.view or self.warp, self.warp
        correlation, pull = family.between(self.seen(a) * self.weights, self.seen(b) * self.weights, self.shape)

        def slope(weights: Floats) -> Floats:
            gradient = pull(weights)[0] * self.weights
            return transform.pull(a, gradient) if transform else gradient

        if warp is None:
            return correlation, slope
        left, right = warp.sd(a)[:, None], warp.sd(b)

        def swollen_slope(weights: Floats) -> Floats:
            weights = weights * right
            return left * (slope(weights) + np.vecdot(correlation, weights)[:, None] * warp.log_sd_gradient(a))

        covariance = correlation * left
        covariance *= right
        return covariance, swollen_slope

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.with_slope(a, b)[0]

    def variance(self, a: Floats) -> Floats:
        if self.warp:
            return self.warp.sd(a) ** 2
        return FAMILIES[self.family].variance(self.seen(a) * self.weights, self.shape)


@dataclass(frozen=True)
class Compound:
    """A sum of `products` of the factors with those numbers. Its `shares` add up to one."""

    factors: tuple[Kernel, ...]
    products: tuple[tuple[int, ...], ...]
    shares: Floats
    nugget: float

    @property
    def relevance(self) -> Floats:
        each = zip(self.shares, self.products, strict=True)
        return np.sqrt(sum(share * self.factors[f].relevance ** 2 for share, product in each for f in product))

    def terms(self, values: list[Floats]) -> list[Floats]:
        """Each product with its share, from each factor's values."""
        each = zip(self.shares, self.products, strict=True)
        return [functools.reduce(operator.mul, (values[f] for f in product), share) for share, product in each]

    def cofactor(self, values: list[Floats], factor: int) -> Floats:
        """The derivative of the sum in one factor, which no product has twice."""
        others = self.terms([np.ones(()) if f == factor else own for f, own in enumerate(values)])
        return np.asarray(sum(term for term, product in zip(others, self.products, strict=True) if factor in product))

    def with_slope(self, a: Floats, b: Floats) -> tuple[Floats, Slope]:
        values, slopes = map(list, zip(*(factor.with_slope(a, b) for factor in self.factors), strict=True))

        def slope(weights: Floats) -> Floats:
            return np.sum([own(weights * self.cofactor(values, f)) for f, own in enumerate(slopes)], axis=0)

        return np.asarray(sum(self.terms(values))), slope

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.with_slope(a, b)[0]

    def variance(self, a: Floats) -> Floats:
        return np.asarray(sum(self.terms([factor.variance(a) for factor in self.factors])))


type AnyKernel = Kernel | Compound
