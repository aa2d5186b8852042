"""Principal variables: the few outputs that speak for the rest (section 3.1)."""

import numpy as np
import xarray as xr

from finecast.arrays import Floats
from finecast.data.runs import centre_and_spread
from finecast.data.study import Study
from finecast.messages import ArgumentError, DataError

EXPLAINED = 0.94
TIE = 1e-9


def screen(study: Study, explained: float = EXPLAINED) -> xr.Dataset:
    """Choose outputs by partial correlation until they explain enough of every other one.

    Each step takes the output with the largest `H`, the sum of its squared partial covariances
    with the standardised outputs, given those already taken (Cumming and Wooff, 2007).

    Returns
    -------
    Dataset
        `principal[rank]`, the names in order of choice; `score[rank]`, each one's `H` when it was
        chosen; and `explained[output]`, the share of each output's variance that they explain.
        A constant output counts as explained, and an empty one is NaN.

    Examples
    --------
    >>> sorted(fc.screen(study)["principal"].values.tolist())
    ['pressure', 'rate']
    """
    if not 0 < explained <= 1:
        raise ArgumentError(f"explained must be a share above 0 and at most 1, not {explained!r}.")
    runs = next((runs for runs in map(study.distinct_runs, study.levels) if len(runs) >= 3), None)
    if runs is None:
        raise DataError("Screening needs at least 3 runs at one level.")
    centre, spread = centre_and_spread(runs.values)
    standard = np.nan_to_num((runs.values - centre) / np.where(spread > 0, spread, np.inf))
    chosen, scores, left = principal_variables(standard, 1 - explained)
    names = np.array(runs.outputs, dtype=object)
    variables = {
        "principal": ("rank", names[chosen].astype(str)),
        "score": ("rank", scores),
        "explained": ("output", np.where(np.isnan(centre), np.nan, 1 - left)),
    }
    return xr.Dataset(variables, {"output": list(names), "rank": np.arange(1, len(chosen) + 1)})


def principal_variables(
    centred: Floats, unexplained: float, most: float = np.inf
) -> tuple[list[int], list[float], Floats]:
    """The chosen columns, their scores, and the share of each column's variance that is left."""
    norms = np.linalg.norm(centred, axis=0)
    # The triangular factor has the same correlations, and no more rows than there are outputs.
    rest = np.linalg.qr(centred / np.where(norms > 0, norms, 1), mode="r")
    chosen: list[int] = []
    scores = []
    while (left := (rest**2).sum(axis=0)).max() > max(unexplained, 1e-12) and len(chosen) < most:
        score = ((rest @ rest.T @ rest) * rest).sum(axis=0)
        best = int(np.argmax(score >= score.max() * (1 - TIE)))
        chosen.append(best)
        scores.append(float(score[best]))
        rest = rest - np.outer(rest[:, best], rest[:, best] @ rest) / left[best]
    return chosen, scores, left
