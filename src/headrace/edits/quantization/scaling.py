"""A scale as a product of factors, so that those of a product's operands can be told apart."""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, Array
from headrace.ops.elementwise.family import Cast
from headrace.ops.elementwise.functions import MULTIPLY
from headrace.ops.shape.views import View

_ROUNDING = 1e-6  # by which a file's product of two scales may miss the true one


class Scale(NamedTuple):
    """`known` times each of `computed`, which follow from a run's data."""

    known: Array = np.ones(())
    computed: tuple[Tensor, ...] = ()

    @staticmethod
    def of(x: Tensor) -> Scale:
        known, computed, pending = np.ones(()), [], [x]
        while pending:
            node = (factor := pending.pop()).producer
            is_alias = isinstance(node.op, View) and factor.type.static_count == 1
            if (value := constant_value(factor)) is not None:
                known = known * value.astype(float)
            elif node.op is MULTIPLY or is_alias or isinstance(node.op, Cast):
                pending += node.inputs if node.op is MULTIPLY else node.inputs[:1]
            else:
                computed.append(factor)
        return Scale(known.reshape(()) if known.size == 1 else known, tuple(computed))

    @property
    def is_one(self) -> bool:
        return not self.computed and bool(np.allclose(self.known, 1, _ROUNDING, 0))

    @property
    def is_scalar(self) -> bool:
        return not self.known.ndim and all(x.type.static_count == 1 for x in self.computed)

    def over(self, other: Scale) -> Scale:
        """The quotient, in which the factors that both have cancel."""
        computed = list(self.computed)
        for x in other.computed:
            if x in computed:
                computed.remove(x)
            else:
                computed.append(1 / x)
        return Scale(self.known / np.where(other.known == 0, 1, other.known), tuple(computed))

    def times(self, x: Tensor) -> Tensor:
        scaled = functools.reduce(operator.mul, map(floats, self.computed), x)
        return scaled if Scale(self.known).is_one else scaled * self.known.astype(FLOAT32)


def floats(x: Tensor) -> Tensor:
    return x if x.dtype == FLOAT32 else x.astype(FLOAT32)
