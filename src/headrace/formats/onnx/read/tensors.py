"""ONNX's element types, and the arrays that a file holds or names."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from google.protobuf.message import Message

from headrace.errors import MAX_RANK, MAX_TENSOR_BYTES, FormatError, UnsupportedError, extra
from headrace.formats.common.files import read_file
from headrace.formats.common.limits import Allowance
from headrace.formats.onnx.messages import (
    AttributeProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)
from headrace.formats.onnx.read.payloads import Payloads
from headrace.ir.dtypes import FLOAT32, STRING, Array, DType, as_dtype, name_of
from headrace.ir.types import format_dims

# By their codes. The formats that follow them are narrow.
_DTYPES = (
    *("", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
)
# The field that lists a tensor's elements, and its dtype. All the others are listed as int32.
_LISTS = {
    **dict.fromkeys(["float32", "complex64"], ("float_data", "float32")),
    **dict.fromkeys(["float64", "complex128"], ("double_data", "float64")),
    **dict.fromkeys(["uint32", "uint64"], ("uint64_data", "uint64")),
    "int64": ("int64_data", "int64"),
}


@dataclass(frozen=True)
class TensorStore:
    """Where the data lies that a model's message does not hold."""

    path: Path | None = None  # of the model, beside which its external data lies
    payloads: Payloads = field(default_factory=dict)


def tensors_in(model: ModelProto) -> list[TensorProto | AttributeProto]:
    """All at any depth, with the attributes that list floats. A place is a number in this list."""
    found: list[TensorProto | AttributeProto] = []
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, TensorProto) or (
            isinstance(message, AttributeProto) and message.floats
        ):
            found.append(message)
            continue
        for member, value in message.ListFields():
            if member.message_type and not isinstance(message, ValueInfoProto):
                pending += [value] if isinstance(value, Message) else value
    return found


def is_narrow(code: int) -> bool:
    """Whether this is a format of 8 bits or fewer that graphs lack, such as int4 or float8."""
    return code > TensorProto.BFLOAT16


def name_of_type(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    if is_narrow(code) or code <= TensorProto.UNDEFINED:
        raise UnsupportedError(f"the element type {name_of_type(code)} is not supported.")
    return as_dtype(_DTYPES[code])


def code_of(dtype: DType) -> int:
    return _DTYPES.index(name_of(dtype))


def holder_of(code: int) -> DType:
    """The dtype itself, or for a narrow format one that holds all its values."""
    if not is_narrow(code):
        return dtype_of(code)
    name = name_of_type(code)
    return np.dtype(name.rstrip("24") + "8") if "int" in name else FLOAT32


def read_tensor(tensor: TensorProto | SparseTensorProto, store: TensorStore) -> Array:
    """The array, in `holder_of` its type."""
    if isinstance(tensor, SparseTensorProto):
        return _read_sparse(tensor, store)
    subject = f"the tensor '{tensor.name}'" if tensor.name else "a tensor"
    _require_bounded(tensor, subject)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            return _from_raw(tensor, _external_bytes(tensor, store.path, subject))
        if (
            store.payloads
            and tensor.data_type != TensorProto.STRING
            and tensor.raw_data in store.payloads
        ):
            return _from_raw(tensor, store.payloads[tensor.raw_data])
        if tensor.data_type == TensorProto.STRING:
            return np.array(list(tensor.string_data), STRING).reshape(tensor.dims)
        if tensor.HasField("segment"):
            raise ValueError("it is one segment of a tensor")
        if is_narrow(tensor.data_type):
            return _unpacked(tensor.SerializeToString())
        return (
            _from_raw(tensor, tensor.raw_data) if tensor.HasField("raw_data") else _listed(tensor)
        )
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        declared = name_of_type(tensor.data_type) + format_dims(tensor.dims)
        raise FormatError(f"the data of {subject} does not fit {declared}: {error}.") from None


def _from_raw(header: TensorProto, data: bytes | memoryview) -> Array:
    """An array over the same memory, unless its elements must be unpacked."""
    code = header.data_type
    if is_narrow(code):
        tensor = TensorProto(dims=header.dims, data_type=code, raw_data=bytes(data))
        return _unpacked(tensor.SerializeToString())
    if code <= TensorProto.UNDEFINED or code == TensorProto.STRING:
        raise TypeError("it is given as raw bytes")
    return np.frombuffer(data, dtype_of(code)).reshape(header.dims)


def _listed(tensor: TensorProto) -> Array:
    """The elements of a repeated field. A float of 16 bits is listed as its bits."""
    if tensor.data_type <= TensorProto.UNDEFINED:
        raise TypeError("it has no element type")
    dtype = dtype_of(tensor.data_type)
    name, listed_as = _LISTS.get(dtype.name, ("int32_data", "int32"))
    values = np.array(getattr(tensor, name), listed_as)
    if values.dtype.kind != "f" and dtype.kind != "b":
        values = values.astype(f"u{dtype.itemsize}", copy=False)
    return (values != 0 if dtype.kind == "b" else values.view(dtype)).reshape(tensor.dims)


def _unpacked(message: bytes) -> Array:
    """The elements of a tensor in a narrow format."""
    with extra("onnx", "Reading numbers of 8 bits or fewer in a format that NumPy lacks"):
        import onnx

    tensor = onnx.TensorProto.FromString(message)
    return onnx.numpy_helper.to_array(tensor).astype(holder_of(tensor.data_type), copy=False)


def _require_bounded(tensor: TensorProto | SparseTensorProto, subject: str) -> None:
    count = math.prod(size or 1 for size in tensor.dims[:MAX_RANK])
    if min(tensor.dims, default=0) < 0 or len(tensor.dims) > MAX_RANK or count > MAX_TENSOR_BYTES:
        raise FormatError(f"{subject} has the impossible shape {format_dims(tensor.dims)}.")


def _read_sparse(tensor: SparseTensorProto, store: TensorStore) -> Array:
    subject = f"the sparse tensor '{tensor.values.name}'"
    _require_bounded(tensor, subject)
    values, places = read_tensor(tensor.values, store), read_tensor(tensor.indices, store)
    Allowance(values.nbytes + places.nbytes).spend(math.prod(tensor.dims) * values.itemsize)
    dense = np.zeros(tensor.dims, values.dtype)
    if values.dtype == STRING:
        dense[...] = b""
    try:
        positions = np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)
        dense.flat[np.ravel_multi_index(positions, dense.shape)] = values.reshape(len(places))
    except (TypeError, ValueError) as error:
        raise FormatError(f"the indices of {subject} do not fit it: {error}.") from None
    return dense


def _external_bytes(tensor: TensorProto, model: Path | None, subject: str) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model is None:
        raise FormatError(f"{subject} lies in the file '{location}', so give the model's path.")
    path = _inside(model, location, subject)
    size, start = path.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", size - start))
    if not 0 <= start <= start + length <= size:
        if size < 1024:
            read_file(path)  # it names a Git LFS pointer
        raise FormatError(
            f"{subject} takes the bytes {start} to {start + length} of '{location}', "
            f"which has {size}. That file is cut off, or belongs to another model."
        )
    try:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)
    except OSError as error:
        raise FormatError(f"the file '{location}' cannot be read: {error.strerror}.") from None


def _inside(model: Path, location: str, subject: str) -> Path:
    """A download cache links a model and its data into one other folder, which is its own too."""
    stated, path = Path(location), (model.parent / location).resolve()
    folders = model.parent.resolve(), model.resolve().parent
    if stated.is_absolute() or ".." in stated.parts or not any(map(path.is_relative_to, folders)):
        raise FormatError(
            f"{subject} lies in '{location}', which leads outside the model's folder. "
            "Put the file itself, and no link, beside the model."
        )
    if not path.is_file():
        raise FormatError(
            f"{subject} lies in the file '{location}', which does not exist. "
            "Put it beside the model."
        )
    return path
