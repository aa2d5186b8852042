"""Even samples and the volume of a region of any size, through a ladder of larger ones (subset simulation)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from finecast.arrays import Floats
from finecast.inference.walker import Walker, resample
from finecast.progress import progress

KEPT_SHARE = 0.25
MOST_LEVELS, MOST_STEPS, MEMORY = 80, 20, 0.4
# The search ends when the points agree on a least value, to this share of its excess over the goal.
SETTLED = 0.02


@dataclass(frozen=True)
class Cloud:
    """Normal scores `z`, even over the region where a function is at most some level, with its `values` there.

    If no point reached the level, `volume` is zero and these are the points that came nearest.
    """

    z: Floats
    values: Floats
    volume: float


def below(level: float, values: Floats) -> Floats:
    """The log likelihood that is even up to a level."""
    return np.where(values <= level, 0.0, -np.inf)


def descend(
    function: Callable[[Floats], Floats], z: Floats, volume: float, count: int, rng: np.random.Generator
) -> Cloud:
    """From points `z` that are even over a region of this `volume`, to about `count` where `function` is at most 1."""
    walker, values = Walker(function, rng), function(z)
    with progress("Searching the region", MOST_LEVELS) as report:
        for done in range(MOST_LEVELS):
            ordered = np.sort(values)
            level = max(ordered[int(KEPT_SHARE * min(count, len(z)))], 1)
            inside = values <= level
            volume *= inside.mean()
            if level == 1 and inside.sum() >= count:
                return Cloud(z[inside], values[inside], volume)
            if level > 1 and (inside.all() or level - ordered[0] < SETTLED * (ordered[0] - 1)):
                break
            rows = resample(inside.astype(float), count, rng)
            memory = MEMORY / 2 if level == 1 else MEMORY
            z, values = walker.move(z[rows], values[rows], partial(below, level), memory, MOST_STEPS, ceiling=0)
            if level == 1:
                return Cloud(z, values, volume)
            report(done)
    # What is left may be a plateau, with a few points below it.
    inside = values <= 1
    return Cloud(z[inside], values[inside], volume * inside.mean()) if inside.any() else Cloud(z, values, 0.0)
