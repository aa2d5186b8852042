"""Comparing column names, and escaping names that a spreadsheet would evaluate."""

import re
from collections.abc import Collection

_FORMULA_PREFIX = re.compile(r"'*[=+\-@]")
_WORD_SEPARATORS = re.compile(r"[\s_-]+")
SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that starts like a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA_PREFIX.match(text) else text


def normalize_name(name: object) -> str:
    """Drop letter case, and treat spaces, underscores and hyphens between words alike."""
    text = unescape_formula(str(name).strip()).casefold()
    return text[:1] + _WORD_SEPARATORS.sub("_", text[1:])


def match_known_names(names: list[str], known_names: Collection[str]) -> list[str]:
    """Respell each name as the known name that it matches. Exact matches take precedence, so `t` and `T` differ."""
    exact_names = set(names) & set(known_names)
    candidates: dict[str, list[str]] = {}
    for name in known_names:
        if name not in exact_names:
            candidates.setdefault(normalize_name(name), []).append(name)
    matches = [[] if name in exact_names else candidates.get(normalize_name(name), []) for name in names]
    return [match[0] if len(match) == 1 else name for name, match in zip(names, matches, strict=True)]
