"""Finding and filling missing values."""

from __future__ import annotations

from headrace.functional.array import maths
from headrace.ir.dtypes import FLOAT64, FLOATS, INTEGERS, STRING, kind_of
from headrace.ops.operands import Operand, is_tensor
from headrace.prep.functions.structures import F, as_type, scope, values_of, with_values


def is_missing(x: F, name: str | None = None) -> F:
    """Where a value is NaN, or comes from a cell that is null or absent."""
    values = values_of(x)
    # Tracing makes a missing value of any dtype differ from itself, as NaN does.
    return with_values(x, maths.not_equal(values, values, name=name))


def fill_missing(x: F, value: Operand, name: str | None = None) -> F:
    """x with `value` where it is missing. Integers that a float fills become float64."""
    values = values_of(x)
    is_float = kind_of(value.dtype) in FLOATS if is_tensor(value) else isinstance(value, float)
    with scope(x, "fill_missing", name) as named:
        if is_float and kind_of(values.dtype) in INTEGERS:
            values = values.astype(FLOAT64)
        if is_tensor(value) and STRING not in (value.dtype, values.dtype):
            value = as_type(value, values.dtype)
        return with_values(x, named(maths.where(is_missing(values), value, values)))
