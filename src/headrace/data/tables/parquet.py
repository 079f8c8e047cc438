"""Parquet files, in which each row group is a part."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.data.tables.casting import conformed
from headrace.data.tables.files import blaming
from headrace.data.tables.table import (
    PartitionedTable,
    column_named,
    is_text,
    plain_schema,
    plain_type,
)

_LONG = 1 << 14  # rows, beside which a call for each column costs nothing


@dataclass(frozen=True)
class RowGroup:
    """A Parquet row group, as one part of a table."""

    path: str
    index: int
    rows: int
    before: int  # the file's earlier rows

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        source, before = f"'{self.path}'", self.before
        with blaming(self.path):
            state = os.stat(self.path)
            times = state.st_mtime_ns, state.st_ctime_ns  # on Windows, ctime is that of creation
            metadata, stored = _footer(self.path, state.st_ino, state.st_size, *times)
            header = stored.names
            fields = [stored.field(column_named(header, x, source)) for x in schema.names]
            encoded = [field.name for field in fields if is_text(plain_type(field.type))]
            names = list(dict.fromkeys(field.name for field in fields))
            # Buffering ahead would hand each read to another thread, and all cores are busy.
            options = {"metadata": metadata, "read_dictionary": encoded, "pre_buffer": False}
            with pa.OSFile(self.path) as stream:
                file = pq.ParquetFile(stream, page_checksum_verification=True, **options)
                for batch in self._batches(file, names, rows):
                    yield conformed(batch, schema, source, before)
                    before += len(batch)

    def _batches(
        self, file: pq.ParquetFile, names: list[str], rows: int
    ) -> Iterator[pa.RecordBatch]:
        if names and _LONG <= self.rows <= rows:
            # Each column's decoder takes over the last one's memory, which is still in the cache.
            columns = [file.read_row_group(self.index, [x], use_threads=False)[x] for x in names]
            yield from pa.table(columns, names).to_batches()
        else:
            yield from file.iter_batches(rows, [self.index], names, use_threads=False)


@functools.lru_cache(4)
def _footer(path: str, *state: int) -> tuple[pq.FileMetaData, pa.Schema]:
    """It describes all row groups, so reading it anew for each would take quadratic time."""
    metadata = pq.read_metadata(path)
    return metadata, metadata.schema.to_arrow_schema()


def parquet_table(path: str) -> PartitionedTable:
    with blaming(path), pq.ParquetFile(path) as file:
        counts = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        places = enumerate(zip(counts, itertools.accumulate(counts, initial=0), strict=False))
        parts = tuple(RowGroup(path, index, rows, before) for index, (rows, before) in places)
        return PartitionedTable(f"'{path}'", plain_schema(file.schema_arrow), parts)
