"""Deciding when two rows of inputs are the same point."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from finecast.arrays import Bools, Floats, Ints, snap
from finecast.data.decimals import count_significant_digits, is_rounding
from finecast.data.inputs import Inputs

# Distances are the largest difference in any scaled input, whose range is 2.
SAME_POINT = 2e-7
MOST_ROUNDING = 0.01
CHANCE_OF_FALSE_PAIR = 0.02
# Rounding shows in digit counts: a sampled value has many, and a typed one few.
SAMPLED_DIGITS = 7
ROUNDED_DIGITS = 4
# Distinct points do not round to each other in this many inputs by chance.
CONCLUSIVE_INPUT_COUNT = 3


def twins(points: Floats, runs: Floats, within: float = SAME_POINT) -> Ints:
    """For each scaled point, the nearest run at the same place, or -1."""
    if not len(runs) or not len(points):
        return np.full(len(points), -1)
    distance, index = KDTree(runs).query(points, p=np.inf, distance_upper_bound=within)
    return np.where(np.isfinite(distance), index, -1)


def same_place(a: Floats, b: Floats) -> tuple[Ints, Ints]:
    """The rows of `a` and of `b` in every pair of scaled points that coincide."""
    # One mixture of the inputs finds the few candidates far more cheaply than a tree does.
    mixture = np.sqrt(np.arange(2, a.shape[1] + 2))
    keys, reach = b @ mixture, SAME_POINT * mixture.sum()
    order = np.argsort(keys)
    start, stop = (np.searchsorted(keys[order], a @ mixture + shift) for shift in (-reach, reach))
    counts = stop - start
    rows = np.repeat(np.arange(len(a)), counts)
    columns = order[np.arange(len(rows)) + np.repeat(stop - np.cumsum(counts), counts)]
    same = np.abs(a[rows] - b[columns]).max(axis=1) < SAME_POINT
    return rows[same], columns[same]


def first_at_place(points: Floats) -> Ints:
    """For each scaled point, the first point at the same place, which may be itself."""
    first = np.arange(len(points))
    if len(points) > 1:
        tree = KDTree(points)
        second_nearest = tree.query(points, k=[2], p=np.inf, distance_upper_bound=SAME_POINT)[0][:, 0]
        for i in np.flatnonzero(np.isfinite(second_nearest)):
            if first[i] == i:
                near = np.array(tree.query_ball_point(points[i], SAME_POINT, p=np.inf))
                first[near[(near > i) & (first[near] == near)]] = i
    return first


def fingerprints(points: Floats) -> Ints:
    """A number for each scaled point, the same for identical points in any set."""
    return pd.util.hash_pandas_object(pd.DataFrame(snap(points)), index=False).to_numpy().astype(np.int64)


def pair(inputs: Inputs, points: Floats, runs: Floats, made_for_them: bool = False, strict: bool = False) -> Ints:
    """For each point (in the user's units), the run that equals it but for rounding, or -1.

    A run counts only if it is too close to be there by chance. A missed pair costs a little
    accuracy, but a false one would be trusted. `made_for_them` says that the runs were made for these
    points, so that nearness is no coincidence. `strict` is for deciding that a requested run need not be made.
    """
    scaled, scaled_runs = inputs.encode(points), inputs.encode(runs)
    by_chance = (CHANCE_OF_FALSE_PAIR / max(len(runs), 1)) ** (1 / scaled.shape[1])
    found = twins(
        scaled, scaled_runs, MOST_ROUNDING if made_for_them else np.clip(by_chance, SAME_POINT, MOST_ROUNDING)
    )
    rows = np.flatnonzero(found >= 0)
    differs = np.abs(scaled[rows] - scaled_runs[found[rows]]) > SAME_POINT
    rows = rows[differs.any(axis=1)]
    first = points[rows][:, inputs.varying]
    second = runs[found[rows]][:, inputs.varying]
    found[rows[~_find_rounded_pairs(first, second, differs[differs.any(axis=1)], made_for_them, strict)]] = -1
    return found


def _find_rounded_pairs(first: Floats, second: Floats, differs: Bools, made_for_them: bool, strict: bool) -> Bools:
    """Mark the pairs of points that differ only by rounding. Two typed values, such as 50 and 50.4, do not."""
    digit_counts = count_significant_digits(np.array([first, second])) * differs
    is_sampled = digit_counts.max(axis=(0, 2)) >= SAMPLED_DIGITS
    rounded_digit_count = digit_counts.min(axis=0).max(axis=1)
    has_many_inputs = differs.sum(axis=1) >= CONCLUSIVE_INPUT_COUNT
    if strict:
        is_plausible = is_sampled & (has_many_inputs | (rounded_digit_count >= ROUNDED_DIGITS))
    else:
        # In one input, a typed 0.55 may lie beside a grid's 0.5454… by chance.
        is_sampled &= made_for_them | (differs.sum(axis=1) > 1) | (rounded_digit_count >= ROUNDED_DIGITS - 1)
        is_plausible = is_sampled | has_many_inputs | (rounded_digit_count >= ROUNDED_DIGITS)
    return is_plausible & (is_rounding(first, second) | ~differs).all(axis=1)
