"""Opens files and in-memory data as a table."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from headrace.data.containers import is_lazy, is_table
from headrace.data.paths import files_named, folders_below, is_paths
from headrace.data.source import matching
from headrace.data.tables.batching import TableSource
from headrace.data.tables.files import blaming, sample_of
from headrace.data.tables.memory import is_in_memory, memory_table
from headrace.data.tables.options import ReadOptions
from headrace.data.tables.parquet import parquet_table
from headrace.data.tables.partitions import partitioned
from headrace.data.tables.scans import file_table, scanned_table
from headrace.data.tables.table import GUESSED, PartitionedTable, fault_of, noted, unreadable
from headrace.data.tables.text.delimited import DelimitedFile, delimited_table
from headrace.data.tables.text.json_lines import JsonLines, json_table
from headrace.data.tables.text.workbooks import is_workbook, workbook_table
from headrace.data.tables.tfrecord import example_table, is_tfrecord
from headrace.errors import DataError

# Types are told from the start of each file. The files of one table share this many bytes.
_SAMPLE_BYTES, _FEWEST_SAMPLE_BYTES = 1 << 23, 1 << 18
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive, and no .xlsx workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook of the old format, or one with a password",
    b"\xfd7zXZ": "compressed with xz",
    b"\x93NUMPY": "a NumPy array",
    b"SQLite format": "an SQLite database",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
}
_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xff\xfe]*(\[[\s\0]*)?{")  # also in UTF-16, and after a mark
_JSON_NAME = re.compile(r"(?i)\.(jsonl|ndjson)(\.\w+)?$")  # whose faults are then told as JSON's


def open_table(
    data: Any, *, types: Iterable[pa.Field] = (), options: ReadOptions | None = None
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
    elif is_lazy(data):
        options.require_only(["missing"], "a table that another library reads")
        table = scanned_table(data)
    elif is_paths(data):
        table = _files_table(data, options)
        guessed = pa.schema(noted(field, GUESSED) for field in table.schema)
        table = dataclasses.replace(table, schema=guessed)
    elif is_table(data):
        table = _joined([open_table(x, options=options) for x in data], is_text=False)
    else:
        raise DataError(
            "A table is a path, a glob, a dict of columns, an Arrow, pandas, Polars or Dask table, "
            f"or a list of them, not {type(data).__name__}."
        )
    if options.missing is not None:
        table = dataclasses.replace(table, gaps=tuple(options.missing))
    return table.with_types(types)


def _files_table(data: Any, options: ReadOptions) -> PartitionedTable:
    patterns = map(os.fspath, data if isinstance(data, list | tuple) else [data])
    found = [(path, pattern) for pattern in patterns for path in files_named(pattern)]
    paths = [os.path.abspath(path) for path, _ in found]  # a worker has its own working directory
    size = max(_SAMPLE_BYTES // len(paths), _FEWEST_SAMPLE_BYTES)
    tables = [_file_table(path, size, options) for path in paths]
    kinds = {type(part) for table in tables for part in table.parts}
    if options.sheet is not None and not any(map(is_workbook, paths)):
        raise DataError(f"The option 'sheet' has no meaning for {tables[0].name}. Leave it out.")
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
    if start.data.startswith(b"ARROW1\0"):
        return file_table(path, "ipc")
    if start.data.startswith(b"ORC") and path.lower().endswith(".orc"):
        return file_table(path, "orc")
    if start.data.startswith(b"\xff\xff\xff\xff"):  # Arrow's stream, as Hugging Face saves it
        with blaming(path):
            table = pa.ipc.open_stream(pa.memory_map(path)).read_all()
        return dataclasses.replace(memory_table(table), name=f"'{path}'")
    if start.data.startswith(b"PK\x03\x04") and is_workbook(path):
        return workbook_table(path, options)
    if is_tfrecord(start):
        return example_table(sample_of(path, sample_bytes))
    for magic, kind in _OTHER_FORMATS.items():
        if start.data.startswith(magic):
            raise DataError(f"'{path}' is {kind}. Save the table as CSV, .xlsx or Parquet.")
    is_json = _JSON.match(start.data) or (start.data and _JSON_NAME.search(path))
    read = json_table if is_json else delimited_table
    return read(sample_of(path, sample_bytes), options)


def _joined(tables: list[PartitionedTable], *, is_text: bool) -> PartitionedTable:
    """Columns are spelt as in the first file that has them."""
    if len(tables) == 1:
        return tables[0]
    name = f"{tables[0].name} and {len(tables) - 1} more"
    parts = tuple(part for table in tables for part in table.parts)
    fields: dict[str, pa.Field] = {}
    for table in tables:
        others = [column for column in fields if column not in table.schema.names]
        for field in table.schema:
            column = next(iter(matching(others, field.name)), field.name)
            known = fields.get(column, field)
            fields[column] = _unified(known, field.with_name(column), table.name, is_text=is_text)
    sampled = tuple(x for table in tables for x in table.sampled)
    return PartitionedTable(name, pa.schema(fields.values()), parts, sampled, is_text=is_text)


def _unified(known: pa.Field, field: pa.Field, source: str, *, is_text: bool) -> pa.Field:
    if fault_of(known) or fault_of(field):
        return known if fault_of(known) else field
    try:
        return pa.unify_schemas(
            [pa.schema([x]) for x in (known, field)], promote_options="permissive"
        ).field(0)
    except pa.ArrowException:
        if is_text:  # such as codes, which only some files pad with zeros
            return known.with_type(pa.string())
        return unreadable(
            field.name,
            f"The column '{field.name}' is {field.type} in {source}, but {known.type} before it. "
            f"Say which it is, as in hr.data.table(..., types={{'{field.name}': 'string'}}).",
        )
