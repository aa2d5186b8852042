"""Implausibility (29): from a misfit to one number a point, which is the root of the paper's."""

from dataclasses import dataclass

import numpy as np

from finecast.arrays import Floats
from finecast.inference.measurements import Misfit
from finecast.inference.metric import Metric
from finecast.messages import ArgumentError, listed

ORDERS = {"largest": 1, "second": 2, "third": 3}
MULTIVARIATE, COMBINED = "multivariate", "combined"
# The focused test is the most powerful against points that miss by this share of the region's own variance.
NEAR_MISS = 0.25


def read_rule(rule: str | int, measurements: int) -> tuple[int, bool]:
    """Which largest implausibility counts, or zero for none; and whether a multivariate one does."""
    if isinstance(rule, str) and rule in (MULTIVARIATE, COMBINED):
        return int(rule == COMBINED), rule == MULTIVARIATE or measurements > 1
    order = ORDERS.get(rule) if isinstance(rule, str) else rule
    if order is None or isinstance(order, bool) or not hasattr(order, "__index__") or order < 1:
        choices = listed(["largest", "second", "third", MULTIVARIATE, COMBINED])
        raise ArgumentError(f"rule must be one of {choices}, or a whole number n for the n-th largest, not {rule!r}.")
    if order > measurements:
        raise ArgumentError(f"rule={rule!r} needs {order} observations, and there are {measurements}.")
    return int(order), False


def focus(metric: Metric, predicted: Floats) -> Floats:
    """Directions `(measurement, direction)` in which the inputs move these predictions by more than their errors.

    The squared length of a misfit along them is the log likelihood ratio of a near miss to the truth. Misfits in
    other directions say nothing about the inputs, and would only force a wider cutoff.
    """
    turned = (predicted - predicted.mean(axis=0)) @ metric.basis
    spread, directions = np.linalg.eigh(NEAR_MISS * turned.T @ turned / len(turned))
    weights = (spread.clip(0) + 1e-12) / (1 + spread.clip(0))
    kept = weights > 1e-3 * weights.max()
    return metric.basis @ directions[:, kept] * np.sqrt(weights[kept] / weights.max())


@dataclass(frozen=True, eq=False)
class Rule:
    """The greater of the `order`-th largest implausibility, and `weight` times a multivariate one.

    Either is left out if it is zero. `variance` is each measurement's, apart from the emulator's. The multivariate
    one is that of the whole `metric`, or else the length of the signed implausibilities along some `directions`.
    """

    order: int
    weight: float
    variance: Floats
    metric: Metric | None = None
    directions: Floats | None = None

    def signed(self, misfit: Misfit) -> Floats:
        """`(point, measurement)`."""
        return misfit.residual / np.sqrt(misfit.sd**2 + self.variance)

    def each(self, misfit: Misfit) -> Floats:
        return np.abs(self.signed(misfit))

    def parts(self, misfit: Misfit) -> Floats:
        """`(2, point)`: the ordered and the multivariate implausibility, before its weight."""
        found = np.zeros((2, len(misfit.sd)))
        if self.order:
            signed = self.signed(misfit)
            each = np.abs(signed)
            found[0] = each.max(axis=1) if self.order == 1 else np.partition(each, -self.order)[:, -self.order]
            if self.directions is not None:
                found[1] = np.linalg.norm(signed @ self.directions, axis=1)
        if self.metric:
            found[1] = np.sqrt(self.metric.squared_distance(misfit.residual, self.metric.size(misfit.sd)))
        return found

    def __call__(self, misfit: Misfit) -> Floats:
        ordered, multivariate = self.parts(misfit)
        return np.maximum(ordered, self.weight * multivariate)

    @property
    def name(self) -> str:
        if self.order and self.weight:
            return "the combined implausibility"
        if self.weight:
            return "the multivariate implausibility"
        ordinal = {1: "", 2: "second ", 3: "third "}.get(self.order, f"number {self.order} ")
        return f"the {ordinal}largest implausibility"
