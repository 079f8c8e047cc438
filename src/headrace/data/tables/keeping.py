"""Columns that are carried past a model, and so are read as they are stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.data.source import Array
from headrace.data.tables.memory import arrow_column
from headrace.data.tables.table import PartitionedTable, is_guessed, stored_type_of

# The spellings that a number's type gives back. "007", "+1" and "1,234" are none.
_PLAIN = {
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?$",
    pa.bool_(): r"(?i)^(true|false)$",
}


def kept_field(table: PartitionedTable, column: str, *, as_text: bool) -> pa.Field:
    """The field that reads a column unchanged.

    A column of CSV is text, unless it is not wanted `as_text` and all its cells are plain numbers.
    """
    table = table.knowing(column)
    field, text = table.field(column), pa.field(column, pa.string(), metadata={b"gaps": b"[]"})
    if not table.is_text:
        type = stored_type_of(field)
        return field.with_type(type) if type not in (pa.null(), pa.string()) else text
    is_stated = not is_guessed(field) and stored_type_of(field) == field.type != pa.string()
    if not as_text and (is_stated or _is_plain(table, field)):
        return table.with_gaps(field)
    return text


def _is_plain(table: PartitionedTable, field: pa.Field) -> bool:
    """This takes a pass, since the type was told from the start of the file."""
    if field.type not in _PLAIN:
        return False
    texts = table.with_types([pa.field(field.name, pa.string())]).select([field.name])
    cells = (batch[0].cast(pa.string()) for batch in texts.batches())
    return not any(pc.match_substring_regex(x, _PLAIN[field.type]).false_count for x in cells)


def decoded(cells: Any) -> pa.Array:
    """Any source's cells of a kept column, as a plain Arrow array."""
    column = cells.cells if isinstance(cells, KeptCells) else arrow_column(cells)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


@dataclass(frozen=True)
class KeptCells:
    """Some rows of a kept column. They stay Arrow's, as NumPy has no nulls, zones or decimals."""

    cells: pa.Array
    ndim = 1

    @property
    def shape(self) -> tuple[int]:
        return (len(self.cells),)

    def __getitem__(self, rows: slice | Array) -> KeptCells:
        return KeptCells(self.cells[rows] if isinstance(rows, slice) else self.cells.take(rows))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Integers beside a null are objects, since floats would round them."""
        cells = self.cells
        has_gaps = pa.types.is_integer(cells.type) and cells.null_count
        if has_gaps or pa.types.is_nested(cells.type) or cells.type == pa.uuid():
            return np.fromiter(cells.to_pylist(), object, len(cells))
        return np.array(cells.to_numpy(zero_copy_only=False), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice would send the whole of the buffers that it lies in.
        return KeptCells, (pa.concat_arrays([self.cells]),)
