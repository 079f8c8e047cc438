"""The arrays of a file, and their dtypes."""

from __future__ import annotations

import itertools
import math

import numpy as np

from headrace.errors import FormatError
from headrace.formats.common.flatbuffer import FlatTable
from headrace.formats.common.limits import checked_count
from headrace.ir.dtypes import STRING, Array, DType, as_dtype

_DTYPES = {1: "bool", 3: "float16", 5: "float32", 6: "float64", 17: "bfloat16", 50: "string"}
_DTYPES |= {7 + i: f"int{8 << i}" for i in range(4)} | {11 + i: f"uint{8 << i}" for i in range(4)}
_OTHERS = {0: "INHERIT", 2: "FLOAT8", 4: "HALF2", 15: "QINT8", 16: "QINT16"}
_OTHERS |= {51: "UTF16", 52: "UTF32"}

_EMPTY = 8  # among the flags of a shape


def read_dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise FormatError(f"the dtype {_OTHERS.get(code, code)} is not supported.")
    return as_dtype(_DTYPES[code])


def read_array(table: FlatTable, dtype: DType | None = None) -> Array:
    """`dtype` is that of the array's variable, which an empty array may misstate."""
    info = table.vector(0, "i8").tolist()
    if not info or len(info) != 2 * info[0] + 4:
        raise FormatError(f"{info[:12]} does not describe an array.")
    rank = info[0]
    shape, strides, flags = info[1 : rank + 1], info[rank + 1 : -3], info[-3]
    if flags & _EMPTY and not rank:
        shape = [0]
    stored = dtype if 0 in shape and dtype is not None else read_dtype(table.number(2, "b"))
    if not (count := checked_count(shape, stored)):
        return np.zeros(shape, stored)
    data = table.vector(1, "u1")
    if stored == STRING:
        flat = _strings(data.tobytes(), count)
    else:
        flat = _numbers(data, stored, big_endian=table.number(3, "b") == 1)
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min(strides, default=0) < 0 or max(last + 1, count) > flat.size:
        raise FormatError(f"its {flat.size} values do not fill {shape} with the strides {strides}.")
    steps = [
        stride * flat.itemsize * (size > 1) for size, stride in zip(shape, strides, strict=True)
    ]
    array = np.array(np.lib.stride_tricks.as_strided(flat, shape, steps), order="C", copy=None)
    if dtype is None or dtype == stored:
        return array
    if STRING in (dtype, stored):
        raise FormatError("it is declared as one of strings and numbers, and holds the other.")
    return array.astype(dtype)


def overwrite_array(table: FlatTable, value: Array) -> None:
    """For a table in memory that can be written, and a value of the array's shape and dtype."""
    size, data = value.itemsize, table.vector(1, "u1")
    order = ">" if table.number(3, "b") == 1 else "<"
    strides = table.vector(0, "i8")[value.ndim + 1 : -3].tolist()
    steps = [stride * size * (n > 1) for n, stride in zip(value.shape, strides, strict=True)]
    np.ndarray(value.shape, f"{order}u{size}", data, strides=steps)[...] = value.view(f"u{size}")


def _numbers(data: Array, dtype: DType, *, big_endian: bool) -> Array:
    """Read as unsigned integers, since bfloat16 has no byte order."""
    size = dtype.itemsize
    bits = np.frombuffer(data, f"{'>' if big_endian else '<'}u{size}", len(data) // size)
    return bits != 0 if dtype.kind == "b" else bits.astype(f"=u{size}").view(dtype)


def _strings(data: bytes, count: int) -> Array:
    """After offsets that are either little-endian, or big-endian and preceded by their count."""
    skipped, order = (8, ">") if any(data[:8]) else (0, "<")
    start = skipped + 8 * (count + 1)
    ends = [math.inf]
    if start <= len(data):
        ends = np.frombuffer(data, f"{order}i8", count + 1, skipped).tolist()
    if ends != sorted(ends) or ends[0] < 0 or start + ends[-1] > len(data):
        raise FormatError(f"its {len(data)} bytes do not hold {count} strings.")
    return np.array(
        [data[start + int(a) : start + int(b)] for a, b in itertools.pairwise(ends)], STRING
    )
