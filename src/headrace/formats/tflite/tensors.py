"""A TFLite file's tensors: their types, their quantisation and their stored values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable_by_identity
from headrace.errors import MAX_RANK, FormatError, UnsupportedError
from headrace.formats.common.flatbuffer import FlatTable
from headrace.formats.common.limits import Allowance, checked_count
from headrace.formats.tflite import schema
from headrace.ir.dtypes import BOOL, FLOAT32, INT64, INTEGERS, STRING, Array, DType, as_dtype
from headrace.ir.types import Shape

# The types that are packed several to a byte: the dtype that holds one, and its bits.
_NARROW = {"int4": ("int8", 4), "uint4": ("uint8", 4), "int2": ("int8", 2)}
_HANDLES = ("resource", "variant")
_INDEX_DTYPES = {1: "i4", 2: "u2", 3: "u1"}  # by the code of the union `SparseIndexVector`


class Affine(NamedTuple):
    """A tensor's scales and zero points, shaped so that they broadcast against it."""

    scale: Array
    zero: Array


@immutable_by_identity
class TensorDef:
    """`sizes` are those that the file was converted with, and `shape` leaves some of them open."""

    number: tuple[int, int]  # of its subgraph, and within that
    name: str
    type: str
    sizes: tuple[int, ...]
    shape: Shape
    has_rank: bool
    is_variable: bool
    affine: Affine | None
    start: int  # of `data` in the file
    data: Array | None  # bytes
    sparsity: FlatTable | None
    refusal: str | None  # why no op may read or write it

    @property
    def is_handle(self) -> bool:
        return self.type in _HANDLES

    @property
    def dtype(self) -> DType:
        return dtype_of(self.type)

    @property
    def bits(self) -> int | None:
        """Of a type that is narrower than its dtype."""
        return _NARROW[self.type][1] if self.type in _NARROW else None

    def has_scaling_of(self, other: TensorDef) -> bool:
        if self.affine is None or other.affine is None:
            return self.affine is other.affine
        return all(map(np.array_equal, self.affine, other.affine))


def dtype_of(type: str) -> DType:
    """A type that headrace lacks gets a stand-in, which only an opaque node has."""
    if type in _HANDLES:
        return INT64
    if type.startswith(("float8", "code")):
        return FLOAT32
    return STRING if type == "string" else as_dtype(_NARROW.get(type, (type,))[0])


def read_tensor(
    table: FlatTable, number: tuple[int, int], start: int, data: Array | None
) -> TensorDef:
    name = table.text(3) or f"tensor_{number[1]}"
    type = schema.word_for(schema.TYPES, table.number(1, "b"))
    sizes, signature = (tuple(table.vector(slot, "i4").tolist()) for slot in (0, 7))
    if max(len(sizes), len(signature)) > MAX_RANK:
        raise FormatError(f"the tensor '{name}' exceeds the limit of {MAX_RANK} axes.")
    shape = tuple(None if size < 0 else size for size in signature or sizes)
    affine, refusal = None, None
    if type.startswith(("float8", "code")):
        refusal = f"the tensor '{name}' has the type {type}, which is not supported."
    elif table.number(10, "I"):
        refusal = f"the values of '{name}' are in another file."
    elif (parameters := table.table(4)) and dtype_of(type).kind in INTEGERS:
        try:
            affine = _read_affine(parameters, sizes, dtype_of(type))
        except UnsupportedError as error:
            refusal = f"the tensor '{name}' {error}"
    has_rank, is_variable = (bool(table.number(slot, "B")) for slot in (8, 5))
    return TensorDef(
        number,
        name,
        type,
        sizes,
        shape,
        has_rank,
        is_variable,
        affine,
        start,
        data,
        table.table(6),
        refusal,
    )


def _read_affine(table: FlatTable, sizes: tuple[int, ...], dtype: DType) -> Affine | None:
    """The ranges in slots 0 and 1 are notes of the converter, which LiteRT does not read."""
    if table.number(4, "B"):
        raise UnsupportedError("is quantised by blocks or in a custom way, which is not supported.")
    scale, zero = table.vector(2, "f4"), table.vector(3, "i8")
    if not scale.any():
        return None
    limits = np.iinfo(dtype)
    if len(zero) not in (1, len(scale)) or zero.min() < limits.min or zero.max() > limits.max:
        raise UnsupportedError("has zero points that do not fit it.")
    shape: tuple[int, ...] = ()
    if len(scale) > 1:
        # Old converters gave a bias the axis of its filter.
        axis = table.number(6, "i") if len(sizes) > 1 else 0
        if not 0 <= axis < len(sizes) or sizes[axis] != len(scale):
            raise UnsupportedError(f"has {len(scale)} scales, which do not fit its axis {axis}.")
        shape = (len(scale), *[1] * (len(sizes) - 1 - axis))
    zero = zero[0] if (zero == zero[0]).all() else zero.reshape(shape)
    return Affine(np.array(scale.reshape(shape), FLOAT32), np.array(zero, dtype))


class Weights:
    """Reads stored values, each into memory of its own. Tensors that share bytes share an array."""

    def __init__(self, file_size: int) -> None:
        self._allowance = Allowance(file_size)
        self._read: dict[object, Array] = {}

    def value_of(self, tensor: TensorDef) -> Array:
        key = tensor if tensor.sparsity else (tensor.start, tensor.type, tensor.sizes)
        if key not in self._read:
            try:
                self._spend(tensor)
                self._read[key] = _stored_value(tensor)
            except FormatError as error:
                raise FormatError(f"the tensor '{tensor.name}': {error}") from None
        return self._read[key]

    def zeros(self, tensor: TensorDef) -> Array:
        """What LiteRT sets a state to: zeros, or for int8 the zero point."""
        self._spend(tensor)
        level = tensor.affine.zero if tensor.affine and tensor.type == "int8" else 0
        return np.full(tensor.sizes, b"" if tensor.dtype == STRING else level, tensor.dtype)

    def _spend(self, tensor: TensorDef) -> None:
        self._allowance.spend(checked_count(tensor.sizes, tensor.dtype) * tensor.dtype.itemsize)


def _stored_value(tensor: TensorDef) -> Array:
    assert tensor.data is not None
    count, data = math.prod(tensor.sizes), tensor.data
    if tensor.dtype == STRING:
        return _strings(data, count).reshape(tensor.sizes)
    if tensor.sparsity:
        places = sparse_places(tensor.sparsity, tensor.sizes, len(data) * 8)
        dense = np.zeros(count, tensor.dtype)
        dense[places] = _numbers(tensor, data, len(places))
        return dense.reshape(tensor.sizes)
    return _numbers(tensor, data, count).reshape(tensor.sizes)


def _numbers(tensor: TensorDef, data: Array, count: int) -> Array:
    dtype, bits = tensor.dtype, tensor.bits or 8 * tensor.dtype.itemsize
    if len(data) < (size := -(-count * bits // 8)):
        raise FormatError(f"it has {len(data)} bytes, but {count} of {tensor.type} take {size}.")
    if tensor.bits:  # each byte starts with its low bits
        raised = data[:size, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return (raised.view(dtype) >> (8 - bits)).reshape(-1)[:count]
    return data[:size] != 0 if dtype == BOOL else data[:size].copy().view(dtype)


def _strings(data: Array, count: int) -> Array:
    """Their number, the offset of each one's start and of the end, and then their bytes."""
    raw = data.tobytes()
    if len(raw) < 4 * (count + 2) or int.from_bytes(raw[:4], "little") != count:
        raise FormatError(f"it does not hold {count} strings.")
    bounds = np.frombuffer(raw, "<u4", count + 1, 4).tolist()
    if bounds != sorted(bounds) or bounds[-1] > len(raw):
        raise FormatError("its strings lie outside its bytes.")
    return np.array([raw[bounds[i] : bounds[i + 1]] for i in range(count)], STRING)


def sparse_places(table: FlatTable, sizes: tuple[int, ...], most: int) -> Array:
    """The flat position of each stored element of a sparse tensor, which may have `most`.

    Some axes are split into blocks. All are then walked in a stated order, and each is either dense
    or lists the indices that are present below each node of the level above, as in CSR.
    """
    order, blocked = (table.vector(slot, "i4").tolist() for slot in (0, 1))
    levels, rank = table.tables(2), len(sizes)
    damaged = FormatError("its sparse layout does not fit its shape.")
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise damaged
    if len(set(blocked)) != len(blocked) or not set(blocked) <= set(range(rank)):
        raise damaged
    extents, strides = list(sizes), [math.prod(sizes[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].number(1, "i")
        if block < 1 or sizes[axis] % block:
            raise damaged
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block
    places = np.zeros(1, INT64)
    for axis, level in zip(order, levels, strict=True):
        if not level.number(0, "b"):
            if len(places) * extents[axis] > max(most, math.prod(sizes) // 8):
                raise damaged
            places = (places[:, None] + np.arange(extents[axis]) * strides[axis]).reshape(-1)
            continue
        bounds, indices = _indices(level, 2), _indices(level, 4)
        counts = np.diff(bounds)
        if len(counts) != len(places) or bounds[0] or (counts < 0).any():
            raise damaged
        if bounds[-1] != len(indices) or ((indices < 0) | (indices >= extents[axis])).any():
            raise damaged
        places = np.repeat(places, counts) + indices * strides[axis]
    return places


def _indices(level: FlatTable, slot: int) -> Array:
    holder, dtype = level.table(slot + 1), _INDEX_DTYPES.get(level.number(slot, "B"))
    return holder.vector(0, dtype).astype(INT64) if holder and dtype else np.zeros(0, INT64)
