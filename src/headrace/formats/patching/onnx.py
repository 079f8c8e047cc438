"""ONNX models, with their external data."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path

from onnx import helper, numpy_helper

from headrace.errors import FormatError
from headrace.formats.onnx.messages import ModelProto, TensorProto
from headrace.formats.onnx.read.tensors import tensors_in
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Written, kept_as
from headrace.ir.dtypes import FLOAT32

_LISTS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def write_model(copy: Copy, changes: Changes) -> Written:
    model = ModelProto.FromString(copy.main.read_bytes())
    tensors, written = tensors_in(model), {}
    files = {
        place: (tensor, _relocated(tensor, copy))
        for place, tensor in enumerate(tensors)
        if isinstance(tensor, TensorProto) and tensor.data_location == TensorProto.EXTERNAL
    }
    for place, value in changes.items():
        if not isinstance(tensor := tensors[place], TensorProto):
            written[place], tensor.floats[:] = kept_as(value, FLOAT32), value.tolist()
            continue
        if tuple(tensor.dims) != value.shape:
            raise FormatError(f"'{tensor.name}' is stored as sparse, and cannot take new values.")
        written[place] = kept_as(value, helper.tensor_dtype_to_np_dtype(tensor.data_type))
        data = numpy_helper.from_array(written[place].value).raw_data
        if place in files:
            with files[place][1].open("r+b") as file:
                file.seek(int({x.key: x.value for x in tensor.external_data}.get("offset", 0)))
                file.write(data)
        else:
            for name in _LISTS:
                tensor.ClearField(name)
            tensor.raw_data = data
    digest = functools.cache(_sha1)
    for tensor, path in files.values():
        for entry in (x for x in tensor.external_data if x.key == "checksum"):
            entry.value = digest(path)
    copy.main.write_bytes(model.SerializeToString())
    return written


def _relocated(tensor: TensorProto, copy: Copy) -> Path:
    """Points the tensor to the copy of its external file, and gives that."""
    *_, location = (entry for entry in tensor.external_data if entry.key == "location")
    location.value, path = copy.beside(location.value)
    return path


def _sha1(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()
