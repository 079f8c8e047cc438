"""Reads a FlexBuffer, the schemaless format in which custom ops keep their options."""

from __future__ import annotations

import struct
from typing import Any

from headrace.errors import MAX_NESTING, UnsupportedError

_NULL, _INT, _UINT, _FLOAT, _KEY, _STRING = range(6)
_INDIRECT = {6: _INT, 7: _UINT, 8: _FLOAT}
_MAP, _VECTOR, _BLOB, _BOOL = 9, 10, 25, 26
_TYPED_VECTORS = {11: _INT, 12: _UINT, 13: _FLOAT, 14: _KEY, 15: _KEY, 36: _BOOL}
_FIXED_VECTORS = range(16, 25)  # of two, three and four ints, uints or floats
_MAX_EXPANSION = 16  # values may share their parts


def read_flexbuffer(data: bytes) -> Any:
    """The root as numbers, tuples and dicts. Keys are text, and other strings are bytes."""
    reader = _Reader(data)
    width = reader.unsigned(len(data) - 1, 1)
    return reader.packed(len(data) - 2 - width, width, reader.unsigned(len(data) - 2, 1), 0)


def _damaged() -> UnsupportedError:
    return UnsupportedError("its options are no FlexBuffer.")


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._allowance = data, len(data) * _MAX_EXPANSION

    def _bytes(self, at: int, count: int) -> bytes:
        self._allowance -= max(count, 1)
        if at < 0 or count < 0 or at + count > len(self._data) or self._allowance < 0:
            raise _damaged()
        return self._data[at : at + count]

    def unsigned(self, at: int, width: int) -> int:
        return int.from_bytes(self._bytes(at, width), "little")

    def packed(self, at: int, width: int, tag: int, depth: int) -> Any:
        """The value in a slot of `width` bytes. `tag` is its type, and the width of its items."""
        return self._value(at, width, tag >> 2, 1 << (tag & 3), depth)

    def _value(self, at: int, width: int, type: int, inner: int, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise _damaged()
        if type in (_NULL, _INT, _UINT, _FLOAT, _BOOL):
            return self._scalar(self._bytes(at, width), type)
        start = at - self.unsigned(at, width)
        if type in _INDIRECT:
            return self._scalar(self._bytes(start, inner), _INDIRECT[type])
        if type == _KEY:
            length = self._data.find(0, max(start, 0)) - start
            return self._bytes(start, length).decode(errors="replace")
        if type in _FIXED_VECTORS:
            more, kind = divmod(type - _FIXED_VECTORS.start, 3)
            return self._typed(start, inner, 2 + more, _INT + kind, depth)
        count = self.unsigned(start - inner, inner)
        if type in (_STRING, _BLOB):
            return self._bytes(start, count)
        if type in _TYPED_VECTORS:
            return self._typed(start, inner, count, _TYPED_VECTORS[type], depth)
        if type not in (_MAP, _VECTOR):
            raise _damaged()
        tags = enumerate(self._bytes(start + count * inner, count))
        items = tuple(self.packed(start + i * inner, inner, tag, depth + 1) for i, tag in tags)
        if type == _VECTOR:
            return items
        keys = start - 3 * inner - self.unsigned(start - 3 * inner, inner)
        names = self._typed(keys, self.unsigned(start - 2 * inner, inner), count, _KEY, depth)
        return dict(zip(names, items, strict=True))

    def _typed(self, start: int, width: int, count: int, type: int, depth: int) -> tuple[Any, ...]:
        return tuple(self._value(start + i * width, width, type, 1, depth) for i in range(count))

    def _scalar(self, raw: bytes, type: int) -> Any:
        if type == _FLOAT:
            if len(raw) not in (4, 8):
                raise _damaged()
            return struct.unpack("<f" if len(raw) == 4 else "<d", raw)[0]
        number = int.from_bytes(raw, "little", signed=type == _INT)
        return None if type == _NULL else bool(number) if type == _BOOL else number
