"""Ops without outputs, which order a run or stop it."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType


@immutable
class Group(Op):
    """A no-op that joins its control dependencies."""

    name = "group"

    def infer(self, check: Checker) -> tuple[TensorType, ...]:
        return ()

    def evaluate(self) -> tuple[()]:
        return ()


@immutable
class Assert(Op):
    """A run-time assertion: a condition, and tensors to show if any of its elements is false."""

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
