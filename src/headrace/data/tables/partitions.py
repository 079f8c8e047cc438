"""Columns that are stored in the names of folders, as in `year=2024/part-0.parquet`."""

from __future__ import annotations

import dataclasses
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from headrace.data.source import matching
from headrace.data.tables.casting import conformed
from headrace.data.tables.cells import parsed, type_of
from headrace.data.tables.table import Misfit, Part, PartitionedTable, batch_of, divided, is_text

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Partition:
    """A part with further columns, each of which has one value for all its rows."""

    part: Part
    texts: pa.RecordBatch  # one row, as the folders spell it
    values: pa.RecordBatch

    @property
    def path(self) -> str | None:
        return self.part.path

    @property
    def rows(self) -> int | None:
        return self.part.rows

    def divided(self) -> list[Partition]:
        return [dataclasses.replace(self, part=part) for part in divided(self.part)]

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        cells = {}
        for place, field in enumerate(schema):
            if matching(self.values.schema.names, field.name):
                row = self.texts if is_text(field.type) else self.values
                cells[place] = conformed(row, pa.schema([field]), f"'{self.path}'", 0)[0][0]
        others = pa.schema(x for place, x in enumerate(schema) if place not in cells)
        for batch in self.part.read(others, rows):
            stored = iter(batch.columns)
            columns = [
                pa.repeat(cells[place], len(batch)) if place in cells else next(stored)
                for place in range(len(schema))
            ]
            yield batch_of(columns, schema, len(batch))


def partitioned(
    tables: Sequence[PartitionedTable], folders: Sequence[Sequence[str]]
) -> list[PartitionedTable]:
    """Each file's table, with the columns that its folders name and that it lacks itself."""
    keys = list(map(_keys_of, folders))
    names = dict.fromkeys(name for found in keys for name in found)
    if not names:
        return list(tables)
    texts = pa.record_batch({x: pa.array([k.get(x) for k in keys], pa.string()) for x in names})
    values = pa.record_batch(list(map(_typed, texts.columns)), names=list(names))
    results = []
    for number, table in enumerate(tables):
        added = [name for name in names if not matching(table.schema.names, name)]
        text, value = (x.take([number]).select(added) for x in (texts, values))
        parts = tuple(Partition(part, text, value) for part in table.parts)
        schema = pa.schema([*table.schema, *value.schema])
        results.append(dataclasses.replace(table, schema=schema, parts=parts))
    return results


def _keys_of(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders)
    unquote = urllib.parse.unquote
    return {unquote(k): None if v == _NULL else unquote(v) for k, sign, v in pairs if k and sign}


def _typed(texts: pa.Array) -> pa.Array:
    try:
        return parsed(texts, type_of(texts.drop_null(), "."), ".")
    except Misfit:
        return texts
