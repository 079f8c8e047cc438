"""Refuses arithmetic on sizes whose result does not fit int32, or a narrower dtype.

Other integers wrap, as hashes need. A wrapped size would only give a wrong shape or a wrong count.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headrace._immutable import immutable
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import INT64, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, lower_bound, maximum
from headrace.ir.types import TensorType
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.bitwise import LEFT_SHIFT
from headrace.ops.elementwise.family import Cast, Elementwise, contents_array
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.slice import Slice
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.shape.split import Split, Unstack
from headrace.ops.shape.views import Identity, View

# The ops that give sizes if they take only sizes and constants.
_CARRIERS = (Elementwise, Reduce, Cumulative, Concat, Slice, Split, Unstack, Gather, View, Identity)

_MAX_TERMS = 16
_MAX_DEPTH = 6

_POLYNOMIAL: dict[Op, Callable[..., Array]] = {
    functions.ADD: operator.add,
    functions.SUBTRACT: operator.sub,
    functions.MULTIPLY: operator.mul,
    functions.NEGATIVE: operator.neg,
}
# An exponent of 64 already overflows, unless the base is such that none does.
_EXPONENTIAL: dict[Op, Callable[..., Array]] = {
    functions.POW: lambda a, b: a ** np.clip(b, 0, 64),
    LEFT_SHIFT: lambda a, b: a << np.clip(b, 0, 64),
}


@immutable
class RequireFit(Op):
    """Takes the inputs of `op`, and fails if its exact result lies outside `dtype`.

    Its guards do the work, so generated code needs no step for it.
    """

    op: Op
    dtype: DType
    name = "require_fit"

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[()]:
        for size in _exact(self.op, inputs) or ():
            self._require(check, size)
        return ()

    def evaluate(self, *arrays: Array) -> tuple[()]:
        return self.infer(Checker(), *map(TensorType.of, arrays))

    def _require(self, check: Checker, size: Dim) -> None:
        def problem() -> str:
            return (
                f"the size {size} does not fit {self.dtype}. "
                'Compute sizes in int64, from hr.shape(x, dtype="int64").'
            )

        limits = np.iinfo(self.dtype)
        check.zero(maximum(size - limits.max, 0), problem)
        if lower_bound(size) < limits.min:
            check.zero(maximum(limits.min - size, 0), problem)


@immutable
class RequireFitInRun(RequireFit):
    """The same where no formula gives the result, so that each run must look at the values."""

    has_effect = True


@immutable
class RequireOperandFit(RequireFit):
    """The same for a sum of other integers that serves as a size, which a plan takes as exact."""

    size_operands = (0, 1)


def _exact(op: Op, inputs: Sequence[TensorType]) -> Sequence[Dim] | None:
    """The elements of the result without wrapping, or None if only a run can tell."""
    if isinstance(op, ShapeOf):
        return inputs[0].dims or ()
    if any(x.contents is None or None in x.contents for x in inputs):
        return None
    arrays = [*map(contents_array, inputs)]
    if isinstance(op, Reduce | Cumulative):
        combine: np.ufunc = op.combine.kernel  # type: ignore[assignment]
        if isinstance(op, Reduce):
            return np.ravel(combine.reduce(arrays[0], op.axes)).tolist()  # type: ignore[no-any-return]
        terms = np.moveaxis(arrays[0], op.axis, 0)[:: -1 if op.reverse else 1]
        return [*combine.accumulate(terms[:-1] if op.exclusive else terms).flat]
    if op in _EXPONENTIAL and any(x.integers is None for x in inputs):
        return None
    formula = _POLYNOMIAL.get(op) or _EXPONENTIAL.get(op)
    return [*(formula(*map(np.atleast_1d, arrays)) if formula else arrays[0]).flat]


class SizeChecks:
    """Follows sizes through the nodes that a plan copies."""

    def __init__(self) -> None:
        self._sizes: set[Tensor] = set()

    def add(self, graph: Builder, node: Node, inputs: Sequence[Tensor]) -> None:
        """Adds the check of a user's node, if it needs one. `inputs` are the plan's."""
        for index in node.op.size_operands:
            for total in _sums_behind(inputs[index]) if index < len(inputs) else ():
                graph.ir.apply(RequireOperandFit(total.op, total.outputs[0].dtype), total.inputs)
        if not self._gives_sizes(node, inputs):
            return
        self._sizes.update(node.outputs)
        op, dtype = node.op, node.outputs[0].dtype
        if dtype.kind in "iu" and dtype.itemsize < 8 and _can_wrap(op, inputs[0].dtype):
            is_formula = _exact(op, [x.type for x in inputs]) is not None
            graph.ir.apply((RequireFit if is_formula else RequireFitInRun)(op, dtype), inputs)

    def _gives_sizes(self, node: Node, inputs: Sequence[Tensor]) -> bool:
        if isinstance(node.op, ShapeOf):
            return True
        if self._sizes.isdisjoint(node.inputs) or not isinstance(node.op, _CARRIERS):
            return False
        pairs = zip(node.inputs, inputs, strict=False)
        known = all(x in self._sizes or copy.type.integers is not None for x, copy in pairs)
        return known and all(x.dtype.kind in "biu" for x in node.outputs)


def _sums_behind(x: Tensor, depth: int = _MAX_DEPTH) -> Iterator[Node]:
    """The narrow sums and differences from which a size operand of unknown value is assembled."""
    node = x.producer
    if x.dtype.kind != "i" or (x.type.contents and None not in x.type.contents) or not depth:
        return
    if not all(0 < (y.type.static_count or 0) <= _MAX_TERMS for y in node.inputs):
        return
    is_sum = node.op in (functions.ADD, functions.SUBTRACT)
    if is_sum or isinstance(node.op, Concat | Slice | View | Identity) or node.op == Cast(INT64):
        for y in node.inputs:
            yield from _sums_behind(y, depth - 1)
    if is_sum and x.dtype.itemsize < 8:
        yield node


def _can_wrap(op: Op, source: DType) -> bool:
    if isinstance(op, Reduce | Cumulative):
        return op.combine in _POLYNOMIAL
    if isinstance(op, Cast):
        return not np.can_cast(source, op.dtype)
    return isinstance(op, ShapeOf) or op in _POLYNOMIAL or op in _EXPONENTIAL
