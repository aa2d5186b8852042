"""The second stage (section 7): runs where leave-one-out errors show the fit breaking down."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from finecast.arrays import Floats, Ints
from finecast.designs.criteria import adjustment
from finecast.designs.tableau import Tableau
from finecast.emulation.families import gaussian, matern52, squared_distances
from finecast.fitting.fit import Fit
from finecast.messages import DataError

LEAST_RUNS = 5
# Smoothing widths, in root mean square distances between two points.
WIDTHS = (0.15, 0.3)
# The mean squared error counts as this many runs at every point, so that no place is taken to be perfect.
PRIOR_RUNS = 0.25
# The length scale of what is looked for, in the same units.
LENGTH = 0.4


@dataclass(frozen=True, eq=False)
class Misfit:
    """One output's squared leave-one-out errors over their variances, smoothed over the input space.

    They may change along one input, along all, or not at all. Each such `direction` counts by how well it
    predicts each error from the others.
    """

    x: Floats
    squares: Floats
    directions: Floats
    weights: Floats

    @classmethod
    def of(cls, x: Floats, errors: Floats, relevance: Floats) -> Self:
        x, squares = x[np.isfinite(errors)], errors[np.isfinite(errors)] ** 2 + 1e-12
        along = np.vstack([np.eye(len(relevance))[relevance > 0], relevance]) * np.sqrt(1.5)
        directions = np.vstack([0 * relevance, *(along / width for width in WIDTHS)])
        singly = np.full(len(along) - 1, 1 / (len(along) - 1))
        prior = np.concatenate([[len(WIDTHS)], np.tile([*singly, 1], len(WIDTHS))])
        scores = []
        for direction in directions:
            fitted = _smooth(_nearness(x, x, direction) - np.eye(len(x)), squares)
            # A Student t of 4 degrees, so that one wild run does not decide it.
            scores.append(-(np.log(fitted) / 2 + 2.5 * np.log1p(squares / fitted / 2)).sum())
        weights = softmax(scores + np.log(prior))
        kept = weights > 0.01 * weights.max()
        return cls(x, squares, directions[kept], weights[kept] / weights[kept].sum())

    def __call__(self, x: Floats) -> Floats:
        return self.weights @ [_smooth(_nearness(x, self.x, direction), self.squares) for direction in self.directions]


def _nearness(a: Floats, b: Floats, direction: Floats) -> Floats:
    return gaussian(squared_distances(a * direction, b * direction))[0]


def _smooth(nearness: Floats, squares: Floats) -> Floats:
    return (nearness @ squares + PRIOR_RUNS * squares.mean()) / (nearness.sum(axis=1) + PRIOR_RUNS)


class Exploration:
    """The adjusted variance of a rough process that owes nothing to the link, weighted by the squared misfit."""

    def __init__(self, fit: Fit, columns: Ints, grid: Floats) -> None:
        self.made, self.grid = fit.inputs.encode(fit.fine_runs.points), grid
        self.missing = np.isnan(fit.fine_runs.values[:, columns].T)
        fewest = int((~self.missing).sum(axis=1).min())
        if fewest < LEAST_RUNS:
            raise DataError(
                f"Exploration follows leave-one-out errors, so each output needs at least {LEAST_RUNS} fine runs; "
                f"one has {fewest}. Use purpose='forecast' first."
            )
        errors = fit.held_out_errors()[:, columns]
        self.relevance = [_relevance(fit, column) for column in columns]
        misfits = np.array([Misfit.of(self.made, e, r)(grid) for e, r in zip(errors.T, self.relevance, strict=True)])
        self.sizes = misfits / np.sqrt(len(grid))

    def tableau(self, x: Floats, chosen: Sequence[int]) -> Tableau:
        def one(i: int) -> tuple[Floats, Floats, float]:
            stretch, sizes = self.relevance[chosen[i]] * np.sqrt(1.5) / LENGTH, self.sizes[chosen[i]]
            gram, loads = (matern52(squared_distances(a * stretch, x * stretch))[0] for a in (x, self.grid))
            return gram, sizes[:, None] * loads, float(sizes @ sizes)

        return adjustment(one, len(chosen), len(x)).lacking(self.missing[list(chosen)])


def _relevance(fit: Fit, column: int) -> Floats:
    """A unit vector of how much each input may matter. The fault may lie along one that seemed not to."""
    if fit.linked and column in fit.linked.columns:
        link = fit.linked.evidence.links[np.searchsorted(fit.linked.columns, column)]
        seen = link.relevance * link.tilt
    else:
        seen = fit.emulators()[column][0].kernel.relevance
    used = seen > 0 if seen.any() else np.ones(len(seen), dtype=bool)
    squares = seen**2 / max(float(seen @ seen), 1e-300) + used / used.sum()
    return np.sqrt(squares / squares.sum())
