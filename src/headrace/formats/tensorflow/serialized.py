"""The ops between a tensor and its TensorProto, in which records and requests carry arrays.

They import the schema late, since every `.hr` file imports them.
"""

from __future__ import annotations

from dataclasses import dataclass

from headrace.errors import FormatError, RunError
from headrace.ir.dtypes import STRING, Array, DType, name_of
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.text.family import shaped, shown


@dataclass(frozen=True)
class ParseTensor(Op):
    dtype: DType
    name = "parse_tensor"
    checks_values = True
    no_vjp = "it parses text"

    def infer(self, check: Checker, record: TensorType) -> TensorType:
        check.kind(record, "O")
        check.rank(record, 0, "the record")
        return TensorType(self.dtype, None)

    def evaluate(self, record: Array) -> Array:
        from headrace.formats.dataflow.definitions import Unreadable
        from headrace.formats.tensorflow.graphdef import parse_binary
        from headrace.formats.tensorflow.tensors import read_tensor

        problem = f"{shown(record.item())} is no serialised tensor of {name_of(self.dtype)}"
        message = parse_binary(record.item(), "Tensor")
        try:
            x = None if message is None else read_tensor(message)
        except FormatError as error:
            raise RunError(f"{problem}: {error}") from None
        if x is None or isinstance(x, Unreadable) or x.dtype != self.dtype:
            raise RunError(f"{problem}.")
        return x.copy()


@dataclass(frozen=True)
class SerializeTensor(Op):
    name = "serialize_tensor"
    no_vjp = "it gives a string"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        return TensorType(STRING, ())

    def evaluate(self, x: Array) -> Array:
        from headrace.formats.tensorflow.tensors import written_tensor

        return shaped([written_tensor(x)], ())
