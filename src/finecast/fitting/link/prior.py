"""The hierarchical prior of the variances `θ[output, component]`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from finecast.arrays import Bools, Floats, Ints
from finecast.emulation.copies import shares

# The sd of each normal layer of log θ.
OVERALL_SD = 2.0
COMPONENT_SD = 2.5
OUTPUT_SD = 1.5
OWN_SD = 1.0


@dataclass(frozen=True)
class VariancePrior:
    """`log θ = log median + overall level + component mean + output level + own deviation`.

    Attributes
    ----------
    median : `(output, component)`; zero where an output does not have the component.
    pooled : where the shared layers apply. A stated variance takes no part in them.
    own_sd : the sd of the own deviation; zero for a variance that is stated exactly.
    group : near-copies of an output form a group, which has one level and one set of deviations.
    set_apart : outputs with a wild value, which must not widen the others.
    """

    components: tuple[str, ...]
    median: Floats
    pooled: Bools
    own_sd: Floats
    group: Ints
    set_apart: tuple[int, ...] = ()

    @property
    def groups(self) -> int:
        return int(self.group.max()) + 1

    @property
    def weights(self) -> Floats:
        """Each output's share of its group, so that copies are not counted as new evidence."""
        return shares(self.group)

    @property
    def fixed(self) -> bool:
        return not self.own_sd.any()

    def log_ratio(self, overall_level: Any, component_mean: Any, output_level: Any, deviation: Any) -> Any:
        """`log(θ / median)`, for NumPy arrays or PyTensor's. `deviation` is standard normal."""
        shared = overall_level + component_mean[None, :] + output_level[self.group][:, None]
        return self.pooled * shared + self.own_sd * deviation[self.group]

    def take(self, outputs: Ints) -> Self:
        group = np.unique(self.group[outputs], return_inverse=True)[1]
        return type(self)(self.components, self.median[outputs], self.pooled[outputs], self.own_sd[outputs], group)

    def apart(self, outputs: Bools) -> Self:
        """With these outputs out of the pooling, and free to have far larger variances."""
        freed = self.pooled & outputs[:, None]
        own_sd, numbers = np.where(freed, self.log_sd, self.own_sd), tuple(np.flatnonzero(outputs).tolist())
        return replace(self, pooled=self.pooled & ~freed, own_sd=own_sd, set_apart=numbers)

    @property
    def log_sd(self) -> Floats:
        return np.sqrt(self.pooled * (OVERALL_SD**2 + COMPONENT_SD**2 + OUTPUT_SD**2) + self.own_sd**2)

    def mean(self) -> Floats:
        """`E[θ]`."""
        return self.median * np.exp(self.log_sd**2 / 2)
