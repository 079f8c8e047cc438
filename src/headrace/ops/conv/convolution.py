"""Convolutions, and their backward ops. Each is linear, so its VJP is another of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOATS, REALS, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, product
from headrace.ir.types import TensorType
from headrace.ops.conv.window import WindowAttributes, padded_zeros
from headrace.ops.linalg.matmul import Contraction, widened
from headrace.ops.operands import apply

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


class Convolution(Contraction):
    """A contraction over a sliding window. Padding adds no terms, whatever the zero point."""

    sliding: WindowAttributes
    batch_axes = slice(1)
    batch_rule_is_exact = True

    def infer(self, check: Checker, a: TensorType, b: TensorType, *zeros: TensorType) -> TensorType:
        if zeros:
            check.rank(zeros[0], 0, "the input's zero point")
        return super().infer(check, a, b, *zeros)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, filter: Tensor) -> Tensor:
        assert isinstance(self, Conv | DepthwiseConv)
        if b.index == 0:
            return backward_data(self, dy, filter, b.shape(x))
        return backward_filter(self, x, dy, b.shape(filter))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return 2 * product(result.known_dims[:-1]) * inputs[1].count


@immutable
class Conv(Convolution):
    """A dense or grouped convolution. The filter is [*window, channels / groups, outputs]."""

    sliding: WindowAttributes
    groups: int = 1
    accumulate: DType | None = None
    name = "conv"

    def contracted_type(self, check: Checker, x: TensorType, filter: TensorType) -> TensorType:
        def problem() -> str:
            groups = f" in {self.groups} groups" if self.groups > 1 else ""
            return f"the channels of {x} do not fit the filter {filter}{groups}."

        check.kind(x, REALS)
        batch, *space, channels = check.rank(x, self.sliding.rank + 2)
        *window, inputs, outputs = check.rank(filter, self.sliding.rank + 2, "the filter")
        check.equal(channels, inputs * self.groups, problem)
        check.equal(outputs // self.groups * self.groups, outputs, problem)
        return x.with_dims((batch, *self.sliding.output(check, space, window), outputs))

    def contract(self, x: Array, filter: Array) -> Array:
        *window, inputs, outputs = filter.shape
        weights = filter.reshape(*window, inputs, self.groups, outputs // self.groups)
        total = np.zeros((), weights.dtype)
        for place, part in self.sliding.taps(x, window):
            pixels = part.reshape(math.prod(part.shape[:-1]), self.groups, inputs)
            total = total + pixels.swapaxes(0, 1) @ weights[place].swapaxes(0, 1)
        return total.swapaxes(0, 1).reshape(*part.shape[:-1], outputs)


@immutable
class DepthwiseConv(Convolution):
    """A convolution of each channel by itself. The filter is [*window, channels, multiplier]."""

    sliding: WindowAttributes
    accumulate: DType | None = None
    name = "depthwise_conv"

    def contracted_type(self, check: Checker, x: TensorType, filter: TensorType) -> TensorType:
        if self.accumulate is None:
            check.kind(x, FLOATS)
        batch, *space, channels = check.rank(x, self.sliding.rank + 2)
        *window, inputs, multiplier = check.rank(filter, self.sliding.rank + 2, "the filter")
        channels = check.equal(
            channels, inputs, lambda: f"the channels of {x} do not fit the filter {filter}."
        )
        space_out = self.sliding.output(check, space, window)
        return x.with_dims((batch, *space_out, channels * multiplier))

    def contract(self, x: Array, filter: Array) -> Array:
        # Padding is skipped, as in ONNX Runtime and PyTorch: an infinite weight there gives no NaN.
        total, window = np.zeros((), filter.dtype), filter.shape[:-2]
        image = np.ones((1, *x.shape[1:-1], 1), bool)
        taps = zip(self.sliding.taps(x, window), self.sliding.taps(image, window), strict=True)
        for (place, part), (_, inside) in taps:
            terms = part[..., None] * filter[place]
            terms[:, ~inside[0, ..., 0]] = 0
            total = total + terms
        return total.reshape(*total.shape[:-2], math.prod(total.shape[-2:]))


@immutable
class ConvBackward(Op):
    """A convolution's VJP. The last input is the shape of the operand whose gradient it gives."""

    sliding: WindowAttributes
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
class ConvBackwardData(ConvBackward):
    """Convolution backward data, or a transposed convolution: (dy, filter, x's shape) to dx."""

    name = "conv_by_input"
    batch_axes = slice(1)
    batch_size_operands = (2,)

    def infer(
        self, check: Checker, dy: TensorType, filter: TensorType, shape: TensorType
    ) -> TensorType:
        self._require_result(check, dy, x := self._wanted(check, dy, shape), filter)
        return x

    def evaluate(self, dy: Array, filter: Array, shape: Array) -> Array:
        window, (groups, inputs, outputs) = filter.shape[:-2], self._grouped(filter.shape)
        weights = widened(filter).reshape(*window, inputs, groups, outputs)
        incoming = _by_group(dy, groups, outputs)
        total, parts = padded_zeros(self.sliding, shape.ravel().tolist(), window, weights.dtype)
        for place, part in parts:
            part += (
                (incoming @ weights[place].transpose(1, 2, 0)).swapaxes(0, 1).reshape(part.shape)
            )
        return total.astype(dy.dtype)

    def vjp(
        self, b: Backward, dx: Tensor, x: Tensor, dy: Tensor, filter: Tensor, shape: Tensor
    ) -> Tensor:
        if b.index == 0:
            return apply(self.forward, dx, filter)
        return backward_filter(self.forward, dx, dy, b.shape(filter))

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return self.forward.flops(inputs[0], result, inputs[1])


@immutable
class ConvBackwardFilter(ConvBackward):
    """Convolution backward filter: (x, dy, the filter's shape) to the filter's gradient."""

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

    def vjp(
        self, b: Backward, dw: Tensor, w: Tensor, x: Tensor, dy: Tensor, shape: Tensor
    ) -> Tensor:
        if b.index == 0:
            return backward_data(self.forward, dy, dw, b.shape(x))
        return apply(self.forward, x, dw)

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return self.forward.flops(inputs[1], inputs[0], result)


def _attributes(op: Conv | DepthwiseConv) -> tuple[WindowAttributes, int, bool]:
    return (op.sliding, op.groups, False) if isinstance(op, Conv) else (op.sliding, 1, True)


def backward_data(
    op: Conv | DepthwiseConv, dy: Tensor, filter: Tensor, shape: Tensor, name: str | None = None
) -> Tensor:
    return apply(ConvBackwardData(*_attributes(op)), dy, filter, shape, name=name)


def backward_filter(op: Conv | DepthwiseConv, x: Tensor, dy: Tensor, shape: Tensor) -> Tensor:
    return apply(ConvBackwardFilter(*_attributes(op)), x, dy, shape)
