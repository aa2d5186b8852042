"""Signs of a fault in the runs themselves: one that stands out, or variation that the inputs do not explain."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from finecast.arrays import RESOLUTION, Floats, Ints
from finecast.data.runs import centre_and_spread, separate_repeats
from finecast.fitting.fit import Fit

LEAST_RUNS, LEAST_FOR_SUSPECT = 8, 4
# A run is suspect if it is out by so many of the sds that the others give it, and by this share of the output's sd.
WILD_SDS, WILD_SDS_AMONG_FEW, WILD_SIZE = 12, 100, 0.25
# Or if the emulator bent to take it in: by so many times the others' error, the output's sd, and a share of all.
LONE_TIMES, LONE_SIZE, LONE_SHARE = 4, 1.75, 0.3
# With this many runs for each input, a smooth output leaves less than these shares of its variance.
AMPLE_RUNS, MOST_LEFT_AT_LOWEST, MOST_LEFT = 10, 0.04, 0.06
NAMED_INPUTS = 3


@dataclass(frozen=True)
class Errors:
    """One level's held-out errors and their Gaussian sds `(run, output)`, for some `columns` of a fit's core."""

    level: str
    columns: Ints
    x: Floats
    y: Floats
    error: Floats
    sd: Floats
    most_left: float


def symptoms(fit: Fit) -> tuple[dict[int, str], dict[int, str]]:
    """By output number: a phrase that names a suspect run, and one that says how much is left unexplained."""
    suspect, unexplained = dict[int, str](), dict[int, str]()
    for own in _levels(fit.core):
        counts, spread = np.isfinite(own.error).sum(axis=0), centre_and_spread(own.y)[1]
        noise = separate_repeats(own.x, own.y)[0]
        for i in np.flatnonzero((counts >= LEAST_FOR_SUSPECT) & (spread > 0)).tolist():
            j, error = int(own.columns[i]), np.abs(np.nan_to_num(own.error[:, i])) / spread[i]
            if (run := _suspect(error, own.sd[:, i] / spread[i], counts[i])) is not None:
                suspect.setdefault(j, f"the {own.level} run at {_place(fit, own.x[run])}")
            left = error @ error / counts[i] - 2 * noise[i] / spread[i] ** 2
            if (
                counts[i] >= LEAST_RUNS
                and left > own.most_left * max(AMPLE_RUNS * own.x.shape[1] / counts[i], 1) ** 1.5
            ):
                unexplained.setdefault(j, f"{min(left, 1):.0%} of its variance at the {own.level} level")
    return _of_outputs(fit, suspect), _of_outputs(fit, unexplained)


def _suspect(error: Floats, sd: Floats, count: int) -> int | None:
    sds = np.nan_to_num(error / (sd + RESOLUTION))
    if (
        sds[wild := int(sds.argmax())] > (WILD_SDS if count >= LEAST_RUNS else WILD_SDS_AMONG_FEW)
        and error[wild] > WILD_SIZE
    ):
        return wild
    largest, total = error.max() ** 2, error @ error
    lone = largest > np.max([LONE_SIZE**2, LONE_SHARE * total, LONE_TIMES**2 * (total - largest) / count])
    return int(error.argmax()) if lone and count >= LEAST_RUNS else None


def _levels(core: Fit) -> Iterator[Errors]:
    """From the lowest up, since a fault there shows in those above."""
    lowest = core.ladder[-1]
    if lowest.linked and len(used := np.isin(lowest.linked.columns, lowest.through_link).nonzero()[0]):
        emulator, columns = lowest.linked.evidence.coarse, core.columns(lowest.outputs)[lowest.linked.columns[used]]
        y, mean, variance = (part[:, used] for part in (emulator.y, *emulator.held_out()))
        yield Errors(core.levels[0], columns, emulator.x, y, y - mean, np.sqrt(variance), MOST_LEFT_AT_LOWEST)
    for rung in core.ladder[::-1]:
        y = rung.output_map.encode(rung.fine_runs.values)
        found = np.full((2, *y.shape), np.nan)
        if rung.linked:
            # Variances that were learnt with a wild run would make room for it.
            for j, (mean, variance) in zip(rung.linked.columns, rung.linked.left_out_by_folds, strict=True):
                found[:, :, j] = mean.mean(axis=0), np.sqrt(variance.mean(axis=0) + mean.var(axis=0))
        for _, j, predictive in rung.held_out(np.setdiff1d(rung.columns(None), rung.through_link)):
            found[:, :, j] = predictive.standard_moments()
        columns = core.columns(rung.outputs)
        yield Errors(rung.levels[-1], columns, rung.run_points[0], y, y - found[0], found[1], MOST_LEFT)


def _place(fit: Fit, x: Floats) -> str:
    values = fit.inputs.decode(x[None])[0, fit.inputs.varying]
    pairs = [f"{name} = {value:.5g}" for name, value in zip(fit.inputs.varying_names, values, strict=True)]
    return ", ".join(pairs[:NAMED_INPUTS]) + ", …" * (len(pairs) > NAMED_INPUTS)


def _of_outputs(fit: Fit, of_core: dict[int, str]) -> dict[int, str]:
    """A field's cells go by its leading score. A jump is an explanation in itself."""
    found = of_core
    if fit.reduced:
        blocks = [(own.columns.tolist(), of_core.get(int(own.scores[0]))) for own in fit.reduced.blocks]
        found = {j: phrase for columns, phrase in blocks if phrase for j in columns}
    jumping = set(fit.jumping.tolist())
    return {j: phrase for j, phrase in found.items() if j not in jumping}
