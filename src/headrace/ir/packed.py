"""Strings in Arrow's layout, as generated code reads them: no Python object for each one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from headrace._immutable import immutable_by_identity
from headrace.ir.dtypes import INT32, INT64, STRING, Array, DType


@immutable_by_identity
class Packed:
    """A tensor of strings, which nothing changes. Entry i is `data[offsets[i]:offsets[i + 1]]`.

    The entries are its elements in row-major order. With `codes`, they are a dictionary instead,
    and each element is the number of its entry.
    """

    offsets: Array  # int64
    data: Array  # uint8
    shape: tuple[int, ...]
    codes: Array | None  # in `shape`: int64, or int32 as Arrow has them
    size: int
    dtype: ClassVar[DType] = STRING

    def __init__(
        self, offsets: Array, data: Array, shape: tuple[int, ...], codes: Array | None = None
    ) -> None:
        # A run makes dozens of these, and asks each for its size several times.
        size = math.prod(shape)
        vars(self).update(offsets=offsets, data=data, shape=shape, codes=codes, size=size)

    @staticmethod
    def of(strings: Array | Packed) -> Packed:
        if isinstance(strings, Packed):
            return strings
        items = strings.ravel().tolist()
        offsets = offsets_of(map(len, items))
        return Packed(offsets, np.frombuffer(b"".join(items), np.uint8), strings.shape)

    @staticmethod
    def from_arrow(array: Any) -> Packed:
        """Shares the bytes of a PyArrow array of strings or binaries, or a dictionary of those."""
        if array.null_count:
            raise ValueError("a tensor of strings holds no nulls")
        if hasattr(array, "dictionary"):
            return Packed.from_arrow(array.dictionary).at(array.indices.to_numpy())
        if not len(array):
            return Packed.of(np.empty(0, STRING))
        width = INT64 if str(array.type).startswith("large_") else INT32
        _, offsets, data = array.buffers()
        offsets = np.frombuffer(offsets, width, len(array) + 1, array.offset * width.itemsize)
        data = np.frombuffer(data or b"", np.uint8)
        return Packed(offsets.astype(INT64, copy=False), data, (len(array),))

    def to_arrow(self) -> Any:
        """The elements as a PyArrow array of `large_binary`."""
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        entries = pa.Array.from_buffers(pa.large_binary(), self.entries, buffers)
        return entries if self.codes is None else entries.take(self.codes.ravel())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def entries(self) -> int:
        return len(self.offsets) - 1

    def at(self, codes: Array) -> Packed:
        """The tensor of the entries with these numbers. No string is copied."""
        codes = np.asarray(codes, INT32 if codes.dtype == INT32 else INT64, order="C")
        return Packed(self.offsets, self.data, codes.shape, codes)

    def take(self, places: Array) -> Packed:
        """The tensor of the rows at these places along the first axis. No string is copied."""
        codes = np.arange(self.size).reshape(self.shape) if self.codes is None else self.codes
        return self.at(codes[places])

    @functools.cached_property
    def wide_codes(self) -> Array | None:
        """The codes as int64."""
        return None if self.codes is None else self.codes.astype(INT64, copy=False)

    @functools.cached_property
    def objects(self) -> Array:
        """The elements as an array of `bytes`, for NumPy's kernels."""
        if self.codes is not None and self.size < self.entries:
            data, codes = self.data.data, self.codes.ravel()
            bounds = zip(
                self.offsets[codes].tolist(), self.offsets[codes + 1].tolist(), strict=True
            )
            return strings_array([bytes(data[a:b]) for a, b in bounds]).reshape(self.shape)
        text = self.data[self.offsets[0] : self.offsets[-1]].tobytes()
        ends = (self.offsets - self.offsets[0]).tolist()
        entries = strings_array([text[a:b] for a, b in itertools.pairwise(ends)])
        return (entries if self.codes is None else entries[self.codes.ravel()]).reshape(self.shape)


def unpacked(value: Any) -> Any:
    return value.objects if isinstance(value, Packed) else value


def strings_array(items: Iterable[bytes]) -> Array:
    return np.fromiter(items, STRING)


def offsets_of(lengths: Iterable[int]) -> Array:
    """Where each of some pieces starts, and then where the last one ends."""
    return np.fromiter(itertools.chain([0], lengths), INT64).cumsum()
