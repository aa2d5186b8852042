"""The few patterns that a field's runs are made of (its SVD), and what they leave of runs that they never saw."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from finecast.arrays import Floats, evenly
from finecast.emulation.learning import FOLDS

MOST_PATTERNS, COARSE_PATTERNS, MOST_RUNS = 30, 60, 400
# The coarse runs count as no more than this many for each fine one, or the difference between them would not show.
COARSE_WEIGHT, LEAST_COARSE_WEIGHT = 4, 20
# Patterns are dropped if all together they remove less than this share of what is left, or of the whole.
WORTH_KEEPING, NOTHING_LEFT = 0.05, 1e-10


@dataclass(frozen=True, eq=False)
class Patterns:
    """Orthonormal `directions[pattern, cell]`, about each level's own `centres`. Runs have NaN for missing cells.

    `folds` holds the centre and directions without each fold of the `fine` runs.
    """

    centres: Floats
    directions: Floats
    fine: Floats
    folds: list[tuple[Floats, Floats]]

    @classmethod
    def learn(cls, coarse: Floats, fine: Floats) -> Self:
        """The levels share their patterns, so that a score means the same in both."""
        coarse_centre, summary = _centre(coarse, _centre(fine, np.zeros(fine.shape[1]))), coarse[:0]
        if len(coarse):
            rows = _centred(coarse[evenly(len(coarse), MOST_RUNS)], coarse_centre)
            weight = min(len(coarse), max(COARSE_WEIGHT * len(fine), LEAST_COARSE_WEIGHT))
            summary = _principal(rows, COARSE_PATTERNS) * np.sqrt(weight / len(rows))

        def learnt(runs: Floats, most: int) -> tuple[Floats, Floats]:
            centre = _centre(runs, coarse_centre)
            found = _principal(np.vstack([_centred(runs[evenly(len(runs), MOST_RUNS)], centre), summary]), most)
            return centre, found / np.linalg.norm(found, axis=1, keepdims=True)

        centre, directions = learnt(fine, MOST_PATTERNS)
        folds = [learnt(fine[np.arange(len(fine)) % FOLDS != k], len(directions)) for k in range(min(FOLDS, len(fine)))]
        whole = cls(np.array([coarse_centre, centre]), directions, fine, folds)
        left = whole.left_by_rank()
        enough = left <= (1 + WORTH_KEEPING) * left[-1] + NOTHING_LEFT * left[0]
        return cls(whole.centres, directions[: max(int(enough.argmax()), 1) if len(fine) > 2 else None], fine, folds)

    def scores(self, runs: Floats, level: int) -> Floats:
        """`(run, pattern)`; NaN for a run that lacks half its cells."""
        return _scores(runs - self.centres[level], self.directions)

    def left_over(self, rank: int) -> Floats:
        """`(fine run, cell)`: what so many patterns leave of each run, when they are learnt without it."""
        found = np.empty(self.fine.shape)
        for k, (centre, directions) in enumerate(self.folds):
            rows = self.fine[k::FOLDS] - centre
            found[k::FOLDS] = rows - _scores(rows, directions[:rank]) @ directions[:rank]
        return found

    def left_by_rank(self) -> Floats:
        """The mean sum of squares of `left_over`, for each rank from zero up."""
        taken, total = np.zeros(len(self.directions) + 1), 0.0
        for k, (centre, directions) in enumerate(self.folds):
            rows, own = _centred(self.fine[k::FOLDS], centre), directions[: len(self.directions)]
            taken[1 : len(own) + 1] += ((rows @ own.T) ** 2).sum(axis=0)
            total += float((rows**2).sum())
        return np.maximum(total - np.cumsum(taken), 0) / max(len(self.fine), 1)


def _centre(runs: Floats, otherwise: Floats) -> Floats:
    counts = np.isfinite(runs).sum(axis=0)
    return np.where(counts > 0, np.nansum(runs, axis=0) / np.maximum(counts, 1), otherwise)


def _centred(runs: Floats, centre: Floats) -> Floats:
    return np.nan_to_num(runs - centre)


def _principal(rows: Floats, most: int) -> Floats:
    """Right singular vectors times their values. There are far fewer rows than cells, so their products are enough."""
    squares, mixtures = np.linalg.eigh(rows @ rows.T)
    kept = np.flatnonzero(squares > NOTHING_LEFT * squares.max(initial=0))[::-1][:most]
    # A fixed sign keeps a change of units from sending the fit down another path.
    mixtures = mixtures[:, kept] * np.sign(np.cos(np.arange(len(rows))) @ mixtures[:, kept] + 1e-300)
    return mixtures.T @ rows


def _scores(centred: Floats, directions: Floats) -> Floats:
    scores, seen = centred @ directions.T, np.isfinite(centred)
    for i in np.flatnonzero(~seen.all(axis=1) & (seen.mean(axis=1) > 0.5)):
        scores[i] = np.linalg.lstsq(directions[:, seen[i]].T, centred[i, seen[i]], rcond=0.1)[0]
    return scores
