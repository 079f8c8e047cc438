"""Arrow arrays as the feeds of columns, with no Python object for each cell."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.data.opening import table
from headrace.data.source import matching
from headrace.data.tables.casting import converted
from headrace.data.tables.cells import cleaned
from headrace.data.tables.memory import arrow_table
from headrace.data.tables.table import (
    TIME_TYPES,
    Misfit,
    cast,
    is_text,
    plain_type,
    require_readable,
)
from headrace.errors import DataError, FeedError
from headrace.functional.builder import Builder
from headrace.ir.dtypes import INT64, STRING, Array, name_of
from headrace.ir.packed import Packed
from headrace.ops.columns import TRIMMED, Column
from headrace.ops.sources import Placeholder
from headrace.runtime.codes import require_codes_as_text

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def arrow_columns(graph: Builder, columns: Iterable[str], data: Any) -> dict[str, Any]:
    """Those of an Arrow, pandas or Polars table that may feed an input, or may be misspelt."""
    try:
        whole = arrow_table(data)
        names = whole.column_names
        fed = [*columns, *(graph.ir.inputs or ()), *graph.ir.sources(Placeholder)]
        used = {name for x in fed for name in matching(names, x)}
        for field in whole.schema:
            if field.name in used:
                require_readable(field)
        if any(map(pa.types.is_integer, whole.schema.types)):
            require_codes_as_text(graph, table(whole))
    except DataError as error:
        raise FeedError(str(error)) from None
    pairs = zip(names, whole.columns, strict=True)
    return {x: cells for x, cells in pairs if x in used or graph.ir.lookup(x) is None}


def arrow_cells(op: Column, array: Any) -> Array | Packed:
    """What the column's placeholder is fed. Raises ValueError if the cells do not fit."""
    array, sizes = _whole(array), [size or 0 for size in (op.type.shape or ())[1:]]
    shape = (len(array), *sizes)
    try:
        for size in sizes:
            array = _elements(array.cast(pa.list_(array.type.value_type, size)))
        if array.null_count and op.missing is None:
            raise ValueError("only floats can be missing where a row has several cells")
        if op.type.dtype != STRING:
            return _numbers(op, array).reshape(shape)
        strings = _strings(array, op)
    except Misfit as misfit:
        problem = misfit.problem or f"does not fit {op.cell}"
        raise ValueError(f"{array[misfit.row].as_py()!r}, in row {misfit.row}, {problem}") from None
    except (pa.ArrowException, AttributeError) as error:
        raise ValueError(f"{array.type} does not fit {name_of(op.type.dtype)}: {error}") from None
    codes = None if strings.codes is None else strings.codes.reshape(shape)
    return Packed(strings.offsets, strings.data, shape, codes)


def arrow_ragged(array: Any) -> dict[str, Any]:
    """A null row is an empty one."""
    lists = _whole(array)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    splits = np.concatenate([[0], np.cumsum(lengths, dtype=INT64)])
    return {"values": lists.flatten(), "row_splits": splits}


def arrow_sparse(array: Any) -> dict[str, Any]:
    rows = _whole(array)
    size, indices, values = (pc.struct_field(rows, name) for name in ("size", "indices", "values"))
    owners = np.repeat(np.arange(len(rows)), np.diff(arrow_ragged(indices)["row_splits"]))
    return {
        "indices": np.stack([owners, indices.flatten().cast(pa.int64()).to_numpy()], 1),
        "values": values.flatten(),
        "dense_shape": np.array([len(rows), pc.max(size).as_py() or 0], INT64),
    }


def _whole(array: Any) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _elements(lists: pa.FixedSizeListArray) -> pa.Array:
    """Those of a null list are null."""
    if not lists.null_count:
        return lists.flatten()
    absent = np.repeat(np.asarray(lists.is_null()), lists.type.list_size)
    return lists.flatten().take(pa.array(np.cumsum(~absent) - 1, mask=absent))


def _numbers(op: Column, array: pa.Array) -> Array:
    is_counted = op.cell in TIME_TYPES and not pa.types.is_temporal(array.type)
    if is_counted or is_text(plain_type(array.type)):
        metadata = {"gaps": json.dumps(op.gaps), "format": op.format or ""}
        type = TIME_TYPES.get(op.cell) or pa.type_for_alias(op.cell)
        array = converted(array, pa.field(op.column, type, metadata=metadata))
    if op.cell in TIME_TYPES and pa.types.is_temporal(array.type):
        if pa.types.is_date(array.type) or pa.types.is_time32(array.type):
            array = array.cast(pa.timestamp("us") if op.cell == "timestamp" else pa.time64("us"))
        counts = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        array = pc.divide(counts, _PER_SECOND[array.type.unit])
    elif pa.types.is_floating(array.type) and op.type.dtype.kind != "f":
        array = pc.if_else(pc.is_nan(array), None, array)
    if array.type != (type := pa.from_numpy_dtype(op.type.dtype)):
        array = array.cast(type, safe=op.type.dtype.kind != "f")  # only a float may round
    if array.null_count and not math.isnan(op.missing):
        array = array.fill_null(op.missing)
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _strings(array: pa.Array, op: Column) -> Packed:
    if pa.types.is_dictionary(array.type):
        entries, codes = _filled(array.dictionary, op), array.indices
        if codes.null_count:
            codes = codes.cast(pa.int64()).fill_null(len(entries))
            entries = entries.cast(pa.large_binary())
            entries = pa.concat_arrays([entries, pa.array([op.missing], entries.type)])
        numbers = codes.to_numpy()  # generated code trusts them, and Arrow may not have looked
        limit = min(len(entries), np.iinfo(numbers.dtype).max + 1)  # a negative one wraps beyond it
        if len(numbers) and int(numbers.view(f"u{numbers.itemsize}").max()) >= limit:
            raise ValueError("an index of its dictionary is out of range")
        return Packed.from_arrow(entries).at(numbers)
    return Packed.from_arrow(_filled(array, op))


def _filled(strings: pa.Array, op: Column) -> pa.Array:
    if not is_text(plain_type(strings.type)):  # as pandas reads codes that are all digits
        strings = cast(strings, pa.string())
    if op.format == TRIMMED:
        strings = cleaned(strings.cast(pa.string()), [], text=True)
    if strings.type in (pa.string(), pa.binary()) and not strings.null_count:
        return strings
    binary = strings.cast(pa.large_binary())
    return binary.fill_null(op.missing) if binary.null_count else binary
