"""Values that follow from a graph's constants and variables: folded and packed weights.

Where a recipe only moves a weight's bits, its array becomes the one copy of that weight.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import ClassVar, TypeAlias

import numpy as np

from headrace.analysis.constants import outputs_of
from headrace.concurrency.locks import Lock
from headrace.ir.dtypes import STRING, Array, DType
from headrace.ir.op import Op
from headrace.ir.stored_array import StoredArray
from headrace.ops.shape.bit_fields import UnpackBits, pack_bits
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.shape.views import View
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable

SMALL = 4096  # elements; constants up to this size are compared by value, and folded at once

_serials = itertools.count()

_Undo: TypeAlias = Callable[[Array], Array]  # from an op's result to one of its inputs


class Packing(Op):
    """An op that lays weights out for a kernel, and loses none of their bits."""

    kept_inputs: ClassVar[tuple[int, ...]] = (0,)
    """The inputs that `unpack` can give back."""

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        """The input of this index, shape and dtype. Its elements may come in another shape."""
        raise NotImplementedError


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
                self._kept = None  # freed before the next is made
                self._kept = version, self._packed()
            return self._kept[1]

    def computed(self) -> Array:
        """The value, made anew and not kept."""
        return deque(self._evaluation(), maxlen=1)[0][2]

    def uses(self) -> dict[Weight, int]:
        """This recipe and all its parts, each with how often it is read."""
        uses, pending = {self: 1}, [self]
        while pending:
            for part in pending.pop().inputs:
                uses[part] = uses.get(part, 0) + 1
                pending += [part] * (uses[part] == 1)
        return uses

    def _evaluation(self) -> Iterator[tuple[Weight, list[Array], Array]]:
        """Each part in turn, with its inputs' values and its own."""
        uses, values = self.uses(), dict[Weight, Array]()
        for weight in sorted(uses, key=lambda weight: weight.serial):
            inputs = [values[part] for part in weight.inputs]
            with np.errstate(all="ignore"):
                values[weight] = outputs_of(weight.op, inputs)[weight.index]
            yield weight, inputs, values[weight]
            for part in weight.inputs:
                uses[part] -= 1
                if not uses[part]:
                    del values[part]

    def _packed(self) -> Array:
        """The value. The large sources that it can give back let their own arrays go."""
        within: dict[Weight, dict[StoredArray, tuple[Array, tuple[_Undo, ...]]]] = {}
        for weight, inputs, value in self._evaluation():
            stored = _large_source(weight.op)
            within[weight] = {stored: (value, ())} if stored else {}
            for index, part in enumerate(weight.inputs):
                if within[part] and (undo := _inverse(weight.op, inputs, index)):
                    for source, (array, steps) in within[part].items():
                        within[weight][source] = array, (undo, *steps)
        packed: Array = np.require(value, requirements=["C", "A"])
        for source, (array, steps) in within[self].items():
            if not np.may_share_memory(array, packed):
                source.release(array, functools.partial(_undone, packed, steps))
        return packed


def arrays_of(weights: Sequence[Weight]) -> Iterator[Array]:
    """Each one's array. A source stays until its last reader is made, so none is unpacked twice."""
    sources = [[x for part in weight.uses() if (x := _large_source(part.op))] for weight in weights]
    readers = Counter(itertools.chain.from_iterable(sources))
    held: dict[StoredArray, Array | None] = {}
    for weight, own in zip(weights, sources, strict=True):
        held.update((source, source.at_hand()) for source in own)
        array = weight.array()
        readers.subtract(own)
        for source in own:
            if not readers[source]:
                held.pop(source, None)
        yield array


def _large_source(op: Op) -> StoredArray | None:
    if not isinstance(op, Constant | Variable):
        return None
    stored = op.stored if isinstance(op, Constant) else op.storage.latest
    return stored if stored.size > SMALL and not stored.dtype.hasobject else None


def _inverse(op: Op, inputs: Sequence[Array], index: int) -> _Undo | None:
    """The way from an op's result back to one of its inputs. It holds none of the arrays."""
    shape, dtype = inputs[index].shape, inputs[index].dtype
    if isinstance(op, Packing) and index in op.kept_inputs:
        return lambda packed: op.unpack(packed, index, shape, dtype).reshape(shape)
    if isinstance(op, View) and index == 0:
        return lambda x: x.reshape(shape)
    if isinstance(op, Transpose):
        return lambda x: x.transpose(np.argsort(np.mod(op.order, len(shape))))
    if isinstance(op, SwapLast):
        return op.evaluate
    if isinstance(op, UnpackBits):
        return functools.partial(pack_bits, bits=op.bits)
    if type(op) is Concat:
        start = sum(x.shape[op.axis] for x in inputs[:index])
        return lambda x: x.take(range(start, start + shape[op.axis]), op.axis)
    return None


def _undone(packed: Array, steps: Sequence[_Undo]) -> Array:
    return functools.reduce(lambda array, undo: undo(array), steps, packed)


class WeightStore:
    """A graph's cache of recipes. Plans that need the same one share its array, while any lives."""

    def __init__(self) -> None:
        self._weights: weakref.WeakValueDictionary[Hashable, Weight] = weakref.WeakValueDictionary()

    def derive(self, op: Op, inputs: Sequence[Weight] = (), index: int = 0) -> Weight:
        key = identity_of(op), tuple(weight.serial for weight in inputs), index
        return self._weights.setdefault(key, Weight(op, tuple(inputs), index))


def identity_of(op: Op) -> Hashable:
    """A key that is equal for ops that compute the same."""
    if isinstance(op, Constant) and op.stored.size <= SMALL:
        value = op.value
        return (
            value.dtype,
            value.shape,
            tuple(value.flat) if value.dtype == STRING else value.tobytes(),
        )
    return op
