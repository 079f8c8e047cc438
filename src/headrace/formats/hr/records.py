"""Reading JSON that cannot be trusted to have the right form."""

from __future__ import annotations

import json
import reprlib
from typing import Any, TypeVar

from headrace.errors import FormatError

T = TypeVar("T")

_WORDS: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number with a point",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def parsed(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        return checked(json.loads(text), dict)
    except (ValueError, RecursionError):
        raise FormatError(f"{what} is no JSON object.") from None


def unexpected(value: object, wanted: str) -> FormatError:
    return FormatError(f"expected {wanted}, not {reprlib.repr(value)}.")


def checked(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise unexpected(value, _WORDS[kind])
    return value


def member(record: object, key: str, kind: type[T], default: T | None = None) -> T:
    """A member of an object. Without a default, it must be there."""
    members = checked(record, dict)
    if key not in members and default is None:
        raise FormatError(f"'{key}' is missing.")
    return checked(members.get(key, default), kind)


def count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 63:
        raise unexpected(value, "an integer from 0")
    return value


def counts(record: object, key: str) -> tuple[int, ...]:
    return tuple(map(count, member(record, key, list)))


def names(record: object, key: str) -> list[str]:
    """A list of strings, which is left out where it is empty."""
    return [checked(name, str) for name in member(record, key, list, [])]
