"""Learning the residual's correlation: by likelihood with priors, or by the paper's variogram."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist

from finecast.arrays import RESOLUTION, Floats, Ints, evenly
from finecast.emulation.kernels import Kernel
from finecast.emulation.likelihood import Restricted
from finecast.emulation.newton import Search, State
from finecast.emulation.parameters import FIRST_NUGGET, untrained
from finecast.emulation.trends import residuals

RESIDUALS = ("likelihood", "variogram")
VARIOGRAM_BINS = 20
# The Gaussian family is tried below this held-out error, as a share of the output's sd. It trusts the runs most, so its
# log evidence must be better by this much, and this much again for each run.
SMOOTH_BELOW, SMOOTH_MARGIN, SMOOTH_MARGIN_A_RUN = 0.3, 3.0, 0.05
# Fewer runs than this cannot meet that margin, and their intervals are widened a good deal in any case.
SPARSE_RUNS, SPARSE_MARGIN, SMALL_NUGGET = 16, 0.5, 1e-8
# A warp needs this many runs, in all and for each input that it moves. Laplace's method counts a little against it.
WARP_RUNS, WARP_RUNS_AN_INPUT, MOST_WARPED, WARP_MARGIN = 20, 4, 12, 2.0
# Each parameter of a warp that the runs have set flatters their held-out errors as much as this many terms.
WARP_FLATTERY = 2.25
# The Gaussian family is too sure of itself away from few runs, as if it had learnt this many more.
SMOOTH_FLATTERY = 6


class Learnt(NamedTuple):
    """A kernel, its held-out error, and `learnt` as in `Process`."""

    kernel: Kernel
    error: float
    learnt: float


def by_likelihood(x: Floats, basis: Floats, y: Floats, inputs: Ints, may_warp: bool = False) -> Learnt:
    """Of the Matérn 5/2 and Gaussian families, the one with the better evidence; and likewise with a warp or none."""

    def search(family: str, nugget: float = FIRST_NUGGET) -> Search:
        template = replace(untrained(family, x.shape[1], inputs), nugget=nugget)
        return Search(Restricted.of(template, x, basis, y), inputs[:0])

    rough = search("matern52")
    if rough.posterior.is_exact:
        return Learnt(rough.template, 0.0, len(inputs))
    best, runs = rough.mode(), len(rough.posterior.rest)
    if runs < SPARSE_RUNS or _error(best) < SMOOTH_BELOW * y.std():
        # It has a second mode, in which a nugget excuses the wrong scales. Enough runs show which to start near.
        smooth = search("gaussian", FIRST_NUGGET if runs < SPARSE_RUNS else max(best.nugget, SMALL_NUGGET)).mode()
        if runs < SPARSE_RUNS:
            exact = smooth.search.best(np.append(best.own[:-1], np.log(SMALL_NUGGET)))
            smooth = min(smooth, exact, key=lambda state: state.surprise)
        margin = SPARSE_MARGIN if runs < SPARSE_RUNS else SMOOTH_MARGIN + SMOOTH_MARGIN_A_RUN * runs
        best = smooth if smooth.surprise < best.surprise - margin else best
    extra = SMOOTH_FLATTERY * (best.search is not rough)
    if may_warp and runs >= max(WARP_RUNS, WARP_RUNS_AN_INPUT * min(len(inputs), MOST_WARPED)):
        warped = Search(best.search.posterior, np.sort(np.argsort(-best.weights)[:MOST_WARPED])).best(best.position)
        if warped.surprise < best.surprise + WARP_MARGIN:
            return Learnt(warped.kernel, _error(warped), WARP_FLATTERY * warped.learnt + extra)
    return Learnt(best.kernel, _error(best), len(inputs) + extra)


def _error(state: State) -> float:
    return state.solved.error if state.solved else np.inf


def by_variogram(x: Floats, basis: Floats, y: Floats, inputs: Ints) -> Kernel:
    """The paper's `exp(-θ‖x - x'‖²)` and nugget share `κ`, by Cressie's weighted least squares."""
    rows = evenly(len(y), 1500)
    rest = residuals(basis, y)[rows]
    distance = pdist(x[np.ix_(rows, inputs)]) if len(inputs) else np.zeros(len(rows) * (len(rows) - 1) // 2)
    halves = pdist(rest[:, None], "sqeuclidean") / (2 * max(rest.var(), RESOLUTION**2))
    # Long lags join opposite edges of the space, where the trend's misfit rules.
    reach = max(np.median(distance), 1e-9)
    near = distance <= reach
    bins = (distance[near] / reach * (VARIOGRAM_BINS - 1e-9)).astype(int)
    pairs = np.bincount(bins)
    lag, empirical = (np.bincount(bins, part[near])[pairs > 0] / pairs[pairs > 0] for part in (distance, halves))

    def misfit(parameters: Floats) -> Floats:
        log_theta, share, sill = parameters
        model = sill * (1 - (1 - share) * np.exp(-np.exp(log_theta) * (lag / reach) ** 2))
        return np.sqrt(pairs[pairs > 0]) * (empirical / model - 1)

    fits = [least_squares(misfit, [start, 0.1, 1], bounds=([-2, 1e-4, 0.1], [7, 0.99, 10])) for start in (1, 4)]
    log_theta, share, _ = min(fits, key=lambda fit: fit.cost).x
    weights = np.zeros(x.shape[1])
    weights[inputs] = np.sqrt(2 * np.exp(log_theta)) / reach
    return Kernel("gaussian", weights, float(share / (1 - share)))
