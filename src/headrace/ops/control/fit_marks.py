"""Ops that leave a value as it is, and tell `hr.fit` what else to do whenever that is computed.

Being nodes, they are saved and edited with the graph. Any other run passes over them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headrace._immutable import immutable, immutable_by_identity
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker
from headrace.ir.types import TensorType
from headrace.ops.shape.views import Identity


@immutable
class MovingAverageUpdate(Identity):
    """Takes y, a variable, its target and the momentum, and then the weights of their layer."""

    name = "renew"

    def inputs_read(self, first_is_fed: bool) -> slice:
        return slice(1)

    def infer(self, check: Checker, y: TensorType, *renewal: TensorType) -> TensorType:
        return y

    def evaluate(self, y: Array, *renewal: Array) -> Array:
        return y

    def differentiable_inputs(self, count: int) -> range:
        return range(1)


@immutable_by_identity
class Regularize(Identity):
    """A fit adds the regulariser's penalty of its input, for each example, to the loss."""

    regularizer: Mapping[str, Any]  # a class and its config
    name = "regularize"
