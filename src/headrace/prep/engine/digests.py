"""A hash of what a pass computes, down to the user's own code and the values that it reads."""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

from headrace.errors import DataError


def digest(description: object) -> bytes:
    pickler = _Description(buffer := io.BytesIO())
    try:
        pickler.dump(description)
    except (pickle.PickleError, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise DataError(
            f"With cache=, what an analyzer reads must be data, so that a change shows: {error}."
        ) from None
    return hashlib.sha256(buffer.getvalue()).digest()


class _Description(pickle.Pickler):
    """A pickler for hashing. Installed code counts by its name, and the user's by what it does."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # or equal things would differ by which of their parts are shared
        self._seen: set[object] = set()

    def persistent_id(self, item: Any) -> Any:
        """The order of a set's strings differs between processes."""
        return sorted(map(digest, item)) if isinstance(item, set | frozenset) else None

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, types.CodeType):
            return tuple, ((item.co_code, item.co_consts, item.co_names),)
        if isinstance(item, types.ModuleType):
            return str, (item.__name__,)
        if isinstance(item, property | classmethod | staticmethod):
            return tuple, ((item.fget if isinstance(item, property) else item.__func__,),)
        if not isinstance(item, type | types.FunctionType) or item in (str, tuple):
            return NotImplemented
        if _is_installed(item.__module__) or item in self._seen:
            return str, (f"{item.__module__}.{item.__qualname__}",)
        self._seen.add(item)
        return tuple, (tuple(_members(item) if isinstance(item, type) else _inputs(item)),)


def _is_installed(module: str) -> bool:
    if module.partition(".")[0] in (*sys.stdlib_module_names, "headrace"):
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))


def _members(cls: type) -> Iterator[object]:
    yield cls.__bases__
    for name, member in vars(cls).items():
        if name in ("__call__", "__init__") or not name.startswith(("__", "_abc_")):
            yield name, None if isinstance(member, types.MemberDescriptorType) else member


def _inputs(function: types.FunctionType) -> Iterator[object]:
    yield function.__code__, function.__defaults__, function.__kwdefaults__
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = list(_names(function.__code__))
    for value in (function.__globals__[x] for x in names if x in function.__globals__):
        yield value
        if isinstance(value, types.ModuleType) and not _is_installed(value.__name__):
            yield [vars(value).get(name) for name in names]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
