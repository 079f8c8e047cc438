"""Arrow arrays as the feeds of columns, with no Python object for each cell."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.errors import FeedError
from headrace.ir.dtypes import INT64, STRING, Array, name_of
from headrace.ir.packed import Packed
from headrace.ops.columns import Column

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def arrow_columns(table: Any) -> dict[str, Any]:
    """Those of an Arrow, pandas or Polars table, without the index that pandas adds."""
    try:
        whole = pa.table(table)
    except (pa.ArrowException, ValueError) as error:
        raise FeedError(
            f"The {type(table).__name__} is no table whose columns each have one type: {error}. "
            "Give a single record as a dict."
        ) from None
    pairs = zip(whole.column_names, whole.columns, strict=True)
    return {name: cells for name, cells in pairs if not name.startswith("__index_level_")}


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
        strings = _strings(array, op.missing)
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
    if op.cell == "timestamp" and not pa.types.is_floating(array.type):
        times = array if pa.types.is_timestamp(array.type) else array.cast(pa.timestamp("us"))
        counts = times.cast(pa.int64()).cast(pa.float64(), safe=False)
        array = pc.divide(counts, _PER_SECOND[times.type.unit])
    elif pa.types.is_floating(array.type) and op.type.dtype.kind != "f":
        array = pc.if_else(pc.is_nan(array), None, array)
    # Only a float may round.
    array = array.cast(pa.from_numpy_dtype(op.type.dtype), safe=op.type.dtype.kind != "f")
    if array.null_count and not math.isnan(op.missing):
        array = array.fill_null(op.missing)
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _strings(array: pa.Array, missing: bytes) -> Packed:
    if pa.types.is_dictionary(array.type):
        entries, codes = _filled(array.dictionary, missing), array.indices
        if codes.null_count:
            codes = codes.cast(pa.int64()).fill_null(len(entries))
            entries = pa.concat_arrays([entries, pa.array([missing], entries.type)])
        return Packed.from_arrow(entries).at(codes.to_numpy())
    return Packed.from_arrow(_filled(array, missing))


def _filled(strings: pa.Array, missing: bytes) -> pa.Array:
    binary = strings.cast(pa.large_binary())
    return binary.fill_null(missing) if binary.null_count else binary
