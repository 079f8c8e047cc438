"""What it takes of protobuf's wire format to pass a tensor's data around the library."""

from __future__ import annotations

from google.protobuf.message import DecodeError

LENGTH_DELIMITED = 2  # the wire type of bytes and of messages


def field_header(number: int, length: int) -> bytes:
    """What precedes a value of so many bytes."""
    return _varint(8 * number + LENGTH_DELIMITED) + _varint(length)


def read_varint(data: bytes | memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError("a number has no end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
