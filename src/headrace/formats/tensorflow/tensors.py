"""TensorFlow's dtypes, shapes and stored tensors, as NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._immutable import immutable
from headrace.errors import FormatError
from headrace.formats.common.limits import checked_count
from headrace.formats.dataflow.definitions import Unreadable
from headrace.formats.tensorflow.schema import DATA_TYPES, REFERENCE_OFFSET, new_message
from headrace.ir.dtypes import STRING, Array, DType, as_dtype, name_of
from headrace.ir.types import Shape

# For each type: its dtype, and the field that lists its values.
_TYPES = {
    "FLOAT": ("float32", "float_val"),
    "DOUBLE": ("float64", "double_val"),
    "HALF": ("float16", "half_val"),
    "BFLOAT16": ("bfloat16", "half_val"),
    "INT8": ("int8", "int_val"),
    "INT16": ("int16", "int_val"),
    "INT32": ("int32", "int_val"),
    "INT64": ("int64", "int64_val"),
    "UINT8": ("uint8", "int_val"),
    "UINT16": ("uint16", "int_val"),
    "UINT32": ("uint32", "uint32_val"),
    "UINT64": ("uint64", "uint64_val"),
    "QINT8": ("int8", "int_val"),
    "QINT16": ("int16", "int_val"),
    "QINT32": ("int32", "int_val"),
    "QUINT8": ("uint8", "int_val"),
    "QUINT16": ("uint16", "int_val"),
    "BOOL": ("bool", "bool_val"),
    "COMPLEX64": ("complex64", "scomplex_val"),
    "COMPLEX128": ("complex128", "dcomplex_val"),
    "STRING": ("string", "string_val"),
}
_MOST_PADDING = 1 << 16


@immutable
class Padded(Unreadable):
    """A tensor whose last listed value fills the rest. Only a run that needs it writes that out."""

    listed: Array
    shape: tuple[int, ...]


def read_dtype(number: int) -> DType | Unreadable:
    name = _type_name(number)
    return as_dtype(_TYPES[name][0]) if name in _TYPES else Unreadable(f"the dtype {name.lower()}")


VARIANT = Unreadable("the dtype variant")


def _type_name(number: int) -> str:
    number %= REFERENCE_OFFSET
    return DATA_TYPES[number] if number < len(DATA_TYPES) else f"number {number}"


def read_shape(shape: Any) -> Shape:
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def read_tensor(tensor: Any) -> Array | Unreadable:
    dtype = read_dtype(tensor.dtype)
    if isinstance(dtype, Unreadable):
        return dtype
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    count = checked_count(shape, dtype)
    if content := tensor.tensor_content:
        if dtype == STRING:
            return Unreadable("strings packed into tensor_content")
        if len(content) != count * dtype.itemsize:
            raise FormatError(f"{len(content)} bytes do not make a {dtype.name}{shape}.")
        return np.frombuffer(content, dtype).reshape(shape)
    values = _listed(getattr(tensor, _TYPES[_type_name(tensor.dtype)][1]), dtype)
    if len(values) > max(count, 1):
        raise FormatError(f"{len(values)} values are too many for the shape {shape}.")
    if len(values) == count:
        return values.reshape(shape)
    # Values that are left out repeat the last one. Where all are alike, they need no memory.
    last = values[-1:] if len(values) else np.full(1, b"" if dtype == STRING else 0, dtype)
    if len(values) <= 1:
        return np.broadcast_to(last.reshape(()), shape)
    if count - len(values) > _MOST_PADDING:
        return Padded("a large tensor of which most values are left out", values, tuple(shape))
    return np.concatenate([values, np.broadcast_to(last, count - len(values))]).reshape(shape)


def written_tensor(x: Array) -> bytes:
    """The TensorProto, byte for byte as TensorFlow writes it."""
    message = new_message("Tensor")
    name = next(name for name, (dtype, _) in _TYPES.items() if dtype == name_of(x.dtype))
    message.dtype = DATA_TYPES.index(name)
    message.tensor_shape.SetInParent()
    for size in x.shape:
        message.tensor_shape.dim.add(size=size)
    if x.dtype == STRING:
        message.string_val.extend(x.flat)
    else:
        message.tensor_content = x.tobytes()
    return bytes(message.SerializeToString())


def _listed(values: Sequence[Any], dtype: DType) -> Array:
    if dtype.kind == "c":
        return np.array(values[: len(values) // 2 * 2], np.finfo(dtype).dtype).view(dtype)
    if dtype.kind in "fV" and dtype.itemsize == 2:
        return np.array(values, np.int64).astype(np.uint16).view(dtype)
    if dtype.kind in "iu" and dtype.itemsize < 4:
        return np.array(values, np.int64).astype(dtype)
    return np.array(list(values), dtype)
