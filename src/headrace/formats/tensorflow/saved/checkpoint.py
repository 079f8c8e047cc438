"""A checkpoint: an index of tensors, whose bytes lie in shards and stay mapped."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headrace.errors import FormatError
from headrace.formats.files import file_beside, map_file, read_file
from headrace.formats.tensorflow.definitions import Unreadable
from headrace.formats.tensorflow.graphdef import parse_binary
from headrace.formats.tensorflow.saved import slices
from headrace.formats.tensorflow.saved.index import Cursor, checksum, read_index
from headrace.formats.tensorflow.tensors import checked_count, read_dtype
from headrace.graph.dtypes import STRING, Array, DType

_CHUNK_BYTES = 1 << 18


class Checkpoint:
    """Opening it checks every shard and checksum. `prefix` is relative to the model's folder."""

    def __init__(self, model: Path, prefix: str) -> None:
        index = file_beside(model, f"{prefix}.index", "checkpoint")
        self._name = index.name
        self._entries = self._read_entries(read_file(index))
        count = self._entries.pop(b"").num_shards
        self._shards = [
            _Shard(file_beside(model, f"{prefix}.data-{i:05}-of-{count:05}", "shard"))
            for i in range(count)
        ]
        for key, entry in self._entries.items():
            dtype = read_dtype(entry.dtype)
            if not entry.slices and not isinstance(dtype, Unreadable):
                self._shard_of(entry).verify(entry, dtype, slices.name_in(key))

    def _read_entries(self, data: bytes) -> dict[bytes, Any]:
        try:
            entries = {
                key: parse_binary(value, "BundleEntry" if key else "BundleHeader")
                for key, value in read_index(data).items()
            }
            if b"" not in entries or any(entry is None for entry in entries.values()):
                raise FormatError("it holds something other than tensors.")
        except FormatError as error:
            raise FormatError(f"'{self._name}' is cut off or damaged: {error}") from None
        if entries[b""].is_big_endian:  # type: ignore[union-attr]
            raise FormatError(f"'{self._name}' is big-endian, which is not read.")
        return entries

    def _shard_of(self, entry: Any) -> _Shard:
        if not 0 <= entry.shard_id < len(self._shards):
            raise FormatError(f"'{self._name}' needs shard {entry.shard_id}, but lists fewer.")
        return self._shards[int(entry.shard_id)]

    def read(self, name: str, part: str = "") -> Array | Unreadable:
        """A tensor, or the part of it that a restoring node asks for, as in `4 6 0,2:-`."""
        entry = self._entries.get(name.encode())
        if entry is None:
            raise FormatError(
                f"the checkpoint '{self._name}' lacks '{name}'. It may be another model's."
            )
        dtype, shape = read_dtype(entry.dtype), _shape_of(entry)
        if isinstance(dtype, Unreadable):
            return dtype
        checked_count(shape, dtype)
        try:
            return slices.assembled(self._pieces(name, entry, dtype), slices.parse(part, shape))
        except FormatError as error:
            raise FormatError(f"the tensor '{name}' in '{self._name}': {error}") from None

    def _pieces(self, name: str, whole: Any, dtype: DType) -> Iterator[slices.Piece]:
        if not whole.slices:
            yield slices.parse("", _shape_of(whole)), self._shard_of(whole).array(whole, dtype)
        for stored in whole.slices:
            extents = [(e.start, e.length if e.HasField("length") else -1) for e in stored.extent]
            entry = self._entries.get(slices.key_of(name, extents))
            if entry is None or entry.slices or entry.dtype != whole.dtype:
                raise FormatError("one of its slices is not in the index.")
            yield slices.box(extents, _shape_of(whole)), self._shard_of(entry).array(entry, dtype)


class _Shard:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._data = map_file(path)

    def verify(self, entry: Any, dtype: DType, name: str) -> None:
        try:
            count = checked_count(_shape_of(entry), dtype)
            if not 0 <= entry.offset <= entry.offset + entry.size <= len(self._data):
                raise FormatError(f"it ends beyond the file's {len(self._data)} bytes.")
            if dtype != STRING and entry.size != count * dtype.itemsize:
                raise FormatError(f"{entry.size} bytes do not make its shape.")
            pieces = self._summed_strings(entry) if dtype == STRING else self._chunks(entry)
            if checksum(pieces) != entry.crc32c:
                raise FormatError("its checksum is wrong.")
        except FormatError as error:
            raise FormatError(
                f"'{self._path.name}' is cut off or damaged at the tensor '{name}': {error} "
                "Get a new copy of the file."
            ) from None

    def array(self, entry: Any, dtype: DType) -> Array:
        shape = _shape_of(entry)
        if dtype != STRING:
            return np.frombuffer(self._data, dtype, math.prod(shape), entry.offset).reshape(shape)
        lengths, rest = self._strings(entry)
        bounds = itertools.accumulate(lengths, initial=4)  # after a checksum of the lengths
        return np.array([rest[a:b] for a, b in itertools.pairwise(bounds)], STRING).reshape(shape)

    def _chunks(self, entry: Any) -> Iterator[bytes]:
        """Read past the map, so that a tensor takes no memory until a run needs it."""
        with self._path.open("rb", buffering=0) as file:
            file.seek(entry.offset)
            for done in range(0, entry.size, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, entry.size - done))

    def _strings(self, entry: Any) -> tuple[list[int], bytes]:
        """The length of each string, and all that follows them."""
        cursor = Cursor(bytes(self._data[entry.offset : entry.offset + entry.size]))
        lengths = [cursor.varint() for _ in range(math.prod(_shape_of(entry)))]
        if cursor.position + 4 + sum(lengths) != entry.size:
            raise FormatError("the lengths of its strings are wrong.")
        return lengths, cursor.take(entry.size - cursor.position)

    def _summed_strings(self, entry: Any) -> Sequence[bytes]:
        lengths, rest = self._strings(entry)
        return np.array(lengths, "<u4").tobytes(), rest


def _shape_of(entry: Any) -> tuple[int, ...]:
    return tuple(dim.size for dim in entry.shape.dim)
