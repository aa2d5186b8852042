"""Small dense networks with a smooth activation, trained side by side."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from finecast.arrays import Floats, Ints

type Reals = NDArray[np.floating]

BATCH = 64
STEP_SIZE, WARM_UP = 0.01, 0.05
MOMENTUM, SQUARES_MOMENTUM = 0.9, 0.99
# Errors beyond this count by their size and not its square, so that a kink does not bend the fit around it.
ROBUST_FROM = 0.2


class Schedule(NamedTuple):
    """`decay` shrinks every weight, and `sparsity` sets those from idle inputs to zero."""

    widths: tuple[int, ...]
    steps: int
    decay: float
    sparsity: float


@dataclass(frozen=True, eq=False)
class Layers:
    """Each of `weights` is `(member, from, to)` and each of `biases` `(member, 1, to)`.

    Inputs and outputs should have about unit variance. Work is done in the precision of the points.
    """

    weights: tuple[Reals, ...]
    biases: tuple[Reals, ...]

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        weights, biases = (zip(*(getattr(part, name) for part in parts), strict=True) for name in ("weights", "biases"))
        return cls(tuple(map(np.concatenate, weights)), tuple(map(np.concatenate, biases)))

    def last_hidden(self, x: Reals) -> Reals:
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            half = x @ (weights / 2)
            half += bias / 2
            x = np.tanh(half)
            x *= half
            x += half
        return x

    def __call__(self, x: Reals) -> Reals:
        """`(member, point, output)`."""
        values = self.last_hidden(x) @ self.weights[-1]
        values += self.biases[-1]
        return values

    def jacobian(self, x: Floats, member: int) -> Floats:
        """`(point, input, output)`."""
        tangents: Floats | None = None
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            x, slopes = _activate(x @ weights[member] + bias[member])
            moved = weights[member] if tangents is None else np.tensordot(tangents, weights[member], axes=1)
            tangents = moved * slopes[:, None]
        assert tangents is not None
        return np.tensordot(tangents, self.weights[-1][member], axes=1)


def _activate[T: Reals](z: T) -> tuple[T, T]:
    """`z σ(z)` and its slope."""
    gate = np.tanh(z / 2)
    gate += 1
    gate /= 2
    values = z * gate
    return values, gate + values * (1 - gate)  # type: ignore[return-value]


def train(x: Floats, y: Floats, importance: Floats, rows: list[Ints], seeds: list[int], schedule: Schedule) -> Layers:
    """One member for each set of `rows`, by Adam. Missing values are left out, and outputs count by `importance`."""
    sizes, rngs = (x.shape[1], *schedule.widths, y.shape[1]), [np.random.default_rng(seed) for seed in seeds]
    (values, layers), (slopes, of_layers) = _allocate(sizes, len(rows)), _allocate(sizes, len(rows))
    # The last layer starts at zero, so that copies of an output stay copies.
    for weights in layers.weights[:-1]:
        weights[:] = [rng.standard_normal(weights.shape[1:]) / np.sqrt(weights.shape[1]) for rng in rngs]
    batches = np.stack([_batches(own, schedule.steps, rng) for own, rng in zip(rows, rngs, strict=True)], axis=1)
    inputs, targets = x.astype(np.float32), np.nan_to_num(y).astype(np.float32)
    counts = (np.isfinite(y) * importance).astype(np.float32)
    mean, squares, spare = np.zeros((3, len(values)), np.float32)
    for step, batch in enumerate(batches, 1):
        _backpropagate(layers, inputs[batch], targets[batch], counts[batch], of_layers)
        done = step / schedule.steps
        size = STEP_SIZE * min(done / WARM_UP, 1) * float(np.cos(np.pi * done / 2)) ** 2
        # Both are kept as sums, and scaled to means in the step.
        mean *= MOMENTUM
        mean += slopes
        squares *= SQUARES_MOMENTUM
        # The floor keeps subnormal numbers, which are very slow, out of the sums.
        squares += np.add(np.square(slopes, out=spare), 1e-16, out=spare)
        np.divide(mean, np.sqrt(squares, out=spare), out=spare)
        spare *= size * _share(MOMENTUM, step) / _share(SQUARES_MOMENTUM, step) ** 0.5
        values -= spare
        for weights in layers.weights:
            weights *= 1 - size * schedule.decay
        layers.weights[0][:] -= layers.weights[0].clip(-size * schedule.sparsity, size * schedule.sparsity)
        if not step % 100:
            mean[np.abs(mean) < 1e-15] = 0
    return layers


def _share(momentum: float, step: int) -> float:
    return (1 - momentum) / (1 - momentum**step)


def _allocate(sizes: tuple[int, ...], members: int) -> tuple[Reals, Layers]:
    """Layers that are views of one vector, so that a step updates them all at once."""
    shapes = [(members, *pair) for pair in itertools.pairwise(sizes)] + [(members, 1, size) for size in sizes[1:]]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    values = np.zeros(ends[-1], np.float32)
    views = [part.reshape(shape) for part, shape in zip(np.split(values, ends[:-1]), shapes, strict=True)]
    return values, Layers(tuple(views[: len(sizes) - 1]), tuple(views[len(sizes) - 1 :]))


def _batches(rows: Ints, steps: int, rng: np.random.Generator) -> Ints:
    passes = np.tile(rows, (steps * BATCH // len(rows) + 1, 1))
    return rng.permuted(passes, axis=1).ravel()[: steps * BATCH].reshape(steps, BATCH)


def _backpropagate(layers: Layers, x: Reals, y: Reals, counts: Reals, result: Layers) -> None:
    seen, slopes = [x], []
    for weights, bias in zip(layers.weights[:-1], layers.biases, strict=False):
        values, slope = _activate(seen[-1] @ weights + bias)
        seen.append(values)
        slopes.append(slope)
    error = (seen[-1] @ layers.weights[-1] + layers.biases[-1] - y).clip(-ROBUST_FROM, ROBUST_FROM) * counts
    for i in reversed(range(len(seen))):
        np.matmul(seen[i].mT, error, out=result.weights[i])
        error.sum(axis=1, keepdims=True, out=result.biases[i])
        if i:
            error = error @ layers.weights[i].mT
            error *= slopes[i - 1]
