"""TFRecord files of tf.Example."""

from __future__ import annotations

import io
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from headrace.data.source import matching
from headrace.data.tables.casting import converted
from headrace.data.tables.files import Sample, blaming, opened
from headrace.data.tables.objects import array_of, stored_type
from headrace.data.tables.table import (
    Misfit,
    PartitionedTable,
    batch_of,
    is_list,
)
from headrace.data.tf_example import message_class
from headrace.errors import DataError

_HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that length
_MOST_BYTES = 1 << 31  # of any protocol buffer
_BLOCK_RECORDS = 4096
_KINDS = {"bytes_list": pa.binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


@dataclass(frozen=True)
class ExampleFile:
    """A TFRecord file, as one part of a table."""

    path: str
    keys: tuple[str, ...]
    rows = None

    def read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        keys = [next(iter(matching(self.keys, name)), name) for name in schema.names]
        before = 0
        with blaming(self.path), io.BufferedReader(opened(self.path)) as stream:
            examples = _examples(stream, self.path, is_whole=True)
            while block := list(itertools.islice(examples, min(rows, _BLOCK_RECORDS))):
                pairs = zip(keys, schema, strict=True)
                columns = [self._column(block, key, field, before) for key, field in pairs]
                yield batch_of(columns, schema, len(block))
                before += len(block)

    def _column(self, block: list[Any], key: str, field: pa.Field, before: int) -> pa.Array:
        values: list[Any] = [_values(features.get(key)) for features in block]
        if not is_list(field.type):
            values = [x[0] if x and len(x) == 1 else x or None for x in values]
        try:
            return converted(array_of(values, stored_type(field.type)), field)
        except Misfit as misfit:
            place = f"'{self.path}', record {before + misfit.row + 1}"
            raise misfit.error(place, field, values[misfit.row]) from None


def is_tfrecord(sample: Sample) -> bool:
    start = sample.data[: _HEADER.size]
    return len(start) == _HEADER.size and _HEADER.unpack(start)[1] == _checksum(start[:8])


def example_table(sample: Sample) -> PartitionedTable:
    """A feature that never has several values is a column of single ones."""
    types: dict[str, pa.DataType] = {}
    lists = set()
    for features in _examples(io.BytesIO(sample.data), sample.path, is_whole=sample.is_whole):
        for key, feature in features.items():
            if kind := feature.WhichOneof("kind"):
                types.setdefault(key, _KINDS[kind])
                if len(getattr(feature, kind).value) > 1:
                    lists.add(key)
    schema = pa.schema([(x, pa.list_(types[x]) if x in lists else types[x]) for x in sorted(types)])
    return PartitionedTable(
        f"'{sample.path}'", schema, (ExampleFile(sample.path, tuple(schema.names)),)
    )


def _values(feature: Any) -> list[Any] | None:
    kind = None if feature is None else feature.WhichOneof("kind")
    return None if kind is None else list(getattr(feature, kind).value)


def _examples(stream: io.BufferedIOBase, path: str, *, is_whole: bool) -> Iterator[Any]:
    """Each record's features by name. Unless the stream is whole, it may end inside a record."""
    from google.protobuf.message import DecodeError

    def fault(what: str) -> DataError:
        return DataError(f"'{path}', record {number} {what}.")

    for number in itertools.count(1):  # noqa: B007 (`fault` reads it)
        if not (header := stream.read(_HEADER.size)):
            return
        size, checksum = _HEADER.unpack(header.ljust(_HEADER.size))
        is_sound = checksum == _checksum(header[:8]) and size < _MOST_BYTES
        if len(header) == _HEADER.size and not is_sound:
            raise fault("is damaged: its length fails its checksum")
        body = stream.read(size + 4) if is_sound else b""
        if len(body) < size + 4:
            if is_whole:
                raise fault("is cut short")
            return
        if int.from_bytes(body[size:], "little") != _checksum(body[:size]):
            raise fault("is damaged: it fails its checksum")
        try:
            yield message_class("Example").FromString(body[:size]).features.feature
        except DecodeError:
            raise fault("is no tf.Example") from None


def _checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as TensorFlow stores it."""
    import google_crc32c

    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
