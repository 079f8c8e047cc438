"""Checked access to the fields of a file's JSON."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from headrace.errors import FormatError

_KINDS = {str: "string", list: "list", dict: "object", float: "number", int: "integer"}

T = TypeVar("T")


def member(parent: object, key: str, kind: type[T], owner: str) -> T:
    """A field of a JSON object, which must be there and of this kind."""
    value = parent.get(key) if isinstance(parent, dict) else None
    if kind is float and isinstance(value, int | float):
        value = float(value) if abs(value) <= sys.float_info.max else None  # JSON has no bound
    if not isinstance(value, kind):
        raise FormatError(f"{owner} needs the field '{key}', as a JSON {_KINDS[kind]}.")
    return value


def optional(parent: Mapping[str, Any], key: str, kind: type[T], owner: str) -> T:
    """A field that may be left out or null, and is then empty."""
    return member(parent, key, kind, owner) if parent.get(key) else kind()


def expected(value: object, kind: type[T]) -> T:
    """For the parts of a file whose damage fails a fit and not the load: it raises ValueError."""
    if not isinstance(value, kind):
        raise ValueError(f"{reprlib.repr(value)} is no {_KINDS[kind]}")
    return value


def number(value: object) -> float:
    """JSON spells some numbers as strings. Anything else raises ValueError."""
    return float(value if isinstance(value, int | str) else expected(value, float))
