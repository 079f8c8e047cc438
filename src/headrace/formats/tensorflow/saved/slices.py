"""Parts of a checkpoint's tensors. A partitioned variable is stored, and asked for, in parts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from headrace.errors import FormatError
from headrace.ir.dtypes import Array

Extent: TypeAlias = tuple[int, int]  # a start, and a length that is -1 for a whole axis
Box: TypeAlias = tuple[range, ...]
Piece: TypeAlias = tuple[Box, Array]

_PART = re.compile(r"((?:\d{1,18} )+)((?:(?:-|\d{1,18},\d{1,18}):?)+)")


def box(extents: Sequence[Extent], shape: Sequence[int]) -> Box:
    ranges = tuple(
        range(size) if length < 0 else range(start, start + length)
        for (start, length), size in zip(extents, shape, strict=False)
    )
    pairs = zip(ranges, shape, strict=False)
    if len(extents) != len(shape) or any(r.start < 0 or r.stop > size for r, size in pairs):
        raise FormatError(f"the slice {list(extents)} does not fit its shape {list(shape)}.")
    return ranges


def parse(part: str, shape: Sequence[int]) -> Box:
    """Reads the whole shape and then an extent for each axis. Nothing means the whole tensor."""
    if not part:
        return tuple(map(range, shape))
    found = _PART.fullmatch(part)
    if not found or list(map(int, found[1].split())) != list(shape):
        raise FormatError(f"its shape is {list(shape)}, but the graph asks for the part '{part}'.")
    extents = re.findall(r"-|(\d+),(\d+)", found[2])
    return box([(int(start or 0), int(length or -1)) for start, length in extents], shape)


def assembled(pieces: Iterable[Piece], wanted: Box) -> Array:
    """The wanted part. Where one piece holds all of it, it shares that piece's memory."""
    shape = tuple(map(len, wanted))
    parts = []
    for held, array in pieces:
        if array.shape != tuple(map(len, held)):
            raise FormatError("one of its slices has the wrong shape.")
        if (common := _common(held, wanted)) == wanted:
            return array[_within(held, common)] if shape else array
        if all(common):
            parts.append((common, array[_within(held, common)]))
    if not parts or sum(array.size for _, array in parts) != np.prod(shape):
        raise FormatError("its slices do not cover it.")
    result = np.zeros(shape, parts[0][1].dtype)
    for common, array in parts:
        result[_within(wanted, common)] = array
    return result


def overwritten(piece: Piece, part: Piece) -> Array | None:
    """The piece's array with the values of the part. None if they do not meet."""
    if not all(common := _common(piece[0], part[0])):
        return None
    result = piece[1].copy()
    result[_within(piece[0], common)] = part[1][_within(part[0], common)]
    return result


def _common(a: Box, b: Box) -> Box:
    pairs = zip(a, b, strict=True)
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in pairs)


def _within(outer: Box, inner: Box) -> tuple[slice, ...]:
    pairs = zip(outer, inner, strict=True)
    return tuple(slice(b.start - a.start, b.stop - a.start) for a, b in pairs)


def key_of(name: str, extents: Sequence[Extent]) -> bytes:
    """A slice's key in the index: a zero, the name, the rank and the extents, coded to sort."""
    rank = bytes([1, len(extents) % 256]) if extents else b"\0"
    numbers = (_signed(number) for extent in extents for number in extent)
    return b"".join([b"\0", name.encode(), b"\0\1", rank, *numbers])


def _signed(number: int) -> bytes:
    """Two's complement in n bytes, of which the first n bits are flipped."""
    count = max(number, ~number).bit_length() // 7 + 1
    flipped = ((1 << count) - 1) << 7 * count
    return (number % (1 << 8 * count) ^ flipped).to_bytes(count)
