"""What a fit needs of an emulator of the fine simulator, and what such emulators share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.emulation.joint import Noise
from finecast.emulation.tails import Tail
from finecast.fitting.link.conditioning import Moments

# One run's errors are far from independent, so however many outputs it has, they count as no more than this.
INDEPENDENT_OUTPUTS = 10

# From some draws and some points to their values `(chosen, draw, point)`. A large field's would not all fit at once.
type Drawn = Callable[[slice, slice], Floats]


def ready(values: Floats) -> Drawn:
    return lambda draws, points: values[:, draws, points]


class Mixture(NamedTuple):
    """`Moments` whose members have uneven weights."""

    mean: Floats
    variance: Floats
    weights: Floats


class Part(Protocol):
    """Emulates some `columns` of a fit's outputs, in standard units, at scaled inputs.

    `coarse` holds the coarse simulator's values `(point, column)` where the user knows them, else NaN.
    Moments are over `(member of the mixture, point)`, and come one column at a time. `chosen` are positions
    among the columns.
    """

    @property
    def columns(self) -> Ints: ...

    @property
    def tail(self) -> Tail: ...

    @property
    def width(self) -> int:
        """The working space that one point takes, in numbers."""

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Moments | Mixture]: ...

    def held_out(self) -> Iterator[Moments | Mixture]:
        """Each fine run given the others; NaN where that cannot be said."""

    def draw(self, x: Floats, coarse: Floats, chosen: Ints, noise: Noise) -> Drawn:
        """Joint draws, of which each may be asked for once."""


def held_out_errors(held_out: Iterator[Moments], y: Floats) -> Floats:
    """Each fine run's held-out error over its Gaussian sd, `(run, column)`."""
    pairs = zip(held_out, y.T, strict=True)
    return np.column_stack([(v - m.mean(0)) / np.sqrt(s.mean(0) + m.var(0) + 1e-300) for (m, s), v in pairs])


def learn_tail(kind: str, errors: Floats, output_weights: Floats, least: float = 1, flattery: float = 1) -> Tail:
    weights = np.broadcast_to(output_weights * min(INDEPENDENT_OUTPUTS / output_weights.sum(), 1), errors.shape)
    return Tail.learn(kind, errors[np.isfinite(errors)], weights[np.isfinite(errors)], least, flattery)


def reweighted(held_out: Moments, values: Floats) -> Moments:
    """Take each run's own influence out of a posterior's draws, by truncated importance resampling."""
    draws = len(held_out.mean)
    log_weights = np.nan_to_num((values - held_out.mean) ** 2 / held_out.variance + np.log(held_out.variance)) / 2
    weights = np.exp(log_weights - log_weights.max(axis=0))
    weights = np.minimum(weights, np.sqrt(draws) * weights.mean(axis=0))
    steps, cumulative = (np.arange(draws) + 0.5) / draws, np.cumsum(weights, axis=0) / weights.sum(axis=0)
    chosen = np.array([np.searchsorted(column, steps) for column in cumulative.T], dtype=int).reshape(-1, draws)
    return Moments(*(np.take_along_axis(part, chosen.T, axis=0) for part in held_out))
