"""Late imports for a package, so that a process pays only for the names that it uses."""

from __future__ import annotations

import dis
import functools
import importlib
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from headrace._garbage import uncollected


def importer(frame: FrameType) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for the package that `frame` is running.

    A name of its `__all__` comes from where its `from ... import` under `TYPE_CHECKING` says, so
    type checkers and the running program read the same line.
    """
    names, code = frame.f_globals, frame.f_code
    package = names["__name__"]

    def attribute(name: str) -> Any:
        if name not in names["__all__"]:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = _homes(code)[name]
        with uncollected():
            if home == package:
                return importlib.import_module(f"{package}.{name}")
            return names.setdefault(name, getattr(__import__(home, fromlist=[name]), name))

    return attribute, lambda: sorted({*names["__all__"], *(x for x in names if "__" in x)})


@functools.cache
def _homes(code: CodeType) -> dict[str, str]:
    """The module of each imported name. From the bytecode, since frozen apps ship no source."""
    homes = {}
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
        elif instruction.opname == "IMPORT_FROM":
            homes[instruction.argval] = module
    return homes
