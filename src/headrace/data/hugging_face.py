"""The data sets of Hugging Face, which are known by their methods and never imported."""

from __future__ import annotations

from typing import Any


def gives_rows(data: Any) -> bool:
    """Whether each of its items is one row, even where all the cells are lists."""
    return hasattr(data, "column_names")


def stored_table(data: Any) -> Any:
    """A `Dataset` as its Arrow table, in its present order. Other data stays as it is.

    So does one that makes its rows as they are read, by a transform or by decoding files.
    """
    if not all(hasattr(data, name) for name in ("with_format", "format", "features", "num_rows")):
        return data
    is_decoded = any(getattr(feature, "decode", False) for feature in data.features.values())
    if is_decoded or data.format["type"] == "custom":
        return data
    from headrace.data.tables.memory import with_fixed_sizes

    return with_fixed_sizes(data.with_format("arrow")[:])
