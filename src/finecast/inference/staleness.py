"""Keeping a match from constraining observations that it was not made for."""

from typing import Any

from finecast.fitting.fit import Fit
from finecast.inference.match import Match
from finecast.inference.measurements import Measurements
from finecast.messages import DataError, say


def resolve_region(fit: Fit, within: Any, measurements: Measurements) -> tuple[Fit, Any]:
    """Return the fit and the region to use for these measurements.

    The default region is the fit's own match, unless that may have ruled out the true inputs of these measurements.
    A match that the caller gives is rejected if its observed values differ.
    """
    if isinstance(within, Match) and (conflict := within.describe_changed_values(measurements)):
        raise DataError(
            f"{conflict} Match again from the first wave, or omit within=. If both values are measurements, list both."
        )
    region = fit.within if within is None else within
    for wave in region.waves if isinstance(region, Match) else ():
        version = wave.wave.fit.data_version
        if version and fit.data_version and version.is_corrected_by(fit.data_version):
            raise DataError(
                "The match is stale: it was computed from runs that have since been removed or replaced. "
                "Fit and match again without within=."
            )
    default = fit.within if within is None and isinstance(fit.within, Match) else None
    if default and (conflict := default.describe_changed_values(measurements) or default.doubt(measurements)):
        say(f"The fit's match is stale, and is not used. {conflict}")
        return fit.everywhere(), None
    within = fit.within if within is None else within
    return fit.holding_over(within), within
