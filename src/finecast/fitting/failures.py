"""Where runs fail, if they do so in some places more than in others."""

from functools import partial

import numpy as np
from scipy.special import entr

from finecast.arrays import Bools, Floats, digest, single_threaded_blas
from finecast.data.batches import FAILED, OK
from finecast.data.pairing import first_at_place
from finecast.data.region import Region
from finecast.data.study import Study
from finecast.emulation.regimes.boundary import Boundary
from finecast.fitting.assembly import memory_of
from finecast.messages import listed

LEAST_RUNS, MOST_RUNS, VOLUME_POINTS = 4, 5000, 1024
# Failures cluster if their places predict them with this share of the log loss of knowing only their rate.
MOST_LOSS = 0.75
RISKY = 0.25


def failure_regions(study: Study) -> tuple[tuple[Boundary, ...], list[str]]:
    """A boundary for each level whose failures cluster, and a sentence on each."""
    found, notes = [], []
    for level in study.levels:
        if not any((batch.about["status"] == FAILED).any() for batch in study.ledger.at(level)):
            continue
        points, about = study.ledger.log(level)
        ended = about["status"].isin([OK, FAILED]).to_numpy()
        x, ok = study.inputs.encode(points[ended]), about["status"].to_numpy()[ended] == OK
        # A point that failed and later ran is no failure.
        place = first_at_place(x)
        distinct = np.unique(place)
        x, failed = x[distinct], np.bincount(place, ok)[distinct] == 0
        if boundary := memory_of(study, "failures").recall(digest(x, failed), partial(_clustered, x, failed)):
            found.append(boundary)
            relevance, spread = (
                boundary.kernel.relevance,
                Region(study.inputs).fill(VOLUME_POINTS, np.random.default_rng(0)),
            )
            names = [
                study.inputs.varying_names[i] for i in np.argsort(-relevance) if relevance[i] > relevance.max() / 3
            ]
            notes.append(
                f"{failed.sum()} of {len(x)} {level} points failed, and they cluster, mostly by {listed(names, 4)}. "
                f"Designs avoid that region, {risky((boundary,), spread).mean():.0%} of the inputs' distribution. "
                "Predictions there rest on no run, and matches and forecasts include it."
            )
    return tuple(found), notes


def _clustered(x: Floats, failed: Bools) -> Boundary | None:
    if min(failed.sum(), (~failed).sum()) < LEAST_RUNS:
        return None
    rows = np.random.default_rng(0).permutation(len(x))[:MOST_RUNS]
    x, failed = x[rows], failed[rows]
    with single_threaded_blas():
        boundary = Boundary.learn(x, failed, np.arange(x.shape[1]))
        chances = boundary.left_out_chances(x)
    loss = -np.log(np.where(failed, chances, 1 - chances).clip(1e-3)).mean()
    return boundary if loss < MOST_LOSS * (entr(failed.mean()) + entr(1 - failed.mean())) else None


def risky(boundaries: tuple[Boundary, ...], x: Floats) -> Bools:
    return np.any([boundary.chances(x) > RISKY for boundary in boundaries], axis=0)
