"""An input's own distribution, kept as text such as `norm(0, 2)` so that it can be saved and put in a table."""

import ast
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from finecast.arrays import Floats

# An unbounded input's range, which only sets its scale, leaves this much probability at each end.
BEYOND_RANGE = 1e-3
# A stated bound this close to the default one, as a fraction of the range, is that one rounded.
BOUND_TOLERANCE = 1e-3
LOGGED = ("lognorm", "loguniform", "reciprocal")


def is_distribution(value: object) -> bool:
    return isinstance(getattr(value, "dist", None), stats.rv_continuous)


def as_text(frozen: Any) -> str:
    arguments = [repr(float(value)) for value in frozen.args]
    arguments += [f"{name}={float(value)!r}" for name, value in frozen.kwds.items()]
    return f"{frozen.dist.name}({', '.join(arguments)})"


@functools.lru_cache(maxsize=2048)
def from_text(text: str) -> Any:
    """The frozen SciPy distribution. The text is only parsed, never run. Raises ValueError if it names none."""
    try:
        match ast.parse(text.replace("inf", "1e999"), mode="eval").body:
            case ast.Call(ast.Name(name), args, keywords) if isinstance(
                getattr(stats, name, None), stats.rv_continuous
            ):
                named = {str(each.arg): float(ast.literal_eval(each.value)) for each in keywords}
                frozen = getattr(stats, name)(*(float(ast.literal_eval(each)) for each in args), **named)
                if np.isfinite(frozen.ppf(0.5)):
                    return frozen
    except (SyntaxError, TypeError) as error:
        raise ValueError(text) from error
    raise ValueError(text)


def limits(frozen: Any) -> tuple[float, float, bool]:
    """A range, and whether it is on a log scale."""
    ends, usual = np.array(frozen.support(), dtype=float), frozen.ppf([BEYOND_RANGE, 1 - BEYOND_RANGE])
    logged = frozen.dist.name in LOGGED and ends[0] >= 0
    low, high = np.where(np.isfinite(ends) & ~(logged & (ends == 0)), ends, usual)
    return float(low), float(high), bool(logged)


def resolve_range(frozen: Any, low: float, high: float) -> tuple[float, float]:
    """Return an input's range from its stated bounds, either of which may be NaN. A default bound truncates nothing."""
    *defaults, is_logged = limits(frozen)
    support = frozen.support()
    bounds = []
    for stated, default, end, sign in zip((low, high), defaults, support, (-1, 1), strict=True):
        tolerance = BOUND_TOLERANCE * (default if is_logged else defaults[1] - defaults[0])
        is_default = np.isnan(stated) or abs(stated - default) <= tolerance or sign * stated >= sign * end
        bounds.append(float(default if is_default else stated))
    return bounds[0], bounds[1]


def truncate_distribution(frozen: Any, low: float, high: float) -> Any:
    """Truncate at each end of the range that differs from the default of `limits`."""
    resolved = np.array(resolve_range(frozen, low, high))
    is_truncated = resolved != limits(frozen)[:2]
    if not is_truncated.any():
        return frozen
    return TruncatedDistribution(frozen, *np.where(is_truncated, resolved, frozen.support()).tolist())


@dataclass(frozen=True)
class TruncatedDistribution:
    """A frozen SciPy distribution, conditioned on `low <= x <= high`."""

    parent: Any
    low: float
    high: float

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    @functools.cached_property
    def _tail_functions(self) -> tuple[Any, Any]:
        # In the upper tail, only the survival function keeps its precision.
        return (
            (self.parent.sf, self.parent.isf) if self.parent.cdf(self.low) > 0.5 else (self.parent.cdf, self.parent.ppf)
        )

    @functools.cached_property
    def _end_probabilities(self) -> Floats:
        return self._tail_functions[0](self.support())

    def cdf(self, values: Floats) -> Floats:
        start, stop = self._end_probabilities
        return np.clip((self._tail_functions[0](values) - start) / (stop - start), 0, 1)

    def ppf(self, probabilities: Floats) -> Floats:
        start, stop = self._end_probabilities
        return np.clip(self._tail_functions[1](start + probabilities * (stop - start)), self.low, self.high)
