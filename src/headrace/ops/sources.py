"""Ops without inputs: placeholders, constants, variables and the training flag."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import ClassVar

from headrace.errors import RunError
from headrace.graph.dtypes import BOOL, Array
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType


@dataclass(frozen=True, eq=False)
class Placeholder(Op):
    type: TensorType
    name = "placeholder"

    def infer(self, check: Checker) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False)
class Constant(Op):
    value: Array
    name = "constant"

    def infer(self, check: Checker) -> TensorType:
        return TensorType.of(self.value)

    def evaluate(self) -> Array:
        return self.value


class Cell:
    """A variable's value. The array is replaced, never written, so running plans keep theirs."""

    lock: ClassVar[threading.RLock] = threading.RLock()
    changes: ClassVar[int] = 0  # of all cells, so that one comparison shows a plan to be current

    def __init__(self, value: Array, trainable: bool, *, unset: str | None = None) -> None:
        self.value = value
        self.unset = unset  # the variable's name, as long as `value` gives only its type
        self.trainable = trainable
        self.version = 0

    def read(self) -> Array:
        if self.unset is not None:
            raise RunError(
                f"The variable '{self.unset}' has no value yet. "
                "Run its initialiser first, or give it one with g.set_value."
            )
        return self.value

    def replace(self, value: Array) -> None:
        with Cell.lock:
            self.value, self.unset = frozen(value), None
            self.version += 1
            Cell.changes += 1


@dataclass(frozen=True)
class Variable(Op):
    cell: Cell
    name = "variable"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(self.cell.value.dtype, self.cell.value.shape)

    def evaluate(self) -> Array:
        return self.cell.read()


@dataclass(frozen=True)
class Training(Op):
    """Becomes a constant in each plan."""

    name = "training"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(BOOL, ())


def frozen(array: Array) -> Array:
    """The same memory, seen through an array that cannot be written."""
    view = array.view()
    view.flags.writeable = False
    return view
