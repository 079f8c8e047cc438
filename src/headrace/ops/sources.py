"""Ops without inputs: placeholders, constants and the training flag."""

from __future__ import annotations

from headrace._immutable import immutable, immutable_by_identity
from headrace.ir.dtypes import BOOL, Array
from headrace.ir.op import Checker, Op
from headrace.ir.stored_array import StoredArray
from headrace.ir.types import MAX_CONTENTS, TensorType


@immutable_by_identity
class Placeholder(Op):
    type: TensorType
    name = "placeholder"

    def infer(self, check: Checker) -> TensorType:
        return self.type


@immutable_by_identity
class Constant(Op):
    stored: StoredArray
    name = "constant"

    def __init__(self, value: Array) -> None:
        vars(self)["stored"] = StoredArray(value)

    @property
    def value(self) -> Array:
        """A large one may have to be unpacked, so ask `stored` for its size."""
        return self.stored.array()

    def infer(self, check: Checker) -> TensorType:
        if self.stored.size > MAX_CONTENTS:
            return TensorType(self.stored.dtype, self.stored.shape)
        return TensorType.of(self.value)

    def evaluate(self) -> Array:
        return self.value


@immutable
class Training(Op):
    """The training flag, which becomes a constant in each plan."""

    name = "training"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(BOOL, ())
