"""Choosing between a process for each output, in the inputs or in a few directions, and one network for them all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from finecast.arrays import Floats, Ints, digest, evenly
from finecast.emulation.copies import copy_groups
from finecast.emulation.emulator import Emulator, Memory, emulate
from finecast.emulation.learning import MAX_SELECTION_RUNS, Form
from finecast.emulation.network import Network, trial_errors
from finecast.emulation.process import MAX_PROCESS_RUNS
from finecast.emulation.trends import CoefficientPrior, Terms, Trend, select_terms
from finecast.messages import DataError
from finecast.progress import progress

EMULATORS = ("auto", "processes", "directions", "network")
LEAST_RUNS, LEAST_OUTPUTS, LEAST_VALUES = 300, 4, 100
COMPARED_OUTPUTS = 4
# No network comes near a process whose error, as a share of the output's sd, is below this over the number of runs.
OUT_OF_REACH = 6
# A network's held-out error is that of one member with fewer runs, which is at least this much above the mean's.
HANDICAP = 1.15
# With fewer runs a network mostly loses, so one member is tried first. Its error is from a sixth of them, and is rough.
UNLIKELY_BELOW, TRIAL_HANDICAP = 600, 1.35
# Directions are tried from this many inputs and runs. They take seconds an output, so only for a few outputs.
MANY_INPUTS, MANY_RUNS, FEW_OUTPUTS = 30, 200, 8
LEAST_FOR_DIRECTIONS = 40


def emulate_coarse(
    x: Floats, y: Floats, forms: Sequence[Form], learning: int, memory: Memory, kind: str
) -> tuple[Emulator, tuple[Trend, ...]]:
    """As `emulate`. With many runs and outputs, "auto" takes the kind that does better on a few outputs."""
    if kind == "network" and (obstacle := _obstacle(y[:learning], forms)):
        raise DataError(f"emulator='network' cannot be used, as {obstacle}.")
    if kind == "network" or (kind == "auto" and _network_is_better(x[:learning], y[:learning], forms, memory)):
        network = _network(x[:learning], y[:learning], forms, memory)
        return network.with_runs(x, y), trends_of(x[:learning], y[:learning], forms, memory)
    forms = with_directions(y[:learning], forms, kind)
    return emulate(x, y, forms, learning, memory, "Emulating the coarse simulator")


def with_directions(y: Floats, forms: Sequence[Form], kind: str) -> list[Form]:
    """The forms of outputs with these values, told whether to use directions, to try them, or neither."""
    found = []
    for form, runs in zip(forms, np.isfinite(y).sum(axis=0), strict=True):
        free = form.terms is None and form.residual == "likelihood" and not form.covariances
        if kind == "directions" and not (free and runs >= LEAST_FOR_DIRECTIONS):
            why = (
                f"an output has {runs} runs and needs {LEAST_FOR_DIRECTIONS}"
                if free
                else "covariance=, a variogram or stated terms set its form"
            )
            raise DataError(f"emulator='directions' cannot be used, as {why}.")
        promising = free and len(form.inputs) >= MANY_INPUTS and runs >= MANY_RUNS and len(forms) <= FEW_OUTPUTS
        found.append(replace(form, directions={"directions": "use", "auto": "try" * bool(promising)}.get(kind, "")))
    return found


def _obstacle(y: Floats, forms: Sequence[Form]) -> str:
    if any(form.prior and form.prior.precision.any() for form in forms):
        return "the beliefs state a trend's coefficients"
    if any(form.covariances for form in forms):
        return "covariance= is for processes"
    if any(form.residual != "likelihood" or not np.array_equal(form.inputs, forms[0].inputs) for form in forms):
        return "the outputs have active inputs of their own, or a variogram"
    if np.isfinite(y).sum(axis=0).min() < LEAST_VALUES:
        return f"each output needs values in {LEAST_VALUES} coarse runs"
    return ""


def _network_is_better(x: Floats, y: Floats, forms: Sequence[Form], memory: Memory) -> bool:
    leaders = np.unique(copy_groups(y), return_index=True)[1]
    # A network can use the runs that a process must leave out. With many inputs, directions get the few outputs.
    plentiful = len(x) > MAX_PROCESS_RUNS and len(forms[0].inputs) < MANY_INPUTS
    promising = plentiful or (len(x) >= LEAST_RUNS and len(leaders) >= LEAST_OUTPUTS)
    if not promising or _obstacle(y, forms):
        return False

    def compare() -> bool:
        chosen = leaders[evenly(len(leaders), COMPARED_OUTPUTS) + len(leaders) // (2 * COMPARED_OUTPUTS)]
        own = [forms[j] for j in chosen]
        processes = emulate(x, y[:, chosen], own, len(x), replace(memory), "Trying processes")[0]
        rival = y[:, chosen] - processes.held_out()[0]
        if _size(rival) < OUT_OF_REACH / len(x):
            return False
        if len(x) < UNLIKELY_BELOW:
            errors = trial_errors(x, y, forms[0].inputs)[:, chosen]
            if _size(errors) > TRIAL_HANDICAP * _size(np.where(np.isnan(errors), np.nan, rival)):
                return False
        return _size((y - _network(x, y, forms, memory).held_out()[0])[:, chosen]) < HANDICAP * _size(rival)

    return memory.recall(digest("choice", x, y, forms[0].inputs), compare)


def _size(errors: Floats) -> float:
    return float(np.sqrt(np.nanmean(errors**2, axis=0)).mean())


def _network(x: Floats, y: Floats, forms: Sequence[Form], memory: Memory) -> Network:
    def learn() -> Network:
        with progress("Training the coarse network", 1, at_once=True):
            return Network.learn(x, y, forms[0].inputs)

    return memory.recall(digest("network", x, y, forms[0].inputs), learn)


def trends_of(x: Floats, y: Floats, forms: Sequence[Form], memory: Memory) -> tuple[Trend, ...]:
    """For an emulator that has none of its own."""
    x_key, present = digest(x), np.isfinite(y.T)
    keys = [digest("terms", x_key, own, form.inputs) for own, form in zip(y.T, forms, strict=True)]
    tasks = {keys[j]: partial(_terms, x, y[:, j], form.inputs) for j, form in enumerate(forms) if form.terms is None}
    memory.learn(tasks, "Choosing the trends' terms", len(x))
    chosen = [memory.learnt[key] if form.terms is None else form.terms for key, form in zip(keys, forms, strict=True)]
    return tuple(
        Trend.fit(x[rows], own[rows], terms, CoefficientPrior.flat(terms))
        for rows, own, terms in zip(present, y.T, chosen, strict=True)
    )


def _terms(x: Floats, y: Floats, inputs: Ints) -> Terms:
    rows = np.flatnonzero(np.isfinite(y))
    few = rows[evenly(len(rows), MAX_SELECTION_RUNS)]
    return select_terms(x[few], y[few], inputs)
