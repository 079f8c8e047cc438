"""Checked access to the fields of a file's JSON."""

from __future__ import annotations

import sys
from typing import TypeVar

from headrace.errors import FormatError

_KINDS = {str: "string", list: "list", dict: "object", float: "number"}

T = TypeVar("T")


def member(parent: object, key: str, kind: type[T], owner: str) -> T:
    """A field of a JSON object, which must be there and of this kind."""
    value = parent.get(key) if isinstance(parent, dict) else None
    if kind is float and isinstance(value, int | float):
        value = float(value) if abs(value) <= sys.float_info.max else None  # JSON has no bound
    if not isinstance(value, kind):
        raise FormatError(f"{owner} needs the field '{key}', as a JSON {_KINDS[kind]}.")
    return value
