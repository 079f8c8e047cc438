"""Raw records as feeds: one row or many, with None, absent keys and lists of any length."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.errors import FeedError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, INT64, STRING, Array, convert, kind_of
from headrace.ir.packed import Packed
from headrace.ops.columns import TIME_CELLS, TRIMMED, Column, Part, cell_dtype
from headrace.ops.sources import Placeholder

Parts: TypeAlias = dict[Part, Tensor]

SPANS = (datetime.timedelta, np.timedelta64, datetime.time)  # a time of day is one since midnight
_LISTS = (list, tuple, np.ndarray)
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}


def columns_of(graph: Builder) -> dict[str, Parts]:
    """The placeholders of each column."""
    columns: dict[str, Parts] = {}
    for node in graph.ir.nodes:
        if isinstance(node.op, Column):
            columns.setdefault(node.op.column, {})[node.op.part] = node.outputs[0]
    return columns


def record_feeds(
    graph: Builder, columns: Mapping[str, Parts], given: Mapping[Any, Any] | Sequence[Any]
) -> Mapping[Any, Any] | Sequence[Any]:
    """A record, a list of records or a dict of columns, as a feed for every part of each column."""
    from headrace.data.source import matching  # only graphs over tables need the readers

    if isinstance(given, list | tuple) and all(isinstance(x, Mapping) for x in given):
        require_no_misspelt_keys(graph, columns, given)
        keys = dict.fromkeys(key for record in given for key in record)
        nothing = (None,) * len(given)  # an empty list would be one row of a ragged column
        given = {key: [record.get(key) for record in given] for key in keys}
        if blank := [name for name in columns if not matching(list(map(str, keys)), name)]:
            given |= dict.fromkeys(blank, nothing)
    elif hasattr(given, "__arrow_c_stream__"):
        from headrace.runtime.arrow import arrow_columns

        given = arrow_columns(graph, columns, given)
    if not isinstance(given, Mapping):
        return given
    if not given.keys() <= columns.keys():
        require_no_misspelt_keys(graph, columns, [given])
        given = respelt(given, columns)
    cells = {name: given[name] for name in columns if given.get(name) is not None}
    feeds = {k: v for k, v in given.items() if k not in columns and not _is_spare(graph, k)}
    direct = {graph.ir.find(key, graph.ir.inputs): value for key, value in feeds.items()}
    if any(_is_one_row(columns[name], values) for name, values in cells.items()):
        cells = {name: _as_batch(columns[name], values) for name, values in cells.items()}
    for name, values in cells.items():
        feeds.update(column_feeds(columns[name], values))
    counts = _row_counts({**direct, **feeds})
    if len(set(counts.values())) > 1:
        lengths = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
        raise FeedError(f"All columns must have as many rows, but {lengths}.")
    if counts or not direct:
        for name, parts in columns.items():
            if name not in cells and direct.keys().isdisjoint(parts.values()):
                feeds.update(_absent(parts, max(counts.values(), default=1)))
    return feeds


def column_feeds(parts: Parts, values: Any) -> dict[Tensor, Any]:
    """The feeds for a column's parts, from its cells in some rows."""
    is_matrix = hasattr(values, "tocoo")  # of SciPy's
    if "cells" in parts:
        return {parts["cells"]: values.toarray() if is_matrix else values}
    is_ragged = _first(parts).layout == "ragged"
    if hasattr(values, "_asdict"):  # a Ragged or a Sparse of arrays
        fields = values._asdict()
    elif is_matrix and not is_ragged:
        cells = values.tocoo(copy=True)
        cells.sum_duplicates()
        indices, shape = np.stack([cells.row, cells.col], 1).astype(INT64), np.array(cells.shape)
        fields = {"indices": indices, "values": cells.data, "dense_shape": shape}
    elif is_arrow(values):
        from headrace.runtime import arrow

        fields = (arrow.arrow_ragged if is_ragged else arrow.arrow_sparse)(values)
    else:
        fields = (_ragged if is_ragged else _sparse)(parts, list(values))
    return {x: fields[part] for part, x in parts.items()}


def cells_of(op: Column, values: Any) -> Array | Packed:
    """What a column's placeholder is fed for these cells. A single one is a batch of one row."""
    if is_arrow(values):
        from headrace.runtime.arrow import arrow_cells

        cells = arrow_cells(op, values)
    else:
        cells = _python_cells(op, values)
    is_widened = op.type.dtype == INT32 and op.cell != "int32"
    if is_widened and isinstance(cells, np.ndarray):
        narrow = cell_dtype(op.cell)
        for item in cells[(cells.astype(narrow) != cells) & (cells != op.missing)][:1]:
            raise _misfit(op, item.item())
    return cells


def _python_cells(op: Column, values: Any) -> Array:
    dtype, rank = op.type.dtype, op.type.rank or 1
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    array = np.asarray(values, None if hasattr(values, "__array__") else object)
    if {"M": "timestamp", "m": "duration"}.get(array.dtype.kind) == op.cell:
        array = _seconds(array)
    elif op.format and _is_counted(op.format) and array.dtype.kind in "iuf":
        array = array.astype(object)
    if rank > 1 and array.ndim == 1 and array.dtype == object and None in array.tolist():
        blank = np.full(_row_shape(op), None).tolist()
        array = np.array([blank if row is None else row for row in array.tolist()], object)
    if array.ndim == rank - 1:
        array = array[None]
    if dtype != STRING and kind_of(array.dtype) in ("biuf" if kind_of(dtype) == "f" else "biu"):
        return convert(array, dtype)
    items = array.ravel().tolist()
    if dtype == STRING:
        if op.format == TRIMMED:
            items = list(map(_trimmed, items))
        items = [x.encode() if type(x) is str else _text(op, x) for x in items]
        return np.fromiter(items, STRING, len(items)).reshape(array.shape)
    if op.cell == "timestamp" and not op.format:
        from headrace.data.times import order_shown

        op = dataclasses.replace(op, format=order_shown(x for x in items if isinstance(x, str)))
    try:
        return np.array([_number(op, item) for item in items], dtype).reshape(array.shape)
    except OverflowError as error:
        raise ValueError(error) from None


def is_arrow(values: object) -> bool:
    return hasattr(values, "to_pylist")


def is_null(item: object) -> bool:
    """None and NaN, and pandas's NA and NaT."""
    if isinstance(item, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(item != item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def _trimmed(item: object) -> object:
    if isinstance(item, bytes):
        return (
            item.decode(errors="surrogateescape").strip().encode(errors="surrogateescape") or None
        )
    return (item.strip() or None) if isinstance(item, str) else item


def _text(op: Column, item: object) -> bytes:
    if isinstance(item, str | bytes):
        return item.encode() if isinstance(item, str) else bytes(item)
    if not is_null(item):
        raise ValueError(f"{item!r} is not a string")
    return bytes(_missing(op))


def _number(op: Column, item: Any) -> Any:
    """A number may be given as text, as the `csv` module and web forms give it."""
    if isinstance(item, str | bytes):
        item = _parsed(op, (item if isinstance(item, str) else item.decode()).strip())
    if is_null(item):
        return _missing(op)
    if op.cell in TIME_CELLS and (seconds := _time(op, item)) is not None:
        return seconds
    if isinstance(item, _LISTS) or not hasattr(item, "__float__"):
        raise ValueError(f"{item!r} is not a number")
    if kind_of(op.type.dtype) == "f":
        return float(item)
    if not float(item).is_integer():
        raise _misfit(op, item)
    return int(item)


def _time(op: Column, item: Any) -> float | None:
    """In seconds, as which a number counts unless the column's format is one of numbers."""
    if op.cell == "duration" and isinstance(item, SPANS):
        if isinstance(item, datetime.time):
            item = datetime.datetime.combine(datetime.date.min, item) - datetime.datetime.min
        return float(_seconds(np.timedelta64(item)))
    if op.cell == "timestamp" and isinstance(item, np.datetime64):
        return float(_seconds(item))
    if op.format and _is_counted(op.format) and isinstance(item, int | float | np.number):
        item = _parsed(op, str(item).removesuffix(".0"))
    if op.cell == "timestamp" and isinstance(item, datetime.date):
        moment = datetime.datetime.fromisoformat(item.isoformat())
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return None


def _seconds(times: Any) -> Any:
    zero = np.datetime64(0, "s") if times.dtype.kind == "M" else np.timedelta64(0, "s")
    return (times - zero) / np.timedelta64(1, "s")


def _is_counted(format: str) -> bool:
    """Whether times in this format are numbers, as those in "epoch_ms" and "%Y%m%d" are."""
    return "%" not in format or not re.sub("%[YymdjHMS]", "", format)


def _misfit(op: Column, item: object) -> ValueError:
    return ValueError(
        f"{item!r} does not fit {op.cell}, which the column was in the analysis. Analyse again "
        f"with hr.data.table(..., types={{{op.column!r}: 'float64'}}), unless it is an id"
    )


def _parsed(op: Column, text: str) -> object:
    from headrace.data import times
    from headrace.data.missing_values import is_missing_value

    if is_missing_value(text) or is_missing_value(text, op.gaps):
        return None
    if op.cell == "duration":
        return times.duration_of(text)
    if op.cell == "timestamp":
        try:
            return times.time_of(text, op.format)
        except times.UnreadableTime as error:
            raise ValueError(f"{error}. Write it as in '2024-01-31'") from None
    if op.cell == "bool" and text.casefold() in _TRUTHS:
        return _TRUTHS[text.casefold()]
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _missing(op: Column) -> Any:
    if op.missing is None:
        raise ValueError("only floats can be missing where a row has several cells")
    return op.missing


def _op(x: Tensor) -> Column:
    assert isinstance(x.producer.op, Column)
    return x.producer.op


def _first(parts: Parts) -> Column:
    """A graph may have kept only some of a column's parts."""
    return _op(next(iter(parts.values())))


def _row_shape(op: Column) -> list[int]:
    return [size or 0 for size in (op.type.shape or ())[1:]]


def respelt(given: Mapping[Any, Any], columns: Mapping[str, Parts]) -> dict[Any, Any]:
    """As in a table, 'Body Mass' feeds 'body_mass'."""
    from headrace.data.source import matching

    others = [key for key in given if isinstance(key, str) and key not in columns]
    spelling = {key: x for x in columns if x not in given for key in matching(others, x)[:1]}
    return {spelling.get(key, key): values for key, values in given.items()}


def require_no_misspelt_keys(
    graph: Builder, columns: Mapping[str, Parts], records: Iterable[Iterable[Any]]
) -> None:
    """An extra key is ignored, unless it is close to a column that its record lacks."""
    import difflib

    from headrace.data.source import matching

    header = list(graph.ir.metadata.header)
    for keys in dict.fromkeys(tuple(x for x in keys if isinstance(x, str)) for keys in records):
        absent = {x.casefold(): x for x in columns if not matching(keys, x)}
        for key in keys if absent else ():
            is_extra = key not in columns and _is_spare(graph, key) and not matching(header, key)
            if is_extra and (near := difflib.get_close_matches(key.casefold(), absent, 1)):
                raise FeedError(
                    f"The record has the key '{key}', which is no column, and lacks the column "
                    f"'{absent[near[0]]}'. Rename the key, or give that column as None."
                )


def _is_spare(graph: Builder, key: object) -> bool:
    """Whether no input reads it. A column of the analysed table never names an inner tensor."""
    if not isinstance(key, str) or key in (graph.ir.inputs or ()):
        return False
    tensor = graph.ir.lookup(key)
    is_column = key in graph.ir.metadata.header
    return tensor is None or (is_column and not isinstance(tensor.producer.op, Placeholder))


def _is_one_row(parts: Parts, values: Any) -> bool:
    """Whether the values are nested less deeply than those of a batch."""
    if isinstance(values, Mapping):
        return True
    if hasattr(values, "_asdict") or _first(parts).layout == "sparse":
        return False
    needed = (parts.get("values", next(iter(parts.values()))).ndim or 1) + ("cells" not in parts)
    while isinstance(values, _LISTS) and getattr(values, "ndim", None) != 0:
        if not len(values):
            return needed == 2 and isinstance(values, list)
        values, needed = values[0], needed - 1
    is_sized = hasattr(values, "__len__") or isinstance(values, Packed)
    is_scalar = isinstance(values, str | bytes | np.ndarray) or not is_sized
    return needed > 0 and is_scalar and values is not None


def _as_batch(parts: Parts, values: Any) -> Any:
    return values if "cells" in parts else [values]


def _row_counts(feeds: Mapping[Any, Any]) -> dict[str, int]:
    counts = {}
    for x, values in feeds.items():
        if not (isinstance(x, Tensor) and isinstance(op := x.producer.op, Column)):
            continue
        if op.part == "cells":
            is_one = values is None or _is_one_row({"cells": x}, values)
            counts[op.column] = 1 if is_one else _length(values)
        elif op.part in ("row_splits", "dense_shape"):
            counts[op.column] = len(values) - 1 if op.part == "row_splits" else int(values[0])
    return counts


def _length(values: Any) -> int:
    return values.shape[0] if isinstance(values, Packed) else len(values)


def _absent(parts: Parts, rows: int) -> dict[Tensor, Any]:
    """A column that can have no missing cells stays unfed, which only a run that needs it minds."""
    if "cells" not in parts:
        return column_feeds(parts, [None] * rows)
    x = parts["cells"]
    if (op := _op(x)).missing is None:
        return {}
    return {x: np.full([rows, *_row_shape(op)], op.missing, x.dtype)}


def _ragged(parts: Parts, rows: Sequence[Any]) -> dict[str, Any]:
    lists = [() if is_null(row) else row for row in rows]
    for row in lists:
        if not isinstance(row, _LISTS):
            name = _first(parts).column
            raise FeedError(f"The column '{name}' has a list in each row, but got {row!r}.")
    values: Any = list(itertools.chain.from_iterable(lists))
    if not values and "values" in parts:
        values = np.empty([0, *_row_shape(_op(parts["values"]))], parts["values"].dtype)
    splits = np.cumsum([0, *map(len, lists)], dtype=INT64)
    return {"values": values, "row_splits": splits}


def _sparse(parts: Parts, rows: Sequence[Any]) -> dict[str, Any]:
    blank: dict[str, Any] = {"size": 0, "indices": (), "values": ()}
    vectors = [blank if is_null(row) else row for row in rows]
    for row in vectors:
        if not isinstance(row, Mapping) or not row.keys() >= blank.keys():
            raise FeedError(
                f"The column '{_op(parts['values']).column}' is sparse, so each row is a dict of "
                f"'size', 'indices' and 'values', not {row!r}."
            )
    pairs = [(number, index) for number, row in enumerate(vectors) for index in row["indices"]]
    return {
        "indices": np.array(pairs, INT64).reshape(-1, 2),
        "values": [value for row in vectors for value in row["values"]],
        "dense_shape": np.array([len(rows), max((row["size"] for row in vectors), default=0)]),
    }
