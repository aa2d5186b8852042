"""Each way in which two fits can differ, measured, with a sentence on whether it matters."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from finecast.arrays import Floats, evenly
from finecast.checks.comparison import by_run, shared_outputs
from finecast.checks.symptoms import LEAST_RUNS
from finecast.checks.validation import LEAVE_ONE_OUT
from finecast.data.region import Region
from finecast.designs.scoring import score_design
from finecast.fitting.fit import Fit
from finecast.fitting.points import Points
from finecast.inference.match import Match
from finecast.messages import listed

POINTS, MOST_OUTPUTS = 256, 200
# A difference matters past these: in sds; as a ratio of widths or of scores; as a share of an interval's width.
MOST_GAP, MOST_WIDENING, MOST_WORSENING, MOST_SHIFT = 0.5, 1.25, 1.05, 0.2
# The two methods leave a run out in different ways, which alone moves their scores by up to a fifth.
MOST_WORSENING_LEFT_OUT = 1.25
LEAST_OVERLAP, LEAST_EFFICIENCY = 0.6, 0.9


class Aspect(NamedTuple):
    """`values` are each fit's own, and `gap` with its standard error `se` is between them."""

    name: str
    sentence: str
    matters: bool
    values: tuple[float, ...] = (np.nan, np.nan)
    gap: float = np.nan
    se: float = np.nan


def multiplier_table(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Like the paper's Table 3, for the terms that both fits have. `gap` is in the larger of their sds."""
    cores = [fit.core for fit in fits.values()]
    ours, theirs = (dict.fromkeys(core.outputs[j] for j in core.through_link) for core in cores)
    names = [name for name in ours if name in theirs]
    rows = {
        name: pd.concat(
            [core.trend(name)[["rho", "rho_sd"]].dropna() for core in cores], axis=1, join="inner", keys=fits
        )
        for name in (names[i] for i in evenly(len(names), MOST_OUTPUTS))
    }
    if not rows:
        return pd.DataFrame()
    table = pd.concat(rows, names=["output"]).drop("offset", level="term")
    first, second = (table[name] for name in fits)
    sd = np.maximum(first["rho_sd"], second["rho_sd"])
    table["gap", ""] = (second["rho"] - first["rho"]) / sd.where(sd > 0)
    return table


def multipliers(table: pd.DataFrame) -> list[Aspect]:
    if table.empty or table["gap"].isna().all():
        return []
    gap = _rms(table["gap"].to_numpy())
    output, term = table["gap"].abs().idxmax()
    sentence = f"The multipliers differ by {gap:.2f} sd in root mean square, and most for {term!r} of {output!r}."
    return [Aspect("multipliers", sentence, gap > MOST_GAP, gap=gap)]


def predictions(fits: Mapping[str, Fit]) -> list[Aspect]:
    """Over the first fit's region."""
    (a, first), (b, _) = fits.items()
    names = shared_outputs(fits)
    names = [names[i] for i in evenly(len(names), MOST_OUTPUTS)]
    x = Region(first.inputs, first.within).sample(POINTS, np.random.default_rng(0))
    found = np.empty((2, 3, POINTS, len(names)))
    for own, fit in zip(found, fits.values(), strict=True):
        slot = {j: i for i, j in enumerate(fit.columns(names).tolist())}
        for rows, j, predictive in fit.predictives(Points.scaled(x, len(fit.outputs)), fit.columns(names)):
            own[:, rows, slot[j]] = *predictive.moments(), np.ptp(predictive.interval(0.95), axis=0)
    if not (varies := (found[:, 1:] > 0).all(axis=(0, 1, 2))).any():
        return []
    mean, sd, width = found[..., varies].swapaxes(0, 1)
    gap = _rms((mean[1] - mean[0]) / sd.max(axis=0))
    ratios = width[1].mean(axis=0) / width[0].mean(axis=0)
    ratio = float(np.exp(np.log(ratios).mean()))
    widths = f"The intervals of {b} are {ratio:.2f} times as wide as those of {a} over the inputs"
    widths += f", and from {ratios.min():.2f} to {ratios.max():.2f} by output." if len(ratios) > 1 else "."
    return [
        Aspect("predictions", f"The predictions differ by {gap:.2f} sd in root mean square.", gap > MOST_GAP, gap=gap),
        Aspect("interval widths", widths, max(ratio, 1 / ratio) > MOST_WIDENING, (1, ratio), ratio - 1),
    ]


def scores(fits: Mapping[str, Fit], diagnoses: Mapping[str, xr.Dataset]) -> list[Aspect]:
    """Paired by run, so that what is hard for both cancels."""
    pair = [diagnoses[name].sel(output=shared_outputs(fits)) for name in fits]
    if not np.array_equal(pair[0]["actual"], pair[1]["actual"], equal_nan=True):
        return []
    first, second = map(by_run, pair)
    if len(first) < LEAST_RUNS:
        return []
    unlike = pair[0].attrs["kind"] == LEAVE_ONE_OUT and len({fit.method for fit in fits.values()}) > 1
    found, worsening = [], MOST_WORSENING_LEFT_OUT if unlike else MOST_WORSENING
    for score, label in {"nrmse": "error", "crps": "CRPS", "log_score": "log score", "coverage": "coverage"}.items():
        gaps, values = second[score] - first[score], (first[score].mean(), second[score].mean())
        gap, se = gaps.mean(), gaps.sem()
        least = {"log_score": np.log(MOST_WIDENING), "coverage": 0.05}.get(score, (worsening - 1) * min(values))
        pairs = " and ".join(f"{value:.3g} for {name}" for name, value in zip(fits, values, strict=True))
        sentence = (
            f"The {pair[0].attrs['kind']} {label} is {pairs}; the gap is {abs(gap):.2g}, with standard error {se:.2g}."
        )
        found.append(
            Aspect(label, sentence, abs(gap) > max(stats.t.ppf(0.975, len(gaps) - 1) * se, least), values, gap, se)
        )
    return found


def regions(matches: Mapping[str, Match]) -> list[Aspect]:
    first, second = matches.values()
    volumes = first.volume, second.volume
    pairs = (first, second), (second, first)
    shared = [0.0 if own.empty else float(other.keeps(own.sample(POINTS)).mean()) for own, other in pairs]
    overlap = 1.0 if first.empty and second.empty else min(shared)
    left = " and ".join(f"{name} {100 * volume:.3g}%" for name, volume in zip(matches, volumes, strict=True))
    sentence = (
        f"Of the inputs' distribution, the matches leave: {left}. Each keeps at least {overlap:.0%} of the other's."
    )
    return [Aspect("regions kept", sentence, overlap < LEAST_OVERLAP, volumes, 1 - overlap)]


def forecasts(named: Mapping[str, xr.Dataset]) -> list[Aspect]:
    first, second = (own["interval"].to_pandas() for own in named.values())
    widths = pd.concat([own["upper"] - own["lower"] for own in (first, second)], axis=1)
    shifts = ((second - first).abs().max(axis=1) / widths.max(axis=1)).fillna(0)
    over = next(iter(named.values())).attrs["over"]
    sentence = f"Over {over}, the ends of the forecast intervals move by at most {shifts.max():.0%} of their width"
    sentence += f", for {listed([shifts.idxmax()])}."
    return [Aspect("forecasts", sentence, shifts.max() > MOST_SHIFT, gap=shifts.max())]


def designs(fits: Mapping[str, Fit], points: Mapping[str, pd.DataFrame]) -> list[Aspect]:
    """Designs that are far apart may be equally good, so each is scored by the other fit."""
    efficiency = []
    for name, other in zip(fits, reversed(list(fits)), strict=True):
        about = points[other].attrs
        gain = about["before"] - score_design(fits[other], points[name], outputs=about["outputs"])
        efficiency.append(gain / max(about["before"] - about["after"], 1e-300))
    least = min(*efficiency, 1.0)
    sentence = f"Each fit's next {about['runs']} runs would gain the other at least {least:.0%} of what its own would."
    return [Aspect("designs", sentence, least < LEAST_EFFICIENCY, tuple(efficiency), 1 - least)]


def times(fits: Mapping[str, Fit]) -> list[Aspect]:
    if len(seconds := [fit.seconds for fit in fits.values() if fit.seconds is not None]) < len(fits):
        return []
    each = " and ".join(f"{name} took {own:.3g} s" for name, own in zip(fits, seconds, strict=True))
    return [Aspect("seconds", f"Beyond the coarse emulator, {each}.", False, tuple(seconds), seconds[1] - seconds[0])]


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.nanmean(values**2)))
