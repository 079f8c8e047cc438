"""Opens files and in-memory data as a table."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from headrace.data.paths import files_named, folders_below, is_paths
from headrace.data.source import matching
from headrace.data.tables.batching import TableSource
from headrace.data.tables.delimited import DelimitedFile, delimited_table
from headrace.data.tables.files import sample_of
from headrace.data.tables.json_lines import JsonLines, json_table
from headrace.data.tables.memory import is_in_memory, memory_table
from headrace.data.tables.options import ReadOptions
from headrace.data.tables.parquet import parquet_table
from headrace.data.tables.partitions import partitioned
from headrace.data.tables.table import GUESSED, PartitionedTable
from headrace.data.tables.tfrecord import example_table, is_tfrecord
from headrace.errors import DataError

# Types are told from the start of each file. The files of one table share this many bytes.
_SAMPLE_BYTES, _FEWEST_SAMPLE_BYTES = 1 << 23, 1 << 18
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"ARROW1": "an Arrow file",
    b"\x93NUMPY": "a NumPy array",
    b"SQLite format": "an SQLite database",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
}
_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xff\xfe]*(\[[\s\0]*)?{")  # also in UTF-16, and after a mark
_JSON_NAME = re.compile(r"(?i)\.(jsonl|ndjson)(\.\w+)?$")  # whose faults are then told as JSON's


def open_table(
    data: Any, *, types: Mapping[str, pa.DataType] | None = None, options: ReadOptions | None = None
) -> PartitionedTable:
    """A table in memory, or the files of a path, a glob or a list of them, in order.

    The columns named in `types` are read as those, and the others as the data show.
    """
    options = options or ReadOptions()
    if isinstance(data, PartitionedTable | TableSource):
        options.require_only(["missing"], "a table that is open already")
        table = data if isinstance(data, PartitionedTable) else data.table
    elif is_in_memory(data):
        options.require_only(["missing"], "a table in memory")
        table = memory_table(data)
    elif is_paths(data):
        table = _files_table(data, options)
        guessed = pa.schema(field.with_metadata(GUESSED) for field in table.schema)
        table = dataclasses.replace(table, schema=guessed)
    else:
        raise DataError(
            "A table is a path, a glob, a list of them, a dict of columns, or an Arrow, pandas or "
            f"Polars table, not {type(data).__name__}."
        )
    if options.missing is not None:
        table = dataclasses.replace(table, gaps=tuple(options.missing))
    return table.with_types(types or {})


def _files_table(data: Any, options: ReadOptions) -> PartitionedTable:
    patterns = map(os.fspath, data if isinstance(data, list | tuple) else [data])
    found = [(path, pattern) for pattern in patterns for path in files_named(pattern)]
    paths = [os.path.abspath(path) for path, _ in found]  # a worker has its own working directory
    size = max(_SAMPLE_BYTES // len(paths), _FEWEST_SAMPLE_BYTES)
    tables = [_file_table(path, size, options) for path in paths]
    kinds = {type(part) for table in tables for part in table.parts}
    if kinds and DelimitedFile not in kinds:
        used = ["missing", "encoding"] if JsonLines in kinds else ["missing"]
        options.require_only(used, f"{tables[0].name}, which is no CSV file")
    folders = [folders_below(pattern, path) for path, pattern in found]
    is_text = kinds <= {DelimitedFile}
    return dataclasses.replace(
        _joined(partitioned(tables, folders), is_text=is_text), is_text=is_text
    )


def _file_table(path: str, sample_bytes: int, options: ReadOptions) -> PartitionedTable:
    """The format is told from the content."""
    start = sample_of(path, 1024)
    if start.data.startswith(b"PAR1"):
        return parquet_table(path)
    if is_tfrecord(start):
        return example_table(sample_of(path, sample_bytes))
    for magic, kind in _OTHER_FORMATS.items():
        if start.data.startswith(magic):
            raise DataError(f"'{path}' is {kind}. Save the table as CSV, JSON Lines or Parquet.")
    is_json = _JSON.match(start.data) or (start.data and _JSON_NAME.search(path))
    read = json_table if is_json else delimited_table
    return read(sample_of(path, sample_bytes), options)


def _joined(tables: list[PartitionedTable], *, is_text: bool) -> PartitionedTable:
    """Columns are spelt as in the first file that has them."""
    if len(tables) == 1:
        return tables[0]
    name = f"{tables[0].name} and {len(tables) - 1} more"
    parts = tuple(part for table in tables for part in table.parts)
    types: dict[str, pa.DataType] = {}
    for table in tables:
        others = [column for column in types if column not in table.schema.names]
        for field in table.schema:
            column = next(iter(matching(others, field.name)), field.name)
            pair = [pa.schema({column: x}) for x in (types.get(column, field.type), field.type)]
            try:
                types[column] = pa.unify_schemas(pair, promote_options="permissive").types[0]
            except pa.ArrowException:
                if not is_text:
                    raise DataError(
                        f"The column '{column}' is {field.type} in {table.name}, "
                        f"but {types[column]} in the files before it."
                    ) from None
                types[column] = pa.string()  # such as codes, which only some files pad with zeros
    return PartitionedTable(
        name, pa.schema(types), parts, tuple(x for t in tables for x in t.sampled)
    )
