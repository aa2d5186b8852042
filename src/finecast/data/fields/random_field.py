"""`fc.RandomField`: an uncertain field, such as a log permeability, as a few standard normal inputs."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from finecast.arrays import Floats
from finecast.cards import Card, Shown
from finecast.data.fields.modes import Modes
from finecast.data.fields.stationary import COVARIANCES, Stationary
from finecast.data.inputs import MAX_INPUTS
from finecast.messages import ArgumentError, DataError, chosen_seed, require_count, require_known, require_option

MAX_CELLS, MOST_SMOOTHNESS = 10_000_000, 20
# A mode with less than this share of the first one's variance is lost in rounding.
NEGLIGIBLE = 1e-13
# Drawing the omitted modes may add this share of their own variance, or else this share of the field's.
OMITTED_ERROR, LEAST_ERROR = 0.01, 1e-5


class RandomField(Shown):
    """A stationary Gaussian field on a grid of cells, with its Karhunen-Loève expansion. It is the log of a quantity.

    Parameters
    ----------
    shape : int or tuple
        The cells along each of one to three axes.
    covariance : "exponential", "matern" or "gaussian"
        With `r` the distance in length scales, the first is `exp(-r)` and the last `exp(-r²/2)`.
    length_scale, extent : a number, or one for each axis
        `extent` is the grid's size, in the same units.
    sd : number
    terms : int
        The number of modes that become inputs.
    mean : a number, or an array of this shape
    smoothness : number
        Matérn's `ν`.
    name : text
        The inputs are `xi1`, `xi2` and so on. Give each field of a study a name of its own.

    Examples
    --------
    >>> fc.RandomField((8, 8), terms=3).realise([0.5, -1, 0]).shape
    (8, 8)
    """

    def __init__(
        self,
        shape: int | tuple[int, ...],
        covariance: str = "exponential",
        length_scale: ArrayLike = 0.3,
        sd: float = 1.0,
        terms: int = 20,
        mean: ArrayLike = 0.0,
        extent: ArrayLike = 1.0,
        *,
        smoothness: float = 1.5,
        name: str = "xi",
    ) -> None:
        require_option("covariance", covariance, COVARIANCES)
        self.shape, self.covariance = _read_shape(shape), covariance
        require_count("terms", terms, min(MAX_INPUTS, math.prod(self.shape)))
        self.length_scale = _positive("length_scale", length_scale, len(self.shape))
        self.extent, self.sd = _positive("extent", extent, len(self.shape)), _positive("sd", sd, 1).item()
        if _positive("smoothness", smoothness, 1) > MOST_SMOOTHNESS:
            raise ArgumentError(f"smoothness must be at most {MOST_SMOOTHNESS}. Past that, use covariance='gaussian'.")
        self.mean = np.asarray(mean, dtype=float)
        if self.mean.shape not in ((), self.shape) or not np.isfinite(self.mean).all():
            raise DataError(f"mean must be a finite number or have the shape {self.shape}, not {self.mean.shape}.")
        self.names = [f"{name}{i + 1}" for i in range(terms)]
        steps = tuple((self.extent / self.shape / self.length_scale).tolist())
        correlation = Stationary(self.shape, steps, covariance, smoothness)
        self._modes = Modes.of(correlation, terms)
        self._correlation = replace(correlation, tolerance=max(OMITTED_ERROR * (1 - self.explained), LEAST_ERROR))
        variances = self._modes.variances
        self._inverse_sds = np.where(variances > NEGLIGIBLE * variances[0], variances, np.inf) ** -0.5

    @property
    def card(self) -> Card:
        grid = " × ".join(map(str, self.shape))
        return Card(
            "Random field", [f"{grid}, {self.covariance}; {len(self.names)} modes hold {self.explained:.1%} of it"]
        )

    def __repr__(self) -> str:
        return f"<RandomField: {self.card.sentences[0]}>"

    @property
    def eigenvalues(self) -> Floats:
        """Of the covariance as an integral operator. All of them would add up to `sd²` times the grid's volume."""
        return self._modes.variances * self.sd**2 * float(np.prod(self.extent / self.shape))

    @property
    def explained(self) -> float:
        """The share of the field's variance that the inputs hold."""
        return min(float(self._modes.variances.sum()) / math.prod(self.shape), 1.0)

    @property
    def inputs(self) -> dict[str, Any]:
        """For `Study`. Join other inputs to them with `|`."""
        return dict.fromkeys(self.names, stats.norm())

    def realise(self, xi: Any, shape: int | tuple[int, ...] | None = None, seed: int | None = None) -> Floats:
        """The log field with these coefficients: a dict by name, or an array. A table of them gives a stack of fields.

        With a `seed`, the omitted modes are drawn and added, so that the field has the whole covariance. On another
        `shape`, each cell is the mean of this same field over it.
        """
        coefficients, wanted = self._coefficients(xi), self.shape if shape is None else _read_shape(shape)
        if len(wanted) != len(self.shape):
            raise DataError(f"shape must have {len(self.shape)} axes, as the field has, not {wanted}.")
        rng = None if seed is None else np.random.default_rng(chosen_seed(seed, 0))
        fields = np.empty((*coefficients.shape[:-1], *wanted))
        for i in np.ndindex(coefficients.shape[:-1]):
            # A whole field is drawn, and then conditioned on having these coefficients.
            start = self._correlation.sample(rng) if rng else np.zeros(self.shape)
            gap = coefficients[i] - self._modes.parts(start) * self._inverse_sds
            standard = start + self._correlation.times(self._modes.field(gap * self._inverse_sds))
            fields[i] = _averaged(self.mean + self.sd * standard, wanted)
        return fields

    def project(self, field: ArrayLike, *, logged: bool = True) -> pd.Series | pd.DataFrame:
        """The coefficients of your own log field, or of a stack of them. With `logged=False`, give it unlogged."""
        values = np.asarray(field, dtype=float)
        if self.shape not in (values.shape, values.shape[1:]):
            raise DataError(f"field must have the shape {self.shape}, or be a stack of such, not {values.shape}.")
        for cell in np.argwhere(~np.isfinite(values) | ((values <= 0) & (not logged)))[:1].tolist():
            wanted = "finite" if logged else "finite and positive"
            raise DataError(f"field must be {wanted}, but its cell {tuple(cell)} is {values[tuple(cell)]:g}.")
        standard = ((values if logged else np.log(values)) - self.mean) / self.sd
        rows = [self._modes.parts(own) * self._inverse_sds for own in standard.reshape(-1, *self.shape)]
        table = pd.DataFrame(rows, columns=self.names)
        return table.iloc[0].rename(None) if values.shape == self.shape else table

    def _coefficients(self, xi: Any) -> Floats:
        if isinstance(xi, Mapping | pd.DataFrame) or (isinstance(xi, pd.Series) and xi.index.inferred_type == "string"):
            require_known("coefficient in xi called", self.names, dict.fromkeys(map(str, xi.keys())))
            xi = np.transpose([xi[name] for name in self.names])
        values = np.asarray(xi, dtype=float)
        if values.shape[-1:] != (len(self.names),) or not np.isfinite(values).all():
            raise DataError(f"xi must hold {len(self.names)} finite coefficients. Its shape is {values.shape}.")
        return values


def _read_shape(shape: Any) -> tuple[int, ...]:
    sides = np.atleast_1d(shape)
    if sides.dtype.kind not in "iu" or sides.ndim != 1 or not 1 <= len(sides) <= 3 or sides.min() < 1:
        raise DataError(f"shape must be one to three numbers of cells, such as (100, 100), not {shape!r}.")
    if math.prod(sides.tolist()) > MAX_CELLS:
        raise DataError(f"shape {shape!r} has more cells than the limit of {MAX_CELLS:,}.")
    return tuple(sides.tolist())


def _positive(argument: str, given: ArrayLike, count: int) -> Floats:
    values = np.asarray(given, dtype=float)
    if values.shape not in ((), (count,)) or not (np.isfinite(values) & (values > 0)).all():
        each = f", or {count} of them" * (count > 1)
        raise DataError(f"{argument} must be a positive number{each}, not {given!r}.")
    return values * np.ones(count)


def _averaged(field: Floats, shape: tuple[int, ...]) -> Floats:
    """Each new cell's mean, from differences of the field's running integral."""
    for axis, (old, new) in enumerate(zip(field.shape, shape, strict=True)):
        if old != new:
            along, edges = np.moveaxis(field, axis, -1), np.linspace(0, old, new + 1)
            cell = np.minimum(edges.astype(int), old - 1)
            integral = np.cumsum(along, axis=-1)[..., cell] - along[..., cell] * (cell + 1 - edges)
            field = np.moveaxis(np.diff(integral) * new / old, -1, axis)
    return field
