"""A `Match`: the inputs that no wave has ruled out."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Floats, single_threaded_blas
from finecast.cards import Card, Shown
from finecast.data.inputs import Inputs
from finecast.data.limits import MAX_RUNS, check_sample_size
from finecast.data.region import Region
from finecast.data.tables import TableLike
from finecast.fitting import storage
from finecast.inference import advice
from finecast.inference.descent import Cloud, below, descend
from finecast.inference.measurements import Measurements
from finecast.inference.walker import Walker, resample
from finecast.inference.wave import NO_CUTOFF, Wave
from finecast.messages import DataError, chosen_seed, counted, listed, require_count
from finecast.pickling import get_field_values

FIRST_POINTS, CLOUD, SLOW_CLOUD, QUICK_LOOK = 8192, 2000, 400, 48
# Past this share of the space, it is quicker to sample it all and keep what passes.
REJECTION_FROM = 0.02
MOST_STEPS, MEMORY = 60, 0.2
MOST_NAMED = 12


@dataclass(frozen=True, eq=False, repr=False)
class Match(Shown):
    """Made by `fc.history_match` or `fc.load`. `wave` is the latest, and `earlier` the match that it refines."""

    wave: Wave
    earlier: Match | None
    seed: int

    __getstate__ = get_field_values

    @property
    def data_digest(self) -> str:
        """A digest of the runs that the last wave was computed from."""
        return self.wave.fit.data_digest

    @property
    def observations_digest(self) -> str:
        """A digest of the observations that the last wave used."""
        return self.wave.measurements.digest

    @property
    def inputs(self) -> Inputs:
        return self.wave.fit.inputs

    @property
    def waves(self) -> tuple[Match, ...]:
        """The match as it stood after each wave."""
        return (*(self.earlier.waves if self.earlier else ()), self)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.wave.measurements.names))

    @property
    def rule(self) -> str:
        return self.wave.rule.name

    @property
    def cutoff(self) -> float:
        return self.wave.cutoff

    @property
    def keep(self) -> float:
        """The chance that all the waves together keep the true inputs, at the least. It is NaN if it cannot be told."""
        if self.doubt(self.wave.measurements):
            return np.nan
        return max(1 - sum(1 - each.wave.keep for each in self.waves), 0.0)

    def doubt(self, measurements: Measurements) -> str:
        """A sentence, if a wave allowed less error than these measurements have."""
        for number, each in enumerate(self.waves, 1):
            if names := measurements.looser_than(each.wave.measurements):
                return (
                    f"Wave {number} of the match allowed less error or discrepancy for {listed(names)}, so it may have "
                    "ruled out the true inputs. Match again from the first wave, with the errors that you now allow."
                )
        return ""

    def describe_changed_values(self, measurements: Measurements) -> str:
        """Return a sentence if a wave used other observed values than `measurements` has for the same outputs."""
        for number, each in enumerate(self.waves, 1):
            for name, value in measurements.find_changed_values(each.wave.measurements):
                current_value = measurements.value[measurements.names.index(name)]
                return (
                    f"Wave {number} of the match was made for {name!r} = {value:.8g}, which is now {current_value:.8g}."
                )
        return ""

    @property
    def volume(self) -> float:
        """The region's probability under the inputs' distribution."""
        return float(self._cloud.volume)

    @cached_property
    def empty(self) -> bool:
        # One point that passes settles it, and saves the slow search.
        with single_threaded_blas():
            likely = self._best_of(self._screened) if self.wave.screens else self._start
            return not (self.holds(likely).any() or self.volume)

    @cached_property
    def faults(self) -> tuple[str, ...]:
        """The outputs that leave the region empty."""
        return self._fault[0] if self.empty else ()

    @cached_property
    def advice(self) -> str:
        """Whether another wave will help, or why the region is empty."""
        if self.empty:
            return self._fault[1]
        if self.cutoff == NO_CUTOFF:
            return "Mend the emulators and match again, or give rule='combined' to use them as they are."
        with single_threaded_blas():
            return advice.next_wave(self.wave, self.inputs.from_scores(self._cloud.z))

    @cached_property
    def left_out(self) -> pd.DataFrame:
        """The observations that the last wave did not use, as their emulators fail.

        Each has its `verdict` and `advice`, and its `least` and `median` implausibility over the region.
        """
        own, columns = self.wave.left_out, ["verdict", "least", "median", "advice"]
        if own is None:
            return pd.DataFrame(index=pd.Index([], name="output"), columns=columns)
        with single_threaded_blas():
            x = self.nearest if self.empty else self.inputs.from_scores(self._cloud.z[:SLOW_CLOUD])
            each = own.implausibility(self.wave.fit, x)
        values = own.verdicts, each.min(axis=0), np.median(each, axis=0), own.advice
        return pd.DataFrame(dict(zip(columns, values, strict=True)), pd.Index(own.measurements.names, name="output"))

    @property
    def omissions(self) -> str:
        """A sentence, if the last wave left any observations out."""
        each = [
            f"{name!r} ({verdict}; implausibility at least {least:.2g}, and {median:.2g} in the median)"
            for name, verdict, least, median, _ in self.left_out.itertuples()
        ]
        more = f"; and {len(each) - MOST_NAMED} more, in match.left_out" * (len(each) > MOST_NAMED)
        return f"The match leaves out outputs whose emulators fail: {'; '.join(each[:MOST_NAMED])}{more}." * bool(each)

    def implausibility(self, points: TableLike, by_output: bool = False) -> pd.Series | pd.DataFrame:
        """The rule's value at each point, which passes if that is at most `cutoff`.

        Of several waves it is the greatest, each rescaled to the last one's cutoff, up to the first that the point
        fails. `by_output` gives the last wave's implausibility of each observation, from the fit itself.
        """
        at, wave = self.wave.fit.points_at(points, None), self.wave
        index = pd.Index(at.labels, name="point")
        with single_threaded_blas():
            if by_output:
                misfit = wave.measurements.misfit(*wave.fit.moments(at.x, wave.measurements.columns))
                return pd.DataFrame(wave.rule.each(misfit), index, pd.Index(wave.measurements.names, name="output"))
            return pd.Series(self.standing(at.x, Wave.implausibility), index, name="implausibility")

    def keeps(self, points: TableLike) -> pd.Series:
        """Whether each point passes every wave."""
        at = self.wave.fit.points_at(points, None)
        with single_threaded_blas():
            return pd.Series(self.holds(at.x), pd.Index(at.labels, name="point"), name="kept")

    def sample(self, n: int, *, seed: int | None = None) -> pd.DataFrame:
        """`n` points from the inputs' distribution within the region."""
        require_count("n", n, MAX_RUNS)
        check_sample_size(n, len(self.inputs.names))
        with single_threaded_blas():
            x = self.spread(n, np.random.default_rng(chosen_seed(seed, self.seed)))
        return self.inputs.frame(self.inputs.decode(x))

    def summary(self) -> pd.DataFrame:
        """One row a wave."""
        rows = [
            (len(m.wave.measurements), len(m.wave.fit.fine_runs), m.rule, m.cutoff, m.keep, m.wave.runs_kept, m.volume)
            for m in self.waves
        ]
        columns = ["observations", "fine_runs", "rule", "cutoff", "keep", "runs_kept", "volume"]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="wave"), columns)

    @property
    def description(self) -> str:
        size = "nothing" if self.empty else f"{100 * self.volume:.3g}% of the inputs' distribution"
        start = f"After {counted(len(self.waves), 'wave')}, {size} is left. The rule is {self.wave.description}."
        claim = f"It keeps the true inputs of {self.wave.measurements.subject}, with probability {self.keep:.4g}."
        return f"{start} {self.doubt(self.wave.measurements) or claim}"

    @property
    def card(self) -> Card:
        return Card("History match", [self.description, self.omissions, self.advice], self.summary())

    def __repr__(self) -> str:
        return f"<Match: {self.description}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file with every wave, which `fc.load` reads."""
        storage.save(self, path)

    def standing(self, x: Floats, measure: Callable[[Wave, Floats], Floats]) -> Floats:
        """A wave's `measure` of scaled points, over all the waves. A point goes no further once it fails."""
        if self.earlier is None:
            return measure(self.wave, x)
        found = self.earlier.standing(x, measure)
        passed = found <= self.earlier.cutoff
        found *= self.cutoff / self.earlier.cutoff
        found[passed] = np.maximum(np.minimum(found[passed], self.cutoff), measure(self.wave, x[passed]))
        return found

    def holds(self, x: Floats) -> Bools:
        return self.standing(x, Wave.screened) <= self.cutoff

    def spread(self, n: int, rng: np.random.Generator) -> Floats:
        """Scaled points that are even over the region."""
        if self.empty:
            raise DataError(self.advice)
        if self.volume >= REJECTION_FROM:
            return Region(self.inputs).sample(n, rng, self.holds)
        cloud = self._cloud
        rows = resample(np.ones(len(cloud.z)), n, rng)
        walker = Walker(partial(self._excess, self.wave.screened), rng)
        passing = partial(below, 1)
        z, _ = walker.move(
            cloud.z[rows], cloud.values[rows], passing, MEMORY, MOST_STEPS, ceiling=0, population=cloud.z
        )
        return self.inputs.from_scores(z)

    @property
    def nearest(self) -> Floats:
        """The least implausible scaled points that were found, even if they fail."""
        return self._best_of(self._cloud)

    def _best_of(self, cloud: Cloud) -> Floats:
        return self.inputs.from_scores(cloud.z[np.argsort(cloud.values)[:QUICK_LOOK]])

    def _excess(self, measure: Callable[[Floats], Floats], z: Floats) -> Floats:
        """The last wave's measure over its cutoff; infinite where an earlier wave fails."""
        x, found = self.inputs.from_scores(z), np.full(len(z), np.inf)
        passed = self.earlier.holds(x) if self.earlier else slice(None)
        found[passed] = measure(x[passed]) / self.cutoff
        return found

    @cached_property
    def _start(self) -> Floats:
        return Region(self.inputs, self.earlier).sample(
            FIRST_POINTS, np.random.default_rng([self.seed, len(self.waves)])
        )

    @cached_property
    def _screened(self) -> Cloud:
        """The region that the quick bound leaves, which is the region itself unless a sketch only screens."""
        volume, rng = self.earlier.volume if self.earlier else 1, np.random.default_rng(self.seed)
        with single_threaded_blas():
            z = self.inputs.scores(self._start)
            return descend(partial(self._excess, self.wave.least), z, volume, CLOUD, rng)

    @cached_property
    def _cloud(self) -> Cloud:
        larger = self._screened
        if not (self.wave.screens and larger.volume):
            return larger
        exact, rng = partial(self._excess, self.wave.screened), np.random.default_rng(self.seed)
        with single_threaded_blas():
            return descend(exact, larger.z[:CLOUD], larger.volume, SLOW_CLOUD, rng)

    @cached_property
    def _fault(self) -> tuple[tuple[str, ...], str]:
        with single_threaded_blas():
            return advice.fault(self.wave, self._start, self.nearest)
