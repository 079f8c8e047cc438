"""Ops that only plans hold."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable, immutable_by_identity
from headrace.compiler.weights import Weight, WeightStore
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array, DType
from headrace.ir.op import EVERY, Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims, TensorType
from headrace.ops.control.flow import require_single
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.elementwise.formula import Lanes
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.sources import Constant


@immutable
class ExitUnless(Op):
    """A loop's exit test. It takes the condition and the state that the loop would end with."""

    name = "exit_unless"
    has_effect = True
    list_operands = EVERY

    def infer(self, check: Checker, going: TensorType, *state: TensorType) -> tuple[()]:
        require_single(check, going)
        return ()


@immutable_by_identity
class Stored(Op):
    """A value that constants and variables decide. It is computed once, and kept by the graph."""

    weight: Weight
    type: TensorType
    name = "stored"

    def infer(self, check: Checker) -> TensorType:
        return self.type


@immutable
class TransposedMatMul(Op):
    """a.T @ b, of two matrices. A third input, of the result's shape, is added to it."""

    name = "transposed_matmul"

    def infer(self, check: Checker, a: TensorType, b: TensorType, *total: TensorType) -> TensorType:
        return MatMul().infer(check, a.with_dims(a.known_dims[::-1]), b)

    def evaluate(self, a: Array, b: Array, *total: Array) -> Array:
        return sum(total, MatMul().evaluate(a.T, b))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return 2 * result.count * inputs[0].known_dims[0]


@immutable
class MultiplyAdd(Elementwise):
    """x * factor + addend, with one rounding where the CPU has the instruction."""

    name = "multiply_add"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        return inputs[0].dtype

    def evaluate(self, x: Array, factor: Array, addend: Array) -> Array:
        return np.asarray(x * factor + addend)

    def emit(self, x: Lanes, factor: Lanes, addend: Lanes) -> Lanes:
        return x.fma(factor, addend)


@immutable
class Sizes(Op):
    """A small tensor whose elements are formulas over the run's sizes."""

    type: TensorType
    name = "sizes"

    def infer(self, check: Checker) -> TensorType:
        return self.type


@immutable
class BindSizes(Op):
    """Gives an unknown to each element of a small integer tensor, so that sizes can use it."""

    name = "bind_sizes"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        return TensorType(x.dtype, x.dims, check.integers(x))


@immutable_by_identity
class Require(Op):
    """The conditions that a node's type rule left open. They outlive any rewrite of that node."""

    guards: Dims
    op: Op
    types: tuple[TensorType, ...]
    name = "require"
    has_effect = True

    def infer(self, check: Checker) -> tuple[()]:
        return ()


@immutable
class Expanded(Op):
    """Takes a deferred node's inputs and then the results of its expansion, and gives those."""

    count: int
    name = "expanded"
    list_operands = EVERY

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return inputs[-self.count :]

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        return arrays[-self.count :]


def is_constant(x: Tensor) -> bool:
    """Whether a plan has the value of x before it runs."""
    return isinstance(x.producer.op, Constant | Stored)


def weight_of(x: Tensor, weights: WeightStore) -> Weight:
    """The recipe of a constant tensor."""
    op = x.producer.op
    return op.weight if isinstance(op, Stored) else weights.derive(op)
