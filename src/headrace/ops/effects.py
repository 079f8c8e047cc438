"""Ops that are run for what they do: changing variables, and stopping a run that is wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError, RunError
from headrace.graph.dtypes import BOOL, INT64, INTEGERS, NUMBERS, Array
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops.gathering import require_within
from headrace.ops.operands import Operand, alike, apply, as_tensor, first_tensor
from headrace.ops.sources import Cell, Variable

if TYPE_CHECKING:
    from headrace.ops.tensor import Node, Tensor

Mode: TypeAlias = Literal["assign", "add", "subtract", "multiply", "minimum", "maximum"]


@immutable
class Group(Op):
    """Does nothing, after its control dependencies."""

    name = "group"

    def infer(self, check: Checker) -> tuple[TensorType, ...]:
        return ()

    def evaluate(self) -> tuple[()]:
        return ()


@immutable
class Assert(Op):
    """Takes a condition, and tensors to show if any of its elements is false."""

    message: str
    name = "assert"
    has_effect = True

    def infer(self, check: Checker, condition: TensorType, *shown: TensorType) -> tuple[()]:
        check.kind(condition, "b")
        return ()

    def evaluate(self, condition: Array, *shown: Array) -> tuple[()]:
        if not condition.all():
            raise RunError(" ".join([self.message, *map(_shown, shown)]))
        return ()


def _shown(x: Array) -> str:
    if x.dtype == object and x.ndim == 0:
        return str(x.item().decode(errors="replace"))
    return np.array2string(x, threshold=12)


@immutable
class Update(Op):
    """Takes a variable's operand and, to change only some rows, their indices. Gives its new value.

    The variable is an attribute and no input, since its old value is read only under a claim.
    """

    cell: Cell
    mode: Mode
    name = "assign"
    no_gradient = "it changes a variable"
    has_effect = True

    def infer(self, check: Checker, operand: TensorType, *rows: TensorType) -> TensorType:
        held = Variable(self.cell).infer(check)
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
        with self.cell.claim():
            replaces = self.mode == "assign" and not rows
            value = np.array(self.cell.value if replaces else self.cell.read())
            for indices in rows:
                require_within(indices, 0, len(value))
            if self.mode == "assign":
                value[rows or ...] = operand
            elif rows:
                getattr(np, self.mode).at(value, rows, operand)
            else:
                getattr(np, self.mode)(value, operand, out=value)
            self.cell.replace(value)
            return self.cell.value


@immutable
class Read(Variable):
    """What a variable holds at this point of a plan that changes it."""

    name = "read"
    has_effect = True


def cell_of(variable: Tensor) -> Cell:
    op = first_tensor(variable).producer.op
    if not isinstance(op, Variable):
        raise GraphError(f"'{variable.name}' is not a variable, so it cannot be given a value.")
    return op.cell


def update(
    variable: Tensor, mode: Mode, value: Operand, rows: Operand | None, name: str | None
) -> Tensor:
    indices = [] if rows is None else [as_tensor(variable.graph, rows, INT64)]
    return apply(Update(cell_of(variable), mode), alike(variable, value)[1], *indices, name=name)


def assign(variable: Tensor, value: Operand, /, *, name: str | None = None) -> Tensor:
    """Sets the variable when the result is fetched or depended on. Gives the new value."""
    return update(variable, "assign", value, None, name)


def assign_add(variable: Tensor, value: Operand, /, *, name: str | None = None) -> Tensor:
    """Adds to the variable, in one step that other threads cannot split. Gives the new value."""
    return update(variable, "add", value, None, name)


def scatter_assign(
    variable: Tensor, rows: Operand, values: Operand, /, *, name: str | None = None
) -> Tensor:
    """Sets some rows of the variable. Of two values for one row, the later one stays."""
    return update(variable, "assign", values, rows, name)


def scatter_add(
    variable: Tensor, rows: Operand, values: Operand, /, *, name: str | None = None
) -> Tensor:
    """Adds to some rows of the variable. A row that is named twice gets both values."""
    return update(variable, "add", values, rows, name)


def assert_that(
    condition: Operand, message: str = "", /, *shown: Tensor, name: str | None = None
) -> Node:
    """A node that fails the run, showing `message` and some tensors, unless all is true."""
    graph = first_tensor(condition, *shown).graph
    op = Assert(f"the assertion failed: {message}".rstrip())
    return graph.ir.add(op, [as_tensor(graph, condition, BOOL), *shown], name)
