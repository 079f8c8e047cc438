"""A checkpoint: an index of tensors, whose bytes lie in shards."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import FormatError
from headrace.formats.common.files import OpenFile, file_beside, read_file
from headrace.formats.common.limits import checked_count
from headrace.formats.dataflow.definitions import Unreadable
from headrace.formats.tensorflow.graphdef import parse_binary
from headrace.formats.tensorflow.saved import slices
from headrace.formats.tensorflow.saved.index import Cursor, checksum, read_index, written_index
from headrace.formats.tensorflow.tensors import read_dtype
from headrace.ir.dtypes import STRING, Array, DType

_CHUNK_BYTES = 1 << 18


class InCheckpoint(NamedTuple):
    """The place of a variable's value."""

    key: str
    part: str
    second_key: str | None = None  # where a session and TensorFlow 2's loader restore it from two


class Checkpoint:
    """A tensor is read and checked when asked for. `prefix` is relative to the model's folder."""

    def __init__(self, model: Path, prefix: str) -> None:
        self._index = file_beside(model, f"{prefix}.index", "checkpoint")
        self._name = self._index.name
        self._entries = self._read_entries(read_file(self._index))
        self._header = self._entries.pop(b"")
        count = self._header.num_shards
        self.endings, self._shards = [".index"], []  # what its files add to the prefix
        for number in range(count):
            self.endings.append(ending := f".data-{number:05}-of-{count:05}")
            self._shards.append(_Shard(file_beside(model, prefix + ending, "shard")))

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

    def keys(self) -> list[str]:
        """Those of its whole tensors. The key of a slice starts with a zero byte."""
        return [key.decode(errors="replace") for key in self._entries if key[:1] != b"\0"]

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
        except _Damaged:
            raise
        except FormatError as error:
            raise FormatError(f"the tensor '{name}' in '{self._name}': {error}") from None

    def overwrite(self, values: Mapping[InCheckpoint, Array]) -> None:
        """Changes numbers in the files, with their checksums."""
        named = {
            (name, x.part): values[x] for x in values for name in (x.key, x.second_key) if name
        }
        for (name, part), value in named.items():
            whole = self._entries[name.encode()]
            new = slices.parse(part, _shape_of(whole)), value
            for box, entry in self._boxes(name, whole):
                shard = self._shard_of(entry)
                array = slices.overwritten((box, shard.array(entry, value.dtype, name)), new)
                if array is not None:
                    shard.overwrite(entry, array)
        entries = {key: entry.SerializeToString() for key, entry in self._entries.items()}
        self._index.write_bytes(written_index({b"": self._header.SerializeToString(), **entries}))

    def _pieces(self, name: str, whole: Any, dtype: DType) -> Iterator[slices.Piece]:
        for box, entry in self._boxes(name, whole):
            yield box, self._shard_of(entry).array(entry, dtype, name)

    def _boxes(self, name: str, whole: Any) -> Iterator[tuple[slices.Box, Any]]:
        """The entries that hold a tensor's bytes, each with the part that it holds."""
        if not whole.slices:
            yield slices.parse("", _shape_of(whole)), whole
        for stored in whole.slices:
            extents = [(e.start, e.length if e.HasField("length") else -1) for e in stored.extent]
            entry = self._entries.get(slices.key_of(name, extents))
            if entry is None or entry.slices or entry.dtype != whole.dtype:
                raise FormatError("one of its slices is not in the index.")
            yield slices.box(extents, _shape_of(whole)), entry


class _Shard:
    def __init__(self, path: Path) -> None:
        self._path = path
        with contextlib.closing(OpenFile(path)) as file:
            file.require_content()
            self._size = self._unread = len(file)
        self._arrays: dict[bytes, Array] = {}  # by their entries

    def array(self, entry: Any, dtype: DType, name: str) -> Array:
        if (key := entry.SerializeToString()) not in self._arrays:
            try:
                self._arrays[key] = self._read(entry, dtype).reshape(_shape_of(entry))
            except FormatError as error:
                raise _Damaged(
                    f"'{self._path.name}' is cut off or damaged at the tensor '{name}': {error} "
                    "Get a new copy of the file."
                ) from None
        return self._arrays[key]

    def overwrite(self, entry: Any, array: Array) -> None:
        data = array.tobytes()
        with self._path.open("r+b") as file:
            file.seek(entry.offset)
            file.write(data)
        del self._arrays[entry.SerializeToString()]
        entry.crc32c = checksum([data])
        self._unread += entry.size  # another part may need it again

    def _read(self, entry: Any, dtype: DType) -> Array:
        count = checked_count(_shape_of(entry), dtype)
        if not 0 <= entry.offset <= entry.offset + entry.size <= self._size:
            raise FormatError(f"it ends beyond the file's {self._size} bytes.")
        if dtype != STRING and entry.size != count * dtype.itemsize:
            raise FormatError(f"{entry.size} bytes do not make its shape.")
        self._unread -= entry.size
        if self._unread < 0:
            raise FormatError("its bytes are also those of another.")
        with contextlib.closing(OpenFile(self._path)) as file:
            data = file[entry.offset : entry.offset + entry.size]
        if dtype == STRING:
            return _strings(bytes(data), count, entry.crc32c)
        starts = range(0, len(data), _CHUNK_BYTES)  # the checksum's library takes only bytes
        _require_checksum((bytes(data[at : at + _CHUNK_BYTES]) for at in starts), entry.crc32c)
        return np.frombuffer(data, dtype)


class _Damaged(FormatError):
    """Its message names the shard and the tensor."""


def _strings(data: bytes, count: int, expected: int) -> Array:
    cursor = Cursor(data)
    lengths = [cursor.varint() for _ in range(count)]
    if cursor.position + 4 + sum(lengths) != len(data):
        raise FormatError("the lengths of its strings are wrong.")
    rest = cursor.take(len(data) - cursor.position)
    _require_checksum([np.array(lengths, "<u4").tobytes(), rest], expected)
    bounds = itertools.accumulate(lengths, initial=4)  # after a checksum of the lengths
    return np.array([rest[a:b] for a, b in itertools.pairwise(bounds)], STRING)


def _require_checksum(pieces: Iterable[bytes], expected: int) -> None:
    if checksum(pieces) != expected:
        raise FormatError("its checksum is wrong.")


def _shape_of(entry: Any) -> tuple[int, ...]:
    return tuple(dim.size for dim in entry.shape.dim)
