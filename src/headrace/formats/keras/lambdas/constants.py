"""Python's and NumPy's arithmetic on plain values, within bounds."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.errors import MAX_NESTING, UnsupportedError
from headrace.ops.operands import is_tensor

MAX_ELEMENTS = 1 << 20  # of all the plain values that one function handles
_OBJECT = 16  # what one of Python's counts as, beside an element of an array
_MAX_BITS = 128
_SEQUENCES = tuple, list, str, bytes

_OF_MATH = "ceil cos exp floor log log10 log2 pow sin sqrt tan tanh"
_OF_NUMPY = "abs ceil cos exp floor log log10 log2 sin sqrt square tanh"
DTYPES = ("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")


class Budget:
    """Counts each element as often as it appears, since a list may hold one list many times."""

    def __init__(self) -> None:
        self._left = MAX_ELEMENTS

    def spend(self, value: Any, depth: int = 0) -> None:
        self._left -= _OBJECT + (len(value) if isinstance(value, str | bytes) else 0)
        self._left -= value.size if isinstance(value, np.ndarray) else 0
        _require(self._left >= 0 and depth <= MAX_NESTING)
        _require(not isinstance(value, int) or value.bit_length() <= _MAX_BITS)
        if isinstance(value, slice):
            value = value.start, value.stop, value.step
        if isinstance(value, tuple | list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self.spend(item, depth + 1)


def _require(is_small: bool) -> None:
    if not is_small:
        raise UnsupportedError("its constants grow too large")


def has_tensor(value: Any) -> bool:
    return any(map(has_tensor, value)) if isinstance(value, tuple | list) else is_tensor(value)


def combined(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """An operator's result, whose size is checked before it is computed."""
    if isinstance(a, np.ndarray | np.generic) or isinstance(b, np.ndarray | np.generic):
        _require(math.prod(np.broadcast_shapes(_array(a).shape, _array(b).shape)) <= MAX_ELEMENTS)
        if isinstance(a, _SEQUENCES) and isinstance(b, np.integer) and function is operator.mul:
            return combined(function, a, int(b))
        if isinstance(b, _SEQUENCES) and isinstance(a, np.integer) and function is operator.mul:
            return combined(function, int(a), b)
    elif isinstance(a, _SEQUENCES) and isinstance(b, _SEQUENCES):
        if function is operator.add and {type(a), type(b)} == {tuple, list}:
            return [*a, *b]  # one is a TensorShape, which is added to either
    elif isinstance(a, _SEQUENCES) or isinstance(b, _SEQUENCES):
        items, count = (a, b) if isinstance(a, _SEQUENCES) else (b, a)
        _require(function is not operator.mul or len(items) * count <= MAX_ELEMENTS)
    elif function in (operator.pow, operator.lshift) and isinstance(a, int) and isinstance(b, int):
        _require(b <= _MAX_BITS)
    if function is operator.matmul or (function is operator.mod and isinstance(a, str | bytes)):
        raise UnsupportedError("this operator is not read for constants")
    return function(a, b)


def _array(object: Any, dtype: str | None = None) -> Any:
    array = None if has_tensor(object) or _has_text(object) else np.array(object)
    if array is None or array.dtype.kind not in "biuf" or dtype not in (None, *DTYPES):
        raise UnsupportedError("NumPy is only read for constant numbers")
    return array.astype(dtype or array.dtype)


def _has_text(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_has_text, value))
    return isinstance(value, str | bytes)


def _filled(value: int) -> Callable[..., Any]:
    def fill(shape: Any, dtype: str = "float64") -> Any:
        _require(math.prod(_array(shape).ravel().tolist()) <= MAX_ELEMENTS)
        return np.full(shape, _array(value, dtype))

    return fill


def _range(*bounds: int) -> list[int]:
    _require(len(range(*bounds)) <= MAX_ELEMENTS)
    return list(range(*bounds))


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(value: Any, *rest: Any) -> Any:
        if is_tensor(value) or has_tensor(rest):
            raise UnsupportedError("Python cannot compute it, since only a run knows the value")
        return function(value, *rest)

    return call


def _numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(_array(x))


def _scalar(dtype: str) -> Callable[..., Any]:
    return lambda x: _array(x, dtype)[()]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"builtins.{f.__name__}": _plain(f) for f in (float, int, len, list, tuple)},
    **{f"math.{name}": _plain(getattr(math, name)) for name in _OF_MATH.split()},
    **{f"numpy.{name}": _numpy(getattr(np, name)) for name in _OF_NUMPY.split()},
    **{f"numpy.{name}": _scalar(name) for name in DTYPES},
    "builtins.abs": abs,
    "builtins.range": _range,
    "builtins.slice": slice,
    "numpy.arange": lambda *bounds, dtype=None: _array(_range(*bounds), dtype),
    "numpy.array": _array,
    "numpy.asarray": _array,
    "numpy.ones": _filled(1),
    "numpy.prod": lambda a: _array(a).prod(),
    "numpy.reshape": lambda a, shape: _array(a).reshape(shape),
    "numpy.sum": lambda a: _array(a).sum(),
    "numpy.zeros": _filled(0),
}
