"""Comparing a table's runs with the stored runs at the same points: copies, corrections and replicates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Floats, Ints, hash_rows
from finecast.data.batches import Batch
from finecast.data.decimals import FLOAT32_EPSILON, compute_resolution, has_conclusive_digits, is_rounding

# A value that was rounded by less than this fraction of its output's interquartile range is the same value.
MAX_VALUE_ROUNDING = 0.01
MAX_RELATIVE_ROUNDING = 1e-3
MIN_RESCALED_RUNS = 3


@dataclass(frozen=True)
class LocatedRuns:
    """Runs, and for each the index of its point. Equal indices mean the same point."""

    batch: Batch
    locations: Ints

    def take(self, rows: Bools | Ints) -> LocatedRuns:
        return LocatedRuns(self.batch.take(rows), self.locations[rows])


def match_rows(new: LocatedRuns, stored: LocatedRuns, use_every_row: bool) -> Ints:
    """Return for each new run the stored run that it most likely restates, or -1. No stored run is used twice.

    Unless `use_every_row`, runs with different seeds or run_ids do not match.
    """
    partners = np.full(len(new.batch), -1)
    is_free = np.ones(len(stored.batch), dtype=bool)
    if not is_free.any():
        return partners

    def match_on(new_keys: np.ndarray, stored_keys: np.ndarray) -> None:
        new_rows = np.flatnonzero((partners < 0) & pd.notna(new_keys))
        stored_rows = np.flatnonzero(is_free & pd.notna(stored_keys))
        if not len(new_rows) or not len(stored_rows):
            return
        joined = _number_keys(new.locations, new_keys, new_rows).merge(
            _number_keys(stored.locations, stored_keys, stored_rows), on=["location", "key", "occurrence"]
        )
        new_rows = joined["row_x"].to_numpy()
        stored_rows = joined["row_y"].to_numpy()
        is_allowed = use_every_row | ~compare_identifiers(new.batch.take(new_rows), stored.batch.take(stored_rows))[1]
        partners[new_rows[is_allowed]] = stored_rows[is_allowed]
        is_free[stored_rows[is_allowed]] = False

    stored_values = stored.batch.runs.columns(new.batch.runs.outputs)
    is_shared = np.isfinite(stored_values).any(axis=0)
    value_keys = [hash_rows(values[:, is_shared]) for values in (new.batch.runs.values, stored_values)]
    seeds = [runs.batch.about["seed"].to_numpy() for runs in (new, stored)]
    run_ids = [runs.batch.about["run_id"].replace("", None).to_numpy(object) for runs in (new, stored)]
    for keys in (seeds, run_ids, value_keys):
        match_on(*keys)
    if not use_every_row:
        is_free &= ~_find_other_tables(new, stored, partners, is_free)
    match_on(np.zeros(len(partners)), np.zeros(len(is_free)))
    return partners


def _number_keys(locations: Ints, keys: np.ndarray, rows: Ints) -> pd.DataFrame:
    frame = pd.DataFrame({"location": locations[rows], "key": pd.Series(keys[rows], dtype=keys.dtype), "row": rows})
    return frame.assign(occurrence=frame.groupby(["location", "key"]).cumcount())


def _find_other_tables(new: LocatedRuns, stored: LocatedRuns, partners: Ints, is_free: Bools) -> Bools:
    """Mark the stored batches that hold other replicates: the table omits their runs at points that it restates."""
    names = stored.batch.about["target_batch"]
    is_restated = ~np.isin(stored.locations, new.locations[partners < 0])
    return (names.isin(names[is_free & is_restated]) & ~names.isin(names[~is_free])).to_numpy()


def compare_identifiers(new: Batch, stored: Batch) -> tuple[Bools, Bools]:
    """Return which pairs of rows are identified as the same run, and which as different runs."""
    new_ids, stored_ids = (batch.about["run_id"].to_numpy(object) for batch in (new, stored))
    new_seeds, stored_seeds = (batch.about["seed"].to_numpy() for batch in (new, stored))
    has_ids = (new_ids != "") & (stored_ids != "")
    has_seeds = np.isfinite(new_seeds + stored_seeds)
    is_different = np.where(has_seeds, new_seeds != stored_seeds, has_ids & (new_ids != stored_ids))
    return (has_seeds | has_ids) & ~is_different, is_different


@dataclass(frozen=True)
class PairComparison:
    """New runs against the stored runs that they match, row by row. Masks are over `(pair, new output)`.

    `is_noisy` marks the outputs that already vary among the stored replicates.
    """

    new: LocatedRuns
    stored: Batch
    is_noisy: Bools

    @cached_property
    def new_values(self) -> Floats:
        return self.new.batch.runs.values

    @cached_property
    def stored_values(self) -> Floats:
        return self.stored.runs.columns(self.new.batch.runs.outputs)

    @cached_property
    def _equality(self) -> tuple[Bools, Bools]:
        """The cells that are equal but for rounding, and those among them where the new value is the more precise."""
        differences = np.abs(self.new_values - self.stored_values)
        is_copy = (differences <= 1e-12 * np.abs(self.stored_values)) | (
            (differences <= FLOAT32_EPSILON * np.abs(self.stored_values))
            & (self.new_values == self.new_values.clip(-1e38, 1e38).astype(np.float32))
        )
        is_refined = np.zeros_like(is_copy)
        if (is_unequal := np.isfinite(differences) & ~is_copy).any():
            quartiles = pd.DataFrame(self.stored_values[:, is_unequal.any(axis=0)]).quantile([0.25, 0.75]).to_numpy()
            tolerance = np.zeros(differences.shape[1])
            tolerance[is_unequal.any(axis=0)] = MAX_VALUE_ROUNDING * np.diff(quartiles, axis=0)[0]
            is_close = is_unequal & (
                differences <= np.maximum(tolerance, MAX_RELATIVE_ROUNDING * np.abs(self.stored_values))
            )
            new_values = self.new_values[is_close]
            stored_values = self.stored_values[is_close]
            is_copy[is_close] = is_rounding(new_values, stored_values)
            is_refined[is_close] = is_copy[is_close] & (
                compute_resolution(new_values) < compute_resolution(stored_values)
            )
        return is_copy, is_refined

    @cached_property
    def is_changed(self) -> Bools:
        is_copy, is_refined = self._equality
        return np.isfinite(self.new_values + self.stored_values) & (~is_copy | is_refined)

    @property
    def is_added(self) -> Bools:
        return np.isfinite(self.new_values) & np.isnan(self.stored_values)

    def find_corrections(self) -> Bools:
        """Mark the changed cells that noise does not explain, since the table repeats the stored runs otherwise."""
        if not self.is_changed.any():
            return self.is_changed
        # A value that several points share, such as a bound or a small count, can repeat by chance.
        frame = pd.DataFrame(self.stored_values)
        is_first = ~pd.Series(self.new.locations).duplicated().to_numpy()
        ranks = [frame[is_first].rank(method=method).reindex(frame.index).to_numpy() for method in ("min", "max")]
        is_evidence = self._equality[0] & ~(ranks[1] > ranks[0]) & (self.stored_values != 0)
        is_conclusive = np.zeros_like(is_evidence)
        is_conclusive[is_evidence] = has_conclusive_digits(self.stored_values[is_evidence])
        change_counts = self.is_changed.sum(axis=0)
        is_restated = (is_evidence.sum(axis=0) >= np.maximum(change_counts, 1)) | is_conclusive.any(axis=0)
        is_corrected = is_restated | ((is_restated.any() | self._find_rescaled_outputs()) & ~self.is_noisy)
        is_same_run = compare_identifiers(self.new.batch, self.stored)[0]
        return self.is_changed & (is_corrected | is_same_run[:, None])

    def _find_rescaled_outputs(self) -> Bools:
        """Mark the outputs whose new values are one multiple of the stored ones, as after a change of units."""
        ratios = pd.DataFrame(self.new_values / np.where(self.stored_values == 0, np.nan, self.stored_values))
        median = ratios.median()
        is_constant = (ratios.max() - ratios.min() <= 1e-3 * median.abs()) & (ratios.count() >= MIN_RESCALED_RUNS)
        return (is_constant & ~median.between(0.5, 2)).to_numpy()
