"""The families of covariance functions, between points that are already stretched by their length scales."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from finecast.arrays import Floats

# From weights `S` to the gradient of `Σ S ∘ K(a, b)` in `a`, and in the log of the shape. It can be called once.
type Pull = Callable[[Floats], tuple[Floats, float]]
# From squared distances to the correlation, and its derivative in them.
type Profile = Callable[[Floats], tuple[Floats, Floats]]


def squared_distances(a: Floats, b: Floats) -> Floats:
    return cdist(a, b, "sqeuclidean")


def gaussian(distance2: Floats) -> tuple[Floats, Floats]:
    # The floor keeps subnormal numbers, which are very slow, out of the linear algebra.
    correlation = np.minimum(distance2, 200.0)
    correlation *= -0.5
    np.exp(correlation, out=correlation)
    return correlation, -0.5 * correlation


def matern12(distance2: Floats) -> tuple[Floats, Floats]:
    r = np.minimum(np.sqrt(distance2), 100)
    decay = np.exp(-r)
    return decay, -decay / np.where(r > 0, 2 * r, np.inf)


def matern32(distance2: Floats) -> tuple[Floats, Floats]:
    r = np.minimum(np.sqrt(3 * distance2), 100)
    decay = np.exp(-r)
    return (1 + r) * decay, -1.5 * decay


def matern52(distance2: Floats) -> tuple[Floats, Floats]:
    r = np.minimum(np.sqrt(5 * distance2), 100)
    decay = np.exp(-r)
    linear = (1 + r) * decay
    return linear + 5 / 3 * distance2 * decay, -5 / 6 * linear


def _through_distances(a: Floats, b: Floats, slope: Floats, weights: Floats) -> Floats:
    slope *= weights
    return 2 * (a * slope.sum(axis=1, keepdims=True) - slope @ b)


@dataclass(frozen=True)
class Family:
    """`between(a, b, shape)` is the covariance and its `Pull`, and `variance(a, shape)` its diagonal.

    `usual_stretch` is the prior mean length of the inverse length scales.
    """

    between: Callable[[Floats, Floats, float], tuple[Floats, Pull]]
    variance: Callable[[Floats, float], Floats] = lambda a, _: np.ones(len(a))
    has_shape: bool = False
    usual_stretch: float = 1.0


def _stationary(profile: Profile) -> Family:
    def between(a: Floats, b: Floats, _: float) -> tuple[Floats, Pull]:
        correlation, slope = profile(squared_distances(a, b))
        return correlation, lambda weights: (_through_distances(a, b, slope, weights), 0.0)

    return Family(between)


def _rational_quadratic(a: Floats, b: Floats, alpha: float) -> tuple[Floats, Pull]:
    base = 1 + squared_distances(a, b) / (2 * alpha)
    log_base = np.log(base)
    correlation = np.exp(np.maximum(-alpha * log_base, -100))

    def pull(weights: Floats) -> tuple[Floats, float]:
        by_shape = alpha * (weights * correlation * (1 - 1 / base - log_base)).sum()
        return _through_distances(a, b, -correlation / (2 * base), weights), float(by_shape)

    return correlation.copy(), pull


def _in_ball(a: Floats, bias: float) -> tuple[Floats, Floats]:
    """Points and their bias, shrunk into the unit ball; and the factor that did it."""
    whole = np.column_stack([a, np.full(len(a), np.sqrt(bias))])
    shrink = (0.5 + np.vecdot(whole, whole)[:, None]) ** -0.5
    return whole * shrink, shrink


def _neural_network(a: Floats, b: Floats, bias: float) -> tuple[Floats, Pull]:
    """An infinitely wide layer of error functions (Williams, 1998)."""
    (left, left_shrink), (right, right_shrink) = _in_ball(a, bias), _in_ball(b, bias)
    sines = (left @ right.T).clip(-1 + 1e-15, 1 - 1e-15)

    def pull(weights: Floats) -> tuple[Floats, float]:
        slope = 2 / np.pi * weights / np.sqrt(1 - sines**2)
        sides = (left, slope @ right, left_shrink), (right, slope.T @ left, right_shrink)
        by_a, by_b = (shrink * (push - own * np.vecdot(own, push)[:, None]) for own, push, shrink in sides)
        return by_a[:, :-1], float(np.sqrt(bias) * (by_a[:, -1].sum() + by_b[:, -1].sum()) / 2)

    return 2 / np.pi * np.arcsin(sines), pull


def _network_variance(a: Floats, bias: float) -> Floats:
    return 2 / np.pi * np.arcsin((_in_ball(a, bias)[0] ** 2).sum(axis=1).clip(max=1))


def _linear(a: Floats, b: Floats, _: float) -> tuple[Floats, Pull]:
    return a @ b.T, lambda weights: (np.broadcast_to(weights, (len(a), len(b))) @ b, 0.0)


PROFILES: dict[str, Profile] = {"gaussian": gaussian, "matern12": matern12, "matern32": matern32, "matern52": matern52}
FAMILIES = {name: _stationary(profile) for name, profile in PROFILES.items()} | {
    "rational_quadratic": Family(_rational_quadratic, has_shape=True),
    "neural_network": Family(_neural_network, _network_variance, has_shape=True, usual_stretch=5.0),
    "linear": Family(_linear, lambda a, _: np.vecdot(a, a)),
}
