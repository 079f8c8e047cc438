"""CSV files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import csv

from headrace.data.tables.table import Table
from headrace.errors import DataError


@dataclass(frozen=True)
class DelimitedFile:
    path: str

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        options = csv.ConvertOptions(
            column_types=schema, include_columns=schema.names, strings_can_be_null=True
        )
        try:
            with csv.open_csv(self.path, convert_options=options) as reader:
                for batch in reader:
                    for start in range(0, batch.num_rows, rows):
                        yield batch.select(schema.names).slice(start, rows)
        except pa.ArrowException as error:
            raise DataError(f"Cannot read '{self.path}': {error}.") from None


def delimited_table(path: str) -> Table:
    with csv.open_csv(path) as reader:
        return Table(f"'{path}'", reader.schema, (DelimitedFile(path),))
