"""`fc.contrast`: where two fits differ, and whether it matters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import evenly, single_threaded_blas
from finecast.cards import Card, Shown
from finecast.checks.comparison import Fits, named_fits, shared_outputs
from finecast.checks.diagnosis import diagnose
from finecast.comparing import aspects
from finecast.comparing.aspects import Aspect
from finecast.data.covariances import CovarianceLike
from finecast.data.tables import TableLike
from finecast.designs.designer import MAX_RUNS, design
from finecast.fitting.fit import Fit
from finecast.inference.calibration import calibrate
from finecast.inference.forecasting import forecast
from finecast.inference.match import Match
from finecast.inference.matching import history_match
from finecast.messages import DataError, as_names, require_count

FORECAST_OUTPUTS = 8
# These links differ in nothing else.
ONE_MULTIPLIER, SEPARATE_MULTIPLIERS = "single", {"terms", "independent"}


@dataclass(frozen=True, eq=False, repr=False)
class Contrast(Shown):
    """Made by `fc.contrast`. Each fit's `diagnoses`, `matches`, `forecasts` and `designs` are by its name.

    `multipliers` has a row for each output and term, like the paper's Table 3.
    """

    fits: Mapping[str, Fit]
    aspects: Sequence[Aspect]
    multipliers: pd.DataFrame
    diagnoses: Mapping[str, xr.Dataset]
    matches: Mapping[str, Match] = field(default_factory=dict)
    forecasts: Mapping[str, xr.Dataset] = field(default_factory=dict)
    designs: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of_emulators(cls, fits: Mapping[str, Fit], diagnoses: Mapping[str, xr.Dataset]) -> Self:
        """The part that needs no new search or sampling."""
        with single_threaded_blas():
            table = aspects.multiplier_table(fits)
            found = [*aspects.multipliers(table), *aspects.predictions(fits), *aspects.scores(fits, diagnoses)]
        return cls(fits, [*found, *aspects.times(fits)], table, diagnoses)

    @property
    def table(self) -> pd.DataFrame:
        """One row an aspect: each fit's value, the `gap` with its standard error `se`, and whether it `matters`."""
        rows = {own.name: (*own.values, own.gap, own.se, bool(own.matters)) for own in self.aspects}
        columns = [*self.fits, "gap", "se", "matters"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("aspect")

    @property
    def statement(self) -> str:
        """Where they differ, and what to do."""
        a, b = self.fits
        by_name = {own.name: own for own in self.aspects if own.name != "seconds"}
        differing = [name for name, own in by_name.items() if own.matters]
        crps = by_name.get("CRPS")
        better = (b if crps.gap < 0 else a) if crps and crps.matters else None
        if not set(differing) - {"multipliers"}:
            same = [name for name in by_name if name not in differing]
            simple = [name for name, fit in self.fits.items() if fit.method == "bayes_linear"]
            choice = f"{simple[0]!r} is enough" if len(simple) == 1 else "Either will do"
            found = f"{a!r} and {b!r} do not differ enough to matter in {_joined(same)}. {choice}."
            found += " Only their multipliers differ." * bool(differing)
        else:
            found = f"{a!r} and {b!r} differ enough to matter in {_joined(differing)}. "
            found += (
                f"Prefer {better!r}, which scores better."
                if better
                else "The runs do not show which is nearer the truth, so report both, or make more fine runs."
            )
        links = {name: fit.settings.link for name, fit in self.fits.items()}
        if (
            crps
            and len(self.multipliers)
            and ONE_MULTIPLIER in links.values()
            and {*links.values()} & SEPARATE_MULTIPLIERS
        ):
            needed = better is not None and links[better] in SEPARATE_MULTIPLIERS
            found += (
                " Separate multipliers were needed." if needed else " These runs show no need of separate multipliers."
            )
        return found

    @property
    def card(self) -> Card:
        return Card(" against ".join(self.fits), [*(own.sentence for own in self.aspects), self.statement])

    def __repr__(self) -> str:
        return repr(self.card)


def _joined(names: list[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names or ["anything"])


def contrast(
    fits: Fits,
    test: TableLike | None = None,
    *,
    coarse: TableLike | None = None,
    observed: TableLike | None = None,
    discrepancy: CovarianceLike | None = None,
    outputs: str | Iterable[str] | None = None,
    runs: int = 6,
    seed: int | None = None,
) -> Contrast:
    """Set two fits against each other: Bayes linear and full Bayes, or two links.

    Parameters
    ----------
    fits : two Fits, as a list or a dict by name
    test, coarse : tables
        As for `diagnose`.
    observed, discrepancy : tables
        With them, each fit is matched and calibrated, and forecasts over its own posterior.
    outputs : names
        Those to forecast. By default up to eight that are not observed.
    runs : int
        The size of the design that each is asked for.

    Examples
    --------
    >>> found = fc.contrast({"auto": fit, "single": fc.fit(study, link="single")}, runs=2)
    >>> found.table.index[:3].tolist()
    ['multipliers', 'predictions', 'interval widths']
    """
    fits = named_fits(fits)
    require_count("runs", runs, MAX_RUNS)
    if len(fits) != 2:
        raise DataError(f"contrast takes two fits, not {len(fits)}. fc.compare scores any number.")
    first, second = fits.values()
    if not first.inputs.same_as(second.inputs):
        raise DataError("These fits have different inputs, so they cannot be compared.")
    start = Contrast.of_emulators(fits, {name: diagnose(fit, test, coarse=coarse) for name, fit in fits.items()})
    found, matches, over = [own for own in start.aspects if own.name != "seconds"], {}, dict.fromkeys(fits)
    names, given = shared_outputs(fits), {"discrepancy": discrepancy, "seed": seed}
    if observed is not None:
        matches = {name: history_match(fit, observed, **given) for name, fit in fits.items()}  # type: ignore[arg-type]
        found += aspects.regions(matches)
        names = [name for name in names if all(name not in own.outputs for own in matches.values())] or names
        if not any(own.empty for own in matches.values()):
            over = {name: calibrate(fits[name], observed, within=own, **given) for name, own in matches.items()}  # type: ignore[arg-type]
    names = [names[i] for i in evenly(len(names), FORECAST_OUTPUTS)] if outputs is None else as_names(outputs)
    # Only the intervals are compared, and they do not rest on the number of functions.
    forecasts = {
        name: forecast(fit, names, over=over[name], draws=50, points=1024, **given)  # type: ignore[arg-type]
        for name, fit in fits.items()
    }
    found, points = [*found, *aspects.forecasts(forecasts)], {}
    if all(fit.core.emulators() and np.any(fit.output_map.scale) for fit in fits.values()):
        shared = None if first.outputs == second.outputs else shared_outputs(fits)
        points = {name: design(fit, runs, outputs=shared, seed=seed) for name, fit in fits.items()}
        found += aspects.designs(fits, points)
    found += aspects.times(fits)
    return replace(start, aspects=found, matches=matches, forecasts=forecasts, designs=points)
