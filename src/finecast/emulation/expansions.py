"""One output as a sparse sum of polynomials that are orthonormal under the inputs' distribution."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import hermite_e, legendre
from scipy.special import factorial

from finecast.arrays import RESOLUTION, Floats, Ints, evenly
from finecast.data.inputs import Inputs
from finecast.emulation.learning import FOLDS, MAX_SELECTION_RUNS
from finecast.emulation.trends import stepwise

MOST_DEGREE, MOST_FACTORS, MOST_CANDIDATES, MOST_TERMS, RUNS_PER_TERM = 12, 3, 1500, 100, 3


def polynomials(inputs: Inputs, x: Floats) -> Floats:
    """`(point, input, degree)`: Hermite's in an unbounded input's normal score, and otherwise Legendre's."""
    degrees, bounded = np.arange(MOST_DEGREE + 1), inputs.bounded
    found = legendre.legvander(2 * inputs.shares(x) - 1, MOST_DEGREE).astype(float) * np.sqrt(2 * degrees + 1)
    found[:, ~bounded] = hermite_e.hermevander(inputs.scores(x)[:, ~bounded], MOST_DEGREE) / np.sqrt(factorial(degrees))
    return found


def _basis(each: Floats, terms: Ints) -> Floats:
    return each[:, terms[..., 0], terms[..., 1]].prod(axis=2)


@dataclass(frozen=True, eq=False)
class Expansion:
    """`terms[term, factor]` is an input and its degree, and the first term is the constant.

    `root` is that of the coefficients' covariance, over `variance`, which is what the polynomials leave. `errors` are
    the runs', each from terms that were chosen and fitted without its fold; NaN for a run with no value.
    """

    terms: Ints
    coefficients: Floats
    root: Floats
    variance: float
    errors: Floats

    @classmethod
    def learn(cls, each: Floats, y: Floats) -> Self:
        """From the `polynomials` at the runs."""
        rows, errors, spreads = np.flatnonzero(np.isfinite(y)), np.full(len(y), np.nan), np.ones(len(y))
        for left in (rows[fold::FOLDS] for fold in range(min(FOLDS, len(rows)))):
            kept = np.setdiff1d(rows, left)
            without = cls(*_fitted(each[kept], y[kept]), 1.0, errors)
            mean, spreads[left] = without.moments(each[left])
            errors[left] = y[left] - mean
        return cls(*_fitted(each[rows], y[rows]), float(np.nanmean(errors**2 / spreads)) + RESOLUTION**2, errors)

    def moments(self, each: Floats) -> tuple[Floats, Floats]:
        basis = _basis(each, self.terms)
        return basis @ self.coefficients, self.variance * (1 + ((basis @ self.root) ** 2).sum(axis=1))

    def drawn(self, each: Floats, shared: Floats, own: Floats) -> Floats:
        """`(draw, point)`: errors, from normal numbers for each term and for each point."""
        return np.sqrt(self.variance) * (shared @ (_basis(each, self.terms) @ self.root).T + own)

    @cached_property
    def by_term(self) -> dict[tuple[tuple[int, int], ...], float]:
        """Each coefficient, by its inputs and their degrees."""
        factors = (tuple((i, degree) for i, degree in term if degree) for term in self.terms.tolist())
        return dict(zip(factors, self.coefficients.tolist(), strict=True))


def _fitted(each: Floats, y: Floats) -> tuple[Ints, Floats, Floats]:
    """A first choice among all the inputs shows which deserve higher degrees."""
    few, everyone = evenly(len(y), MAX_SELECTION_RUNS), list(range(each.shape[1]))
    terms = _chosen(each[few], y[few], _candidates(everyone))
    active = np.unique(terms[..., 0][terms[..., 1] > 0]).tolist()
    if 0 < len(active) < len(everyone):
        terms = _chosen(each[few], y[few], np.unique(np.vstack([terms, _candidates(active)]), axis=0))
    terms = np.vstack([np.zeros((1, MOST_FACTORS, 2), dtype=np.int64), terms])
    inverse = np.linalg.pinv(_basis(each, terms))
    return terms, inverse @ y, np.linalg.qr(inverse.T, mode="r").T


def _chosen(each: Floats, y: Floats, candidates: Ints) -> Ints:
    candidates = candidates[np.argsort(candidates[..., 1].sum(axis=1), kind="stable")]
    return candidates[stepwise(_basis(each, candidates), y, min(len(y) // RUNS_PER_TERM, MOST_TERMS))]


def _candidates(inputs: list[int]) -> Ints:
    """Every term up to the highest total degree that keeps them few enough; and at least each input's cubic."""
    sizes = range(1, MOST_FACTORS + 1)
    counts = {p: sum(math.comb(len(inputs), k) * math.comb(p, k) for k in sizes) for p in range(1, MOST_DEGREE + 1)}
    total = max((p for p, count in counts.items() if count <= MOST_CANDIDATES), default=1)
    return np.array(
        [
            [*zip(chosen, degrees, strict=True), *[(0, 0)] * (MOST_FACTORS - k)]
            for k in sizes
            for degrees in itertools.product(range(1, max(total, 3) + 1), repeat=k)
            if k == 1 or sum(degrees) <= total
            for chosen in itertools.combinations(inputs, k)
        ]
    )
