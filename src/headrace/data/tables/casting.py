"""Casts typed Arrow columns, from Parquet or memory, to the types that are asked for."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.data.tables.cells import cleaned, holds, marks_in, parsed
from headrace.data.tables.table import (
    Misfit,
    batch_of,
    cast,
    column_named,
    format_of,
    gaps_of,
    is_list,
    is_text,
    plain_type,
    require_present,
    require_readable,
    time_cell,
)


def conformed(batch: pa.RecordBatch, schema: pa.Schema, source: str, before: int) -> pa.RecordBatch:
    """The schema's columns of a batch, with its types. `before` counts the earlier rows."""
    columns, names = [], batch.schema.names
    for field in schema:
        index = column_named(names, field.name, source)
        require_readable(batch.schema.field(index))
        column = batch.column(index)
        try:
            columns.append(converted(column, field))
        except Misfit as misfit:
            place, value = f"{source}, row {before + misfit.row}", column[misfit.row].as_py()
            raise misfit.error(place[0].upper() + place[1:], field, value) from None
    return batch_of(columns, schema, len(batch))


def converted(column: pa.Array, field: pa.Field) -> pa.Array:
    """With the field's type, where text is read as a file's would be. Raises `Misfit`."""
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    stored, wanted, gaps = plain_type(column.type), field.type, gaps_of(field)
    is_number = pa.types.is_integer(stored) or pa.types.is_floating(stored)
    if (is_text(stored) and _is_parsed(wanted)) or (is_number and time_cell(wanted)):
        text = cleaned(cast(column, pa.string()), gaps, text=False)
        marks = marks_in(text) if holds(text, b",") else {"."}
        if not marks and not time_cell(wanted) and pc.match_substring(text, ",").true_count:
            raise Misfit(pc.index(pc.match_substring(text, ","), True).as_py())
        values = parsed(text, wanted, min(marks, default="."), format_of(field))
    else:
        is_encoded = pa.types.is_dictionary(column.type) and is_text(stored) and is_text(wanted)
        type = pa.dictionary(pa.int32(), wanted) if is_encoded else wanted
        values = cast(with_nulls(column, gaps), type)
    if stored != wanted and not is_text(wanted):
        values = with_nulls(values, gaps)  # such as the text "-999.0"
    return require_present(values, field)


def _is_parsed(type: pa.DataType) -> bool:
    return pa.types.is_primitive(type) and not pa.types.is_null(type)


def with_nulls(cells: pa.Array, gaps: Sequence[str] | None, decimal: str | None = None) -> pa.Array:
    """Null where a cell, or an element of a list, has a value that one of `gaps` spells."""
    type = cells.type
    if not gaps or pa.types.is_null(type):
        return cells
    if is_list(type):
        lists = pa.concat_arrays([cells])  # a slice's values are those of the whole array
        buffers, values = lists.buffers()[: type.num_buffers], with_nulls(lists.values, gaps)
        return pa.Array.from_buffers(type, len(lists), buffers, -1, lists.offset, [values])
    if pa.types.is_dictionary(type):
        absent = with_nulls(cells.dictionary, gaps).is_null().take(cells.indices)
        indices = pc.if_else(absent, None, cells.indices)
        return pa.DictionaryArray.from_arrays(indices, cells.dictionary)
    plain = plain_type(type)
    if not (values := _spelt(tuple(gaps), plain, decimal)):
        return cells
    wide = pa.float32() if plain == pa.float16() else plain  # Arrow compares no halves
    cells = cells.cast(wide)
    absent = functools.reduce(pc.or_, (pc.equal(cells, value.cast(wide)) for value in values))
    return pc.if_else(absent, None, cells).cast(type if wide != plain else plain)


@functools.lru_cache(256)
def _spelt(gaps: tuple[str, ...], type: pa.DataType, decimal: str | None) -> list[pa.Scalar]:
    """Those of the spellings that are values of a type."""
    values = []
    for text in (pa.array([gap]) for gap in gaps):
        with contextlib.suppress(Misfit, pa.ArrowException):
            values.append(parsed(text, type, decimal or min(marks_in(text), default="."))[0])
    return values
