"""Ops that read and assign variables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError
from headrace.ir.dtypes import INTEGERS, NUMBERS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.indexing.gather import require_within
from headrace.ops.operands import first_tensor
from headrace.ops.state.storage import VariableStorage

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor

Mode: TypeAlias = Literal["assign", "add", "subtract", "multiply", "minimum", "maximum"]


@immutable
class Variable(Op):
    """A variable's value when the run began."""

    storage: VariableStorage
    name = "variable"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(self.storage.latest.dtype, self.storage.latest.shape)

    def evaluate(self) -> Array:
        return self.storage.read()


@immutable
class Update(Op):
    """An assignment of an operand to a variable, or to its rows at some indices. Gives the result.

    The variable is an attribute and no input, since its old value is read only under a lock.
    """

    storage: VariableStorage
    mode: Mode
    name = "assign"
    no_vjp = "it changes a variable"
    has_effect = True

    def infer(self, check: Checker, operand: TensorType, *rows: TensorType) -> TensorType:
        held = Variable(self.storage).infer(check)
        check.same_dtype(held, operand)
        if self.mode != "assign":
            check.kind(held, NUMBERS)
        expected: TensorType = held
        for indices in rows:
            check.kind(indices, INTEGERS)
            check.axis(0, len(held.known_dims))
            unchecked = indices.dims is None or operand.dims == ()
            expected = held.with_dims(
                None if unchecked else indices.known_dims + held.known_dims[1:]
            )
        check.same_shape(operand, expected, "the value")
        return held

    def evaluate(self, operand: Array, *rows: Array) -> Array:
        with self.storage.lock():
            replaces = self.mode == "assign" and not rows
            value = np.array(self.storage.value if replaces else self.storage.read())
            for indices in rows:
                require_within(indices, 0, len(value))
            if self.mode == "assign":
                value[rows or ...] = operand
            elif rows:
                getattr(np, self.mode).at(value, rows, operand)
            else:
                getattr(np, self.mode)(value, operand, out=value)
            self.storage.replace(value)
            return self.storage.value


@immutable
class Read(Variable):
    """An ordered read of a variable, in a plan that also assigns to it."""

    name = "read"
    has_effect = True


def storage_of(variable: Tensor) -> VariableStorage:
    op = first_tensor(variable).producer.op
    if not isinstance(op, Variable):
        raise GraphError(f"'{variable.name}' is not a variable, so it cannot be given a value.")
    return op.storage
