"""Where a study stands: its latest results, the runs that its fit has not seen, and what to do next."""

import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import finecast as fc
from finecast.data.batches import FAILED, OK, PENDING, REMOVED
from finecast.data.folder import CorruptFileError
from finecast.data.netcdf_files import read_netcdf
from finecast.data.pairing import twins
from finecast.data.result_kinds import expects_checksum
from finecast.fitting.ladder import usable
from finecast.inference.match import Match
from finecast.messages import DataError, IntegrityError, counted, listed, say

SHOWN_CAUSES = 3
# On a posterior, why the latest match did not suit its observations.
STALE_MATCH_ATTRIBUTE = "stale_match"
# A result is out of date once any of these is newer.
SOURCES = {"match": ("fit",), "posterior": ("fit", "match"), "forecast": ("fit", "match", "posterior")}


def _load_result(kind: str, path: Path) -> Any:
    if kind in ("fit", "match"):
        return fc.load(path)
    tree = read_netcdf(path, expects_checksum)
    return tree.to_dataset() if kind == "forecast" else tree


class Standing:
    """With `has_new_observations`, the caller compares the match with its own, and not with the last posterior's."""

    def __init__(self, path: Path, has_new_observations: bool = False) -> None:
        self.has_new_observations = has_new_observations
        self.study, self.name = fc.Study.open(path), shlex.quote(str(path))
        self._results: dict[str, Any] = {}

    def made(self, kind: str) -> str:
        """When the latest result of a kind was kept, as text that sorts; empty if none was."""
        return max((path.stem for path in self.study.kept(kind)), default="")

    def latest(self, kind: str) -> Any:
        if kind not in self._results:
            paths = self.study.kept(kind)
            try:
                self._results[kind] = _load_result(kind, paths[-1]) if paths else None
            except IntegrityError as error:
                raise CorruptFileError(str(error)) from error
        return self._results[kind]

    def save_result(self, result: Any) -> None:
        self.study.keep(result)
        self._results.clear()
        vars(self).pop("match", None)

    def is_newest(self, kind: str) -> bool:
        return self.made(kind) > max(map(self.made, SOURCES[kind]))

    def current(self, kind: str) -> bool:
        """Whether the latest result is newer than its sources, and was computed from the same runs and observations."""
        if not self.is_newest(kind):
            return False
        if kind == "match":
            return self.match is not None
        attributes = self.latest(kind).attrs
        if self.fit and (
            self.describe_stale_fit(self.fit)
            or attributes.get("data_digest", self.fit.data_digest) != self.fit.data_digest
        ):
            return False
        if kind == "posterior" or not attributes.get("observations_digest"):
            return True
        if attributes["over"] == "the match":
            return self.match is not None and attributes["observations_digest"] == self.match.observations_digest
        posterior = self.latest("posterior")
        return posterior is None or attributes["observations_digest"] == posterior.attrs.get("observations_digest")

    def describe_stale_fit(self, fit: fc.Fit) -> str:
        """Return a phrase if the fit, or a wave that it was made within, used runs that have since changed."""
        if not fit.inputs.same_as(self.study.inputs):
            return "was computed for other inputs or ranges"
        fits = [fit, *(wave.wave.fit for wave in fit.within.waves)] if isinstance(fit.within, Match) else [fit]
        for version in (each.data_version for each in fits):
            if version and (count := version.count_changed_runs(self.study)):
                return f"was computed from {counted(count, 'run')} that the study has since removed or changed"
            # A fit with no version was saved by a release that could not remove runs.
            if version is None and self.study.ledger.removal_count:
                return "was computed before some runs were removed or replaced"
        return ""

    @property
    def fit(self) -> fc.Fit | None:
        return self.latest("fit")

    @cached_property
    def match(self) -> fc.Match | None:
        """The latest, unless a later fit has started the waves anew, or it is stale."""
        abandoned = self.made("match") and not self.is_newest("match") and self.fit and self.fit.within is None
        match = None if abandoned else self.latest("match")
        if match and (reason := self.describe_stale_match(match)):
            say(f"The latest match is stale, and is not used. {reason}")
            return None
        return match

    def describe_stale_match(self, match: fc.Match) -> str:
        """Return a sentence if its runs have changed, or a later calibration used other observations."""
        for wave in match.waves:
            if reason := self.describe_stale_fit(wave.wave.fit):
                return f"It {reason}."
        if not self.has_new_observations and self.made("posterior") > self.made("match"):
            return str(self.latest("posterior").attrs.get(STALE_MATCH_ATTRIBUTE, ""))
        return ""

    def unseen(self) -> dict[str, pd.DataFrame]:
        """By level, the runs that are not in the latest fit. They are labelled by their rows in `study.runs`."""
        assert self.fit is not None
        whole, found = (self.fit.whole or self.fit), {}
        names = whole.levels if len(self.study.levels) > 2 else self.study.levels
        seen = dict(zip(names[::-1], whole.run_points, strict=False))
        for level in self.study.levels:
            runs, x = self.study.distinct_runs(level), seen.get(level, np.empty((0, 0)))
            if level not in seen and not usable(runs.values).any():
                continue
            place, has_values = (
                twins(whole.inputs.encode(runs.points), x),
                np.isfinite(runs.columns(whole.outputs)).any(axis=1),
            )
            # A repeat is new if its place has more runs now than the fit had there.
            had = np.append(np.bincount(twins(x, x), minlength=len(x)), 0)[place]
            new = has_values & (pd.Series(place).groupby(place).cumcount().to_numpy() >= had)
            if new.any():
                found[level] = self.study.inputs.frame(runs.points)[new]
        return found

    def require_match(self) -> fc.Match:
        if self.match:
            return self.match
        raise DataError(f"The study has no match yet. Make one with: finecast match {self.name} observed.csv")

    def require_nothing_pending(self, levels: Sequence[str]) -> None:
        for level in (level for level in levels if len(self.study.pending(level))):
            raise DataError(
                f"Some {level} runs are pending. Finish them with finecast run and no --sample, or drop them with: "
                f"finecast design {self.name} --cancel"
            )

    def sentences(self) -> list[str]:
        study, log = self.study, self.study.log()
        found = [f"{self.name}: {counted(len(study.inputs.names), 'input')}, {counted(len(study.outputs), 'output')}"]
        for level in study.levels:
            own = log.loc[log.index == level]
            counts, cost = own["status"].value_counts(), own["cost"].sum()
            ends = ", ".join(f"{counts.get(status, 0)} {status}" for status in (OK, FAILED, PENDING))
            ends += f", {counts[REMOVED]} removed or replaced" if REMOVED in counts else ""
            found.append(f"{level}: {ends}" + f"; cost {cost:.4g} in all" * bool(cost))
            causes = own.loc[own["status"] == FAILED, "cause"].tolist()[-SHOWN_CAUSES:]
            found += [f"  failed: {cause}" for cause in dict.fromkeys(causes)]
        if self.fit:
            found += [
                f"Fit: {self.fit.description}",
                *(f"  {note}" for note in self.fit.notes + self.fit.sampler_notes),
            ]
            if reason := self.describe_stale_fit(self.fit):
                found.append(f"It is stale: it {reason}.")
            for level, runs in self.unseen().items():
                found.append(f"It has not seen {counted(len(runs), f'{level} run')}: numbers {listed(runs.index + 1)}")
        if self.match:
            found.append(f"Match: {self.match.description}")
        for kind in ("posterior", "forecast"):
            if self.made(kind):
                found.append(f"{kind.capitalize()}: {'up to date' if self.current(kind) else 'out of date'}")
        return [*found, f"Next: {self._next(bool((log['status'] == PENDING).any()))}"]

    def _next(self, pending: bool) -> str:
        study, name = self.study, self.name
        counts = [len(study.distinct_runs(level)) for level in study.levels]
        if pending:
            return f"make the pending runs: finecast run {name} --simulator SIMULATOR, or finecast add their results"
        if not any(counts):
            first, count = shlex.quote(study.levels[0]), 20 * len(study.inputs.varying_names)
            return (
                f"finecast run {name} --simulator SIMULATOR --level {first} --sample {count}, or finecast add a table"
            )
        if self.fit is None or self.unseen() or self.describe_stale_fit(self.fit):
            return f"finecast fit {name}"
        if not counts[-1]:
            return f"finecast design {name} 6 --purpose tuning"
        if not self.match and not self.current("posterior") and (self.made("match") or not self.made("posterior")):
            return f"finecast match {name} observed.csv; or without observations, design, predict, forecast or report"
        if not self.is_newest("match") and self.match:
            return f"finecast match {name} observed.csv, for the next wave"
        if not self.current("posterior"):
            return f"finecast calibrate {name} observed.csv; or finecast design {name} 6, for another wave"
        return f"finecast {'report' if self.current('forecast') else 'forecast'} {name}"
