"""Element types. They are NumPy's own, with `object` standing for strings of bytes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace.errors import GraphError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)

# Sets of kinds, in the letters that `kind_of` returns.
FLOATS = "f"
INEXACT = "fc"
INTEGERS = "iu"
REALS = "iuf"
NUMBERS = "iufc"
ANY = "biufcO"

_KIND_NAMES = {
    "b": "bool",
    "i": "integer",
    "u": "integer",
    "f": "float",
    "c": "complex",
    "O": "string",
}


def as_dtype(spec: DTypeLike) -> DType:
    """The dtype that a name, a Python type or a NumPy dtype stands for."""
    if isinstance(spec, str) and spec == "string":
        return STRING
    if isinstance(spec, str) and spec == "bfloat16":
        import ml_dtypes

        spec = ml_dtypes.bfloat16
    try:
        dtype = np.dtype(spec)
    except (SyntaxError, TypeError, ValueError):  # NumPy parses a name that holds digits
        dtype = None
    if dtype is not None and dtype.kind in "SUT":
        return STRING
    if spec is None or dtype is None or kind_of(dtype) not in ANY:
        raise GraphError(f"{spec!r} is not a dtype. Use a name such as 'float32' or 'string'.")
    return dtype if dtype.isnative else np.dtype(dtype.name)


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the kind, with bfloat16 counted among the floats."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def is_half(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def real_dtype(dtype: DType) -> DType:
    """That of a complex number's parts. Any other dtype stays."""
    return np.zeros(0, dtype).real.dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds a float or complex one."""
    return np.dtype(np.complex128 if real_dtype(dtype) == FLOAT64 else np.complex64)


def significant_bits(dtype: DType) -> int:
    """The precision of a float."""
    return {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}[dtype.name]


def finite_limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a real dtype, short of infinity."""
    if dtype.kind in INTEGERS:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    largest = float(np.nextafter(np.array(np.inf, dtype), np.array(0, dtype)))
    return -largest, largest


def name_of(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def describe_kinds(kinds: str) -> str:
    return " or ".join(dict.fromkeys(_KIND_NAMES[kind] for kind in kinds))


def convert(value: object, dtype: DType, *, whole_floats: bool = False) -> Array:
    """`value` as an array of `dtype`. Raises ValueError where more than precision would be lost.

    With `whole_floats`, floats may stand for integers if all of them are whole.
    """
    if dtype == STRING:
        return _as_strings(value)
    array = _as_array(value)
    if array.dtype == dtype:
        return array
    source, target = kind_of(array.dtype), kind_of(dtype)
    if source == "V" and np.can_cast(array.dtype, dtype):
        return array.astype(dtype)  # a narrow format of ml_dtypes, such as int4
    if array.size == 0 and not isinstance(value, np.ndarray):
        return array.astype(dtype)  # an empty list has no kind of its own
    if source in INTEGERS and target in INTEGERS:
        _require_range(array, dtype)
    elif source == "f" and target in INTEGERS and whole_floats:
        for item in array[~np.isfinite(array) | (array != np.trunc(array))][:1]:
            raise ValueError(f"{item} is not a whole number")
        _require_range(array, dtype)
    elif source not in {"b": "b", "f": "biuf", "c": "biufc"}.get(target, "b"):
        given = _KIND_NAMES.get(source, "string") if source != "O" else "missing or non-numeric"
        raise ValueError(f"{given} values do not convert to {name_of(dtype)} without a cast")
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def default_dtype(value: object) -> DType:
    """The dtype of an array, or float32 and int32 for Python's own numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return as_dtype(value.dtype)
    array = _as_array(value)
    if array.dtype.kind == "i" and np.array_equal(array, array.astype(INT32)):
        return INT32
    return {"f": FLOAT32, "c": np.dtype(np.complex64)}.get(array.dtype.kind, as_dtype(array.dtype))


def _as_array(value: object) -> Array:
    try:
        return np.asarray(value)
    except GraphError:
        raise
    except ValueError:
        raise GraphError("its rows must have equal lengths") from None


def _require_range(array: Array, dtype: DType) -> None:
    limits = np.iinfo(dtype)
    for extreme in (int(array.min(initial=0)), int(array.max(initial=0))):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(f"{extreme} does not fit {dtype.name}")


def _as_strings(value: object) -> Array:
    items = np.array(value, dtype=object)
    if set(map(type, items.flat)) <= {bytes}:
        return items
    for index, item in np.ndenumerate(items):
        if not isinstance(item, str | bytes):
            raise ValueError(f"{item!r} is neither str nor bytes")
        items[index] = item.encode() if isinstance(item, str) else bytes(item)
    return items
