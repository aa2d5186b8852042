"""Many outputs of one level at once, behind the interface that the link builds on."""

import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from finecast.arrays import Bools, Floats, Ints, digest, evenly
from finecast.data.runs import separate_repeats
from finecast.emulation.kernels import AnyKernel
from finecast.emulation.learning import Form, Lesson, learn
from finecast.emulation.process import MAX_PROCESS_RUNS, Process
from finecast.emulation.sharing import map_outputs, shared_out
from finecast.emulation.trends import CoefficientPrior, Trend
from finecast.progress import track

KEPT_FACTOR_BYTES = 2**31


class Evaluation(NamedTuple):
    """`mean` and `variance` over `(point, output)`; `gradient` over `(point, output, input)`."""

    mean: Floats
    variance: Floats
    gradient: Floats


class Single(Protocol):
    """One output of an emulator, at the runs that have a value of it."""

    @property
    def y(self) -> Floats: ...

    @property
    def kernel(self) -> AnyKernel:
        """The correlation of what the emulator does not know."""

    @property
    def nugget_variance(self) -> float: ...

    def held_out(self) -> tuple[Floats, Floats]: ...

    def expect(self, x: Floats) -> tuple[Floats, Floats]: ...


class Emulator(Protocol):
    """Any predictor of standardised outputs, at scaled inputs, that has an honest variance."""

    @property
    def x(self) -> Floats:
        """The runs' inputs `(run, input)`."""

    @property
    def y(self) -> Floats:
        """The runs' outputs `(run, output)`, NaN where missing."""

    @property
    def typical(self) -> tuple[Floats, Floats]:
        """As many points as it knows, and the outputs there."""

    @property
    def width(self) -> int:
        """The working space that evaluating one point takes, in numbers."""

    def single(self, output: int) -> Single: ...

    def kernel(self, output: int) -> AnyKernel: ...

    def without_noise(self, outputs: Bools) -> Self:
        """Of the simulator's mean, for those of these outputs whose repeats differ."""

    def evaluate(self, x: Floats) -> Evaluation: ...

    def expect(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean and the gradient of `evaluate`, without the cost of the variance."""

    def covariance(self, output: int, a: Floats, b: Floats, sds: tuple[Floats, Floats]) -> Floats:
        """Between one output's errors at two sets of points, where `evaluate` gave these sds."""

    def held_out(self) -> tuple[Floats, Floats]:
        """The mean and variance `(run, output)` of each run without its own value; NaN if there is none."""


@dataclass(frozen=True)
class Column:
    """A `Single` of an emulator whose outputs are all computed together."""

    whole: Emulator
    output: int

    @property
    def kernel(self) -> AnyKernel:
        return self.whole.kernel(self.output)

    @property
    def nugget_variance(self) -> float:
        return np.nan

    @property
    def y(self) -> Floats:
        return self._present(self.whole.y)

    def held_out(self) -> tuple[Floats, Floats]:
        mean, variance = self.whole.held_out()
        return self._present(mean), self._present(variance)

    def expect(self, x: Floats) -> tuple[Floats, Floats]:
        mean, gradient = self.whole.expect(x)
        return mean[:, self.output], gradient[:, self.output]

    def _present(self, table: Floats) -> Floats:
        return table[np.isfinite(self.whole.y[:, self.output]), self.output]


@dataclass(frozen=True, eq=False)
class Processes:
    """An `Emulator` with one process per output. `rows[j]` are the runs that output `j` rests on."""

    x: Floats
    y: Floats
    processes: tuple[Process, ...]
    rows: tuple[Ints, ...]

    @property
    def typical(self) -> tuple[Floats, Floats]:
        return self.x, self.y

    @property
    def width(self) -> int:
        return 2 * min(len(self.x), MAX_PROCESS_RUNS) + self.y.shape[1] * (self.x.shape[1] + 2) // 2 + 100

    def evaluate(self, x: Floats) -> Evaluation:
        results = map_outputs(lambda process: process.evaluate(x), self.processes, min(len(self.x), len(x)))
        return Evaluation(*(np.stack(part, axis=1) for part in zip(*results, strict=True)))

    def expect(self, x: Floats) -> tuple[Floats, Floats]:
        results = map_outputs(lambda process: process.expect(x), self.processes, min(len(self.x), len(x)))
        mean, gradient = (np.stack(part, axis=1) for part in zip(*results, strict=True))
        return mean, gradient

    def single(self, output: int) -> Process:
        return self.processes[output]

    def kernel(self, output: int) -> AnyKernel:
        return self.processes[output].kernel

    def without_noise(self, outputs: Bools) -> Self:
        pairs = zip(self.processes, separate_repeats(self.x, self.y)[0] * outputs, strict=True)
        return replace(self, processes=tuple(own.without_noise(noise) if noise else own for own, noise in pairs))

    def covariance(self, output: int, a: Floats, b: Floats, sds: tuple[Floats, Floats]) -> Floats:
        return self.processes[output].covariance(a, b)

    def held_out(self) -> tuple[Floats, Floats]:
        mean, variance = np.full((2, *self.y.shape), np.nan)
        for j, (process, rows) in enumerate(zip(self.processes, self.rows, strict=True)):
            mean[rows, j], variance[rows, j] = process.held_out()
        return mean, variance


@dataclass
class Memory:
    """What has been learnt from a study's runs, so that the next fit need not learn it again."""

    learnt: MutableMapping[str, Any] = field(default_factory=dict)
    processes: MutableMapping[str, Process] = field(default_factory=dict)
    seconds: float = 0.0

    def recall[T](self, key: str, learn: Callable[[], T]) -> T:
        if key not in self.learnt:
            with self._timed():
                self.learnt[key] = learn()
        return self.learnt[key]

    def learn(self, tasks: Mapping[str, partial], label: str, runs: int) -> None:
        """Do the tasks whose keys are new."""
        new = {key: task for key, task in tasks.items() if key not in self.learnt}
        with self._timed():
            self.learnt.update(zip(new, track(shared_out(list(new.values()), runs), label, len(new)), strict=True))

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = self.seconds - time.perf_counter()
        yield
        self.seconds = start + time.perf_counter()


def emulate(
    x: Floats, y: Floats, forms: Sequence[Form], learning: int, memory: Memory, label: str
) -> tuple[Processes, tuple[Trend, ...]]:
    """Learn each output's terms and kernel from the first `learning` runs, and condition on them all."""
    noise, y = separate_repeats(x, y)
    lean = y.shape[1] * min(len(x), MAX_PROCESS_RUNS) ** 2 * 8 > KEPT_FACTOR_BYTES
    x_key, learning_key = digest(x), digest(x[:learning])
    used: dict[str, Process] = {}
    keys = [digest(learning_key, y[:learning, j], form.key) for j, form in enumerate(forms)]
    tasks = (partial(_learn_present, x[:learning], y[:learning, j], form) for j, form in enumerate(forms))
    memory.learn(dict(zip(keys, tasks, strict=True)), label, len(x))

    def one(j: int) -> tuple[Process, Ints, Trend]:
        form, rows, key = forms[j], np.flatnonzero(np.isfinite(y[:, j])), keys[j]
        early, lesson = rows[rows < learning], memory.learnt[key]
        terms, kept = lesson.terms, evenly(len(rows), MAX_PROCESS_RUNS)
        checked = None if lesson.checked is None else np.append(lesson.checked, np.full(len(rows), np.nan))[kept]
        prior, rows = form.prior or CoefficientPrior.flat(terms), rows[kept]
        key = digest(key, x_key, y[:, j], prior.mean, prior.precision, lean)
        fresh = lesson.process(x if len(rows) == len(x) else x[rows], y[rows, j], form.prior, bool(noise[j]))
        fresh = replace(fresh, lean=lean, checked=checked)
        process = used.setdefault(key, memory.processes.get(key, fresh))
        process.held_out()  # solved here, inside the threads and the progress bar
        return process, rows, Trend.fit(x[early], y[early, j], terms, prior)

    results = track(map_outputs(one, range(y.shape[1]), len(x)), "Adjusting by the runs", y.shape[1])
    processes, rows, trends = zip(*results, strict=True)
    # Factors are large, so only the latest are remembered.
    memory.processes = used
    return Processes(x, y, processes, rows), trends


def _learn_present(x: Floats, y: Floats, form: Form) -> Lesson:
    return learn(x[np.isfinite(y)], y[np.isfinite(y)], form)
