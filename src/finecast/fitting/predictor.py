"""From the parts of a fit to distributions and joint draws, in standard units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from finecast.arrays import Floats, Ints, chunks, single_threaded_blas
from finecast.data.outputs import OutputMap
from finecast.data.pairing import first_at_place
from finecast.data.runs import Runs
from finecast.emulation.joint import MAX_ANCHORS, Noise, anchors_first
from finecast.emulation.predictive import Predictive
from finecast.emulation.tails import Tail
from finecast.fitting.link.conditioning import Moments
from finecast.fitting.parts import Drawn, Mixture, Part
from finecast.fitting.points import Points
from finecast.messages import DataError, require_known
from finecast.progress import progress, track

# Points are taken in chunks of about this many numbers, so memory is the result and a bounded work space.
WORK_SPACE = 6_000_000
# A chunk costs each output a fixed amount, and a lean process a whole factorisation, so wide fits get more room.
WORTH_A_CHUNK, MOST_WORK_SPACE = 2048, 80_000_000
# Each chunk of draws repeats the work at the anchors, so theirs are larger.
DRAWING_SPACE = 40_000_000


class Predictor(ABC):
    """An output is predicted by the last of the `parts` that has it. One that none has is constant."""

    output_map: OutputMap
    fine_runs: Runs

    @property
    @abstractmethod
    def parts(self) -> list[Part]: ...

    @property
    @abstractmethod
    def method(self) -> str: ...

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.output_map.names

    def columns(self, outputs: str | Iterable[str] | None) -> Ints:
        """The numbers of some outputs, by default all."""
        names = self.outputs if outputs is None else self.output_map.expanded(outputs)
        number = pd.Index(self.outputs, dtype=object)
        require_known("output", names, number)
        if not names:
            raise DataError("outputs= must name at least one output.")
        return number.get_indexer(list(names))

    def tail(self, output: int) -> Tail:
        return next((part.tail for part, _, _ in self._shares(np.array([output]))), Tail())

    @property
    def width(self) -> int:
        """The working space that one point takes, in numbers."""
        return max([len(self.outputs), *(part.width for part in self.parts)])

    def _shares(self, columns: Ints) -> Iterator[tuple[Part, Ints, Ints]]:
        """Each part that predicts some of these outputs: their positions among its own, and among these."""
        for number, part in enumerate(self.parts, 1):
            replaced = np.concatenate([columns[:0], *(later.columns for later in self.parts[number:])])
            slots = np.flatnonzero(np.isin(columns, part.columns) & ~np.isin(columns, replaced))
            if len(slots):
                yield part, np.searchsorted(part.columns, columns[slots]), slots

    def moments(self, x: Floats, columns: Ints, coarse: Floats | None = None) -> tuple[Floats, Floats]:
        """The standard mean and sd `(point, column)` of some distinct outputs at scaled points."""
        result, slot = np.empty((2, len(x), len(columns))), {j: i for i, j in enumerate(columns.tolist())}
        for rows, j, predictive in self.predictives(Points.scaled(x, len(self.outputs), coarse), columns):
            result[:, rows, slot[j]] = predictive.standard_moments()
        return result[0], result[1]

    def centres(self, x: Floats, columns: Ints) -> Floats:
        """The standard means of `moments`, in the outputs' own units."""
        standard = self.moments(x, columns)[0]
        for i, j in enumerate(columns.tolist()):
            standard[:, i] = self.output_map.decode(standard[:, i], j)
        return standard

    def predictives(self, at: Points, columns: Ints | None = None) -> Iterator[tuple[slice, int, Predictive]]:
        """The distribution of each output, or of some distinct ones, a chunk of points at a time."""
        columns = np.arange(len(self.outputs)) if columns is None else columns
        size = max(WORK_SPACE // self.width, min(MOST_WORK_SPACE // self.width, WORTH_A_CHUNK), 16)
        with progress("Predicting", len(at)) as report, single_threaded_blas():
            for rows in chunks(len(at), size):
                for j, predictive in self.at_once(at.x[rows], at.coarse(rows), columns):
                    yield rows, j, predictive
                report(rows.stop)

    def at_once(self, x: Floats, coarse: Floats, columns: Ints) -> Iterator[tuple[int, Predictive]]:
        return self._distributions(partial(_predicted, x, coarse), columns, len(x))

    def held_out(self, columns: Ints | None = None) -> Iterator[tuple[slice, int, Predictive]]:
        """The distribution of each fine run given the others, as `predictives` gives it. `columns` are in order."""
        columns = np.arange(len(self.outputs)) if columns is None else columns
        return ((slice(None), *pair) for pair in self._distributions(_held_out, columns, len(self.fine_runs)))

    def held_out_errors(self) -> Floats:
        """`(fine run, output)`: each run's error given the others, over its Gaussian sd."""
        errors = self.output_map.encode(self.fine_runs.values)
        for _, j, predictive in self.held_out():
            mean, sd = replace(predictive, second_order=True).standard_moments()
            errors[:, j] = (errors[:, j] - mean) / sd if self.output_map.scale[j] else np.nan
        return errors

    def _distributions(
        self, moments: Callable[[Part, Ints], Iterator[Moments | Mixture]], columns: Ints, points: int
    ) -> Iterator[tuple[int, Predictive]]:
        second_order, constant = self.method != "full_bayes", set(columns.tolist())
        for part, chosen, slots in self._shares(columns):
            for j, (mean, variance, *weights) in zip(columns[slots].tolist(), moments(part, chosen), strict=True):
                constant.remove(j)
                yield j, Predictive(mean, variance, part.tail, self.output_map, j, second_order, *weights)
        nothing = np.zeros((1, points))
        for j in sorted(constant):
            yield j, Predictive(nothing, nothing, Tail(), self.output_map, j, second_order)

    def functions(self, at: Points, columns: Ints, draws: int, seed: int) -> Iterator[tuple[Ints, Floats]]:
        """Rows of the points, and whole functions' standard values there `(column, draw, row)`, a chunk at a time."""
        place = first_at_place(at.x)
        distinct = np.unique(place)
        anchors, others = np.split(distinct[anchors_first(at.x[distinct])], [MAX_ANCHORS])
        width = 4 * draws * len(columns) + self.width
        pieces = list(chunks(max(len(others), len(at) > 0), max(DRAWING_SPACE // width, 2 * MAX_ANCHORS)))
        for number, piece in enumerate(track(pieces, "Drawing functions", len(pieces))):
            rows = np.append(anchors, others[piece])
            noise = Noise(draws, len(anchors), np.random.default_rng(seed), np.random.default_rng([seed, number + 1]))
            with single_threaded_blas():
                values = self.drawn(at.x[rows], at.coarse(rows), columns, noise)(slice(None), slice(None))
            slot = np.full(len(at), -1)
            slot[rows] = np.where((number > 0) & (np.arange(len(rows)) < len(anchors)), -1, np.arange(len(rows)))
            served = np.flatnonzero(slot[place] >= 0)
            yield served, values[:, :, slot[place[served]]]

    def drawn(self, x: Floats, coarse: Floats, columns: Ints, noise: Noise) -> Drawn:
        """As a part's `draw`, for any distinct outputs."""
        each = [
            (slots, part.draw(x, coarse[:, part.columns], own, noise)) for part, own, slots in self._shares(columns)
        ]

        def some(draws: slice, points: slice) -> Floats:
            if len(each) == 1 and len(each[0][0]) == len(columns):
                return each[0][1](draws, points)
            values = np.zeros((len(columns), len(range(noise.draws)[draws]), len(x[points])))
            for slots, drawn in each:
                values[slots] = drawn(draws, points)
            return values

        return some


def _predicted(x: Floats, coarse: Floats, part: Part, chosen: Ints) -> Iterator[Moments | Mixture]:
    return part.predict(x, coarse[:, part.columns], chosen)


def _held_out(part: Part, chosen: Ints) -> Iterator[Moments | Mixture]:
    return compress(part.held_out(), np.isin(np.arange(len(part.columns)), chosen))
