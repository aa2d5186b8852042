"""Giving every run of every level to a regime."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from finecast.arrays import Bools, Floats, Ints
from finecast.data.pairing import first_at_place, twins
from finecast.emulation.regimes.boundary import Boundary
from finecast.emulation.regimes.division import Division, log_odds
from finecast.fitting.preparation import Level
from finecast.fitting.regimes.finding import Finding

JUDGING_OUTPUTS, SORTED_TOGETHER = 6, 40
DIFFERENCE_SDS, USUAL_DIFFERENCE_SD = np.geomspace(0.003, 1, 8), 0.1


def sorted_runs(levels: list[Level], finding: Finding, inputs: Ints) -> tuple[Boundary, list[Bools]]:
    """The boundary, and the sides of each level's runs, from the fine one down to the lowest that jumps."""
    division, (coarse, *middle, fine) = finding.division, levels
    if not finding.in_coarse:
        boundary = Boundary.learn(division.x[:, : fine.x.shape[1]], division.sides, inputs)
        return replace(boundary, moved=~boundary.moved), [_sides(fine.x, division, boundary)]
    boundary = division.boundary.expecting_shift()
    sides = [
        *(_fine_sides(own, finding, boundary) for own in (fine, *middle[::-1])),
        _sides(coarse.x, division, boundary),
    ]
    if len(distinct := np.unique(first_at_place(fine.x))):
        boundary = boundary.with_moved(fine.x[distinct], sides[0][distinct])
    return boundary, sides


def _sides(x: Floats, known: Division, boundary: Boundary) -> Bools:
    """A run that lacks the output that showed the jump goes by its place."""
    run = twins(x, known.x[:, : x.shape[1]])
    return np.where(run >= 0, known.sides[run], boundary.level(x) > 0)


def _fine_sides(fine: Level, finding: Finding, boundary: Boundary) -> Bools:
    """The regimes whose coarse emulators, rescaled and shifted, best give the fine runs' values."""
    if not len(fine.x):
        return np.zeros(0, dtype=bool)
    judges = list(finding.pairs.items())[:JUDGING_OUTPUTS]
    moments = np.array([[own.evaluate(fine.x)[:2] for own in pair.processes] for _, pair in judges])
    odds, y = log_odds(boundary.chances(fine.x, moved=True)), fine.y[:, [j for j, _ in judges]].T
    sides, found = odds > 0, np.zeros(len(odds), dtype=bool)
    for rows in np.array_split(np.arange(len(odds)), -(-len(odds) // SORTED_TOGETHER)):

        def score(tried: Bools, rows: Ints = rows) -> float:
            chosen = np.where(tried, moments[:, 1][..., rows], moments[:, 0][..., rows])
            return odds[rows] @ tried + sum(map(_log_evidence, y[:, rows], chosen, strict=True)) / np.sqrt(len(judges))

        best = sides[rows]
        while True:
            options = [best, *(best ^ flip for flip in np.eye(len(rows), dtype=bool))]
            if not (choice := int(np.argmax([score(each) for each in options]))):
                break
            best = options[choice]
        found[rows] = best
    return found


def _log_evidence(y: Floats, moments: Floats) -> float:
    """Of `y = a + b f0 + e`, with vague `a`, `b` near 1, and the sd of `e` unknown."""
    (mean, variance), y = moments[:, np.isfinite(y)], y[np.isfinite(y)]
    basis, noise = np.column_stack([3 * np.ones(len(y)), mean / 2]), DIFFERENCE_SDS[:, None] ** 2 + variance
    inner, along = np.eye(2) + (basis.T / noise[:, None]) @ basis, ((y - mean) / noise) @ basis
    distance = ((y - mean) ** 2 / noise).sum(axis=1) - np.vecdot(
        along, np.linalg.solve(inner, along[..., None])[..., 0]
    )
    prior = np.log(DIFFERENCE_SDS / USUAL_DIFFERENCE_SD) ** 2 / 4
    return float(logsumexp(-(distance + np.log(noise).sum(axis=1) + np.linalg.slogdet(inner)[1] + prior) / 2))
