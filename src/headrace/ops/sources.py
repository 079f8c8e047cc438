"""Ops without inputs: placeholders, constants, variables and the training flag."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import ClassVar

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

    def __init__(self, value: Array, trainable: bool) -> None:
        self.value = value
        self.trainable = trainable
        self.version = 0

    def replace(self, value: Array) -> None:
        with Cell.lock:
            self.value = frozen(value)
            self.version += 1
            Cell.changes += 1


@dataclass(frozen=True)
class Variable(Op):
    cell: Cell
    name = "variable"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(self.cell.value.dtype, self.cell.value.shape)

    def evaluate(self) -> Array:
        return self.cell.value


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
