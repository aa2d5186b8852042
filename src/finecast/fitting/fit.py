"""A `Fit`: beliefs about the fine simulator that never change."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import Floats, Ints, evenly, single_threaded_blas
from finecast.cards import Card, Shown
from finecast.data.inputs import Inputs
from finecast.data.outputs import OutputMap
from finecast.data.region import Boundary, Constraint, Region
from finecast.data.runs import Runs, separate_repeats
from finecast.data.tables import TableLike
from finecast.data.versions import DataVersion
from finecast.emulation.emulator import Single
from finecast.emulation.regimes import boundary
from finecast.emulation.tails import Tail
from finecast.emulation.trends import Trend
from finecast.fitting import describing, labelled, posterior, predicting, storage, summaries
from finecast.fitting.chaos import Chaos
from finecast.fitting.derived import Derived
from finecast.fitting.link.emulator import Linked
from finecast.fitting.one_level import OneLevel
from finecast.fitting.parts import Part
from finecast.fitting.points import Points, level_below, read_points
from finecast.fitting.predictor import Predictor
from finecast.fitting.reduced import Reduced
from finecast.fitting.regimes.split import Split
from finecast.fitting.stacked import Stacked
from finecast.messages import (
    DataError,
    counted,
    require_known,
    say,
)
from finecast.pickling import get_field_values

if TYPE_CHECKING:
    import pymc

REGION_POINTS = 2000


@dataclass(frozen=True)
class Settings:
    """`moments` is where `θ` came from, a key of `describing.MOMENTS`. `levels` are those that the fit rests on."""

    method: str
    link: str
    moments: str
    tails: str
    marginalise: bool
    seed: int
    levels: tuple[str, ...] = ("coarse", "fine")
    of_mean: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Predictor, Shown):
    """An emulator of the fine simulator, made by `fc.fit` or `fc.load`.

    `notes` holds everything that was said while fitting. Where both `linked` and `alone` have an
    output, `alone` predicts it; an output that neither has is constant. `within` is the match that it was made for,
    and it is `local` if it rests only on the runs there. It then keeps the `whole` fit, to all the runs. A fit with
    fields is `reduced`, and leaves the rest to its `core`. Outputs that jump are predicted by `splits`, and the other
    parts then describe them as one regime. `failures` bound the places where runs fail. `seconds` is how long it
    took, apart from what every fit of its study shares.
    """

    inputs: Inputs
    output_map: OutputMap
    fine_runs: Runs
    settings: Settings
    notes: tuple[str, ...]
    linked: Linked | None = None
    alone: OneLevel | None = None
    uninformed: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    sampled: xr.DataTree | None = None
    sampler_notes: tuple[str, ...] = ()
    priors: Mapping[str, Callable[..., Any] | None] = field(default_factory=dict)
    within: Boundary | None = None
    local: bool = False
    whole: Fit | None = None
    reduced: Reduced | None = None
    chaos: Chaos | None = None
    splits: tuple[Split, ...] = ()
    derived: Derived | None = None
    failures: tuple[boundary.Boundary, ...] = ()
    seconds: float | None = None
    data_version: DataVersion | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Cached properties are recomputed on demand. The user's priors are usually lambdas.
        return get_field_values(self) | {"priors": cloudpickle.dumps(self.priors)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, priors=cloudpickle.loads(state["priors"]))

    def with_data_version(self, version: DataVersion | None) -> Self:
        return replace(self, data_version=version, whole=self.whole and replace(self.whole, data_version=version))

    @property
    def data_digest(self) -> str:
        """A digest of the study's runs when this was fitted. It is empty for a fit saved in format 5 or earlier."""
        return self.data_version.digest if self.data_version else ""

    @property
    def study_outputs(self) -> tuple[str, ...]:
        """The outputs of the fit and of its study, all of which a table of that study's runs may have."""
        return (*self.outputs, *(self.data_version.outputs if self.data_version else ()))

    @property
    def core(self) -> Fit:
        """What is emulated and linked directly: this fit, or else one of its scalars and its fields' scores."""
        return self.reduced.core if self.reduced else self

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of the levels that it rests on, from the coarsest."""
        return self.settings.levels[-len(self.ladder) - bool(self.ladder[-1].linked) :]

    @property
    def lower(self) -> Fit | None:
        """With more than two levels, the fit of the core's linked outputs at those below the fine one."""
        coarse = self.core.linked and self.core.linked.evidence.coarse
        return coarse.fit if isinstance(coarse, Stacked) else None

    @property
    def ladder(self) -> list[Fit]:
        """The core, and each fit below it."""
        return [self.core, *(self.lower.ladder if self.lower else ())]

    def in_core(self, outputs: str | Iterable[str] | None) -> list[str] | None:
        """The core's outputs that these rest on."""
        if self.reduced is None:
            return None if outputs is None else self.output_map.expanded(outputs)
        return [self.core.outputs[j] for j in self.reduced.scores_of(self.columns(outputs))]

    def with_core(self, core: Fit) -> Fit:
        if self.reduced is None:
            return core
        notes, reduced = tuple(dict.fromkeys(self.notes + core.notes)), replace(self.reduced, core=core)
        return replace(self, reduced=reduced, settings=core.settings, notes=notes, sampler_notes=core.sampler_notes)

    @property
    def informed(self) -> Ints:
        """The numbers of the outputs that the coarse simulator helps to predict."""
        return np.setdiff1d(self.linked.columns if self.linked else self.uninformed, self.uninformed)

    @property
    def unhelped(self) -> Ints:
        """The numbers of the outputs that have coarse values, but are predicted no better for them."""
        found = np.flatnonzero(np.isin(self.outputs, [self.core.outputs[j] for j in self.core.uninformed]))
        return np.setdiff1d(found, self.jumping)

    @property
    def jumping(self) -> Ints:
        """The numbers of the outputs that have regimes."""
        return np.concatenate([self.uninformed[:0], *(split.columns for split in self.splits)])

    @property
    def through_link(self) -> Ints:
        """The numbers of the outputs that the link predicts."""
        own = self._shares(np.arange(len(self.outputs)))
        return next((slots for part, _, slots in own if part is self.linked), self.uninformed[:0])

    @property
    def members(self) -> int:
        """The most that any output's mixture has."""
        core = self.core
        own = max([len(core.linked.theta) if core.linked else 1, *map(len, core.alone.members if core.alone else ())])
        return max([1 if self.reduced else own, *(sum(fit.members for fit in split.fits) for split in self.splits)])

    def with_regimes(self, change: Callable[[Fit], Fit]) -> Self:
        """With each regime's own fit changed."""
        return replace(self, splits=tuple(split.changed(change) for split in self.splits))

    def tail_in_sd(self, output: int) -> float:
        """The factor by which an sd already allows for the tail. An adjusted sd does not."""
        return self.tail(output).sd if self.method == "full_bayes" else 1.0

    @cached_property
    def noise(self) -> Floats:
        """Each output's variance among repeated fine runs, in standard units."""
        return separate_repeats(
            self.inputs.encode(self.fine_runs.points), self.output_map.encode(self.fine_runs.values)
        )[0]

    @property
    def separates_noise(self) -> bool:
        return bool(self.noise.any() and not (self.core.chaos or self.derived))

    def without_noise(self) -> Fit:
        """The fit of a random simulator's mean, where this one is of its single runs."""
        if self.noise.any() and not self.separates_noise:
            raise DataError("Only a fit from fc.fit can leave the noise out. Do so before you chain it.")
        return self._quiet

    @cached_property
    def _quiet(self) -> Fit:
        if not self.noise.any():
            return self
        parts: dict[str, Any] = {name: getattr(self, name) for name in ("linked", "alone", "reduced", "whole")}
        found = replace(self, **{name: part and part.without_noise() for name, part in parts.items()})
        return replace(found.with_regimes(Fit.without_noise), settings=replace(self.settings, of_mean=True))

    def _with_tails(self, change: Callable[[Tail], Tail]) -> Self:
        parts: dict[str, Any] = {name: getattr(self, name) for name in ("linked", "alone", "reduced", "chaos")}
        found = replace(self, **{name: part and replace(part, tail=change(part.tail)) for name, part in parts.items()})
        return found.with_regimes(lambda regime: regime._with_tails(change))

    def without_tails(self) -> Self:
        return self._with_tails(lambda _: Tail())

    def widened(self, factor: float) -> Self:
        """With the emulators' errors so many times as large."""
        derived = self.derived and replace(self.derived, source=self.derived.source.widened(factor))
        return replace(self._with_tails(lambda tail: replace(tail, scale=factor * tail.scale)), derived=derived)

    @property
    def method(self) -> str:
        return self.settings.method

    @property
    def name(self) -> str:
        return describing.name(self)

    @property
    def description(self) -> str:
        """What kind of fit this is and what it rests on, in a line."""
        return describing.description(self)

    @property
    def run_points(self) -> list[Floats]:
        """The scaled inputs of each level's runs, from the fine one down."""
        found, lowest = [own.inputs.encode(own.fine_runs.points) for own in self.ladder], self.ladder[-1].linked
        return [*found, lowest.evidence.coarse.x] if lowest else found

    def points_at(self, points: TableLike, coarse: TableLike | None) -> Points:
        return read_points(self.inputs, self.output_map, self.study_outputs, points, level_below(coarse, self.levels))

    @property
    def card(self) -> Card:
        table = self.summary()[["active_inputs", "terms", "trend_r2", "held_out_nrmse"]]
        return Card(
            f"Fit of {counted(len(self.outputs), 'output')}",
            [f"{self.description}.", *self.notes, *self.sampler_notes],
            table,
        )

    def __repr__(self) -> str:
        return f"<Fit of {counted(len(self.outputs), 'output')}: {self.description}>"

    def predict(self, points: TableLike, coarse: TableLike | None = None, prob: float = 0.95) -> xr.Dataset:
        """The fine simulator's `mean`, `sd`, and central interval `lower`, `upper`, over `(point, output)`.

        `coarse` is a table of coarse runs at those points, if you have one; it narrows the intervals.
        The coordinate `prior` marks outputs that no fine run has informed. If repeats have shown noise, `sd` is split
        into `emulator_sd` and `noise_sd`, whose squares add up.

        Examples
        --------
        >>> found = fit.predict({"k": [1.0], "depth": [0.5]})
        >>> found["mean"].round(1).values.tolist()
        [[0.9, 201.0]]
        """
        return predicting.predict(self, points, coarse, prob)

    def draw(
        self, points: TableLike, draws: int = 100, *, coarse: TableLike | None = None, seed: int | None = None
    ) -> xr.DataArray:
        """Joint draws of the fine simulator over `(draw, point, output)`, correlated in both.

        Examples
        --------
        >>> fit.draw(study.sample(3), draws=20).shape
        (20, 3, 2)
        """
        return predicting.draw(self, points, draws, coarse, seed)

    def regimes(self, output: str | None = None) -> list[Fit]:
        """A fit for each regime of an output, by default the first that jumps. If it has one regime, just this fit."""
        split, name = self.split_of(output)
        return [own for fit in split.fits for own in fit.regimes(name)] if split else [self]

    def classify(self, points: TableLike, output: str | None = None, coarse: TableLike | None = None) -> pd.DataFrame:
        """Each point's chance of being in each of `regimes(output)`."""
        return predicting.classify(self, points, output, coarse)

    def split_of(self, output: str | None) -> tuple[Split | None, str]:
        """Of an output, or of a field's first cell that jumps; and that one's name."""
        named = self.columns(output)
        j = np.append(np.intersect1d(named, self.jumping), named)[0]
        return next((split for split in self.splits if j in split.columns), None), self.outputs[j]

    def summary(self) -> pd.DataFrame:
        """One row an output, like the paper's Table 2: active inputs, the trend's R² and its terms.

        A field has a row for each of its scores, and a chained fit those of its source.
        """
        if self.derived:
            return self.derived.source.summary()
        core = self.core
        table = summaries.emulators(self.inputs, core.output_map, core.emulators())
        return table.assign(noise_sd=np.sqrt(core.noise) * core.output_map.scale) if core.noise.any() else table

    def trend(self, output: str) -> pd.DataFrame:
        """One output's trend, like the paper's Table 3: each term's coefficient, and its multiplier."""
        if self.reduced:
            return self.core.trend(output)
        require_known("output with a trend, called", [output], [self.outputs[j] for j in self.emulators()])
        j = self.outputs.index(output)
        return summaries.trend(self.inputs, self.output_map, j, self.emulators()[j][1], self.linked)

    def directions(self) -> xr.Dataset:
        """For outputs that are emulated in a few directions: each `direction`, and its `share` of the squared gradient.

        A direction is a unit vector over the inputs, each in units of its sd over the runs.
        """
        return summaries.directions(self.inputs, self.ladder[-1].output_map, self.ladder[-1].emulators())

    def expansion(self) -> xr.Dataset:
        """Of polynomial chaos, by output: `mean`, `variance`, the share `unexplained`, and Sobol's `first` and `total`.

        They are read from the coefficients, on the scale of any transform. A field has them for its scores.
        """
        if self.core.chaos is None:
            raise DataError("Only a fit from fc.polynomial_chaos has an expansion. Use fc.forecast or fc.sensitivity.")
        return self.core.chaos.analysis(self.core.output_map)

    def shares(self) -> pd.DataFrame:
        """Each component's share of how the difference between the levels varies, one row an output."""
        labels = self.labels
        shares = labels.shares(labels.linked.theta).mean(axis=0)
        return pd.DataFrame(shares, pd.Index(labels.outputs.names, name="output"), labels.linked.prior.components)

    @cached_property
    def idata(self) -> xr.DataTree:
        """ArviZ's groups under full Bayes; under Bayes linear, `adjusted` moments and no draws."""
        if self.reduced:
            return self.core.idata
        with single_threaded_blas():
            if self.linked is None:
                found = labelled.one_level(self.inputs, self.output_map, self.emulators())
            elif self.sampled is None:
                found = labelled.adjusted(self.labels)
            else:
                found = labelled.sampled(self.labels, self.sampled, not self.settings.marginalise, self.settings.seed)
        for name, group in self.alone.sampled.children.items() if self.alone and self.alone.sampled else ():
            found[f"unlinked_{name}" if self.linked else name] = xr.DataTree(group.to_dataset())
        return found

    @cached_property
    def model(self) -> pymc.Model:
        """The link as a PyMC model."""
        from finecast.fitting.full_bayes.model import build_model

        return build_model(self.labels, self.core.priors, explicit=not self.settings.marginalise)

    def with_posterior(self, idata: xr.DataTree) -> Fit:
        """A full-Bayes fit from your own sampling of `model`, or of a model that you derived from it.

        Raises `DataError` if the draws were sampled from other runs.
        """
        posterior.require_same_data(idata, self.labels)
        return self.attach_posterior(idata)

    def attach_posterior(self, idata: xr.DataTree) -> Fit:
        """`with_posterior`, for draws that are known to be of this fit's model."""
        if self.reduced:
            return self.with_core(self.core.attach_posterior(idata))
        sampled = posterior.accept(idata, self.labels, not self.settings.marginalise)
        with single_threaded_blas():
            linked = posterior.mixture(sampled, self.labels, not self.settings.marginalise, self.settings.tails)
        notes = posterior.sampler_faults(posterior.convergence(sampled))
        for note in notes:
            say(note)
        settings = replace(self.settings, method="full_bayes", moments="sampled")
        return replace(self, linked=linked, sampled=sampled, settings=settings, sampler_notes=notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which `fc.load` reads. An existing file is replaced only once it is whole."""
        storage.save(self._storable(), path)

    def _storable(self) -> Fit:
        core = replace(self.core, priors=dict.fromkeys(self.core.priors))
        return self.with_core(core).with_regimes(Fit._storable)

    def bare(self) -> Fit:
        """Only what predicts inside its match."""
        plain = self.with_core(self.core.bare()) if self.reduced else self
        alone = self.alone and replace(self.alone, sampled=None)
        return replace(plain, alone=alone, sampled=None, priors={}, within=None, whole=None).with_regimes(Fit.bare)

    def emulators(self) -> dict[int, tuple[Single, Trend]]:
        """By output number: the coarse emulator, or the fine one where there are no coarse values."""
        found: dict[int, tuple[Single, Trend]] = {}
        for part in (self.alone, self.linked):
            if part:
                found |= dict(zip(part.columns.tolist(), part.emulators, strict=True))
        return dict(sorted(found.items()))

    def error_correlation(self) -> Floats:
        """Between the errors of a core's outputs at one point, as its draws have it."""
        found = np.eye(len(self.outputs))
        for part in (self.linked, self.alone, self.chaos):
            if part:
                found[part.columns], found[:, part.columns] = 0, 0
                found[np.ix_(part.columns, part.columns)] = part.error_correlation.times(np.eye(len(part.columns)))
        return found

    @property
    def parts(self) -> list[Part]:
        each = self.linked, self.alone, self.reduced, self.chaos, self.derived, *self.splits
        return [part for part in each if part is not None]

    @property
    def labels(self) -> labelled.Labels:
        if self.reduced:
            return self.core.labels
        if self.linked is None:
            raise DataError(
                "This fit has no link and no PyMC model: it has one level, or is chained or polynomial chaos."
            )
        return labelled.Labels(self.linked, self.inputs, self.output_map.take(self.linked.columns))

    def everywhere(self) -> Fit:
        """For all the inputs' distribution, whatever match it was made for."""
        return replace(self.whole or self, within=None)

    def holding_at(self, x: Floats) -> Fit:
        """This fit, or the whole one if the points stray from it."""
        return self.whole if self.whole and self.strays(x) else self

    def holding_over(self, within: Boundary | Constraint | None) -> Fit:
        if self.whole is None or within is self.within:
            return self
        return self.holding_at(Region(self.inputs, within).sample(REGION_POINTS, np.random.default_rng(0)))

    def strays(self, x: Floats) -> bool:
        """Whether it is local, and some of the scaled points lie outside its match."""
        return self.local and self.within is not None and not self.within.holds(x[evenly(len(x), REGION_POINTS)]).all()


def require_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(
            f"This needs a Fit, not a {type(fit).__name__}. fc.fit(study) makes one, even with no fine runs."
        )
