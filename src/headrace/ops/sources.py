"""Ops without inputs: placeholders, constants and the training flag."""

from __future__ import annotations

from headrace._immutable import immutable, immutable_by_identity
from headrace.ir.dtypes import BOOL, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType


@immutable_by_identity
class Placeholder(Op):
    type: TensorType
    name = "placeholder"

    def infer(self, check: Checker) -> TensorType:
        return self.type


@immutable_by_identity
class Constant(Op):
    value: Array
    name = "constant"

    def infer(self, check: Checker) -> TensorType:
        return TensorType.of(self.value)

    def evaluate(self) -> Array:
        return self.value


@immutable
class Training(Op):
    """The training flag, which becomes a constant in each plan."""

    name = "training"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(BOOL, ())
