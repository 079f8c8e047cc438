"""The tables of other libraries, which are known by their methods and never imported."""

from __future__ import annotations

from typing import Any

from headrace.data.pairs import is_frame
from headrace.data.paths import is_paths


def is_table(data: Any) -> bool:
    """Paths, a table in memory, one that is read when asked, or a list of tables."""
    if isinstance(data, list | tuple):
        return is_paths(data) or (bool(data) and all(is_frame(x) or is_lazy(x) for x in data))
    return is_paths(data) or hasattr(data, "__arrow_c_stream__") or is_lazy(data)


def is_lazy(data: Any) -> bool:
    """An Arrow dataset, a Polars LazyFrame or a Dask frame."""
    is_dask = hasattr(type(data), "npartitions") and hasattr(type(data), "iterrows")
    return is_dask or any(hasattr(type(data), x) for x in ("get_fragments", "collect_batches"))


def is_sparse(values: Any) -> bool:
    """A sparse matrix of SciPy's."""
    return hasattr(values, "tocsr")


def gives_rows(data: Any) -> bool:
    """Whether each item is one row, as in Hugging Face's datasets, even if all cells are lists."""
    return hasattr(data, "column_names")


def stored_table(data: Any) -> Any:
    """A Hugging Face `Dataset` as its Arrow table, in its order. Other data stays as it is.

    So does one that makes its rows as they are read, by a transform or by decoding files.
    """
    if isinstance(data, list) and data and hasattr(data[0], "with_format"):
        return list(map(stored_table, data))
    if not all(hasattr(data, name) for name in ("with_format", "format", "features", "num_rows")):
        return data
    is_decoded = any(getattr(feature, "decode", False) for feature in data.features.values())
    if is_decoded or data.format["type"] == "custom":
        return data
    from headrace.data.tables.memory import with_fixed_sizes

    return with_fixed_sizes(data.with_format("arrow")[:])
