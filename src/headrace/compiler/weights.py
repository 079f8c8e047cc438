"""Values that follow from a graph's constants and variables: folded and packed weights."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Sequence

import numpy as np

from headrace.analysis.constants import outputs_of
from headrace.concurrency.locks import Lock
from headrace.ir.dtypes import STRING, Array
from headrace.ir.op import Op
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable

SMALL = 4096  # elements; constants up to this size are compared by value, and folded at once

_serials = itertools.count()


class Weight:
    """A recipe for an array. Only the arrays that are asked for are kept, not the steps between."""

    def __init__(self, op: Op, inputs: tuple[Weight, ...], index: int) -> None:
        self.op = op
        self.inputs = inputs
        self.index = index
        self.serial = next(_serials)
        own = {op.storage} if isinstance(op, Variable) else set()
        self.storages: frozenset[VariableStorage] = frozenset(
            own.union(*(x.storages for x in inputs))
        )
        self._kept: tuple[int, Array] | None = None

    def array(self) -> Array:
        """The value for the variables as they are now, in C order."""
        with Lock(self.storages, frozenset([self])):
            version = sum(storage.version for storage in self.storages)  # versions only grow
            if self._kept is None or self._kept[0] != version:
                self._kept = version, np.require(self.computed(), requirements=["C", "A"])
            return self._kept[1]

    def computed(self) -> Array:
        """The value, made anew and not kept."""
        uses, pending = {self: 1}, [self]
        while pending:
            for part in pending.pop().inputs:
                uses[part] = uses.get(part, 0) + 1
                pending += [part] * (uses[part] == 1)
        values: dict[Weight, Array] = {}
        for weight in sorted(uses, key=lambda weight: weight.serial):
            with np.errstate(all="ignore"):
                values[weight] = outputs_of(weight.op, map(values.get, weight.inputs))[weight.index]
            for part in weight.inputs:
                uses[part] -= 1
                if not uses[part]:
                    del values[part]
        return values[self]


class WeightStore:
    """A graph's cache of recipes. Plans that need the same one share its array, while any lives."""

    def __init__(self) -> None:
        self._weights: weakref.WeakValueDictionary[Hashable, Weight] = weakref.WeakValueDictionary()

    def derive(self, op: Op, inputs: Sequence[Weight] = (), index: int = 0) -> Weight:
        key = identity_of(op), tuple(weight.serial for weight in inputs), index
        return self._weights.setdefault(key, Weight(op, tuple(inputs), index))


def identity_of(op: Op) -> Hashable:
    """A key that is equal for ops that compute the same."""
    if isinstance(op, Constant) and op.value.size <= SMALL:
        value = op.value
        return (
            value.dtype,
            value.shape,
            tuple(value.flat) if value.dtype == STRING else value.tobytes(),
        )
    return op
