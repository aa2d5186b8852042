"""Detecting sentinels and isolated extreme values before they ruin a fit. docs/checks.md states the rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from finecast.arrays import Bools, Floats
from finecast.data.decimals import has_conclusive_digits
from finecast.data.fields.cells import by_variable
from finecast.data.inputs import Inputs
from finecast.data.outputs import TRANSFORMS, Output
from finecast.data.runs import Runs
from finecast.messages import DataError, counted

_NINES = [10.0**digits - 1 for digits in range(3, 11)]
SENTINELS = np.array([*_NINES, *np.negative(_NINES), -99, -99.9, -99.99, -999.25, -999.9, -999.99, -9999.9, -9999.99])
SENTINELS = np.append(SENTINELS, [999.9, 999.99, 9999.9, 9999.99, -(2**15), 2**15 - 1, -(2**31), 2**31 - 1])
# Fill values such as 1e20 or 9.97e36 are at least this large, and this many times any real value.
MIN_FILL_VALUE = 1e19
MIN_FILL_RATIO = 1e8
# Any other code is at least this large, and in at most this fraction of the runs.
MIN_CODE = 100
MAX_CODE_FRACTION = 0.15
# An outlier is this many times as far from the median as any other value.
MIN_DISTANCE_RATIO = 8
MIN_ZERO_DISTANCE_RATIO = 4
MIN_REFERENCE_COUNT = 4
# Bounds on the probability that a Cauchy sample looks as this one does. Zero is a common code for a failure.
SIGNIFICANCE_LEVEL = 1e-4
ZERO_SIGNIFICANCE_LEVEL = 2e-2
# Another level may have a far smaller spread, so the level's own runs must also show the outlier, at this level.
OWN_LEVEL_SIGNIFICANCE = 1e-3
# Unless they lie within that level's range, and the value is this many of its ranges away.
MIN_OTHER_LEVEL_RANGES = 15
# Below this, an output's other values are rounding noise around zero.
NUMERICAL_ZERO = 1e-9
# A run at an end of an input's range may be alone in a regime, if few runs are at one and the jump is below this.
MAX_EDGE_FRACTION = 0.2
MAX_EDGE_RATIO = 1000
# A regime would also show in an output that is correlated this strongly.
MIN_COMPANION_CORRELATION = 0.9
MAX_LISTED_ERRORS = 5
MAX_QUOTED_INPUTS = 24


@dataclass(frozen=True)
class GrossError:
    """The value of `output` in row `row` of `study.runs(level)`. `low` and `high` bound its other values there."""

    level: str
    row: int
    output: str
    is_sentinel: bool
    low: float
    high: float


def reject_gross_errors(inputs: Inputs, runs_by_level: Mapping[str, Runs], outputs: Mapping[str, Output]) -> None:
    """Raise `DataError` if any value of these `outputs` is a gross error."""
    errors = list(find_gross_errors(runs_by_level, outputs))
    if not errors:
        return
    lines = [_describe_error(inputs, runs_by_level[error.level], error) for error in errors[:MAX_LISTED_ERRORS]]
    if len(errors) > len(lines):
        lines.append(f"There are {len(errors) - len(lines):,} more.")
    first = errors[0]
    point = dict(zip(inputs.names, runs_by_level[first.level].points[first.row].tolist(), strict=True))
    selection = repr(point) if len(point) <= MAX_QUOTED_INPUTS else f"study.runs({first.level!r}).loc[[{first.row}]]"
    outputs_at_run = [error.output for error in errors if (error.level, error.row) == (first.level, first.row)]
    output_argument = f", outputs={outputs_at_run!r}" * (len(outputs_at_run) <= MAX_LISTED_ERRORS)
    raise DataError(
        f"The runs have {counted(len(errors), 'value')} that would ruin the result. {' '.join(lines)} "
        f"If a value is wrong, withdraw it, as in study.remove_runs({selection}, {first.level!r}{output_argument}), "
        "or add the corrected table with replace=True. If it is real, pass allow_outliers=True."
    )


def _describe_error(inputs: Inputs, runs: Runs, error: GrossError) -> str:
    pairs = [f"{name} = {value:.6g}" for name, value in zip(inputs.names, runs.points[error.row], strict=True)]
    point = ", ".join(pairs[:3]) + ", …" * (len(pairs) > 3)
    value = runs.values[error.row, runs.outputs.index(error.output)]
    kind = "looks like a code for a missing value" if error.is_sentinel else "is far outside the others"
    return (
        f"In the {error.level} run at {point} (index {error.row} of study.runs), {error.output!r} is {value:.6g}, "
        f"which {kind}; they range from {error.low:.4g} to {error.high:.4g}."
    )


def find_gross_errors(runs_by_level: Mapping[str, Runs], outputs: Mapping[str, Output]) -> Iterator[GrossError]:
    """Yield the gross errors among the `outputs` that each level has."""
    sentinel_masks = {level: _find_sentinels(runs.values) for level, runs in runs_by_level.items()}
    cleaned = {
        level: Runs(runs.points, np.where(sentinel_masks[level], np.nan, runs.values), runs.outputs)
        for level, runs in runs_by_level.items()
    }
    for level, runs in cleaned.items():
        is_selected = np.array([name in outputs for name in runs.outputs], dtype=bool)
        is_outlier = np.zeros(runs.values.shape, dtype=bool)
        other_levels = [other for name, other in cleaned.items() if name != level]
        for column in np.flatnonzero(_screen_columns(runs.values) & is_selected).tolist():
            name = runs.outputs[column]
            references = [other.values[:, other.outputs.index(name)] for other in other_levels if name in other.outputs]
            row = _find_outlier(runs, column, references, outputs[name].transform)
            if row is not None:
                is_outlier[row, column] = True
        is_outlier &= ~_find_values_within_field(runs, is_outlier)
        is_error = (sentinel_masks[level] & is_selected) | is_outlier
        for row, column in np.argwhere(is_error).tolist():
            others = runs.values[~is_error[:, column] & np.isfinite(runs.values[:, column]), column]
            is_sentinel = bool(sentinel_masks[level][row, column])
            yield GrossError(level, row, runs.outputs[column], is_sentinel, others.min(), others.max())


def _find_sentinels(values: Floats) -> Bools:
    is_sentinel = np.isin(values, SENTINELS) | (np.abs(values) >= MIN_FILL_VALUE)
    for column in np.flatnonzero(is_sentinel.any(axis=0)).tolist():
        rows = np.flatnonzero(is_sentinel[:, column])
        codes = values[rows, column]
        others = values[~is_sentinel[:, column] & np.isfinite(values[:, column]), column]
        if not len(others):
            is_sentinel[:, column] = False
            continue
        distances = np.maximum(others.min() - codes, codes - others.max())
        # Among unrounded values, an exact code is no coincidence.
        is_unrounded = has_conclusive_digits(others).mean() > 0.5
        is_code = (
            (distances > np.ptp(others)) | ((codes < 0) & (others.min() >= 0)) | (is_unrounded & (np.abs(codes) >= 999))
        )
        is_fill = np.abs(codes) > MIN_FILL_RATIO * np.abs(others).max()
        is_sentinel[rows, column] = np.where(np.abs(codes) >= MIN_FILL_VALUE, is_fill, is_code)
    return is_sentinel | _find_repeated_codes(values)


def _find_repeated_codes(values: Floats) -> Bools:
    """Mark a round extreme that a few runs share, such as 1e10, far outside values that are otherwise unrounded."""
    is_code = np.zeros(values.shape, dtype=bool)
    for extremes in (np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)):
        is_extreme = values == extremes
        counts = is_extreme.sum(axis=0)
        is_repeated = (counts > 1) & (counts <= MAX_CODE_FRACTION * len(values)) & (np.abs(extremes) >= MIN_CODE)
        for column in np.flatnonzero(is_repeated).tolist():
            others = values[~is_extreme[:, column] & np.isfinite(values[:, column]), column]
            if (
                len(others)
                and has_conclusive_digits(others).mean() > 0.5
                and not has_conclusive_digits(extremes[[column]])
            ):
                is_far = abs(extremes[column]) > MAX_EDGE_RATIO * np.abs(others).max()
                is_code[:, column] |= is_extreme[:, column] & is_far
    return is_code


def _screen_columns(values: Floats) -> Bools:
    """Mark the columns in which one end is separated from the rest, which is necessary for an outlier."""
    if len(values) < 3:
        return np.zeros(values.shape[1], dtype=bool)
    ordered = np.sort(values, axis=0)
    counts = np.isfinite(values).sum(axis=0)
    indices = np.array([0 * counts, 0 * counts + 1, counts - 2, counts - 1]).clip(0)
    lowest, second_lowest, second_highest, highest = np.take_along_axis(ordered, indices, axis=0)
    with np.errstate(over="ignore"):
        gaps = np.maximum(second_lowest - lowest, highest - second_highest)
        return (counts >= 3) & (gaps > second_highest - second_lowest)


def _find_outlier(runs: Runs, column: int, other_levels: Sequence[Floats], transform: str) -> int | None:
    """Return the row of a value that neither a heavy tail, another level nor a regime explains."""
    values = runs.values[:, column]
    rows = np.flatnonzero(np.isfinite(values))
    row = int(rows[np.abs(values[rows] - np.median(values[rows])).argmax()])
    value = values[row]
    reference = values[rows[rows != row]]
    if np.ptp(reference) == 0 or np.abs(reference).max() < NUMERICAL_ZERO * min(abs(value), 1):
        return None
    other_levels = [other[np.isfinite(other)] for other in other_levels]
    if not _is_isolated_at_own_level(value, reference, other_levels):
        return None
    for other in other_levels:
        if len(other) > len(reference):
            # More runs show the spread better, whatever the bias between the levels.
            reference = np.concatenate([reference, other - np.median(other) + np.median(reference)])
        elif len(other) > 1 and np.ptp(other) > abs(value - np.median(reference)) / 2:
            return None
    if transform:
        is_valid = ~TRANSFORMS[transform].refuses(reference)
        transformed = TRANSFORMS[transform].forward(np.append(reference[is_valid], value))
        ratio, probability = _measure_isolation(transformed[-1], transformed[:-1])
    else:
        ratio, probability = _measure_isolation(value, reference)
    min_ratio = MIN_ZERO_DISTANCE_RATIO if value == 0 else MIN_DISTANCE_RATIO
    significance_level = ZERO_SIGNIFICANCE_LEVEL if value == 0 else SIGNIFICANCE_LEVEL
    if ratio < min_ratio or probability > significance_level:
        return None
    return None if ratio < MAX_EDGE_RATIO and _may_be_regime(runs, row, column) else row


def _is_isolated_at_own_level(value: float, reference: Floats, other_levels: Sequence[Floats]) -> bool:
    median = np.median(reference)
    distance = abs(value - median)
    if np.abs(reference - median).max() <= distance * OWN_LEVEL_SIGNIFICANCE ** (1 / (len(reference) - 1)):
        return True
    min_ranges = MIN_ZERO_DISTANCE_RATIO / 2 if value == 0 else MIN_OTHER_LEVEL_RANGES
    larger_levels = (other for other in other_levels if len(other) > len(reference))
    return any(
        np.abs(reference - np.median(other)).max() <= np.ptp(other) <= distance / min_ranges for other in larger_levels
    )


def _may_be_regime(runs: Runs, row: int, column: int) -> bool:
    """Whether the run is one of few at the end of an input's range, and no related output shows it to be ordinary."""
    is_edge = ((runs.points == runs.points.min(axis=0)) ^ (runs.points == runs.points.max(axis=0))).any(axis=1)
    if not is_edge[row] or is_edge.mean() > MAX_EDGE_FRACTION:
        return False
    others = np.delete(runs.values, row, axis=0)
    others = others[np.isfinite(others[:, column])]
    with np.errstate(all="ignore"):
        scores = (others - others.mean(axis=0)) / others.std(axis=0)
        is_companion = np.abs(scores[:, column] @ scores) > MIN_COMPANION_CORRELATION * len(scores)
        is_ordinary = np.abs(runs.values[row] - np.median(others, axis=0)) < np.ptp(others, axis=0)
    return (is_companion & is_ordinary).sum() <= is_companion.sum() / 2


def _measure_isolation(value: float, reference: Floats) -> tuple[float, float]:
    """Return how many times as far from the median `value` is as any of `reference`, and a probability of that.

    The probability is that of a Cauchy sample being as compact as `reference`, times that of its largest value being
    so much larger than its second. A sample that is more dispersed than Cauchy's gets a heavier tail.
    """
    median = np.median(reference) if len(reference) else np.nan
    distances = np.abs(reference - median)
    if len(reference) < MIN_REFERENCE_COUNT or not np.median(distances) > 0:
        return 0.0, 1.0
    with np.errstate(over="ignore"):
        ratio = abs(value - median) / distances.max()
        dispersion = distances.max() / np.median(distances)
    tail_fraction = 2 / np.pi * np.arctan(1 / dispersion)
    compactness = stats.binom.cdf(1, len(reference), tail_fraction)
    # Values that span orders of magnitude, as around a peak, make a large ratio ordinary.
    log_spread = (
        np.log(np.abs(reference).max() / np.abs(reference).min()) if reference.min() * reference.max() > 0 else 0
    )
    tail_index = 1 / max(1, log_spread / 3, 2 * np.log(dispersion) / np.log(len(reference)))
    return float(ratio), float(compactness * max(ratio, 1) ** -tail_index)


def _find_values_within_field(runs: Runs, is_outlier: Bools) -> Bools:
    """Mark the outliers that lie within the range of their field's other cells, as where a front has arrived."""
    is_within = np.zeros_like(is_outlier)
    for columns in by_variable(runs.outputs).values() if is_outlier.any() else ():
        values = runs.values[:, columns]
        others = values[np.isfinite(values) & ~is_outlier[:, columns]]
        margin = np.ptp(others) if len(others) else 0
        is_within[:, columns] = (values >= others.min(initial=np.inf) - margin) & (
            values <= others.max(initial=-np.inf) + margin
        )
    return is_within
