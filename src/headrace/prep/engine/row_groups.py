"""Joins Parquet files of one schema into one, without decoding their pages.

PyArrow encodes a file on one thread, which would bound `apply` on any number of cores. So each row
group is encoded as a file of its own. Joining those takes only their footers, whose offsets must
move. A footer is a struct in Thrift's compact protocol, and its other fields are kept as they are.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import IO, Any, TypeAlias

Struct: TypeAlias = dict[int, tuple[int, Any]]  # the type and the value, by the field's number
Way: TypeAlias = dict[int, "Way"]  # the numbers of the fields that lead somewhere

_MAGIC = b"PAR1"
_I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 4, 5, 6, 8, 9, 12
_WIDTHS = {1: 0, 2: 0, 3: 1, 7: 8}  # of true, false, a byte and a double
_LONG_LIST = 15

# The numbers of fields in parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSETS, _GROUP_ORDINAL = 1, (5,), 7
_COLUMN_OFFSETS, _COLUMN_PAGES = (2,), 3
_PAGE_OFFSETS = 9, 10, 11
_WAY_TO_OFFSETS: Way = {_FILE_GROUPS: {_GROUP_COLUMNS: {_COLUMN_PAGES: {}}}}


def join(files: Iterable[memoryview], target: IO[bytes]) -> None:
    """There must be at least one file, and none may have page indexes or Bloom filters."""
    target.write(_MAGIC)
    footer, groups, rows = Struct(), list[bytes](), 0
    for file in files:
        end = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
        footer = _read(io.BytesIO(bytes(file[end:])), _STRUCT, _WAY_TO_OFFSETS)
        shift = target.tell() - len(_MAGIC)
        groups += (_moved(group, shift) for group in _elements(footer, _FILE_GROUPS))
        rows += footer[_FILE_ROWS][1]
        target.write(file[len(_MAGIC) : end])
    footer |= {_FILE_ROWS: (_I64, rows), _FILE_GROUPS: (_LIST, (_STRUCT, groups))}
    size = target.write(_encoded(_STRUCT, footer))
    target.write(size.to_bytes(4, "little") + _MAGIC)


def _moved(group: Struct, shift: int) -> bytes:
    def move(struct: Struct, offsets: Iterable[int]) -> None:
        for number in offsets:
            if number in struct and struct[number][1]:  # 0 stands for none
                struct[number] = _I64, struct[number][1] + shift

    group.pop(_GROUP_ORDINAL, None)  # it is optional, and has only 16 bits
    move(group, _GROUP_OFFSETS)
    for column in _elements(group, _GROUP_COLUMNS):
        move(column, _COLUMN_OFFSETS)
        move(column[_COLUMN_PAGES][1], _PAGE_OFFSETS)
    return _encoded(_STRUCT, group)


def _elements(struct: Struct, number: int) -> Any:
    _, (_, elements) = struct[number]
    return elements


def _read(stream: io.BytesIO, type: int, way: Way) -> Any:
    """A list is its elements' type and the elements. Lists and structs off the way stay bytes."""
    if type in (_I16, _I32, _I64):
        zigzag = _read_varint(stream)
        return zigzag >> 1 ^ -(zigzag & 1)
    if type == _LIST:
        count, inner = divmod(stream.read(1)[0], 16)
        count = _read_varint(stream) if count == _LONG_LIST else count
        return inner, [_read(stream, inner, way) for _ in range(count)]
    if type == _STRUCT:
        struct, number = Struct(), 0
        while header := stream.read(1)[0]:
            step, inner = divmod(header, 16)
            number, start = number + step if step else _read(stream, _I16, way), stream.tell()
            value = _read(stream, inner, way.get(number, {}))
            if inner in (_LIST, _STRUCT) and number not in way:
                value = stream.getvalue()[start : stream.tell()]
            struct[number] = inner, value
        return struct
    return stream.read(_read_varint(stream) if type == _BINARY else _WIDTHS[type])


def _encoded(type: int, value: Any) -> bytes:
    """A list or a struct may be encoded already."""
    if isinstance(value, bytes):
        return _varint(len(value)) + value if type == _BINARY else value
    if type == _LIST:
        inner, elements = value
        count = _varint(len(elements)) if len(elements) >= _LONG_LIST else b""
        header = bytes([min(len(elements), _LONG_LIST) << 4 | inner])
        return header + count + b"".join(_encoded(inner, x) for x in elements)
    if type == _STRUCT:
        pieces, last = list[bytes](), 0
        for number, (inner, field) in value.items():
            is_near = 0 < number - last < 16
            header = bytes([(number - last) << 4 | inner if is_near else inner])
            pieces += header, b"" if is_near else _encoded(_I16, number), _encoded(inner, field)
            last = number
        return b"".join(pieces) + b"\0"
    return _varint(value << 1 ^ value >> 63)


def _read_varint(stream: IO[bytes]) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) > 127:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 127:
        digits.append(value & 127 | 128)
        value >>= 7
    return bytes([*digits, value])
