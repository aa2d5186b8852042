"""A `Part` for fields: each cell is a sum of patterns, whose scores another fit emulates, and what they leave."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from finecast.arrays import Floats, Ints, chunks, evenly
from finecast.data.pairing import first_at_place, same_place
from finecast.data.runs import separate_repeats
from finecast.emulation.joint import Noise
from finecast.emulation.tails import Tail
from finecast.fitting.link.conditioning import Moments
from finecast.fitting.parts import Drawn

if TYPE_CHECKING:
    from finecast.fitting.fit import Fit

CELLS_AT_ONCE, MOST_DRAWN_RUNS = 2000, 200
# Noise and remainder are both estimates, so this share of their sum is never put down to noise.
LEAST_KEPT = 0.1


@dataclass(frozen=True, eq=False)
class Block:
    """One field, or one scalar. Its `columns` of the fit are `loadings` times the core's `scores`, in standard units.

    Attributes
    ----------
    encoder, offset : from the coarse simulator's cells to its scores.
    left_over : `(fine run, cell)`, what patterns that never saw a run leave of it.
    variance : what that adds to each cell.
    """

    name: str
    columns: Ints
    scores: Ints
    loadings: Floats
    encoder: Floats
    offset: Floats
    left_over: Floats
    variance: Floats

    @property
    def trust(self) -> float:
        """The weight of the scores' estimated correlation. From few runs, it has errors cancel at some cells."""
        return len(self.left_over) / (len(self.left_over) + len(self.scores) - 1 + 1e-9)

    def loosened(self, errors: Floats, rng: np.random.Generator) -> Floats:
        """Drawn errors `(score, draw, point)` with that much correlation: the other draws get random signs."""
        signs = rng.choice([-1, 1], errors.shape[:2])
        return errors * np.where(rng.random(errors.shape[1]) < self.trust, 1, signs)[..., None]

    def variances(self, cells: Ints, sd: Floats, correlation: Floats) -> Floats:
        """`(cell, point)`, from the scores' sds `(point, score)`."""
        i, k = np.triu_indices(len(self.scores))
        loadings, weights = (
            self.loadings[cells],
            correlation[self.scores[i], self.scores[k]] * np.where(i == k, 1, 2 * self.trust),
        )
        of_scores = (loadings[:, i] * loadings[:, k] * weights) @ (sd[:, i] * sd[:, k]).T
        return np.maximum(of_scores, 0) + self.variance[cells, None]

    def remainders(self, cells: Ints) -> Floats:
        """`(cell, source)`: a root of the covariance of what the patterns leave, from the runs' own remainders."""
        rows = np.nan_to_num(self.left_over[evenly(len(self.left_over), MOST_DRAWN_RUNS)][:, cells]).T
        sizes, sd = np.linalg.norm(rows, axis=1), np.sqrt(self.variance[cells])
        return np.column_stack([rows, sizes == 0]) * (sd / np.where(sizes > 0, sizes, 1))[:, None]


@dataclass(frozen=True, eq=False)
class Reduced:
    """Emulates every output of a fit through the `core`. `x` and `y` are the fine runs."""

    core: Fit
    blocks: tuple[Block, ...]
    x: Floats
    y: Floats
    tail: Tail

    @property
    def columns(self) -> Ints:
        return np.arange(self.y.shape[1])

    @property
    def fields(self) -> list[Block]:
        return [block for block in self.blocks if len(block.columns) > 1]

    @property
    def width(self) -> int:
        return 3 * CELLS_AT_ONCE + self.core.width

    def without_noise(self) -> Reduced:
        """What the patterns leave has noise of its own, which its repeats show."""
        blocks = []
        for block in self.blocks:
            noise = separate_repeats(self.x, block.left_over)[0]
            blocks.append(replace(block, variance=np.maximum(block.variance - noise, LEAST_KEPT * block.variance)))
        return replace(self, core=self.core.without_noise(), blocks=tuple(blocks))

    @cached_property
    def _plain(self) -> Fit:
        return self.core.without_tails()

    @cached_property
    def _correlation(self) -> Floats:
        return self.core.error_correlation()

    @cached_property
    def owners(self) -> Ints:
        """`(2, column)`: the number of its block, and its place there."""
        found = np.empty((2, len(self.columns)), dtype=np.int64)
        for number, block in enumerate(self.blocks):
            found[0, block.columns], found[1, block.columns] = number, np.arange(len(block.columns))
        return found

    def scores_of(self, columns: Ints) -> Ints:
        """The core's outputs that these rest on."""
        return np.concatenate([self.blocks[number].scores for number in np.unique(self.owners[0, columns])])

    def _pieces(self, chosen: Ints) -> Iterator[tuple[Block, Ints, Ints]]:
        """Each block that has some of the chosen columns: their places in it, and among the chosen."""
        numbers, cells = self.owners[:, chosen]
        for number in np.unique(numbers):
            yield self.blocks[number], cells[numbers == number], np.flatnonzero(numbers == number)

    def _known(self, coarse: Floats) -> Floats:
        known, rows = (
            np.full((len(coarse), len(self.core.outputs)), np.nan),
            np.flatnonzero(np.isfinite(coarse).any(axis=1)),
        )
        for block in self.blocks:
            known[np.ix_(rows, block.scores)] = coarse[np.ix_(rows, block.columns)] @ block.encoder + block.offset
        return known

    def _core_moments(self, x: Floats, known: Floats, chosen: Ints) -> Floats:
        found, scores = np.zeros((2, len(x), len(self.core.outputs))), self.scores_of(chosen)
        found[:, :, scores] = self._plain.moments(x, scores, known)
        return found

    def _spread(self, mean: Floats, sd: Floats, chosen: Ints) -> Floats:
        """`(2, chosen, point)`: the cells' means and variances, from the core's moments."""
        found = np.empty((2, len(chosen), len(mean)))
        for block, cells, slots in self._pieces(chosen):
            found[0, slots] = block.loadings[cells] @ mean[:, block.scores].T
            found[1, slots] = block.variances(cells, sd[:, block.scores], self._correlation)
        return found

    def _runs_at(self, x: Floats, chosen: Ints) -> tuple[Ints, Floats]:
        """The rows of `x` that are fine runs, and the values there. A run that was repeated is noisy."""
        rows, runs = same_place(x, self.x[self._unrepeated])
        return rows, self.y[np.ix_(self._unrepeated[runs], chosen)].T

    @cached_property
    def _unrepeated(self) -> Ints:
        place = first_at_place(self.x)
        return np.flatnonzero(np.bincount(place)[place] == 1)

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Moments]:
        core, (rows, actual) = self._core_moments(x, self._known(coarse), chosen), self._runs_at(x, chosen)
        for piece in chunks(len(chosen), CELLS_AT_ONCE):
            found, own = self._spread(core[0], core[1], chosen[piece]), actual[piece]
            found[:, :, rows] = np.where(np.isnan(own), found[:, :, rows], [own, 0 * own])
            yield from map(Moments, *found[:, :, None], strict=True)

    def held_out(self) -> Iterator[Moments]:
        """A run's own patterns would flatter it, so its error is that of its scores, plus what is `left_over`."""
        errors, sd = np.full((2, len(self.x), len(self.core.outputs)), np.nan)
        for _, j, predictive in self._plain.held_out():
            errors[:, j], sd[:, j] = predictive.standard_moments()
        errors -= self.core.output_map.encode(self.core.fine_runs.values)
        for piece in chunks(len(self.columns), CELLS_AT_ONCE):
            found = self._spread(errors, sd, self.columns[piece])
            for block, cells, slots in self._pieces(self.columns[piece]):
                found[0, slots] += (self.y[:, block.columns[cells]] - block.left_over[:, cells]).T
            yield from map(Moments, *found[:, :, None], strict=True)

    def draw(self, x: Floats, coarse: Floats, chosen: Ints, noise: Noise) -> Drawn:
        known, scores, everything = self._known(coarse), self.scores_of(chosen), slice(None)
        mean, drawn = self._core_moments(x, known, chosen)[0].T[:, None], np.zeros((len(known.T), noise.draws, len(x)))
        drawn[scores] = self._plain.drawn(x, known, scores, noise)(everything, everything) - mean[scores]
        stretches, pieces = self.tail.stretches(noise.draws, noise.shared)[:, None], []
        # The sources are the runs, which all the fields share.
        remainders = np.empty((len(chosen), min(len(self.x), MOST_DRAWN_RUNS) + 1))
        for block, cells, slots in self._pieces(chosen):
            own = mean[block.scores] + stretches * block.loosened(drawn[block.scores], noise.shared)
            remainders[slots] = block.remainders(cells)
            pieces.append((slots, block.loadings[cells], own))
        if len(remainders) < remainders.shape[1]:
            remainders = np.linalg.qr(remainders.T, mode="r").T

        def some(draws: slice, points: slice) -> Floats:
            shape = len(stretches[draws]), len(x[points])
            white = noise.unshared(remainders.shape[1], *shape) * stretches[draws]
            left_over, found = np.tensordot(remainders, white, axes=1), np.empty((len(chosen), *shape))
            for slots, loadings, own in pieces:
                found[slots] = np.tensordot(loadings, own[:, draws, points], axes=1)
            found += left_over
            rows, actual = self._runs_at(x[points], chosen)
            found[:, :, rows] = np.where(np.isnan(actual)[:, None], found[:, :, rows], actual[:, None])
            return found

        return some
