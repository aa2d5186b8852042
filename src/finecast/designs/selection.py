"""Which outputs a design is for, and how much each one counts."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from finecast.arrays import Floats, Ints
from finecast.emulation.screening import EXPLAINED, principal_variables
from finecast.fitting.fit import Fit
from finecast.messages import ArgumentError, DataError, as_names, listed, require_known, require_option

type Weights = str | Mapping[str, float] | pd.Series

MOST_PRINCIPAL = 30
# The least certain output joins the principal ones if it is this many times less certain than any of them.
MORE_DOUBT = 2


def weighted_outputs(
    fit: Fit, outputs: Iterable[str] | None, weights: Weights = "equal", among: Iterable[str] | None = None
) -> tuple[Ints, Floats]:
    """Numbers of the fit's outputs, and weights that sum to one.

    Unless they are named, they are the principal ones `among` those that the coarse simulator informs.
    """
    if isinstance(weights, str):
        require_option("weights", weights, ("equal", "H"))
        columns, scores = _principal(fit, among) if outputs is None else _named(fit, as_names(outputs))
        scores = scores if weights == "H" else np.ones(len(columns))
    else:
        stated = _stated(fit, weights)
        columns = _named(fit, list(stated) if outputs is None else as_names(outputs))[0]
        if missing := [fit.outputs[j] for j in columns if fit.outputs[j] not in stated]:
            raise DataError(f"weights= must have a weight for each of outputs=, but has none for {listed(missing)}.")
        scores = np.array([stated[fit.outputs[j]] for j in columns])
        if not scores.any():
            raise DataError("Every weight is zero, so there is nothing to design for.")
    if among is not None and (unseen := {fit.outputs[j] for j in columns[scores > 0]} - set(among)):
        raise DataError(f"outputs= or weights= names outputs that are not in observed=: {listed(sorted(unseen))}.")
    return columns[scores > 0], scores[scores > 0] / scores.sum()


def _stated(fit: Fit, weights: Mapping[str, float] | pd.Series) -> dict[str, float]:
    if not isinstance(weights, Mapping | pd.Series):
        raise ArgumentError(f"weights must be 'equal', 'H' or a dict by output, not a {type(weights).__name__}.")
    stated = {str(name): weight for name, weight in weights.items()}
    require_known("output", stated, fit.outputs)
    for name, weight in stated.items():
        if not (pd.api.types.is_number(weight) and 0 <= weight < np.inf):
            raise DataError(f"The weight of {name!r} must be a finite number that is not negative, not {weight!r}.")
    return {name: float(weight) for name, weight in stated.items()}


def _principal(fit: Fit, among: Iterable[str] | None) -> tuple[Ints, Floats]:
    """Outputs that rest on the fine runs alone are designed for only if there are no others."""
    wanted = _varying(fit, fit.outputs if among is None else as_names(among))
    informed = np.intersect1d(wanted, fit.informed)
    columns = informed if len(informed) else np.intersect1d(wanted, fit.alone.columns if fit.alone else [])
    columns = columns if len(columns) else wanted
    chosen, scores, _ = principal_variables(_runs(fit, columns), 1 - EXPLAINED, MOST_PRINCIPAL)
    # Outputs that are alike at the coarse level need not be alike in how it errs.
    doubts = _doubts(fit, columns)
    if doubts.max() > MORE_DOUBT * doubts[chosen].max():
        chosen, scores = [*chosen, int(doubts.argmax())], [*scores, min(scores)]
    return columns[chosen], np.array(scores)


def _doubts(fit: Fit, columns: Ints) -> Floats:
    """How much the difference between the levels varies, as far as fine runs have shown."""
    doubts = np.zeros(len(fit.outputs))
    if fit.linked and len(fit.fine_runs):
        variations = [d.variation for d in fit.linked.evidence.differences]
        doubts[fit.linked.columns] = np.vecdot(fit.linked.theta.mean(axis=0), variations)
    return doubts[columns]


def _named(fit: Fit, names: list[str]) -> tuple[Ints, Floats]:
    """With each one's `H`: the sum of its squared correlations with the outputs of its level."""
    require_known("output", names, fit.outputs)
    columns = _varying(fit, names)
    scores = np.ones(len(fit.outputs))
    for part in (fit.alone, fit.linked):
        if part:
            runs = _runs(fit, part.columns)
            runs /= np.maximum(np.linalg.norm(runs, axis=0), 1e-300)
            asked = np.isin(part.columns, columns)
            scores[part.columns[asked]] = ((runs.T @ runs[:, asked]) ** 2).sum(axis=0)
    return columns, scores[columns]


def _varying(fit: Fit, names: Iterable[str]) -> Ints:
    number, emulated = {name: j for j, name in enumerate(fit.outputs)}, fit.emulators()
    columns = [number[name] for name in names if number[name] in emulated]
    if not columns:
        raise DataError("There is nothing to design for: no output that varies was given.")
    return np.array(columns)


def _runs(fit: Fit, columns: Ints) -> Floats:
    """The outputs' centred runs: the coarse ones if they all have them, and otherwise the fine ones."""
    if fit.linked and np.isin(columns, fit.linked.columns).all():
        y = fit.linked.evidence.coarse.typical[1][:, np.searchsorted(fit.linked.columns, columns)]
    else:
        y = fit.output_map.encode(fit.fine_runs.values)[:, columns]
    return np.nan_to_num(y - np.nanmean(y, axis=0))
