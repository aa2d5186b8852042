"""The components `K_k` of the difference's covariance `K = Σ θ_k K_k`, and the links made of them.

A saved fit refers to components by name, so a changed definition needs a new name.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from finecast.arrays import Floats
from finecast.emulation.families import PROFILES, squared_distances
from finecast.fitting.link.features import Features, OutputLink


class Component(ABC):
    """From the features of points to a covariance. Components compose with `+` and `*`."""

    @abstractmethod
    def covariance(self, a: Features, b: Features) -> Floats: ...

    @abstractmethod
    def paired(self, a: Features, b: Features) -> Floats:
        """The diagonal of `covariance(a, b)`, for two views of the same points."""

    def __add__(self, other: Component) -> Component:
        return Combined(np.add, self, other)

    def __mul__(self, other: Component) -> Component:
        return Combined(np.multiply, self, other)


@dataclass(frozen=True)
class Combined(Component):
    operation: np.ufunc
    left: Component
    right: Component

    def covariance(self, a: Features, b: Features) -> Floats:
        return self.operation(self.left.covariance(a, b), self.right.covariance(a, b))

    def paired(self, a: Features, b: Features) -> Floats:
        return self.operation(self.left.paired(a, b), self.right.paired(a, b))


@dataclass(frozen=True)
class Linear(Component):
    """A regression on `columns`, with independent coefficients."""

    columns: Callable[[Features], Floats]

    def covariance(self, a: Features, b: Features) -> Floats:
        return self.columns(a) @ self.columns(b).T

    def paired(self, a: Features, b: Features) -> Floats:
        return np.vecdot(self.columns(a), self.columns(b))


class Multipliers(Linear):
    """A part `root @ root.T` of `Var ρ`. Every other component is a part of `r1`."""

    def __init__(self, root: Callable[[OutputLink], Floats]) -> None:
        super().__init__(lambda a: a.terms @ root(a.link))
        self.root = root


@dataclass(frozen=True)
class Smooth(Component):
    """A stationary correlation in `columns`."""

    columns: Callable[[Features], Floats]
    length: float
    family: str = "gaussian"

    def covariance(self, a: Features, b: Features) -> Floats:
        return PROFILES[self.family](squared_distances(self.columns(a), self.columns(b)) / self.length**2)[0]

    def paired(self, a: Features, b: Features) -> Floats:
        return PROFILES[self.family](((self.columns(a) - self.columns(b)) ** 2).sum(axis=1) / self.length**2)[0]


class AlongInputs(Smooth):
    """A correlation in the inputs, each stretched by its relevance and tilt."""

    def __init__(self, length: float, family: str = "gaussian") -> None:
        super().__init__(lambda a: a.stretched, length, family)


class Slopes(Linear):
    """A regression on the inputs."""

    def __init__(self) -> None:
        super().__init__(lambda a: a.x * np.sqrt(slope_shares(a.link.relevance, a.link.tilt)))


def slope_shares(relevance: Floats, tilt: Floats | float) -> Floats:
    """The variance of the slope in each input, such that the whole has unit variance over the inputs' ranges."""
    squares = (relevance > 0) * np.square(tilt)
    return 3 * squares / squares.sum()


@dataclass(frozen=True)
class Nugget(Component):
    def covariance(self, a: Features, b: Features) -> Floats:
        return (a.place[:, None] == b.place).astype(float)

    def paired(self, a: Features, b: Features) -> Floats:
        return np.ones(len(a))


@dataclass(frozen=True)
class Heard(Nugget):
    """The nugget that is a noisy simulator's noise."""

    def covariance(self, a: Features, b: Features) -> Floats:
        return super().covariance(a, b) * a.heard[:, None] * b.heard

    def paired(self, a: Features, b: Features) -> Floats:
        return a.heard


def weighted_sum(parts: Iterable[tuple[float, Component]], a: Features, b: Features) -> Floats:
    """`Σ weight · covariance(a, b)`. The regressions make one matrix product, and a shared factor is computed once."""
    left, right = [np.zeros((len(a), 1))], [np.zeros((len(b), 1))]
    alone: dict[Component, float] = defaultdict(float)
    times: dict[Component, list[tuple[float, Component]]] = defaultdict(list)
    parts = [pair for pair in parts if pair[0]]
    while parts:
        match parts.pop():
            case weight, Combined(np.add, first, second):
                parts += [(weight, first), (weight, second)]
            case weight, Combined(np.multiply, first, factor):
                times[factor].append((weight, first))
            case weight, Linear(columns):
                left.append(weight * columns(a))
                right.append(columns(b))
            case weight, factor:
                alone[factor] += weight
    total = np.hstack(left) @ np.hstack(right).T
    for factor in alone | times:
        term = factor.covariance(a, b)
        term *= alone[factor] + weighted_sum(times[factor], a, b) if factor in times else alone[factor]
        total += term
    return total


def _constant(variance: Callable[[OutputLink], float]) -> Component:
    return Linear(lambda a: np.full((len(a), 1), np.sqrt(variance(a.link))))


def _doubt(pattern: int, length: float = 1) -> Component:
    """What the other outputs' coarse errors add to a component that draws on them."""
    return Linear(lambda a: np.sqrt(a.pattern_doubt[:, [pattern]]) / length) * Nugget()


def _identity(link: OutputLink) -> Floats:
    return np.eye(link.multipliers)


_LONG = AlongInputs(1.2)
_SLOPES = Slopes()
_COARSE = Linear(lambda a: a.coarse[:, None])
_SHIFT = Linear(lambda a: a.gradient / a.link.gradient_scale)

COMPONENTS: dict[str, Component] = {
    "offset": Multipliers(lambda link: _identity(link)[:, :1]),
    "common": Multipliers(lambda link: _identity(link)[:, 1:].sum(axis=1, keepdims=True)),
    "terms": Multipliers(lambda link: _identity(link)[:, 1:]),
    "linear": _SLOPES,
    "short": AlongInputs(0.4, "matern52"),
    "middling": AlongInputs(0.6),
    "long": _LONG,
    "sloping": _COARSE * _SLOPES,
    "varying": _COARSE * _LONG,
    "bend": Smooth(lambda a: a.coarse[:, None], 1.5),
    "shift": _SHIFT,
    "stretch": Linear(lambda a: 3**0.5 * a.x * a.gradient / a.link.gradient_scale),
    "varying_shift": _SHIFT * _LONG,
    "leading": Linear(lambda a: a.patterns[:, 0]) + _doubt(0),
    "others": Linear(lambda a: a.patterns[:, 1]) + _doubt(1),
    "others_bend": Smooth(lambda a: a.patterns[:, 1], 1.5) + _doubt(1, 1.5),
    "nugget": Heard(),
    # What a noisy simulator's repeats share, and no other point does.
    "detail": Smooth(lambda a: a.x, 1e-4),
    # The paper's own parts. `(v - c) I + c 11ᵀ` is split along its eigenvectors, so `c` may be negative.
    "independent": Multipliers(_identity),
    "together": Multipliers(lambda link: np.ones((link.multipliers, 1))),
    "apart": Multipliers(lambda link: _identity(link) - 1 / link.multipliers),
    "stated": Multipliers(lambda link: link.multiplier_root),
    "residual": AlongInputs(0.5, "matern52") * _constant(lambda link: 1 - link.rough_share)
    + Nugget() * _constant(lambda link: link.rough_share),
}

MEANINGS = {
    "offset": "a constant",
    "common": "one multiplier of the whole coarse output",
    "terms": "a multiplier of each term",
    "linear": "a slope in each input",
    "short": "a quick change along the inputs",
    "middling": "a smooth change along the inputs",
    "long": "a slow change along the inputs",
    "sloping": "a multiplier with a slope in each input",
    "varying": "a multiplier that changes with the inputs",
    "bend": "a curve in the coarse value",
    "shift": "the inputs moved",
    "stretch": "the inputs' ranges stretched",
    "varying_shift": "the inputs moved, by amounts that change",
    "leading": "the main patterns of the other coarse outputs",
    "others": "their smaller patterns too",
    "others_bend": "a curve in those patterns",
    "nugget": "noise, or detail too fine to see",
    "detail": "fine detail that repeats share",
    "independent": "independent multipliers",
    "together": "the multipliers moving together",
    "apart": "the multipliers moving apart",
    "stated": "the multipliers, as stated",
    "residual": "the fine level's own residual",
}
OTHER_OUTPUTS = ("leading", "others", "others_bend")
PATTERN_REGRESSIONS = (COMPONENTS["leading"], COMPONENTS["others"])
# An error in the coarse value cannot reach these, so it need not be passed through them.
BLIND_TO_COARSE = {
    *(COMPONENTS[name] for name in ("linear", "short", "middling", "long", "residual", "nugget", "detail")),
    *(COMPONENTS[name] for name in ("shift", "stretch", "varying_shift")),
}

# The prior median of each component's variance, in units of the coarse output's variance.
LINKS: dict[str, dict[str, float]] = {
    "auto": {
        "offset": 1.0,
        "common": 0.125,
        "terms": 0.03,
        "linear": 0.003,
        "short": 0.005,
        "middling": 0.003,
        "long": 0.01,
        "sloping": 0.003,
        "varying": 0.003,
        "bend": 0.003,
        "shift": 0.003,
        "stretch": 0.001,
        "varying_shift": 0.001,
        "leading": 0.03,
        "others": 0.003,
        "others_bend": 0.003,
        "nugget": 1e-3,
    },
    "independent": {"independent": 0.25, "residual": 0.1},
    "terms": {"together": 0.125, "apart": 0.125, "residual": 0.1},
    "single": {"offset": 1.0, "common": 0.25, "residual": 0.1},
    "varying": {"offset": 1.0, "common": 0.25, "varying": 0.03, "residual": 0.1},
}
