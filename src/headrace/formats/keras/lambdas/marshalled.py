"""A parser of Python's marshal format, which gives plain records and never a code object."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Any, NamedTuple

from headrace.errors import UnsupportedError

MAX_BYTES = 1 << 16  # where a reference counts as what it refers to
MAX_DEPTH = 24

# A code object's fields, by the minor versions that write them: first integers, then objects.
_OLD = "code consts names locals free cells file name line lines"
_LAYOUTS = {
    range(5, 8): ("positional keyword_only count stack flags", _OLD),
    range(8, 11): ("positional positional_only keyword_only count stack flags", _OLD),
    range(11, 15): (
        "positional positional_only keyword_only stack flags",
        "code consts names locals kinds file name qualified line lines handlers",
    ),
}
_TYPES: dict[str, type] = dict.fromkeys(("code", "kinds", "lines", "handlers"), bytes)
_TYPES |= {"consts": tuple, "name": str, "file": str, "qualified": str, "line": int}
_SINGLETONS = {"N": None, "T": True, "F": False, ".": ...}
_FREE, _REFERRED_TO = 0x80, 0x80


class DamageError(Exception):
    """The bytes are not what the assumed version of Python writes."""


class Code(NamedTuple):
    """What matters here of a code object."""

    versions: range  # the minor versions of Python 3 that have its layout
    name: str
    positional: int
    keyword_only: int
    flags: int
    code: bytes
    consts: tuple[Any, ...]
    names: tuple[str, ...]
    locals: tuple[str, ...]
    cells: tuple[str, ...]  # what the instructions on closures count through
    free: tuple[str, ...]
    lines: bytes
    handlers: bytes


def read_code(data: bytes) -> list[Code]:
    """The code object under each layout that accounts for all the bytes."""
    if len(data) > MAX_BYTES:
        raise UnsupportedError(f"its code is longer than {MAX_BYTES} bytes")
    found = []
    for versions in _LAYOUTS:
        with suppress(DamageError, UnicodeDecodeError):
            reader = _Reader(data, versions)
            if isinstance(code := reader.value(0), Code) and reader.position == len(data):
                found.append(code)
    return found


class _Reader:
    def __init__(self, data: bytes, versions: range) -> None:
        self._data, self._versions, self.position = data, versions, 0
        self._referred: list[tuple[Any, int, int] | None] = []  # with their sizes and heights
        self._size = self._deepest = 0

    def value(self, depth: int) -> Any:
        start, deepest, self._deepest = self._size, self._deepest, depth
        self._grow(0, depth)
        (tag,), slot = self._take(1), len(self._referred)
        if tag & _REFERRED_TO:
            self._referred.append(None)
        value = self._body(chr(tag & ~_REFERRED_TO), depth + 1)
        if tag & _REFERRED_TO:
            self._referred[slot] = value, self._size - start, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _body(self, kind: str, depth: int) -> Any:
        match kind:
            case "N" | "T" | "F" | ".":
                return _SINGLETONS[kind]
            case "i":
                return self._integer()
            case "l" if abs(count := self._integer()) <= 16:
                digits = struct.unpack(f"<{abs(count)}H", self._take(2 * abs(count)))
                return sum(d << 15 * i for i, d in enumerate(digits)) * (-1 if count < 0 else 1)
            case "g":
                return struct.unpack("<d", self._take(8))[0]
            case "y":
                return complex(*struct.unpack("<dd", self._take(16)))
            case "s":
                return self._take(self._integer())
            case "u" | "t" | "a" | "A" | "z" | "Z":
                length = self._take(1)[0] if kind in "zZ" else self._integer()
                return self._take(length).decode()
            case "(" | ")" | ">":  # a frozen set only ever follows `in`, where a tuple serves
                length = self._take(1)[0] if kind == ")" else self._integer()
                return tuple(self.value(depth) for _ in range(length))
            case ":":
                return slice(*(self.value(depth) for _ in range(3)))
            case "c":
                return self._code(depth)
            case "r" if 0 <= (slot := self._integer()) < len(self._referred):
                if (referred := self._referred[slot]) is not None:  # or it contains itself
                    self._grow(referred[1], depth - 1 + referred[2])
                    return referred[0]
        raise DamageError

    def _code(self, depth: int) -> Code:
        integers, objects = _LAYOUTS[self._versions]
        fields: dict[str, Any] = {key: self._integer() for key in integers.split()}
        for key in objects.split():
            value = fields[key] = self._integer() if key == "line" else self.value(depth)
            if type(value) is not _TYPES.get(key, tuple):
                raise DamageError
            if key not in _TYPES and not all(isinstance(name, str) for name in fields[key]):
                raise DamageError
        names = fields["locals"]
        if "kinds" in fields:
            kinds = zip(names, fields["kinds"], strict=False)
            fields |= {"cells": names, "free": tuple(x for x, kind in kinds if kind & _FREE)}
        else:
            fields |= {"cells": fields["cells"] + fields["free"], "handlers": b""}
        counts = fields["positional"], fields["keyword_only"]
        if min(counts) < 0 or sum(counts) > len(names):
            raise DamageError
        return Code(self._versions, *(fields[key] for key in Code._fields[1:]))

    def _integer(self) -> int:
        return int.from_bytes(self._take(4), "little", signed=True)

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._data) - self.position:
            raise DamageError
        self._grow(count, 0)
        self.position += count
        return self._data[self.position - count : self.position]

    def _grow(self, size: int, depth: int) -> None:
        self._size, self._deepest = self._size + size, max(self._deepest, depth)
        if self._size > MAX_BYTES or depth > MAX_DEPTH:
            raise UnsupportedError("its code has constants that are too large or too deeply nested")
