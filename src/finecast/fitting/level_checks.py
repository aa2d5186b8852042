"""Checks that a study's runs were added at the right levels."""

from collections.abc import Mapping
from itertools import combinations, pairwise

import numpy as np

from finecast.data.pairing import twins
from finecast.data.runs import Runs, centre_and_spread
from finecast.data.study import Study
from finecast.messages import DataError, counted

MIN_COMPARED_RUNS = 2
# A finer level normally has fewer runs, and each costs more.
SWAPPED_COUNT_RATIO = 2
SWAPPED_COST_RATIO = 3
# Shorter times are mostly overhead.
MIN_COMPARED_COST = 1.0


def check_levels(study: Study, runs_by_level: Mapping[str, Runs]) -> list[str]:
    """Raise `DataError` if two levels have the same table, and return a sentence for each pair that seems swapped."""
    for lower, upper in combinations(study.levels, 2):
        tables = [[runs_by_level[level], *_list_imported_tables(study, level)] for level in (lower, upper)]
        if any(_are_identical(study, first, second) for first in tables[0] for second in tables[1]):
            raise DataError(
                f"The levels {lower!r} and {upper!r} have an identical table of runs, so the fit would take them to "
                "agree exactly. Withdraw it from the wrong level with study.remove_runs(table, level), or check that "
                "the simulator uses its level argument. To emulate one level, pass levels=."
            )
    notes = []
    costs = {level: _compute_median_cost(study, level) for level in study.levels}
    for lower, upper in pairwise(study.levels):
        lower_count = len(runs_by_level[lower])
        upper_count = len(runs_by_level[upper])
        if costs[lower] >= max(SWAPPED_COST_RATIO * costs[upper], MIN_COMPARED_COST) and costs[upper] >= 0:
            evidence = f"a {lower} run costs {costs[lower]:.3g} and a {upper} run only {costs[upper]:.3g}"
        elif (
            0 < SWAPPED_COUNT_RATIO * lower_count <= upper_count
            and not costs[upper] > max(costs[lower], MIN_COMPARED_COST) > 0
        ):
            evidence = (
                f"there are {counted(upper_count, f'{upper} run')} but only {counted(lower_count, f'{lower} run')}"
            )
        else:
            continue
        notes.append(
            f"The levels {lower!r} and {upper!r} may be swapped: {evidence}. The fit predicts {study.levels[-1]!r}. "
            "If they are, withdraw the runs with study.remove_runs, and add them at the right levels."
        )
    return notes


def _list_imported_tables(study: Study, level: str) -> list[Runs]:
    """A simulator's own batches have seeds, and may agree in a region where its levels do."""
    batches = study.ledger.at(level)
    return [
        batch.finished
        for batch in batches
        if len(batch.finished) > MIN_COMPARED_RUNS and batch.about["seed"].isna().all()
    ]


def _compute_median_cost(study: Study, level: str) -> float:
    costs = np.concatenate([[], *(batch.about["cost"].dropna() for batch in study.ledger.at(level))])
    return float(np.median(costs)) if len(costs) else np.nan


def _are_identical(study: Study, first: Runs, second: Runs) -> bool:
    if len(first) != len(second) or len(first) < MIN_COMPARED_RUNS or set(first.outputs) != set(second.outputs):
        return False
    rows = twins(study.inputs.encode(first.points), study.inputs.encode(second.points))
    if (rows < 0).any() or not centre_and_spread(first.values)[1].any():
        return False
    # Sorting makes the order of replicates irrelevant.
    is_same = np.array_equal(first.values, second.columns(first.outputs)[rows], equal_nan=True)
    has_replicates = len(set(rows.tolist())) < len(rows)
    return is_same or (
        has_replicates
        and np.array_equal(np.sort(first.values, 0), np.sort(second.columns(first.outputs), 0), equal_nan=True)
    )
