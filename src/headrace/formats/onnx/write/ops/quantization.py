"""Quantisation as ONNX's own ops where they fit, by which runtimes choose their integer kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.formats.onnx.write.building import cast, reshaped
from headrace.formats.onnx.write.layouts import Layout
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.ops.elementwise import export_elementwise
from headrace.formats.onnx.write.ops.nbits import dequantized_by_block
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, Array
from headrace.ops.elementwise.functions import MULTIPLY
from headrace.ops.quantization import Dequantize, Quantize, Requantize


@exports("quantize")
def quantize(net: Network, node: Node, op: Quantize, *inputs: Wire) -> Wire:
    if op.bits or inputs[0].dtype != FLOAT32 or not _is_byte_zero(inputs[2]):
        return export_elementwise(net, node, op, *inputs)
    layout = Layout.of(inputs, node.inputs)
    x, scale, zero = map(layout.entered, inputs, node.inputs)
    if (before := x.made_by("DequantizeLinear")) and before.inputs[1:] == [scale, zero]:
        return layout.left(before.operands[0])
    if scale.array is None or scale.array.ndim:
        x, scale = x / scale, net.constant(1, FLOAT32)
    return layout.left(_rounded(x, scale, zero))


@exports("requantize")
def requantize(net: Network, node: Node, op: Requantize, *inputs: Wire) -> Wire:
    if op.bits or not _is_byte_zero(inputs[3]):
        return export_elementwise(net, node, op, *inputs)
    layout = Layout.of(inputs, node.inputs)
    sums, sum_scale, scale, zero = map(layout.entered, inputs, node.inputs)
    if y := _as_one_convolution(node, sums, sum_scale, scale, zero):
        return layout.left(y)
    steps = cast(sums, FLOAT32) * (sum_scale / scale)
    return layout.left(_rounded(steps, net.constant(1, FLOAT32), zero))


@exports("dequantize")
def dequantize(net: Network, node: Node, op: Dequantize, *inputs: Wire) -> Wire:
    if inputs[1].dtype != FLOAT32:
        return export_elementwise(net, node, op, *inputs)
    if blockwise := dequantized_by_block(net, node, *inputs):
        return blockwise
    layout, shape = Layout.of(inputs, node.inputs), node.inputs[0].shape
    x, scale, zero = map(layout.entered, inputs, node.inputs)
    if x.dtype.itemsize == 1 and scale.array is not None and zero.array is not None:
        both = np.broadcast_arrays(scale.array, zero.array)
        if not both[0].ndim:
            return layout.left(net.add("DequantizeLinear", x, scale, zero, dtype=FLOAT32))
        axis = int(np.argmax(both[0].shape)) - both[0].ndim
        fits = shape is not None and both[0].ndim <= len(shape) and shape[axis] == both[0].size
        vectors = (net.constant(array.ravel()) for array in both)
        if fits and not layout.rank and both[0].shape[axis] == both[0].size:
            return net.add("DequantizeLinear", x, *vectors, dtype=FLOAT32, axis=axis)
        # A depthwise filter has two axes for its output channels.
        if x.array is not None and x.array.size and x.array.shape[-2:] == both[0].shape:
            rows = reshaped(x, [-1, both[0].size])
            y = net.add("DequantizeLinear", rows, *vectors, dtype=FLOAT32, axis=-1)
            return reshaped(y, x.array.shape)
    steps = cast(x, FLOAT32)
    return layout.left((steps if zero.holds(0) else steps - cast(zero, FLOAT32)) * scale)


def _is_byte_zero(zero: Wire) -> bool:
    """Whether it is a single byte, the only zero point that fits any axis."""
    rank = zero.array.ndim if zero.array is not None else zero.type and zero.type.rank
    return zero.dtype.itemsize == 1 and rank == 0


def _rounded(x: Wire, scale: Wire, zero: Wire) -> Wire:
    return x.net.add("QuantizeLinear", x, scale, zero, dtype=zero.dtype)


def _as_one_convolution(
    node: Node, sums: Wire, sum_scale: Wire, scale: Wire, zero: Wire
) -> Wire | None:
    """A QLinearConv, for the unsigned tensors on which all of ONNX Runtime's kernels are exact."""
    net = sums.net
    sums, *bias = biased.operands if (biased := sums.made_by("Add")) else [sums]
    if not (conv := sums.made_by("ConvInteger")) or len(conv.operands) < 4:
        return None
    x, weights, x_zero, weight_zero = conv.operands
    if weights.array is None or not x.dtype == zero.dtype == np.uint8 or scale.array is None:
        return None
    by_channel = (len(weights.array), *[1] * (weights.array.ndim - 2))
    vectors = [_vector(each.array, by_channel) for each in (sum_scale, *bias)]
    if scale.array.ndim or any(vector is None for vector in vectors):
        return None
    x_scale, weight_scale = _factors(node.inputs[1])
    if weight_scale is not None:
        vectors[0] = np.resize(weight_scale, len(weights.array))
    filter_scale, *offsets = map(net.constant, vectors)
    inputs = x, net.constant(x_scale), x_zero, weights, filter_scale, weight_zero, scale, zero
    options: dict[str, Any] = conv.attributes
    return net.add("QLinearConv", *inputs, *offsets, **options)


def _vector(values: Array | None, shape: tuple[int, ...]) -> Array | None:
    """A value for each channel, of a constant that varies along no other axis."""
    if values is None or not (values.size == 1 or values.shape in (shape, (1, *shape))):
        return None
    return np.resize(values, shape[0])


def _factors(sum_scale: Tensor) -> tuple[Array, Array | None]:
    """The scales of the input and of the weights, if the graph tells them apart."""
    if sum_scale.producer.op is MULTIPLY:
        first, second = map(constant_value, sum_scale.producer.inputs)
        if first is not None and not first.ndim and second is not None:
            return first, second
    return np.ones((), FLOAT32), None
