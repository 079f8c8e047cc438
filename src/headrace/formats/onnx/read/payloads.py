"""Parses a model without the data of its large tensors, which protobuf would copy twice more.

Each such payload is read into memory of its own, and a token takes its place in the message.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from headrace.errors import FormatError
from headrace.formats.common.files import OpenFile
from headrace.formats.onnx.messages import ModelProto, TensorProto
from headrace.formats.onnx.wire import LENGTH_DELIMITED, field_header, read_varint

Payloads: TypeAlias = dict[bytes, bytes | memoryview]  # by their tokens

_MIN_PAYLOAD = 1 << 14  # bytes
_BYTES_A_FIELD = 2048  # a message with denser fields holds no weights worth a walk in Python
_USUAL_FIELDS = 64
_MAX_HEADER = 20  # bytes, of two varints
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"]
_FLOAT_DATA = TensorProto.DESCRIPTOR.fields_by_name["float_data"]  # packed, it has the same bytes


def parse_model(content: bytes | OpenFile) -> tuple[ModelProto, Payloads]:
    payloads: Payloads = {}

    def slimmed(message: Any, start: int, stop: int) -> bytes:
        pieces: list[bytes | memoryview] = []
        for number, head, body, end in _large_fields(content, start, stop):
            field = message.fields_by_number.get(number)
            is_listed = field == _FLOAT_DATA and not pieces
            if field == _RAW_DATA or (
                is_listed and _lacks_floats(content[start:head], content[end:stop])
            ):
                number, value = _RAW_DATA.number, os.urandom(16)
                payloads[value] = content[body:end]
            elif field and field.message_type:
                value = slimmed(field.message_type, body, end)
            else:
                continue
            pieces += [content[start:head], field_header(number, len(value)), value]
            start = end
        return b"".join([*pieces, content[start:stop]])

    try:
        return ModelProto.FromString(slimmed(ModelProto.DESCRIPTOR, 0, len(content))), payloads
    except DecodeError:
        raise FormatError("the file starts as an ONNX model, but is cut off or damaged.") from None


def _lacks_floats(*rest: bytes | memoryview) -> bool:
    """Whether these fields describe a tensor of float32, and hold none of its values."""
    tensor = TensorProto.FromString(b"".join(rest))
    is_empty = not tensor.float_data and not tensor.HasField("raw_data")
    return is_empty and tensor.data_type == TensorProto.FLOAT


def _large_fields(content: bytes | OpenFile, at: int, stop: int) -> Iterator[tuple[int, ...]]:
    """The number of each, and where it starts, where its value does and where it ends.

    The walk ends at what it cannot follow, and leaves that for protobuf to judge.
    """
    for _ in range(_USUAL_FIELDS + (stop - at) // _BYTES_A_FIELD):
        if stop - at < _MIN_PAYLOAD:
            return
        header = content[at : at + _MAX_HEADER]
        key, used = read_varint(header, 0)
        number, kind = divmod(key, 8)
        if kind in _FIXED_BYTES:
            at += used + _FIXED_BYTES[kind]
            continue
        if kind > LENGTH_DELIMITED:
            return
        value, used = read_varint(header, used)
        length = value if kind == LENGTH_DELIMITED else 0
        if (end := at + used + length) > stop:
            return
        if length >= _MIN_PAYLOAD:
            yield number, at, at + used, end
        at = end
