"""Reads the tables of a FlatBuffer, checking each position and count against the file's length.

The flatbuffers package checks none: there a bad position reads from the file's other end.
"""

from __future__ import annotations

import struct

import numpy as np

from headrace.errors import FormatError
from headrace.ir.dtypes import Array

# Tables may share their members, so a small file could stand for far more than it holds.
_MAX_EXPANSION = 16


class Buffer:
    """A FlatBuffer's bytes. Errors call it a file of the `format`."""

    def __init__(self, data: bytes, format: str) -> None:
        self._data, self._format = data, format
        self._allowance = len(data) * _MAX_EXPANSION

    def root(self) -> FlatTable:
        return FlatTable(self, self.follow(0))

    def require(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self._data):
            raise FormatError(
                f"the {self._format} file is cut off or damaged: it has {len(self._data)} bytes, "
                f"but refers to {size} at position {start}."
            )

    def number(self, at: int, code: str) -> int:
        self.require(at, struct.calcsize(code))
        return int(struct.unpack_from(f"<{code}", self._data, at)[0])

    def real(self, at: int) -> float:
        self.require(at, 4)
        return float(struct.unpack_from("<f", self._data, at)[0])

    def follow(self, at: int) -> int:
        return at + self.number(at, "I")

    def vector(self, at: int, dtype: str) -> Array:
        """A view of the file."""
        return self.array(at + 4, self.number(at, "I"), dtype)

    def array(self, start: int, count: int, dtype: str) -> Array:
        """A view of the file, where the count is stored elsewhere."""
        item = np.dtype(dtype).newbyteorder("<")
        self.require(start, count * item.itemsize)
        self._allowance -= count * item.itemsize
        if self._allowance < 0:
            raise FormatError(
                f"the {self._format} file is damaged: it refers to its parts too often."
            )
        return np.frombuffer(self._data, item, count, start)

    def text(self, at: int) -> str:
        return self.vector(at, "u1").tobytes().decode(errors="replace")


class FlatTable:
    """Fields are asked for by their slot. An absent one is 0 or empty."""

    def __init__(self, buffer: Buffer, start: int) -> None:
        self._buffer, self._start = buffer, start
        self._layout = start - buffer.number(start, "i")
        self.slots = buffer.number(self._layout, "H") // 2 - 2

    def field(self, slot: int) -> int | None:
        """Where a field lies in the file."""
        offset = self._buffer.number(self._layout + 4 + 2 * slot, "H") if slot < self.slots else 0
        return self._start + offset if offset else None

    def target(self, slot: int) -> int | None:
        """Where the table, vector or text lies that a field leads to."""
        at = self.field(slot)
        return None if at is None else self._buffer.follow(at)

    def items(self, slot: int) -> list[int]:
        """Where each table or text of a vector lies."""
        if (at := self.target(slot)) is None:
            return []
        offsets = self._buffer.vector(at, "u4").tolist()
        return [at + 4 * (index + 1) + offset for index, offset in enumerate(offsets)]

    def has(self, slot: int) -> bool:
        return self.field(slot) is not None

    def number(self, slot: int, code: str) -> int:
        at = self.field(slot)
        return 0 if at is None else self._buffer.number(at, code)

    def real(self, slot: int) -> float:
        at = self.field(slot)
        return 0.0 if at is None else self._buffer.real(at)

    def span(self, slot: int) -> tuple[int, int]:
        """Where a vector's items start in the file, and their count."""
        at = self.target(slot)
        return (0, 0) if at is None else (at + 4, self._buffer.number(at, "I"))

    def vector(self, slot: int, dtype: str) -> Array:
        at = self.target(slot)
        return np.zeros(0, dtype) if at is None else self._buffer.vector(at, dtype)

    def text(self, slot: int) -> str:
        at = self.target(slot)
        return "" if at is None else self._buffer.text(at)

    def texts(self, slot: int) -> tuple[str, ...]:
        return tuple(map(self._buffer.text, self.items(slot)))

    def table(self, slot: int) -> FlatTable | None:
        at = self.target(slot)
        return None if at is None else FlatTable(self._buffer, at)

    def tables(self, slot: int) -> list[FlatTable]:
        return [FlatTable(self._buffer, at) for at in self.items(slot)]
