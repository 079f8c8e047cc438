"""The spellings of a missing value in text."""

from __future__ import annotations

from collections.abc import Sequence

MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"]
# These may be words or names in a column of text. Their letter case does not matter.
MISSING_VALUE = ["na", "n/a", "n.a.", "#n/a", "#na", "nan", "nat", "null", "none", "?", "-", "."]


def is_missing_value(text: str, missing: Sequence[str] | None = None) -> bool:
    """For a cell outside columns of text. `missing` replaces the usual spellings."""
    if missing is not None:
        return text.strip() in ("", *missing)
    return text.strip() in ("", *MISSING) or text.strip().lower() in MISSING_VALUE
