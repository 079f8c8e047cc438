"""From what a user calls data to a table."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from headrace.data.tables.delimited import delimited_table
from headrace.data.tables.memory import is_in_memory, memory_table
from headrace.data.tables.parquet import parquet_table
from headrace.data.tables.table import Table
from headrace.errors import DataError


def open_table(data: Any, *, types: Mapping[str, pa.DataType] | None = None) -> Table:
    """A table in memory, or the files of a path, a glob or a list of them, in order.

    The columns named in `types` are read as those, and the others as the data show.
    """
    if isinstance(data, Table):
        table = data
    elif is_in_memory(data):
        table = memory_table(data)
    else:
        table = _joined([_file_table(path) for path in _paths(data)])
    fields = [(field.name, (types or {}).get(field.name, field.type)) for field in table.schema]
    return Table(table.name, pa.schema(fields), table.parts)


def _paths(data: Any) -> list[str]:
    patterns = data if isinstance(data, list | tuple) else [data]
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise DataError(
            "A table is a path, a glob, a list of them, a dict of columns, or an Arrow, pandas or "
            f"Polars table, not {type(data).__name__}."
        )
    paths: list[str] = []
    for pattern in map(os.fspath, patterns):
        found = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not found:
            raise DataError(f"No file is named like '{pattern}'.")
        paths += map(os.path.abspath, found)  # a worker may have another working directory
    return paths


def _file_table(path: str) -> Table:
    try:
        with open(path, "rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        return parquet_table(path) if is_parquet else delimited_table(path)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read '{path}': {error}.") from None


def _joined(tables: list[Table]) -> Table:
    first, *others = tables
    if not others:
        return first
    name = f"{first.name} and {len(others)} more"
    try:
        schema = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"The columns of {name} differ: {error}.") from None
    return Table(name, schema, tuple(part for table in tables for part in table.parts))
