"""What a fit expects of runs that are yet to be made: their covariance, given the runs so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.emulation.process import Process
from finecast.fitting.fit import Fit
from finecast.fitting.link.conditioning import Conditional
from finecast.fitting.link.features import Features


class Outlook(Protocol):
    """One output's adjusted covariance, in standard units. Points are first turned into a view of them."""

    @property
    def size(self) -> float:
        """About the prior variance, of which the runs take a part."""

    def covariance(self, a: Any, b: Any) -> Floats: ...

    def variance(self, a: Any) -> Floats: ...


class View(NamedTuple):
    """Points as one output's fine runs see them. `theta` is zero for components that are left out."""

    features: Features
    theta: Floats
    resolved: Floats
    shift: Floats


@dataclass(frozen=True)
class LinkedOutlook:
    """`Var_D[d]` of (24), for `E[θ]`."""

    conditional: Conditional

    @property
    def size(self) -> float:
        return float(self.conditional.covariance.max(initial=0))

    def view(self, at: Features, multipliers_only: bool = False) -> View:
        d = self.conditional.difference
        theta = self.conditional.theta[0] * (1 - multipliers_only * d.residual_mask)
        resolved, shift = self.conditional.resolve(d.covariance(theta[None], at, d.runs), offset=1)
        return View(at, theta, resolved[0], shift[0])

    def covariance(self, a: View, b: View) -> Floats:
        covariance = self.conditional.difference.covariance(a.theta[None], a.features, b.features)[0]
        left = np.column_stack([a.resolved, a.shift, np.ones(len(a.shift))])
        covariance -= left @ np.column_stack([b.resolved, np.ones(len(b.shift)), b.shift]).T
        return covariance

    def variance(self, a: View) -> Floats:
        prior = a.theta @ self.conditional.difference.variances(a.features)
        return np.maximum(prior - 2 * a.shift - np.vecdot(a.resolved, a.resolved), 0)


@dataclass(frozen=True)
class OneLevelOutlook:
    process: Process

    @property
    def size(self) -> float:
        return self.process.solution.variance

    def covariance(self, a: Floats, b: Floats) -> Floats:
        return self.process.covariance(a, b)

    def variance(self, a: Floats) -> Floats:
        return self.process.evaluate(a)[1]


class Outlooks:
    """The outlook of each of some outputs of a fit. A full-Bayes fit gives its posterior mean of `θ`."""

    def __init__(self, fit: Fit, columns: Ints) -> None:
        self.linked = fit.linked
        self.each: list[Outlook] = []
        self.link_number: dict[int, int] = {}
        for i, column in enumerate(columns):
            if fit.alone and column in fit.alone.columns:
                self.each.append(
                    OneLevelOutlook(fit.alone.emulator.processes[np.searchsorted(fit.alone.columns, column)])
                )
                continue
            assert fit.linked
            j = self.link_number[i] = int(np.searchsorted(fit.linked.columns, column))
            self.each.append(LinkedOutlook(fit.linked.given_mean(j)))

    def views(self, x: Floats, chosen: Sequence[int], multipliers_only: bool = False) -> list[Any]:
        views: dict[int, Any] = dict.fromkeys(chosen, x)
        if linked := [i for i in chosen if i in self.link_number]:
            assert self.linked
            for i, at in zip(
                linked, self.linked.evidence.foreseen(x, [self.link_number[i] for i in linked]), strict=True
            ):
                outlook = self.each[i]
                assert isinstance(outlook, LinkedOutlook)
                views[i] = outlook.view(at, multipliers_only)
        return list(views.values())
