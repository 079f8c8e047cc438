"""The strided slice, and the op that adds into one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import NUMBERS, Array
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims, TensorType
from headrace.ops.operands import apply
from headrace.ops.shape.family import Move

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

PICK = 0  # the step that takes one position, and drops its axis
FAR = (1 << 62) - 1  # a bound beyond every size, which stands for an open end


class Span(NamedTuple):
    """The positions that a slice takes along one axis."""

    start: Dim
    length: Dim
    step: int


@immutable
class Slice(Move):
    """A strided slice along some axes, as in Python. Takes x, their starts and their stops."""

    axes: tuple[int, ...]
    steps: tuple[int, ...]
    name = "slice"
    size_operands = batch_size_operands = (1, 2)
    batch_rule_is_exact = True
    reads = "picked"

    def spans(
        self, check: Checker, x: TensorType, starts: TensorType, stops: TensorType
    ) -> list[Span]:
        """One span for each axis of x."""
        spans = [Span(0, size, 1) for size in x.known_dims]
        lows, highs = (self._bounds(check, bounds) for bounds in (starts, stops))
        axes = check.axes(self.axes, len(spans))
        for axis, step, low, high in zip(axes, self.steps, lows, highs, strict=True):
            size = spans[axis].length
            spans[axis] = (
                _pick(check, x, axis, low) if step == PICK else _span(size, low, high, step)
            )
        return spans

    def _bounds(self, check: Checker, bounds: TensorType) -> Dims:
        known = check.integers(bounds)
        if known is None:
            return tuple(sizes.unknown(signed=True) for _ in self.axes)
        check.equal(len(known), len(self.axes), lambda: f"{bounds} must hold a bound an axis.")
        return known

    def infer(
        self, check: Checker, x: TensorType, starts: TensorType, stops: TensorType
    ) -> TensorType:
        if x.dims is None:
            return x
        spans = self.spans(check, x, starts, stops)
        return x.with_dims(span.length for span in spans if span.step != PICK)

    def evaluate(self, x: Array, starts: Array, stops: Array) -> Array:
        """A view of x."""
        index: list[Any] = [slice(None)] * x.ndim
        bounds = zip(starts.ravel().tolist(), stops.ravel().tolist(), strict=True)
        for axis, step, (start, stop) in zip(self.axes, self.steps, bounds, strict=True):
            index[axis] = start if step == PICK else slice(start, stop, step)
        return x[(*index, ...)]

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, *bounds: Tensor) -> Tensor:
        return apply(SliceAdd(self.axes, self.steps), b.so_far(), dy, *bounds)

    def keeps_rows_apart(self, rows: Rows) -> bool:
        if (axis := rows.sole_axis) is None:
            return False
        return self.spans(Checker(), *rows.inputs)[axis] == (0, rows.inputs[0].known_dims[axis], 1)


@immutable
class SliceAdd(Op):
    """A slice's VJP: takes x, what to add to a slice of it, and that slice's starts and stops."""

    axes: tuple[int, ...]
    steps: tuple[int, ...]
    name = "slice_add"
    size_operands = (2, 3)

    @property
    def slice(self) -> Slice:
        return Slice(self.axes, self.steps)

    def infer(
        self, check: Checker, x: TensorType, part: TensorType, *bounds: TensorType
    ) -> TensorType:
        check.kind(x, NUMBERS)
        check.same_dtype(x, part)
        check.same_shape(part, self.slice.infer(check, x, *bounds), "what is added")
        return x.with_dims(x.dims)

    def evaluate(self, x: Array, part: Array, *bounds: Array) -> Array:
        result = np.array(x)
        self.slice.evaluate(result, *bounds)[...] += part
        return result

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
        return dy if b.index == 0 else apply(self.slice, dy, *inputs[2:])


def _pick(check: Checker, x: TensorType, axis: int, index: Dim) -> Span:
    def problem() -> str:
        return f"index {index} is outside axis {axis} of {x}."

    size = x.known_dims[axis]
    check.at_least(index, -size, problem)
    check.at_least(size - 1, index, problem)
    return Span(sizes.if_negative(index, index + size, index), 1, PICK)


def _span(size: Dim, start: Dim, stop: Dim, step: int) -> Span:
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def clamp(bound: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) >= FAR:
            return last if bound > 0 else first
        from_end = sizes.maximum(bound + size, first)
        return sizes.if_negative(bound, from_end, sizes.minimum(bound, last))

    start, stop = clamp(start), clamp(stop)
    distance = stop - start if step > 0 else start - stop
    return Span(start, sizes.maximum(sizes.ceil_divide(distance, abs(step)), 0), step)
