"""The gradients of convolution and pooling. Each is linear, so that its own is another of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from headrace._immutable import immutable
from headrace.graph.dtypes import FLOATS, Array, DType
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops.operands import apply
from headrace.ops.products import widened
from headrace.ops.windows import Conv, DepthwiseConv, Pool, Sliding

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.tensor import Tensor

Place = tuple[int, ...]


def _blank(
    sliding: Sliding, shape: Sequence[int], window: Sequence[int], dtype: DType
) -> tuple[Array, Iterator[tuple[Place, Array]]]:
    """Zeros of an input's shape, and for each place in the window a view of those that it meets."""
    widths = np.array([(0, 0), *sliding.widths(shape[1:-1], window), (0, 0)])
    padded = np.zeros(widths.sum(1) + shape, dtype)
    bare = Sliding(sliding.strides, sliding.dilations, ((0, 0),) * sliding.rank)
    return padded[tuple(map(slice, widths[:, 0], widths[:, 0] + shape))], bare.taps(padded, window)


@immutable
class ConvGradient(Op):
    """The family. The last input is the shape of the operand whose gradient it gives."""

    sliding: Sliding
    groups: int
    depthwise: bool
    size_operands = (2,)

    @property
    def forward(self) -> Conv | DepthwiseConv:
        return DepthwiseConv(self.sliding) if self.depthwise else Conv(self.sliding, self.groups)

    def differentiable_inputs(self, count: int) -> range:
        return range(2)

    def _wanted(self, check: Checker, dy: TensorType, shape: TensorType) -> TensorType:
        dims = check.integers(shape)
        return dy.with_dims(check.not_negative(dims or check.unknowns(self.sliding.rank + 2)))

    def _require_result(
        self, check: Checker, dy: TensorType, x: TensorType, filter: TensorType
    ) -> None:
        check.same_shape(dy, self.forward.infer(check, x, filter), "the convolution's result")

    def _grouped(self, filter_shape: Sequence[int]) -> tuple[int, int, int]:
        """The number of groups, and the inputs and outputs of each."""
        *_, inputs, outputs = filter_shape
        if self.depthwise:
            return inputs, 1, outputs
        return self.groups, inputs, outputs // self.groups


def _by_group(x: Array, groups: int, channels: int) -> Array:
    """[groups, pixels, channels]."""
    return widened(x).reshape(math.prod(x.shape[:-1]), groups, channels).swapaxes(0, 1)


@immutable
class ByInput(ConvGradient):
    """Takes the result's gradient and the filter. This is also a transposed convolution."""

    name = "conv_by_input"

    def infer(
        self, check: Checker, dy: TensorType, filter: TensorType, shape: TensorType
    ) -> TensorType:
        self._require_result(check, dy, x := self._wanted(check, dy, shape), filter)
        return x

    def evaluate(self, dy: Array, filter: Array, shape: Array) -> Array:
        window, (groups, inputs, outputs) = filter.shape[:-2], self._grouped(filter.shape)
        weights = widened(filter).reshape(*window, inputs, groups, outputs)
        incoming = _by_group(dy, groups, outputs)
        total, parts = _blank(self.sliding, shape.ravel().tolist(), window, weights.dtype)
        for place, part in parts:
            part += (
                (incoming @ weights[place].transpose(1, 2, 0)).swapaxes(0, 1).reshape(part.shape)
            )
        return total.astype(dy.dtype)

    def gradient(
        self, b: Backward, dx: Tensor, x: Tensor, dy: Tensor, filter: Tensor, shape: Tensor
    ) -> Tensor:
        if b.index == 0:
            return apply(self.forward, dx, filter)
        return by_filter(self.forward, dx, dy, b.shape(filter))


@immutable
class ByFilter(ConvGradient):
    """Takes the convolution's input and its result's gradient."""

    name = "conv_by_filter"

    def infer(self, check: Checker, x: TensorType, dy: TensorType, shape: TensorType) -> TensorType:
        self._require_result(check, dy, x, filter := self._wanted(check, dy, shape))
        return filter

    def evaluate(self, x: Array, dy: Array, shape: Array) -> Array:
        sizes = shape.ravel().tolist()
        groups, inputs, outputs = self._grouped(sizes)
        incoming = _by_group(dy, groups, outputs)
        each = [
            (_by_group(part, groups, inputs).mT @ incoming).swapaxes(0, 1)
            for _, part in self.sliding.taps(x, sizes[:-2])
        ]
        return np.stack(each).reshape(sizes).astype(x.dtype)

    def gradient(
        self, b: Backward, dw: Tensor, w: Tensor, x: Tensor, dy: Tensor, shape: Tensor
    ) -> Tensor:
        if b.index == 0:
            return by_input(self.forward, dy, dw, b.shape(x))
        return apply(self.forward, x, dw)


def _attributes(op: Conv | DepthwiseConv) -> tuple[Sliding, int, bool]:
    return (op.sliding, op.groups, False) if isinstance(op, Conv) else (op.sliding, 1, True)


def by_input(
    op: Conv | DepthwiseConv, dy: Tensor, filter: Tensor, shape: Tensor, name: str | None = None
) -> Tensor:
    return apply(ByInput(*_attributes(op)), dy, filter, shape, name=name)


def by_filter(op: Conv | DepthwiseConv, x: Tensor, dy: Tensor, shape: Tensor) -> Tensor:
    return apply(ByFilter(*_attributes(op)), x, dy, shape)


def _winners(pool: Pool, x: Array, y: Array) -> Iterator[Array]:
    """For each place in the window, where it holds the first of the largest."""
    open_windows = np.ones(y.shape, bool)
    for _, part in pool.sliding.taps(x, pool.window, np.nan):  # padding equals nothing
        wins = open_windows & (part == y)
        open_windows &= ~wins
        yield wins


@immutable
class PoolGradient(Op):
    """The family. After its one operand it takes the pooling's input and result."""

    name: str
    window: tuple[int, ...]
    sliding: Sliding

    @property
    def forward(self) -> Pool:
        kind: Literal["max_pool", "avg_pool"] = "avg_pool" if "avg" in self.name else "max_pool"
        return Pool(kind, self.window, self.sliding)

    def differentiable_inputs(self, count: int) -> range:
        return range(1)

    def _pooled(
        self, check: Checker, operand: TensorType, x: TensorType, y: TensorType
    ) -> TensorType:
        check.same_dtype(operand, x, y)
        check.kind(x, FLOATS)
        check.same_shape(y, pooled := self.forward.infer(check, x), "the pooling's result")
        return pooled


@immutable
class Unpool(PoolGradient):
    """Spreads the result's gradient over each window, or gives it to the first of the largest."""

    name: Literal["max_unpool", "avg_unpool"]

    def infer(self, check: Checker, dy: TensorType, x: TensorType, y: TensorType) -> TensorType:
        check.same_shape(dy, self._pooled(check, dy, x, y), "the gradient")
        return x.with_dims(x.dims)

    def evaluate(self, dy: Array, x: Array, y: Array) -> Array:
        incoming = widened(dy)
        total, parts = _blank(self.sliding, x.shape, self.window, incoming.dtype)
        if self.name == "max_unpool":
            for (_, part), wins in zip(parts, _winners(self.forward, x, y), strict=True):
                part += np.where(wins, incoming, 0)
        else:
            each = incoming / self.forward.counts(x.shape)
            for _, part in parts:
                part += each
        return total.astype(dy.dtype)

    def gradient(self, b: Backward, ddx: Tensor, _: Tensor, dy: Tensor, *pooled: Tensor) -> Tensor:
        if self.name == "avg_unpool":
            return apply(self.forward, ddx)
        return apply(PoolAlong("max_pool_along", self.window, self.sliding), ddx, *pooled)


@immutable
class PoolAlong(PoolGradient):
    """Takes its operand's elements at the places from which a max pooling took those of x."""

    name: Literal["max_pool_along"]

    def infer(self, check: Checker, v: TensorType, x: TensorType, y: TensorType) -> TensorType:
        check.same_shape(v, x, "the operand")
        return self._pooled(check, v, x, y)

    def evaluate(self, v: Array, x: Array, y: Array) -> Array:
        chosen, parts = np.zeros_like(y), self.sliding.taps(v, self.window)
        for (_, part), wins in zip(parts, _winners(self.forward, x, y), strict=True):
            np.copyto(chosen, part, where=wins)
        return chosen

    def gradient(self, b: Backward, dy: Tensor, _: Tensor, v: Tensor, *pooled: Tensor) -> Tensor:
        return unpool(self.forward, dy, *pooled)


def unpool(op: Pool, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    kind: Literal["max_unpool", "avg_unpool"]
    kind = "max_unpool" if op.name == "max_pool" else "avg_unpool"
    return apply(Unpool(kind, op.window, op.sliding), dy, x, y)
