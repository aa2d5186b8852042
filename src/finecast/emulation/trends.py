"""Polynomial trends (2): their terms, stepwise selection and coefficients."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import legendre

from finecast.arrays import RESOLUTION, Floats, Ints, stack_padded
from finecast.messages import DataError, require_known

MAX_TERMS = 30
RUNS_PER_TERM = 6
MAX_DEGREE = 9
SEARCH_DEGREE = 3
# With more inputs than this, only the strongest may interact, which keeps the search linear in them.
MAX_INTERACTING = 24

type Term = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Terms:
    """Products of Legendre polynomials: `factors[term, factor]` is an (input, degree), padded with zeros.

    The terms are centred and uncorrelated over the inputs' ranges, so each multiplier has its own meaning.
    """

    factors: Ints

    @classmethod
    def of(cls, terms: Iterable[Term]) -> Self:
        arrays = [np.array(sorted(term), dtype=np.int64) for term in terms]
        return cls(stack_padded(arrays) if arrays else np.zeros((0, 1, 2), dtype=np.int64))

    @classmethod
    def parse(cls, labels: Iterable[str], inputs: Sequence[str]) -> Self:
        """Terms from labels such as `kx`, `kx^2` and `kx:poro`."""
        return cls.of(dict.fromkeys(tuple(sorted(_parse_term(label, inputs))) for label in labels))

    def __len__(self) -> int:
        return len(self.factors)

    @property
    def active(self) -> Ints:
        return np.unique(self.factors[self.factors[..., 1] > 0][:, 0])

    def labels(self, inputs: Sequence[str]) -> list[str]:
        names = [_quoted(name) for name in inputs]
        return [
            ":".join(names[i] + f"^{degree}" * (degree > 1) for i, degree in term if degree)
            for term in self.factors.tolist()
        ]

    def basis(self, x: Floats) -> Floats:
        """`(point, 1 + term)`: the constant and then each term."""
        return np.column_stack([np.ones(len(x)), self._factor_values(x).prod(axis=2)])

    def gradient(self, x: Floats, coefficients: Floats) -> Floats:
        """`(point, input)`: the gradient of `basis(x) @ coefficients`."""
        values, slopes = self._factor_values(x), self._factor_values(x, order=1)
        gradient = np.zeros_like(x)
        for f in range(self.factors.shape[1]):
            partial = slopes[:, :, f] * np.delete(values, f, axis=2).prod(axis=2) * coefficients[1:]
            gradient += partial @ (self.factors[:, f, :1] == np.arange(x.shape[1]))
        return gradient

    def _factor_values(self, x: Floats, order: int = 0) -> Floats:
        used, position = np.unique(self.factors[..., 0], return_inverse=True)
        degree = int(self.factors[..., 1].max(initial=1))
        table = legendre.legvander(x[:, used], degree - order).astype(float, copy=False)
        if order:
            table = table @ legendre.legder(np.eye(degree + 1))
        return table[:, position, self.factors[..., 1]]


def _quoted(name: str) -> str:
    """Backticks keep an awkward name apart from the syntax of terms and from the link's own labels."""
    return f"`{name}`" if re.search(r"[:^*]", name) or name in ("offset", "r0", "intercept") else name


def _parse_term(label: str, inputs: Sequence[str]) -> Term:
    if label in inputs:
        return [(inputs.index(label), 1)]
    factors: dict[int, int] = {}
    for piece in re.findall(r"(?:`[^`]*`|[^:])+", label):
        name, power = re.findall(r"^\s*`?(.*?)`?\s*(?:(?:\^|\*\*)\s*(\d+))?\s*$", piece)[0]
        require_known("varying input", [name], inputs)
        factors[inputs.index(name)] = factors.get(inputs.index(name), 0) + int(power or 1)
    if not factors or not all(1 <= degree <= MAX_DEGREE for degree in factors.values()):
        raise DataError(f"The term {label!r} must look like 'a', 'a^2' or 'a:b', with powers up to {MAX_DEGREE}.")
    return list(factors.items())


@dataclass(frozen=True)
class CoefficientPrior:
    """Stated moments of the constant and each term's coefficient. Zero precision states nothing."""

    mean: Floats
    precision: Floats

    @classmethod
    def flat(cls, terms: Terms) -> Self:
        return cls(np.zeros(len(terms) + 1), np.zeros(len(terms) + 1))

    def adjust(self, basis: Floats, y: Floats, variance: float) -> tuple[Floats, Floats]:
        """The coefficients' mean and a root of their covariance, given `y` with independent errors."""
        weight = np.sqrt(self.precision * variance)
        stacked = np.vstack([basis, np.diag(weight)])
        norms = np.maximum(np.linalg.norm(stacked, axis=0), 1e-300)
        inverse = np.linalg.pinv(stacked / norms, rtol=1e-13) / norms[:, None]
        root = np.linalg.qr(inverse.T, mode="r").T
        return inverse @ np.concatenate([y, weight * self.mean]), root * np.sqrt(variance)


@dataclass(frozen=True)
class Trend:
    """The least squares trend `Σ g_i` of (5). What it leaves is `r0`."""

    terms: Terms
    coefficients: Floats
    coefficient_sd: Floats
    r2: float
    residual_variance: float

    @classmethod
    def fit(cls, x: Floats, y: Floats, terms: Terms, prior: CoefficientPrior) -> Self:
        basis = terms.basis(x)
        coefficients, root = prior.adjust(basis, y, leftover_variance(basis, y))
        left = float(((y - basis @ coefficients) ** 2).sum())
        variance = max(left / max(len(y) - basis.shape[1], 1), RESOLUTION**2)
        r2 = 1 - left / max(len(y) * float(y.var()), RESOLUTION**2)
        return cls(terms, coefficients, np.linalg.norm(root, axis=1), r2, variance)

    def effects(self, x: Floats) -> Floats:
        """`(point, term)`: each `g_i(x)`, without the constant."""
        return (self.terms.basis(x) * self.coefficients)[:, 1:]


def residuals(basis: Floats, y: Floats) -> Floats:
    return y - basis @ np.linalg.lstsq(basis, y)[0]


def leftover_variance(basis: Floats, y: Floats) -> float:
    return max(float((residuals(basis, y) ** 2).sum()) / max(len(y) - basis.shape[1], 1), RESOLUTION**2)


def select_terms(x: Floats, y: Floats, inputs: Ints) -> Terms:
    """Stepwise selection by extended BIC among powers and pairwise products of `inputs`."""
    powers = [[(i, degree)] for degree in range(1, SEARCH_DEGREE + 1) for i in inputs]
    if len(inputs) > MAX_INTERACTING:
        alone = Terms.of(powers).basis(x)[:, 1:]
        strength = ((y - y.mean()) @ alone) ** 2 / np.maximum((alone**2).sum(axis=0), 1e-12)
        inputs = np.sort(inputs[np.argsort(-strength.reshape(SEARCH_DEGREE, -1).sum(0))[:MAX_INTERACTING]])
    pool = Terms.of(powers + [[(i, 1), (j, 1)] for i, j in itertools.combinations(inputs, 2)])
    return Terms(pool.factors[stepwise(pool.basis(x)[:, 1:], y, min(len(y) // RUNS_PER_TERM, MAX_TERMS))])


def stepwise(columns: Floats, y: Floats, most: int) -> list[int]:
    """The columns that extended BIC chooses, beside a constant. Simpler ones must come first."""
    columns, y = columns - columns.mean(axis=0), y - y.mean()
    # A term must cut the sum of squares by this factor to earn its place.
    hurdle = (len(y) * max(columns.shape[1], 1) ** 2) ** (1 / len(y))
    return sorted(_drop_terms(columns, y, hurdle, _add_terms(columns, y, hurdle, most)))


def _add_terms(columns: Floats, y: Floats, hurdle: float, most: int) -> list[int]:
    chosen: list[int] = []
    directions, sizes = np.empty((len(y), 0)), (columns**2).sum(axis=0)
    while len(chosen) < min(most, len(sizes)) and y @ y > len(y) * (10 * RESOLUTION) ** 2:
        gains = (y @ columns) ** 2 / np.where(sizes > 1e-6 * len(y), sizes, np.inf)
        # Of terms that the runs cannot tell apart, the simplest comes first.
        best = int(np.argmax(gains >= gains.max() * (1 - 1e-9)))
        if (y @ y - gains[best]) * hurdle > y @ y:
            break
        direction = columns[:, best] - directions @ (columns[:, best] @ directions)
        direction /= np.linalg.norm(direction)
        directions = np.column_stack([directions, direction])
        y, sizes = y - direction * (direction @ y), sizes - (direction @ columns) ** 2
        chosen.append(best)
    return chosen


def _drop_terms(columns: Floats, y: Floats, hurdle: float, chosen: list[int]) -> list[int]:
    while chosen:
        inverse = np.linalg.pinv(columns[:, chosen])
        coefficients = inverse @ y
        left = max(((y - columns[:, chosen] @ coefficients) ** 2).sum(), len(y) * (10 * RESOLUTION) ** 2)
        losses = coefficients**2 / (inverse**2).sum(axis=1)
        if left + losses.min() >= left * hurdle:
            break
        chosen.pop(int(losses.argmin()))
    return chosen
