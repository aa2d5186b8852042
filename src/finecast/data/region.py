"""Where in the input space points may lie."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Floats, snap
from finecast.data.inputs import Inputs
from finecast.data.sampling import latin_hypercube, sobol
from finecast.messages import DataError

type Constraint = Callable[[pd.DataFrame], Any]

MOST_TRIES, MOST_NUMBERS_AT_ONCE = 2**20, 2**21
WALK_STEPS, SPARE_SAMPLES = 60, 4


@runtime_checkable
class Boundary(Protocol):
    """A region that can sample itself, such as a match. Its points are scaled."""

    @property
    def inputs(self) -> Inputs: ...

    def holds(self, x: Floats) -> Bools: ...

    def spread(self, n: int, rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True)
class Region:
    """The inputs' distribution, as scaled points, kept to a `constraint`. A function sees them in the user's units.

    Scaled points that are `shunned` are left out too.
    """

    inputs: Inputs
    constraint: Constraint | Boundary | None = None
    shunned: Callable[[Floats], Bools] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.constraint, Boundary):
            if not self.inputs.same_as(self.constraint.inputs):
                raise DataError("The match is of other inputs than these: their names, order or ranges differ.")
        elif self.constraint is not None and not callable(self.constraint):
            raise TypeError(
                "within must be a Match, or a function from a DataFrame of points to one boolean a point, "
                f"not a {type(self.constraint).__name__}."
            )

    @property
    def dimensions(self) -> int:
        return int(self.inputs.varying.sum())

    @property
    def is_whole(self) -> bool:
        return self.constraint is None and self.shunned is None

    def keeps(self, x: Floats) -> Bools:
        return self._meets(x) if self.shunned is None else self._meets(x) & ~self.shunned(x)

    def _meets(self, x: Floats) -> Bools:
        if isinstance(self.constraint, Boundary):
            return self.constraint.holds(x)
        return np.ones(len(x), dtype=bool) if self.constraint is None else self.allows(self.inputs.decode(x))

    def allows(self, values: Floats) -> Bools:
        """Which points, in the user's units, meet the constraint."""
        if self.constraint is None or not len(values):
            return np.ones(len(values), dtype=bool)
        if isinstance(self.constraint, Boundary):
            return self.constraint.holds(self.inputs.encode(values))
        try:
            answer = self.constraint(self.inputs.frame(values))
        except Exception as error:
            error.add_note(
                "within= is given a DataFrame of many points, with only the inputs as columns. Join tests with & and |."
            )
            raise
        # The points are numbered from 0, so sorting puts a reordered answer back.
        answer = np.asarray(answer.sort_index() if isinstance(answer, pd.Series) else answer)
        if answer.shape != (len(values),) or answer.dtype != bool:
            raise DataError(
                f"within= must return one boolean for each of the {len(values)} points that it is given, "
                f"but it returned {answer.dtype} of shape {answer.shape}."
            )
        return answer

    def sample(self, n: int, rng: np.random.Generator, test: Callable[[Floats], Bools] | None = None) -> Floats:
        """Points spread evenly over the region, or over where scaled points pass another `test`."""
        if isinstance(self.constraint, Boundary):
            x = self.constraint.spread(n * (SPARE_SAMPLES if self.shunned else 1), rng)
            # A match that lies wholly where runs fail is still where the user wants them.
            safe = x[~self.shunned(x)] if self.shunned else x
            return safe[np.arange(n) % len(safe)] if len(safe) else x[:n]
        found, tried, batch = np.empty((0, self.dimensions)), 0, n
        while len(found) < n and (tried < MOST_TRIES or len(found) > tried / 100):
            trial = self.inputs.place(sobol(batch, self.dimensions, rng))
            found, tried = np.vstack([found, trial[(test or self.keeps)(trial)]]), tried + batch
            needed = int(1.2 * (n - len(found)) * tried / len(found)) + 16 if len(found) else 4 * tried
            batch = max(min(needed, 4 * tried, MOST_NUMBERS_AT_ONCE // self.dimensions), 1)
        if not len(found):
            raise DataError(
                f"No point meets the constraint: within= refused all {tried:,} points tried over the inputs' ranges. "
                "If the region is that small, narrow the ranges. A design can take candidates= and grid= inside it."
            )
        return found[:n] if len(found) >= n else self._walk(found[np.arange(n) % len(found)], rng)

    def fill(self, n: int, rng: np.random.Generator) -> Floats:
        """A space-filling design: a maximin hypercube where there is no constraint."""
        if self.is_whole:
            return self.inputs.place(latin_hypercube(n, self.dimensions, rng))
        return self.sample(n, rng)

    def _walk(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Spread repeated points through a small region, by Metropolis steps of many sizes."""
        for _ in range(WALK_STEPS):
            trial = snap(x + 10 ** rng.uniform(-3, 0, (len(x), 1)) * rng.standard_normal(x.shape))
            x = np.where(((np.abs(trial) <= 1).all(axis=1) & self.keeps(trial))[:, None], trial, x)
        return x
