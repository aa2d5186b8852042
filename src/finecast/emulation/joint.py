"""Joint draws: errors that are correlated between points and between outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from finecast.arrays import Floats, Ints, chunks, evenly
from finecast.emulation.emulator import Emulator
from finecast.emulation.families import squared_distances

MAX_ANCHORS, OFFERED_ANCHORS = 600, 20_000
MAX_FACTORS = 100
MAX_ERROR_ROWS = 500


@dataclass(frozen=True)
class Noise:
    """The random numbers of some `draws` at one chunk of points, which starts with the `anchors`.

    Every chunk has the same numbers from `shared`, so the chunks are parts of the same functions.
    """

    draws: int
    anchors: int
    shared: np.random.Generator
    own: np.random.Generator

    def normal(self, rows: int, points: int, leading: int = 0) -> Floats:
        """`(row, draw, point)`, for points that have `leading` others before the anchors."""
        fixed = leading + self.anchors
        sizes = (self.shared, fixed), (self.own, points - fixed)
        return np.concatenate([rng.standard_normal((rows, self.draws, size)) for rng, size in sizes], axis=2)

    def unshared(self, rows: int, draws: int, points: int) -> Floats:
        """For what is independent between points, so that some of them can be drawn at a time."""
        return self.own.standard_normal((rows, draws, points))


class CommonNoise(Noise):
    """The same numbers at every point, so that each one's own distribution does not depend on the others.

    They come in opposite pairs, and have exactly unit variance.
    """

    @classmethod
    def of(cls, draws: int) -> Self:
        return cls(draws, 0, np.random.default_rng(0), np.random.default_rng(1))

    def _balanced(self, rng: np.random.Generator, rows: int, points: int) -> Floats:
        half = rng.standard_normal((rows, self.draws // 2, points))
        return np.concatenate([half, -half], axis=1) / np.sqrt((half**2).mean(axis=1, keepdims=True))

    def normal(self, rows: int, points: int, leading: int = 0) -> Floats:
        return self._balanced(self.shared, rows, leading + 1)[:, :, np.minimum(np.arange(points), leading)]

    def unshared(self, rows: int, draws: int, points: int) -> Floats:
        return self._balanced(np.random.default_rng([2, rows]), rows, 1)


@dataclass(frozen=True)
class ErrorCorrelation:
    """The correlation of errors between outputs: `loadings @ loadings.T`, made up to one on the diagonal."""

    loadings: Floats

    @classmethod
    def estimate(cls, *sources: tuple[Floats, float]) -> Self:
        """A weighted mean of the correlations in tables of standardised errors `(run, output)`."""
        total, blocks = sum(weight for _, weight in sources), []
        for errors, weight in sources:
            errors = np.clip(np.nan_to_num(errors[evenly(len(errors), MAX_ERROR_ROWS)]), -4, 4)
            norms = np.linalg.norm(errors, axis=0)
            blocks.append(errors / np.where(norms > 0, norms, 1) * np.sqrt(weight / total))
        rows = np.vstack(blocks)
        _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
        # Shrunk towards independence by the weight of one more run.
        return cls((directions.T * sizes)[:, :MAX_FACTORS] * np.sqrt(len(rows) / (len(rows) + 1)))

    @property
    def _own_variance(self) -> Floats:
        return 1 - (self.loadings**2).sum(axis=1)

    def times(self, values: Floats) -> Floats:
        """The correlation matrix times `values[output, ...]`."""
        flat = values.reshape(len(values), -1)
        return (self.loadings @ (self.loadings.T @ flat) + self._own_variance[:, None] * flat).reshape(values.shape)

    def white_noise(self, chosen: Ints, noise: Noise, points: int, leading: int = 0) -> Floats:
        """`(output, draw, point)`: independent between points and draws, correlated between the `chosen` outputs."""
        if len(chosen) == 1:
            return noise.normal(1, points, leading)
        loadings = np.linalg.qr(self.loadings[chosen].T, mode="r").T
        white = noise.normal(len(chosen), points, leading) * np.sqrt(self._own_variance[chosen])[:, None, None]
        white += np.tensordot(loadings, noise.normal(loadings.shape[1], points, leading), axes=1)
        return white


def anchors_first(x: Floats) -> Ints:
    """An order of distinct points that starts with `MAX_ANCHORS` spread among them, each farthest from the last."""
    if len(x) <= MAX_ANCHORS:
        return np.arange(len(x))
    offered = evenly(len(x), OFFERED_ANCHORS)
    pool, chosen, gaps = x[offered], [0], np.full(len(offered), np.inf)
    while len(chosen) < MAX_ANCHORS:
        gaps = np.minimum(gaps, squared_distances(pool[chosen[-1:]], pool)[0])
        chosen.append(int(gaps.argmax()))
    return np.append(offered[chosen], np.setdiff1d(np.arange(len(x)), offered[chosen]))


def gaussian_field(covariance: Callable[[Ints, Ints], Floats], variance: Floats, white: Floats, exact: int) -> Floats:
    """Colour white noise `(draw, point)` by a covariance between point indices.

    The result is exact among the first `exact` points, the anchors. Any other point has its exact variance
    and covariance with the anchors, so cost is linear in the points.
    """
    anchors, others = np.split(np.arange(len(variance)), [exact])
    if not exact:
        return white * np.sqrt(variance)
    root, field = _root(covariance(anchors, anchors)), np.empty_like(white)
    field[:, anchors] = white[:, anchors] @ root.T
    for chunk in chunks(len(others), 4096):
        rows = others[chunk]
        loadings = solve_triangular(root, covariance(anchors, rows), lower=True, check_finite=False)
        own = np.sqrt(np.maximum(variance[rows] - (loadings**2).sum(axis=0), 0))
        field[:, rows] = white[:, anchors] @ loadings + white[:, rows] * own
    return field


def _root(covariance: Floats) -> Floats:
    """A Cholesky factor with the least jitter that works. Pivoting would part the outputs' shared noise."""
    size = max(float(np.diag(covariance).max(initial=0)), 1e-30)
    for jitter in 10.0 ** np.arange(-13, 8):
        root, failed = lapack.dpotrf(covariance + jitter * size * np.eye(len(covariance)), lower=True)
        if not failed:
            return root
    raise np.linalg.LinAlgError("The covariance of the draws is not finite.")


def error_field(emulator: Emulator, output: int, x: Floats, variance: Floats, white: Floats, exact: int) -> Floats:
    """Draws `(draw, point)` of an emulator's error at `x`, where its variance is `variance`."""
    return gaussian_field(partial(_between, emulator, output, x, np.sqrt(variance)), variance, white, exact)


def _between(emulator: Emulator, output: int, x: Floats, sd: Floats, a: Ints, b: Ints) -> Floats:
    left = x[a]
    return emulator.covariance(output, left, left if a is b else x[b], (sd[a], sd[b]))
