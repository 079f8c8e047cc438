"""Finding and filling missing values."""

from __future__ import annotations

from headrace.functional.array import maths
from headrace.ir.dtypes import FLOAT64, FLOATS, INTEGERS, STRING, kind_of
from headrace.ops.operands import Operand, is_tensor
from headrace.prep.functions.structures import F, as_type, scope, values_of, with_values


def is_missing(x: F, name: str | None = None) -> F:
    """Tests whether each value is missing: NaN, null, or absent from its record."""
    values = values_of(x)
    # Tracing makes a missing value of any dtype differ from itself, as NaN does.
    return with_values(x, maths.not_equal(values, values, name=name))


def fill_missing(x: F, value: Operand, name: str | None = None) -> F:
    """Replaces the missing values of a feature.

    Args:
        x: A dense, ragged or sparse feature.
        value: The replacement, which is a constant or a statistic such as `hr.prep.mean(x)`.
        name: A name for the result's node.

    Returns:
        The filled feature. An integer feature becomes float64 if `value` is a float.

    Example:
        >>> def features(row):
        ...     return {"age": hr.prep.fill_missing(row["age"], hr.prep.mean(row["age"]))}
        >>> hr.prep.analyze(features, {"age": [20, 40, None]}).run({"age": [None, 7]}, "age")
        array([30.,  7.])
    """
    values = values_of(x)
    is_float = kind_of(value.dtype) in FLOATS if is_tensor(value) else isinstance(value, float)
    with scope(x, "fill_missing", name) as named:
        if is_float and kind_of(values.dtype) in INTEGERS:
            values = values.astype(FLOAT64)
        if is_tensor(value) and STRING not in (value.dtype, values.dtype):
            value = as_type(value, values.dtype)
        return with_values(x, named(maths.where(is_missing(values), value, values)))
