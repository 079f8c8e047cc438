"""Ops that take a regular part of a tensor: slices and splits."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError, ShapeError
from headrace.graph import sizes
from headrace.graph.dtypes import NUMBERS, Array
from headrace.graph.op import Checker, Op
from headrace.graph.sizes import Dim
from headrace.graph.types import Dims, TensorType, format_dims
from headrace.ops.joining import size_operand
from headrace.ops.moves import Move
from headrace.ops.operands import (
    Axes,
    SizesLike,
    apply,
    apply_many,
    as_axes,
    first_tensor,
    is_tensor,
    rank_of,
)
from headrace.ops.views import expand_dims

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor

PICK = 0  # the step that takes one position, and drops its axis
FAR = (1 << 62) - 1  # a bound beyond every size, which stands for an open end


class Span(NamedTuple):
    """The positions that a slice takes along one axis."""

    start: Dim
    length: Dim
    step: int


@immutable
class Slice(Move):
    """Python's slices, along some axes. Takes x and a start and a stop for each of those axes."""

    axes: tuple[int, ...]
    steps: tuple[int, ...]
    name = "slice"
    size_operands = (1, 2)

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

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, *bounds: Tensor) -> Tensor:
        return apply(SliceAdd(self.axes, self.steps), b.so_far(), dy, *bounds)


@immutable
class SliceAdd(Op):
    """Takes x, what to add to a slice of it, and that slice's starts and stops."""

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

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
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


@immutable
class Split(Op):
    """Into `count` parts: equal ones, or of the sizes in a second input, where one may be -1."""

    axis: int
    count: int
    name = "split"
    several_outputs = True
    size_operands = (1,)

    def lengths(self, check: Checker, size: Dim, given: TensorType | None = None) -> Dims:
        parts = (size // self.count,) * self.count
        if given:
            stated = check.integers(given) or check.unknowns(self.count)
            check.equal(len(stated), self.count, lambda: f"{given} must hold a size a part.")
            rest = size - sum(sizes.maximum(part, 0) for part in stated)
            parts = check.not_negative(tuple(sizes.if_negative(p, rest, p) for p in stated))
        wanted = format_dims(stated) if given else f"{self.count} equal parts"
        check.equal(sum(parts), size, lambda: f"cannot split a size of {size} into {wanted}.")
        return parts

    def infer(self, check: Checker, x: TensorType, *given: TensorType) -> tuple[TensorType, ...]:
        check.outputs(self.count)
        if x.dims is None:
            return (x,) * self.count
        axis = check.axis(self.axis, len(x.dims))
        lengths = self.lengths(check, x.dims[axis], *given)
        return tuple(x.with_dims((*x.dims[:axis], n, *x.dims[axis + 1 :])) for n in lengths)

    def evaluate(self, x: Array, *given: Array) -> tuple[Array, ...]:
        lengths = self.lengths(Checker(), x.shape[self.axis], *map(TensorType.of, given))
        return tuple(np.split(x, np.cumsum(np.array(lengths))[:-1], self.axis))

    def gradient(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], *inputs: Tensor
    ) -> Tensor:
        return b.concat(b.filled(dys, ys), axis=self.axis)


@immutable
class Unstack(Op):
    axis: int
    count: int
    name = "unstack"
    several_outputs = True

    def infer(self, check: Checker, x: TensorType) -> tuple[TensorType, ...]:
        check.outputs(self.count)
        if x.dims is None:
            return (x,) * self.count
        axis = check.axis(self.axis, len(x.dims))
        check.equal(x.dims[axis], self.count, lambda: f"{x} has not {self.count} parts there.")
        part = x.with_dims(x.dims[:axis] + x.dims[axis + 1 :])
        if x.contents and len(x.dims) == 1:
            return tuple(TensorType(x.dtype, (), (item,)) for item in x.contents)
        return (part,) * self.count

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        moved = np.moveaxis(x, self.axis, 0)
        return tuple(moved[i, ...] for i in range(self.count))

    def gradient(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], x: Tensor
    ) -> Tensor:
        return b.stack(b.filled(dys, ys), axis=self.axis)


def subscript(x: Tensor, key: object, *, name: str | None = None) -> Tensor:
    """x[key], for NumPy's basic indexing. Indices, starts and stops may be scalar tensors."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, item in enumerate(items) if item is ...]
    if len(dots) > 1:
        raise GraphError("An index can hold only one '...'.")
    head, tail = (items[: dots[0]], items[dots[0] + 1 :]) if dots else (items, [])
    # Axes after the dots count from the end, so the rank need not be known.
    cuts = _numbered([item for item in head if item is not None])
    cuts += _numbered([item for item in tail if item is not None], from_end=True)
    kept = _numbered([item for item in head if _keeps_axis(item)])
    kept += _numbered([item for item in tail if _keeps_axis(item)], from_end=True)
    if x.ndim is not None and len(cuts) > x.ndim:
        raise ShapeError(f"{len(cuts)} indices are too many for '{x.name}', which is {x.type}.")
    new_axes = [axis for axis, item in kept if item is None]
    bounds = [(axis, *_bounds_of(item)) for axis, item in cuts]
    axes, starts, stops, steps = zip(*bounds, strict=True) if bounds else ((), (), (), ())
    operands = size_operand(x.graph, starts), size_operand(x.graph, stops)
    cut = apply(Slice(axes, steps), x, *operands, name=None if new_axes else name)
    return expand_dims(cut, new_axes, name=name) if new_axes else cut


def add_at(x: Tensor, key: Sequence[slice], part: Tensor) -> Tensor:
    """x with `part` added to x[key], for slices of its first axes."""
    starts, stops, steps = zip(*map(_bounds_of, key), strict=True)
    bounds = size_operand(x.graph, starts), size_operand(x.graph, stops)
    return apply(SliceAdd(tuple(range(len(key))), steps), x, part, *bounds)


def along(axis: int, item: object) -> tuple[object, ...]:
    """The key that applies one index or slice to one axis."""
    if axis < 0:
        return (..., item, *[slice(None)] * (-1 - axis))
    return (*[slice(None)] * axis, item)


def _numbered(items: list[Any], *, from_end: bool = False) -> list[tuple[int, Any]]:
    return list(enumerate(items, -len(items) if from_end else 0))


def _keeps_axis(item: object) -> bool:
    return item is None or isinstance(item, slice)


def _bounds_of(item: object) -> tuple[Tensor | int, Tensor | int, int]:
    if not isinstance(item, slice):
        return _position(item), 0, PICK
    step = 1 if item.step is None else _position(item.step)
    if not isinstance(step, int) or step == 0:
        raise GraphError("A slice's step must be a Python integer other than 0.")
    far = FAR if step > 0 else -FAR
    start = -far if item.start is None else _position(item.start)
    return start, far if item.stop is None else _position(item.stop), step


def _position(item: Any) -> Tensor | int:
    if is_tensor(item) and item.ndim in (0, None):
        return item
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise GraphError(
            f"Cannot index with {item!r}. Use integers, scalar tensors, slices, None and '...'; "
            "hr.take picks by a list of indices."
        )
    return max(-FAR, min(FAR, operator.index(item)))


def flip(x: Tensor, /, *, axis: Axes | None = None, name: str | None = None) -> Tensor:
    """x in reverse order along some axes, by default all."""
    axes = tuple(range(rank_of(x, "flip"))) if axis is None else as_axes(axis)
    starts, stops = (size_operand(x.graph, [bound] * len(axes)) for bound in (FAR, -FAR))
    return apply(Slice(axes, (-1,) * len(axes)), x, starts, stops, name=name)


def split(
    x: Tensor, parts: SizesLike, /, *, axis: int = 0, name: str | None = None
) -> tuple[Tensor, ...]:
    """x in so many equal parts, or in parts of the listed sizes, of which one may be -1."""
    if isinstance(parts, int | np.integer):
        if parts < 1:
            raise GraphError(f"Cannot split '{x.name}' into {parts} parts.")
        return apply_many(Split(axis, int(parts)), x, name=name)
    lengths = size_operand(first_tensor(x).graph, parts)
    if not lengths.type.static_count:
        raise GraphError(f"The number of parts must be known, but the sizes are {lengths.type}.")
    return apply_many(Split(axis, lengths.type.static_count), x, lengths, name=name)


def unstack(x: Tensor, /, *, axis: int = 0, name: str | None = None) -> tuple[Tensor, ...]:
    """The parts of x along an axis of known size, without that axis."""
    shape: Sequence[int | None] = x.shape or ()
    count = shape[Checker().axis(axis, rank_of(x, "unstack"))]
    if count is None:
        raise ShapeError(f"Cannot unstack '{x.name}': the size of axis {axis} is unknown.")
    return apply_many(Unstack(axis, count), x, name=name)
