"""Parsing numbers written with either decimal mark, thousands separators or Fortran exponents."""

import math
import re

MISSING_MARKERS = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan(ind)", "null", "none", "-", "."}

_SPACE_SEPARATORS = " '’\u00a0\u202f\u2009"
_EXPONENT = r"(?:[eEdD][+\-−]?\d+)?"
_OTHER_MARK = {".": ",", ",": "."}
_GROUPS = r"[1-9]\d{{0,2}}(?:[{}]\d{{3}})+"
_NUMERALS = {
    mark: rf"[+\-−]?(?:\d+|{_GROUPS.format(other + _SPACE_SEPARATORS)}|(?=[{mark}]\d))(?:[{mark}]\d*)?{_EXPONENT}"
    for mark, other in _OTHER_MARK.items()
}
_NUMERAL_PATTERNS = {mark: re.compile(pattern) for mark, pattern in _NUMERALS.items()}
_TRANSLATIONS = {
    mark: str.maketrans(f"{mark}−dD", ".-ee", other + _SPACE_SEPARATORS) for mark, other in _OTHER_MARK.items()
}
# Fortran omits the letter from a three-digit exponent.
_BARE_EXPONENT = re.compile(r"([+-]?\d*\.\d+)([+-]\d{3})")

# These search text that has one cell on each line.
_AMBIGUOUS = r"[+\-−]?[1-9]\d{{0,2}}[{}]\d{{3}}"
AMBIGUOUS_NUMERALS = {mark: re.compile(rf"^ *({_AMBIGUOUS.format(mark)}) *$", re.MULTILINE) for mark in _OTHER_MARK}
UNAMBIGUOUS_NUMERALS = {
    mark: re.compile(rf"^ *(?!{_AMBIGUOUS.format('.,')} *$)(?=.*[.,])({pattern}) *$", re.MULTILINE)
    for mark, pattern in _NUMERALS.items()
}
INTEGER_NUMERAL = re.compile(r"^ *[+\-−]?\d+ *$", re.MULTILINE)


def parse_number(cell: object, decimal_mark: str = ".") -> float | None:
    """Return the value of `cell`, NaN for a missing value, or None if it is not a number."""
    if not isinstance(cell, str):
        try:
            return float(cell)  # type: ignore[arg-type]
        except TypeError, ValueError:
            return math.nan if str(cell).casefold() in MISSING_MARKERS else None
    text = cell.strip()
    if _NUMERAL_PATTERNS[decimal_mark].fullmatch(text):
        return float(text.translate(_TRANSLATIONS[decimal_mark]))
    if text.casefold() in MISSING_MARKERS:
        return math.nan
    if text.casefold().lstrip("+-") in ("inf", "infinity", "nan"):
        return float(text)
    fortran_match = _BARE_EXPONENT.fullmatch(text)
    return float("e".join(fortran_match.groups())) if fortran_match else None


def is_number(cell: object) -> bool:
    """Whether `cell` is a number under either decimal mark. A missing value is not."""
    values = (parse_number(cell, mark) for mark in _OTHER_MARK)
    return any(value is not None and not math.isnan(value) for value in values)


def is_missing(cell: object) -> bool:
    value = parse_number(cell)
    return value is not None and math.isnan(value)
