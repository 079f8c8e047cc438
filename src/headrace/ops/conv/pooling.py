"""Pooling, and its backward ops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOATS, REALS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.conv.window import WindowAttributes, padded_zeros
from headrace.ops.linalg.matmul import widened
from headrace.ops.operands import apply
from headrace.ops.reduce.reduction import Reduce

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


@immutable
class Pool(Op):
    """Max or average pooling. Padding is never the largest, and a mean does not count it."""

    name: Literal["max_pool", "avg_pool"]
    window: tuple[int, ...]
    sliding: WindowAttributes
    batch_axes = slice(1)
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        check.kind(x, REALS if self.name == "max_pool" else FLOATS)
        batch, *space, channels = check.rank(x, self.sliding.rank + 2)
        return x.with_dims((batch, *self.sliding.output(check, space, self.window), channels))

    def evaluate(self, x: Array) -> Array:
        if self.name == "avg_pool":
            return np.asarray(self._sums(widened(x)) / self.counts(x.shape), x.dtype)
        lowest = Reduce("max", None).neutral(x.dtype)
        largest = np.array(lowest, x.dtype)
        for part in self._parts(x, lowest):
            largest = np.maximum(largest, part)
        return largest

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return unpool(self, dy, x, y)

    def counts(self, shape: Sequence[int]) -> Array:
        """How many elements of such an input each window holds."""
        return self._sums(np.ones((1, *shape[1:-1], 1), np.float32))

    def _sums(self, x: Array) -> Array:
        return np.asarray(sum(self._parts(x, 0)))

    def _parts(self, x: Array, fill: float) -> Iterator[Array]:
        """A window may be far larger than the input, and must then cost no more than that."""
        sliding, window = self.sliding.trimmed(x.shape[1:-1], self.window)
        return (part for _, part in sliding.taps(x, window, fill))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return result.count * math.prod(self.window)


@immutable
class PoolBackward(Op):
    """A backward op of pooling. After its one operand it takes the pooling's input and result."""

    name: str
    window: tuple[int, ...]
    sliding: WindowAttributes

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
class Unpool(PoolBackward):
    """Pooling's VJP: spreads dy over each window, or gives it to the first of the largest."""

    name: Literal["max_unpool", "avg_unpool"]

    def infer(self, check: Checker, dy: TensorType, x: TensorType, y: TensorType) -> TensorType:
        check.same_shape(dy, self._pooled(check, dy, x, y), "the gradient")
        return x.with_dims(x.dims)

    def evaluate(self, dy: Array, x: Array, y: Array) -> Array:
        incoming = widened(dy)
        total, parts = padded_zeros(self.sliding, x.shape, self.window, incoming.dtype)
        if self.name == "max_unpool":
            for (_, part), wins in zip(parts, _winners(self.forward, x, y), strict=True):
                part += np.where(wins, incoming, 0)
        else:
            each = incoming / self.forward.counts(x.shape)
            for _, part in parts:
                part += each
        return total.astype(dy.dtype)

    def vjp(self, b: Backward, ddx: Tensor, _: Tensor, dy: Tensor, *pooled: Tensor) -> Tensor:
        if self.name == "avg_unpool":
            return apply(self.forward, ddx)
        return apply(PoolAlong("max_pool_along", self.window, self.sliding), ddx, *pooled)


@immutable
class PoolAlong(PoolBackward):
    """Max pooling's JVP: its operand's elements at the places where the pooling took those of x."""

    name: Literal["max_pool_along"]

    def infer(self, check: Checker, v: TensorType, x: TensorType, y: TensorType) -> TensorType:
        check.same_shape(v, x, "the operand")
        return self._pooled(check, v, x, y)

    def evaluate(self, v: Array, x: Array, y: Array) -> Array:
        chosen, parts = np.zeros_like(y), self.sliding.taps(v, self.window)
        for (_, part), wins in zip(parts, _winners(self.forward, x, y), strict=True):
            np.copyto(chosen, part, where=wins)
        return chosen

    def vjp(self, b: Backward, dy: Tensor, _: Tensor, v: Tensor, *pooled: Tensor) -> Tensor:
        return unpool(self.forward, dy, *pooled)


def unpool(op: Pool, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    kind: Literal["max_unpool", "avg_unpool"]
    kind = "max_unpool" if op.name == "max_pool" else "avg_unpool"
    return apply(Unpool(kind, op.window, op.sliding), dy, x, y)


def _winners(pool: Pool, x: Array, y: Array) -> Iterator[Array]:
    """For each place in the window, where it holds the first of the largest."""
    open_windows = np.ones(y.shape, bool)
    for _, part in pool.sliding.taps(x, pool.window, np.nan):  # padding equals nothing
        wins = open_windows & (part == y)
        open_windows &= ~wins
        yield wins
