"""Resizing images."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import ANY, FLOAT32, FLOATS, INT64, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.elementwise.functions import CEIL, FLOOR, MAXIMUM, MINIMUM

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

Method: TypeAlias = Literal["bilinear", "nearest"]
Alignment: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]


@immutable
class Resize(Op):
    """Nearest or bilinear resizing of [batch, height, width, channels] to a new (height, width).

    Coordinates are worked out in float32, as the frameworks do: a nearest pixel depends on it.
    """

    method: Method
    alignment: Alignment
    name = "resize"
    size_operands = (1,)
    batch_axes = slice(1)
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType, size: TensorType) -> TensorType:
        check.kind(x, FLOATS if self.method == "bilinear" else ANY)
        batch, height, width, channels = check.rank(x, 4)
        target = check.integers(size)
        if target is None:
            target = check.unknowns(2)
        check.equal(len(target), 2, lambda: f"the size must hold a height and a width: {size}.")
        for side in (height, width):
            check.at_least(side, 1, lambda: f"cannot resize {x}, which has no pixels.")
        return x.with_dims((batch, *check.not_negative(target), channels))

    def evaluate(self, x: Array, size: Array) -> Array:
        for axis in (2, 1):
            last = x.shape[axis] - 1
            source = self._coordinates(last + 1, int(size.flat[axis - 1]))
            below = np.floor(source)
            low = x.take(np.clip(below, 0, last).astype(np.int64), axis)
            if self.method == "nearest":
                x = low
                continue
            high = x.take(np.clip(np.ceil(source), 0, last).astype(np.int64), axis)
            fraction = (source - below).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
            x = low + (high - low) * fraction
        return x

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, size: Tensor) -> Tensor:
        for axis in (1, 2):
            old, new = b.shape(x)[axis], b.shape(y)[axis]
            corners = (new > 1).astype(INT64) * (self.alignment == "align_corners")
            scale = (old - corners).astype(FLOAT32) / (new - corners).astype(FLOAT32)
            source = (b.arange(new).astype(FLOAT32) + self.shifts[0]) * scale + self.shifts[1]
            taps = [(FLOOR(source), dy)]
            if self.method == "bilinear":
                fraction = (source - taps[0][0]).astype(dy.dtype)[(..., *[None] * (3 - axis))]
                taps = [(taps[0][0], dy * (1 - fraction)), (CEIL(source), dy * fraction)]
            dy = b.zeros(b.concat([b.shape(x)[: axis + 1], b.shape(y)[axis + 1 :]]), dy.dtype)
            for pixels, part in taps:
                within = MINIMUM(MAXIMUM(pixels.astype(INT64), 0), old - 1)
                dy = b.scatter_add(dy, within, part, axis)
        return dy

    def _coordinates(self, old: int, new: int) -> Array:
        corners = self.alignment == "align_corners" and new > 1
        scale = np.float32(old - corners) / np.float32(new - corners)
        before, after = self.shifts
        return np.asarray((np.arange(new, dtype=np.float32) + before) * scale + after)

    @property
    def shifts(self) -> tuple[float, float]:
        """A source coordinate is (index + first) * scale + second."""
        nearest = self.method == "nearest"
        if self.alignment == "half_pixel":
            return 0.5, 0.0 if nearest else -0.5
        return 0.0, 0.5 if nearest and self.alignment == "align_corners" else 0.0
