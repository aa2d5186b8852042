"""How a fit's errors at one point go together across outputs, and how heavy their tails are."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import stats
from scipy.special import softmax, stdtrit

from finecast.arrays import RESOLUTION, Floats, Ints, evenly
from finecast.emulation.copies import copy_groups
from finecast.emulation.tails import DEGREES, Tail
from finecast.fitting.fit import Fit
from finecast.fitting.parts import INDEPENDENT_OUTPUTS
from finecast.inference.held_out import held_out

REFERENCE_POINTS = 64
# An error counts towards a correlation as no more than this many sds.
FURTHEST = 3.0
# The weights that are tried for the fine runs' own correlation, and for independence within the rest.
OWN_WEIGHTS = (0, 0.15, 0.3, 0.5, 0.7, 0.9)
INDEPENDENT_WEIGHTS = (0.02, 0.06, 0.15, 0.4, 0.9)
LIKE_OUTPUTS_WEIGHTS = (0.1, 0.4, 0.7)
# Few runs cannot choose, so the choice starts from these.
USUAL_INDEPENDENT, USUAL_SD = 0.1, 1.5
MOST_COMPARED = 120
FOLDS = 12
LEAST_FOR_TAIL = 100


@dataclass(frozen=True, eq=False)
class Errors:
    """For some outputs of a fit: an error over its sd is `scale` times a Student t with these `degrees`.

    The other fields are those of `HeldOut`.
    """

    degrees: float
    scale: Floats
    fine: Floats
    coarse: Floats
    predicted: Floats
    coarse_share: Floats

    @classmethod
    def of(cls, fit: Fit, columns: Ints, x: Floats) -> Self:
        """For the region that the points `x` are spread over."""
        seen, tails = held_out(fit, columns, x[evenly(len(x), REFERENCE_POINTS)]), [_tail(fit, j) for j in columns]
        degrees = min(tail.degrees for tail in tails)
        if fit.settings.tails == "student" and np.isfinite(degrees):
            degrees = _degrees(seen.fine, degrees)
        # Whatever its tail, each output keeps its 95% interval.
        reach = np.array([tail.quantile(np.array(0.975)) for tail in tails]) / stdtrit(degrees, 0.975)
        included = [fit.tail_in_sd(j) for j in columns.tolist()]
        return cls(degrees, reach / included, *seen)

    @property
    def folds(self) -> list[Ints]:
        """The fine runs, in groups to leave out."""
        runs = np.arange(len(self.fine))
        return [runs[fold::FOLDS] for fold in runs[:FOLDS]]

    @property
    def independent_outputs(self) -> float:
        """How many independent outputs would have errors as varied."""
        return len(self.scale) ** 2 / float((self.correlation**2).sum())

    @cached_property
    def correlation(self) -> Floats:
        return self.correlation_without(np.empty(0, dtype=np.int64))

    def shape(self, slots: Ints) -> Floats:
        """The Student t's scale matrix, for errors over their sds, between these outputs."""
        return (self.correlation * np.outer(self.scale, self.scale))[np.ix_(slots, slots)]

    def correlation_without(self, runs: Ints) -> Floats:
        """That of the other fine runs' errors, drawn towards `_target`."""
        rows, (own, target) = np.delete(self._rows, runs, axis=0), self._shrinkage
        return _as_correlation(own * rows.T @ rows / max(len(rows), 1) + (1 - own) * target)

    @cached_property
    def _rows(self) -> Floats:
        rows = np.nan_to_num(self.fine).clip(-FURTHEST, FURTHEST)
        sizes = np.sqrt((rows**2).sum(axis=0) / max(len(rows), 1))
        return rows / np.where(sizes > 0, sizes, 1)

    @cached_property
    def _groups(self) -> Ints:
        marks = [part / np.maximum(part.std(axis=0), 1e-300) for part in (self.predicted, self.coarse) if len(part)]
        flat = np.flatnonzero(~self.predicted.any(axis=0))
        return copy_groups(np.vstack([mark[evenly(len(mark), 48)] for mark in marks] + [self._rows[:32]]), None, flat)

    @cached_property
    def _independent(self) -> Floats:
        """No correlation, but between copies of an output."""
        signs = np.where(self.predicted.T @ self.predicted < 0, -1.0, 1.0)
        return (self._groups[:, None] == self._groups) * signs

    @cached_property
    def _of_coarse(self) -> Floats:
        rows = self.coarse.clip(-FURTHEST, FURTHEST)
        trust = len(rows) / (len(rows) + self._groups.max() / 10 + 3)
        return trust * _as_correlation(rows.T @ rows) + (1 - trust) * self._independent

    def _target(self, independent: float, like_outputs: float, among: Ints) -> Floats:
        """A link errs somewhat as the coarse emulator does, and somewhat as the outputs themselves vary."""
        predicted, pairs = self.predicted[:, among], np.ix_(among, among)
        alike = like_outputs * _as_correlation(predicted.T @ predicted) + (1 - like_outputs) * self._of_coarse[pairs]
        return independent * self._independent[pairs] + (1 - independent) * alike

    @cached_property
    def _shrinkage(self) -> tuple[float, Floats]:
        """The weight of the fine runs and the target that best predict each run's errors from the others'."""
        leaders = np.unique(self._groups, return_index=True)[1]
        leaders = leaders[evenly(len(leaders), MOST_COMPARED)]
        rows, scores = self._rows[evenly(len(self._rows), 200)][:, leaders], {}
        for independent, like_outputs in itertools.product(INDEPENDENT_WEIGHTS, LIKE_OUTPUTS_WEIGHTS):
            target = self._target(independent, like_outputs, leaders)
            prior = -(np.log(independent / USUAL_INDEPENDENT) ** 2) / (2 * USUAL_SD**2) - (like_outputs - 0.4) ** 2
            for own in (weight for weight in OWN_WEIGHTS if weight <= len(rows) / (len(rows) + 6)):
                scores[own, independent, like_outputs] = prior + _held_out_score(rows, own, target)
        own, independent, like_outputs = max(scores, key=scores.__getitem__)
        return own, self._target(independent, like_outputs, np.arange(len(self.scale)))


def _tail(fit: Fit, output: int) -> Tail:
    """The three-sigma rule claims no shape, so it gets the heaviest tail, with the adjusted variance."""
    heaviest = Tail(DEGREES[0], np.sqrt(1 - 2 / DEGREES[0]))
    return heaviest if fit.tail(output).three_sigma else fit.tail(output)


def _degrees(errors: Floats, start: float) -> float:
    """The tail's degrees when its scale is free. A fit's own never narrows, and can only grow heavier."""
    sizes = np.abs(errors[np.isfinite(errors)])
    if len(sizes) < LEAST_FOR_TAIL:
        return start
    quantiles, count = (
        np.quantile(sizes, (np.arange(500) + 0.5) / 500),
        min(len(sizes), INDEPENDENT_OUTPUTS * len(errors)),
    )
    scales = (np.median(sizes) + RESOLUTION) * np.geomspace(0.7, 3, 40)
    fitted = stats.t.logpdf(quantiles, DEGREES[:, None, None], scale=scales[:, None]).mean(axis=2).max(axis=1)
    return float(1 / (softmax(count * fitted - np.log(DEGREES / start) ** 2 / 2) @ (1 / DEGREES)))


def _as_correlation(products: Floats) -> Floats:
    sizes = np.sqrt(np.diag(products))
    correlation = products / np.outer(*2 * [np.where(sizes > 0, sizes, 1)])
    np.fill_diagonal(correlation, 1)
    return correlation


def _held_out_score(rows: Floats, own: float, target: Floats) -> float:
    """The log density of each row under a Student t whose shape comes from the other rows and the target."""
    if len(rows) < 2:
        return 0.0
    weight, degrees = own / (len(rows) - 1), 6
    root = np.linalg.cholesky(weight * rows.T @ rows + (1 - own) * target + 1e-9 * np.eye(len(target)))
    seen = (np.linalg.solve(root, rows.T) ** 2).sum(axis=0)
    left = np.maximum(1 - weight * seen, 1e-12)
    determinants = 2 * np.log(np.diag(root)).sum() + np.log(left)
    return float(-(determinants + (degrees + len(target)) * np.log1p(seen / left / degrees)).sum() / 2)
