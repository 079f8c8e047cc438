"""Parquet files, in which each row group is a part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.data.tables.table import Table, conformed, is_text, plain_schema


@dataclass(frozen=True)
class RowGroup:
    path: str
    index: int

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        metadata = pq.read_metadata(self.path)
        stored = {
            column.path for column in map(metadata.schema.column, range(metadata.num_columns))
        }
        encoded = [field.name for field in schema if is_text(field.type) and field.name in stored]
        with pq.ParquetFile(self.path, metadata=metadata, read_dictionary=encoded) as file:
            for batch in file.iter_batches(rows, [self.index], schema.names, use_threads=False):
                yield conformed(batch, schema, f"'{self.path}'")


def parquet_table(path: str) -> Table:
    with pq.ParquetFile(path) as file:
        parts = tuple(RowGroup(path, index) for index in range(file.num_row_groups))
        return Table(f"'{path}'", plain_schema(file.schema_arrow), parts)
