"""Pickles of ops, types and sizes, for the cache of programs. They name no code but our own."""

from __future__ import annotations

import functools
import importlib
import io
import pickle
import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

from headrace.ir.sizes import Atom, Size
from headrace.ops.elementwise.family import Function

# What pickling raises for a user's class or function, a closure, or a recipe that is very deep.
UNSTORABLE = (pickle.PicklingError, AttributeError, TypeError, RecursionError)

_PACKAGES = ("headrace", "numpy", "ml_dtypes")
_BUILTINS = (bool, bytes, complex, float, int, range, slice, str)


class Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, item: Any) -> Any:
        if type(item) is Size:
            return Size, (item.terms,)
        if type(item) is Atom:  # it gets a new serial, which is again above those of its arguments
            return Atom, (item.low, item.name, item.function, item.arguments)
        if isinstance(item, Function):
            return function_named, _home_of(item)
        is_code = isinstance(item, type | FunctionType | BuiltinFunctionType)
        if is_code and not _is_known(item.__module__, item.__qualname__):
            raise pickle.PicklingError(f"{item!r} is foreign code")
        return NotImplemented


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not _is_known(module, name):
            raise pickle.UnpicklingError(f"{module}.{name} is foreign code")
        return super().find_class(module, name)


def _is_known(module: str | None, name: str) -> bool:
    if module == "builtins":
        return any(name == x.__name__ for x in _BUILTINS)
    return (module or "").partition(".")[0] in _PACKAGES


def function_named(module: str, name: str) -> Function:
    function: Function = getattr(importlib.import_module(module), name)
    return function


@functools.cache
def _home_of(function: Function) -> tuple[str, str]:
    """An elementwise function holds closures, so it goes by the global that it is."""
    for module in sorted(name for name in list(sys.modules) if name.startswith("headrace.ops.")):
        for name, value in list(vars(sys.modules[module]).items()):
            if value is function:
                return module, name
    raise pickle.PicklingError(f"the function '{function.name}' is none of the package's")
