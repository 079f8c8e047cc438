"""Arrays as tensors of the container, and the references by which a graph points to them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from headrace.errors import MAX_RANK, MAX_TENSOR_BYTES, FormatError
from headrace.formats.hr.container import CODES, METADATA, Entry, checksum_of
from headrace.formats.hr.records import checked, count, counts, member, unexpected
from headrace.ir.dtypes import STRING, Array, DType, as_dtype, name_of
from headrace.ops.state.storage import frozen

# Up to this many bytes a tensor is written whole under its own name.
SMALL = 1 << 14

_AS_BYTES = ("string", "complex128")
_OFFSET = np.dtype("<u8")


def write_dtype(dtype: DType) -> str:
    if name_of(dtype) not in (*CODES, *_AS_BYTES) or not dtype.isnative:
        raise FormatError(f"the file has no dtype {dtype}.")
    return name_of(dtype)


def read_dtype(name: object) -> DType:
    if name not in (*CODES, *_AS_BYTES):
        raise unexpected(name, "a dtype")
    return as_dtype(checked(name, str))


class ArrayWriter:
    """Gathers the container's tensors. It copies only those that do not lie in C order."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self._written: dict[Hashable, tuple[str, Array]] = {}  # the array keeps its address taken

    def reference(self, array: Array, name: str) -> dict[str, Any]:
        reference: dict[str, Any] = {"dtype": write_dtype(array.dtype), "shape": array.shape}
        repeated = [
            axis
            for axis, size in enumerate(array.shape)
            if array.size and size > 1 and array.strides[axis] == 0
        ]
        if array.nbytes <= SMALL:
            reference["tensor"] = self._add(array, name)
        else:
            part = _without_repeats(array, repeated)
            memory = part.ctypes.data, part.dtype, part.shape, part.strides
            if memory not in self._written:
                self._written[memory] = self._add(part, name), part
            reference["tensor"] = self._written[memory][0]
            if repeated:
                reference["once"] = True
        return {**reference, "repeated": repeated} if repeated else reference

    def _add(self, array: Array, name: str) -> str:
        key, numbers = name, itertools.count(len(self.entries))
        while key in self.entries or key == METADATA:
            key = f"{name}#{next(numbers)}"
        flat = _joined(array) if array.dtype == STRING else np.ascontiguousarray(array).reshape(-1)
        data = flat.view(np.uint8).data
        if name_of(array.dtype) in CODES:
            code, shape = CODES[name_of(array.dtype)][0], array.shape
        else:
            code, shape = "U8", (*array.shape, 16) if array.dtype != STRING else (len(data),)
        self.entries[key] = Entry(code, shape, data, checksum_of(data))
        return key


class ArrayReader:
    """Gives arrays over the entries' own memory, and checks each entry once."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self._checked: set[str] = set()

    def read(self, reference: object) -> Array:
        key, dtype = member(reference, "tensor", str), read_dtype(member(reference, "dtype", str))
        shape = counts(reference, "shape")
        repeated = [count(axis) for axis in member(reference, "repeated", list, [])]
        if key not in self._entries:
            raise FormatError(f"the file lacks the tensor '{key}'.")
        if len(shape) > MAX_RANK or any(axis >= len(shape) for axis in repeated):
            raise FormatError(f"the tensor '{key}' cannot have the shape {list(shape[:40])}.")
        entry, size = self._entries[key], math.prod(shape) * dtype.itemsize
        if size > max(MAX_TENSOR_BYTES, len(entry.data)):
            raise FormatError(f"'{key}' exceeds the limit of {MAX_TENSOR_BYTES >> 30} GiB.")
        if key not in self._checked:
            _require_whole(entry, key)
            self._checked.add(key)
        once = repeated if member(reference, "once", bool, False) else []
        stored = tuple(1 if axis in once else n for axis, n in enumerate(shape))
        array = _decoded(entry, key, dtype, stored)
        if repeated:
            array = np.broadcast_to(_without_repeats(array, repeated), shape)
        return frozen(array)


def _without_repeats(array: Array, axes: list[int]) -> Array:
    index: list[Any] = [slice(1 if axis in axes else None) for axis in range(array.ndim)]
    return array[(*index, ...)]


def _require_whole(entry: Entry, key: str) -> None:
    if checksum_of(entry.data) != entry.checksum:
        raise FormatError(
            f"the tensor '{key}' in the file is damaged: the checksum differs. "
            "Get a new copy of the file."
        )


def _decoded(entry: Entry, key: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype == STRING:
        return _split(entry.data, key, math.prod(shape)).reshape(shape)
    expected = (CODES[dtype.name][0], shape) if dtype.name in CODES else ("U8", (*shape, 16))
    if (entry.code, entry.shape) != expected:
        raise FormatError(f"the tensor '{key}' is not {dtype.name}{list(shape)}.")
    array = np.frombuffer(entry.data, np.uint8).view(dtype).reshape(shape)
    if not array.flags.aligned:
        raise FormatError(f"the tensor '{key}' is not aligned for {dtype.name}.")
    return array


def _joined(strings: Array) -> Array:
    """Where each string ends, and then all their bytes."""
    if not all(isinstance(item, bytes) for item in strings.flat):
        raise FormatError("an array of objects must hold only bytes.")
    ends = np.cumsum([len(item) for item in strings.flat], dtype=_OFFSET)
    return np.frombuffer(b"".join([ends.tobytes(), *strings.flat]), np.uint8)


def _split(data: memoryview, key: str, total: int) -> Array:
    start = total * _OFFSET.itemsize
    if start <= len(data):
        text, bounds = bytes(data[start:]), [0, *np.frombuffer(data[:start], _OFFSET).tolist()]
        if bounds == sorted(bounds) and bounds[-1] == len(text):
            return np.array([text[a:b] for a, b in itertools.pairwise(bounds)], STRING)
    raise FormatError(f"the tensor '{key}' does not hold {total} strings.")
