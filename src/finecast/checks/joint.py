"""Errors taken together, as in Bastos and O'Hagan (2009): pivoted Cholesky errors and the Mahalanobis distance."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy import stats
from scipy.linalg import lapack, qr, solve_triangular

from finecast.arrays import Floats, Ints, evenly
from finecast.checks.validation import Test
from finecast.data.runs import Runs
from finecast.emulation.process import Process
from finecast.fitting.fit import Fit
from finecast.fitting.link.conditioning import Conditional
from finecast.fitting.points import Points

MOST_RUNS = 100
# A run that the earlier ones fix to this share of its variance has only rounding left to show.
LEAST_VARIANCE = 1e-9
REFERENCE = {"mahalanobis_lower": 0.025, "mahalanobis_upper": 0.975}

# An output's number, some runs, their errors, and the covariance of those.
type Joint = tuple[int, Ints, Floats, Floats]


def joint_errors(fit: Fit, test: Test | None) -> xr.Dataset:
    """NaN for an output whose errors have no one Gaussian covariance: a field's cell, or one with regimes.

    Without `test`, each run is predicted from those before it in the pivoted order.
    """
    count = min(len(fit.fine_runs if test is None else test[0]), MOST_RUNS)
    (errors, runs), rows = np.full((2, count, len(fit.outputs)), np.nan), np.full((5, len(fit.outputs)), np.nan)
    for j, used, error, covariance in _of_own_runs(fit) if test is None else _of_test(fit, *test):
        if j in fit.jumping or not len(used) or not (size := np.diag(covariance).max()) > 0:
            continue
        root, order, rank, _ = lapack.dpstrf(covariance, lower=True, tol=LEAST_VARIANCE * size)
        order, tail = order[:rank] - 1, fit.tail(j)
        errors[:rank, j], runs[:rank, j] = solve_triangular(root[:rank, :rank], error[order], lower=True), used[order]
        # The tail stretches all of a draw's errors alike, which turns chi-squared into F.
        reference = stats.f(rank, min(tail.degrees, 1e6), scale=rank * tail.scale**2)
        distance = errors[:rank, j] @ errors[:rank, j]
        rows[:, j] = distance, rank, *reference.ppf(list(REFERENCE.values())), reference.sf(distance)
    names = "mahalanobis", "mahalanobis_degrees", *REFERENCE, "mahalanobis_p"
    variables = {"pivoted_error": (("pivot", "output"), errors), "pivoted_run": (("pivot", "output"), runs)}
    return xr.Dataset(variables | {name: ("output", row) for name, row in zip(names, rows, strict=True)})


def mean_conditionals(fit: Fit) -> Iterator[tuple[int, int, Conditional]]:
    """Each output that the link predicts: its number, its number in the link, and its adjustment given `E[θ]`."""
    for j in fit.through_link.tolist() if fit.linked else ():
        assert fit.linked
        i = int(np.searchsorted(fit.linked.columns, j))
        yield j, i, fit.linked.given_mean(i)


def _processes(fit: Fit) -> Iterator[tuple[int, Ints, Process]]:
    if fit.alone:
        yield from zip(fit.alone.columns.tolist(), fit.alone.emulator.rows, fit.alone.emulator.processes, strict=True)


def _of_test(fit: Fit, runs: Runs, at: Points) -> Iterator[Joint]:
    rows = evenly(len(at), MOST_RUNS)
    x, y = at.x[rows], fit.output_map.encode(runs.columns(fit.outputs))[rows]

    def present(j: int, mean: Floats, covariance: Floats) -> Joint:
        seen = np.isfinite(y[:, j])
        return j, rows[seen], (y[:, j] - mean)[seen], covariance[np.ix_(seen, seen)]

    if fit.linked:
        evidence = fit.linked.evidence
        features = evidence.features(x, at.coarse(rows)[:, fit.linked.columns])
        for j, i, conditional in mean_conditionals(fit):
            own = features[i]
            with_runs, between = evidence.correlation_with_runs(i, own), evidence.correlation(i, own, own)
            covariance = conditional.covariance_between(own, own, (with_runs, with_runs), between)[0]
            yield present(j, conditional.predict(own, with_runs).mean[0], covariance)
    for j, _, process in _processes(fit):
        yield present(j, process.expect(x)[0], process.covariance(x, x))


def _of_own_runs(fit: Fit) -> Iterator[Joint]:
    for j, _, conditional in mean_conditionals(fit):
        d = conditional.difference
        some, flat = evenly(len(d.rows), MOST_RUNS), np.ones((len(d.rows), int(conditional.flat_offset)))
        covariance = conditional.covariance[0][np.ix_(some, some)]
        yield j, *_beyond(flat[some], d.rows[some], conditional.surprise[0, some], covariance)
    for j, rows, process in _processes(fit):
        some = evenly(len(rows), MOST_RUNS)
        x = process.x[some]
        covariance = process.solution.variance * (process.kernel(x, x) + process.kernel.nugget * np.eye(len(x)))
        yield j, *_beyond(process.terms.basis(x), rows[some], process.y[some], covariance)


def _beyond(basis: Floats, runs: Ints, values: Floats, covariance: Floats) -> tuple[Ints, Floats, Floats]:
    """Coefficients with flat priors use up a run each. What the other runs add to those has a proper covariance."""
    if not basis.size:
        return runs, values, covariance
    first, rest = np.split(qr(basis.T, mode="r", pivoting=True)[1], [basis.shape[1]])
    contrasts = np.eye(len(runs))[rest]
    contrasts[:, first] = -basis[rest] @ np.linalg.pinv(basis[first])
    return runs[rest], contrasts @ values, contrasts @ covariance @ contrasts.T
