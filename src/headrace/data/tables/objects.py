"""Python's values as a column, for the readers that meet them one by one."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from headrace.data.tables.table import Misfit, time_cell

_REFUSALS = (pa.ArrowException, TypeError, OverflowError, UnicodeError)


def type_of_objects(values: Sequence[Any]) -> pa.DataType:
    """Of mixed values, the commonest kind decides. The others are named if the column is read."""
    with contextlib.suppress(*_REFUSALS):
        return pa.array(values).type
    kinds: dict[type, list[Any]] = {}
    for value in values:
        if value is not None:
            kinds.setdefault(float if type(value) is int else type(value), []).append(value)
    commonest = max(kinds.values(), key=len)
    for some in (commonest, commonest[:1]):
        with contextlib.suppress(*_REFUSALS):
            return pa.array(some).type
    return pa.string()


def stored_type(type: pa.DataType) -> pa.DataType:
    """JSON and tf.Example have no times, so those come as text."""
    return pa.string() if time_cell(type) else type


def array_of(values: Sequence[Any], type: pa.DataType) -> pa.Array:
    """A number may be written as text. The first value that does not fit raises `Misfit`."""
    with contextlib.suppress(*_REFUSALS):
        return _converted(values, type)
    cells = []
    for row, value in enumerate(values):
        try:
            cells.append(_converted([value], type))
        except _REFUSALS:
            raise Misfit(row) from None
    return pa.concat_arrays(cells)


def _converted(values: Sequence[Any], type: pa.DataType) -> pa.Array:
    """Given the type, `pa.array` would cut 1.5 to 1, and a string into a list of letters."""
    if type == pa.string():  # integers of any length, such as ids, keep all their digits
        values = [str(x) if x.__class__ is int else x for x in values]
    array = pa.array(values)
    if array.null_count == len(array):
        return pa.nulls(len(array), type)
    result = array.cast(type)
    is_number_as_truth = type == pa.bool_() and array.type not in (type, pa.string())
    if is_number_as_truth and not result.cast(array.type).equals(array):
        raise TypeError  # Arrow takes any number but 0 for true
    return result
