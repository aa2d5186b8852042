"""How finecast tells its users about faults and doubts."""

import difflib
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path


class DataError(ValueError):
    """A fault in the user's data. The message names the file, row and column where there is one."""


class IntegrityError(DataError):
    """A file that fails its checksum, or that HDF5 cannot parse."""


class ArgumentError(ValueError):
    """An invalid argument. The command line reports any other `ValueError` as an internal error."""


class FinecastWarning(UserWarning):
    """Something about the data or a fit that the user should know."""


def say(message: str) -> None:
    """Warn, pointing at the user's own line of code."""
    warnings.warn(message, FinecastWarning, stacklevel=2, skip_file_prefixes=(str(Path(__file__).parent),))


def tell(message: str) -> None:
    """For the command line, whose standard output is for tables."""
    print(message, file=sys.stderr)


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def format_labels(noun: str, labels: Collection[object]) -> str:
    """Return a phrase such as "rows 2, 5"."""
    return f"{noun}{'s' * (len(labels) > 1)} {listed(labels)}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def percent(prob: float) -> str:
    """A stated probability, which rounding must not turn into certainty."""
    return f"{100 * prob:g}%"


def nearest(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the closest of `choices`, or lists them."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.4)
    if close:
        return f"The nearest name is {folded[close[0]]!r}."
    return f"The names here are {listed(folded.values())}." if folded else ""


def require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise DataError(f"There is no {kind} {name!r}. {nearest(name, known)}".strip())


def require_option(argument: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{argument} must be one of {listed(choices)}, not {value!r}.")


def require_count(argument: str, value: object, most: int) -> None:
    if not hasattr(value, "__index__") or not 1 <= value.__index__() <= most:
        raise ArgumentError(f"{argument} must be a whole number from 1 to {most:,}, not {value!r}.")


def require_probability(argument: str, value: float) -> None:
    if not 0 < value < 1:
        raise ArgumentError(f"{argument} must lie between 0 and 1, not {value!r}.")


def chosen_seed(seed: int | None, default: int) -> int:
    if seed is not None and not (hasattr(seed, "__index__") and seed >= 0):
        raise ArgumentError(f"seed must be a whole number that is not negative, not {seed!r}.")
    return default if seed is None else int(seed)


def as_names(names: str | Iterable[str]) -> list[str]:
    """One name or several, as a list without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(str(name) for name in names))
