"""`fc.sensitivity`: Sobol indices of the fine simulator.

Each drawn function is split into orthonormal polynomials, whose parts of the variance are exact, and a rough
remainder. Only the mean's remainder needs the noisy estimators of Saltelli and Jansen.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from numpy.polynomial.legendre import legvander

from finecast.arrays import Floats, Ints, chunks, single_threaded_blas
from finecast.data.limits import check_sample_size
from finecast.data.sampling import sobol
from finecast.fitting.fit import Fit, require_fit
from finecast.fitting.points import Points
from finecast.inference.steps import require_few
from finecast.messages import chosen_seed, require_count, require_probability
from finecast.progress import track

MOST_DEGREE, MAIN_TERMS, PAIR_TERMS, POINTS_PER_TERM = 10, 120, 250, 6
# Errors in the strength of the mean's effects get this share of the emulator's variance, besides its own draws.
ALIGNED = 0.5
MAX_DRAWS, MAX_POINTS, NUMBERS_AT_ONCE = 5000, 65_536, 16_000_000


@dataclass(frozen=True)
class Polynomials:
    """Products of two Legendre polynomials: `inputs` and `degrees` are `(2, term)`. A second degree may be zero."""

    inputs: Ints
    degrees: Ints

    @classmethod
    def of(cls, dimensions: int) -> Self:
        degrees = range(1, int(np.clip(MAIN_TERMS // dimensions, 1, MOST_DEGREE)) + 1)
        terms = [(i, i, degree, 0) for i in range(dimensions) for degree in degrees]
        pairs = dimensions * (dimensions - 1) // 2
        total = max(t for t in range(1, MOST_DEGREE + 1) if pairs * t * (t - 1) // 2 <= PAIR_TERMS)
        for p, q in itertools.product(range(1, total), repeat=2):
            terms += [(i, k, p, q) for i, k in itertools.combinations(range(dimensions), 2) if p + q <= total]
        return cls(*np.split(np.array(terms).T, 2))

    def __call__(self, even: Floats) -> Floats:
        """`(point, term)` at points on [-1, 1], with a constant last."""
        top = self.degrees.max()
        each = legvander(even, top) * np.sqrt(2 * np.arange(top + 1) + 1)
        return np.column_stack([each[:, self.inputs, self.degrees].prod(axis=1), np.ones(len(even))])

    @cached_property
    def effects(self) -> Ints:
        """For each term, the number of its main effect or interaction."""
        return np.unique(self.inputs, axis=1, return_inverse=True)[1]

    @cached_property
    def owners(self) -> Floats:
        """`(2, term, input)`: whether a term is of that input alone, and whether it involves it."""
        involves = (self.inputs[:, :, None] == np.arange(self.inputs.max() + 1)).any(axis=0)
        return np.array([involves & (self.degrees[1, :, None] == 0), involves], dtype=float)


def sensitivity(
    fit: Fit,
    outputs: str | Iterable[str] | None = None,
    *,
    prob: float = 0.95,
    draws: int = 200,
    points: int = 512,
    seed: int | None = None,
) -> xr.Dataset:
    """The share of each output's variance that an input explains alone (`first`), and with the others (`total`).

    Each is a median over `draws` functions, over `(output, input)`, with an interval `_lower`, `_upper` that holds
    the emulator's uncertainty and the Monte Carlo error. The fit is asked at `points` points for each input.
    A random simulator's indices are those of its mean.

    Examples
    --------
    >>> fc.sensitivity(fit, "pressure", draws=20)["total"].idxmax("input").item()
    'depth'
    """
    require_fit(fit)
    require_probability("prob", prob)
    require_count("draws", draws, MAX_DRAWS)
    require_count("points", points, MAX_POINTS)
    check_sample_size(4 * points, len(fit.inputs.names))
    fit = fit.holding_over(None)
    # Noise would pass for the effect of every input.
    fit = fit.without_noise() if fit.separates_noise else fit
    columns, seed, varying = fit.columns(outputs), chosen_seed(seed, fit.settings.seed), fit.inputs.varying
    require_few(len(columns))
    rng, basis = np.random.default_rng(seed), Polynomials.of(int(varying.sum()))
    # Not a Sobol sequence, in which a product of three inputs can pass for a fourth.
    even = rng.uniform(-1, 1, (max(4 * points, POINTS_PER_TERM * basis.inputs.shape[1]), varying.sum()))
    found = np.zeros((2, 3, len(columns), len(varying)))
    with single_threaded_blas():
        terms, mean = basis(even), fit.centres(fit.inputs.place(even), columns)
        projection = np.linalg.pinv(terms)
        remainder = _remainder(fit, columns, basis, projection @ mean, sobol(points, 2 * even.shape[1], rng))
        for group in chunks(len(columns), NUMBERS_AT_ONCE // (draws * len(even))):
            drawn = np.empty((len(columns[group]), draws, len(even)))
            at = Points.scaled(fit.inputs.place(even), len(fit.outputs))
            for rows, standard in fit.functions(at, columns[group], draws, seed):
                drawn[:, :, rows] = standard
            for i, standard in enumerate(drawn, group.start):
                values = np.vstack([mean[:, i], fit.output_map.decode(standard, columns[i])])
                shares = _shares(values, terms, projection, basis, remainder[..., i], rng)
                middle, low, high = np.quantile(shares[:, 1:], [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=1)
                # No drawn function ignores an input altogether, but the mean may.
                ends = np.minimum(low, shares[:, 0]), np.maximum(high, shares[:, 0])
                found[:, :, i, varying] = np.stack([middle, *ends], axis=1)
    names = [[kind + end for end in ("", "_lower", "_upper")] for kind in ("first", "total")]
    variables = {name: (("output", "input"), found[k, e]) for k in range(2) for e, name in enumerate(names[k])}
    coordinates = fit.output_map.coordinates(columns) | {"input": list(fit.inputs.names)}
    return xr.Dataset(variables, coordinates, {"fit": fit.description, "prob": prob})


def _remainder(fit: Fit, columns: Ints, basis: Polynomials, coefficients: Floats, pairs: Floats) -> Floats:
    """`(estimate and its error, first and total, input, column)`: shares of what the polynomials leave of the mean."""

    def left(even: Floats) -> Floats:
        return fit.centres(fit.inputs.place(even), columns) - basis(even) @ coefficients

    a, b = np.hsplit(pairs, 2)
    (at_a, at_b), found = (left(a), left(b)), []
    variance = np.vstack([at_a, at_b]).var(axis=0) + 1e-300
    for i in track(range(a.shape[1]), "Varying each input", a.shape[1]):
        change = left(np.where(np.arange(a.shape[1]) == i, b, a)) - at_a
        parts = np.array([at_b * change, change**2 / 2]) / variance
        found.append([parts.mean(axis=1), parts.std(axis=1) / np.sqrt(len(a))])
    return np.moveaxis(np.array(found), 0, 2)


def _shares(
    values: Floats, terms: Floats, projection: Floats, basis: Polynomials, remainder: Floats, rng: np.random.Generator
) -> Floats:
    """`(first and total, function, input)`, from `values[function, point]`. The first function is the mean."""
    owners = basis.owners
    if not np.ptp(values):
        return np.full((2, len(values), owners.shape[2]), np.nan)
    values = (values - values[0].mean()) / values.std(axis=1).min(where=np.ptp(values, axis=1) > 0, initial=np.inf)
    coefficients = values @ projection.T
    rough, drawn = values - coefficients @ terms.T, (np.arange(len(values)) > 0)[:, None]
    coefficients, freed = coefficients[:, :-1], len(terms) / (len(terms) - terms.shape[1])
    # What the polynomials miss of a function's error is shared out as the part that they catch is.
    error, missed = ((coefficients - coefficients[0]) ** 2).sum(axis=0), (rough - rough[0]).var(axis=1) * freed
    of_error = error @ owners / (error.sum() + 1e-300)
    of_error[0] *= of_error[0].sum()
    of_mean = remainder[0][:, None] + remainder[1][:, None] * drawn * rng.standard_normal(
        (len(values), owners.shape[2])
    )

    # The remainder puts noise in each coefficient. It is drawn again, and its mean square is taken off.
    held_out = rough[0] / (1 - np.vecdot(terms, projection.T))
    noise = projection[:-1] ** 2 @ (rough[0] * held_out)
    sizes = np.append(np.bincount(basis.effects, coefficients[0] ** 2), max(held_out.var() - noise.sum(), 0))
    stretch = _stretches(sizes, (values - values[0]).var(axis=1), rng)
    coefficients = coefficients + coefficients[0] * stretch[:, basis.effects]
    left = ((rough.var(axis=1) - rough[0].var()) * freed - missed + sizes[-1] * (1 + stretch[:, -1]) ** 2)[:, None]
    squares = (coefficients + drawn * noise**0.5 * rng.standard_normal(coefficients.shape)) ** 2 - (1 + drawn) * noise
    parts = (squares - noise) @ owners + of_mean * (left + noise.sum()) + of_error[:, None] * missed[:, None]
    first, total = (parts / (squares.sum(axis=1, keepdims=True) + left + missed[:, None] + 1e-300)).clip(0, 1)
    return np.array([np.minimum(first, total), total])


def _stretches(sizes: Floats, errors: Floats, rng: np.random.Generator) -> Floats:
    """`(function, effect)`: relative changes in the mean's effects, from their variances and each function's error's.

    A drawn error is unrelated to the mean. A real one often makes some effects too weak or too strong, and that
    moves the indices far more.
    """
    weights = np.sqrt(sizes) / (np.sqrt(sizes).sum() + 1e-300)
    return np.sqrt(ALIGNED * np.outer(errors, weights / (sizes + 1e-300))) * rng.standard_normal(
        (len(errors), len(sizes))
    )
