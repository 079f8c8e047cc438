"""Puts the quantised form of a layer in its place, and measures what that loses."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from headrace.edits.rewiring import redefine
from headrace.functional.array import maths, reductions
from headrace.functional.builder import Builder
from headrace.functional.nn.nbits import matmul_nbits
from headrace.functional.quantization import dequantize, quantize, requantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT32, Array
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.linalg.matmul import Contraction, MatMul
from headrace.ops.operands import apply
from headrace.ops.shape.bit_fields import pack_bits
from headrace.ops.shape.transpose import Transpose
from headrace.quantizer import grids
from headrace.quantizer.calibration import Calibration
from headrace.quantizer.layers import Layer

_TINY = float(np.finfo(FLOAT32).tiny)


class Rewriter:
    """Every tensor that is left keeps its name and stays a float, so it can be fed and fetched.

    Between two layers there is thus a dequantise and a quantise, which plans and the export cancel.
    """

    def __init__(self, graph: Builder, calibration: Calibration, weights_only: int | None) -> None:
        self._graph, self._calibration = graph, calibration
        self._weights_only = weights_only
        self._unrounded = dict.fromkeys([*calibration.stored, *calibration.shared()])
        self._levels: dict[tuple[object, ...], tuple[Tensor, Tensor, Tensor]] = {}

    def rewrite(self, layer: Layer) -> float:
        """Gives the relative error of the layer's result or, without data, that of its weights."""
        weights, x = layer.weights(), layer.input
        is_seen = x in self._calibration.examples and not layer.block.parent
        with self._graph.ir.inside(layer.block), self._graph.ir.names.under(f"{layer.name}/"):
            if layer.is_table:
                return _distance(self._table(layer, weights), weights)
            if self._weights_only == 4 and isinstance(layer.op, MatMul):
                rounded = self._in_4_bits(layer, weights)
            elif is_seen and not self._weights_only:
                rounded = self._calibrated(layer, weights)
            elif self._weights_only or isinstance(layer.op, DepthwiseConv):
                rounded = self._in_8_bits(layer, weights)
            else:
                rounded = self._dynamic(layer, weights)
        if not is_seen:
            return _distance(rounded, weights)
        exact = example = self._calibration.examples[x]
        if not self._weights_only:
            example = self._calibration.grid(x).rounded(
                exact * self._calibration.smoothing.get(x, 1)
            )
        return _distance(_result(layer, example, rounded), _result(layer, exact, weights))

    def round_joins(self) -> None:
        """Rounds the tensors in bytes that no layer makes: residual sums, joins and pools."""
        for x in self._unrounded:
            grid = self._calibration.grid(x)
            with self._graph.ir.names.under(f"{x.name}/"):
                levels = quantize(apply(x.producer.op, *x.producer.inputs), *grid)
                redefine(x, dequantize(levels, *grid))

    def _calibrated(self, layer: Layer, weights: Array) -> Array:
        x, grid = layer.input, self._calibration.grid(layer.input)
        if (factors := self._calibration.smoothing.get(x)) is not None:
            weights = weights / _by_weight(layer, factors, weights)
        levels, scale = grids.by_channel(weights, grids.least_scale_for(layer.bias, grid.scale))
        rounded = levels * scale
        # Inputs do not average 0, so the weights' errors would shift each channel.
        bias = layer.bias - _mean_result(
            layer, self._calibration.mean(layer.input), rounded - weights
        )
        if (key := (layer.input,)) not in self._levels:
            step, zero = self._graph.constant(grid.scale), self._graph.constant(grid.zero)
            x = x if factors is None else x * self._constant(factors, "smoothing")
            self._levels[key] = quantize(x, step, zero), step, zero
        x, step, zero = self._levels[key]
        sums = self._integer_product(layer, x, zero, levels)
        sum_scale = step * self._constant(scale, "scale")
        if layer.end not in self._unrounded:
            self._finish(layer, dequantize(sums, sum_scale), bias)
            return rounded
        del self._unrounded[layer.end]
        sums += self._constant(np.rint(bias / (grid.scale * scale)).astype(INT32), "bias")
        result = self._calibration.grid(layer.end)
        y = dequantize(requantize(sums, sum_scale, *result), *result)
        redefine(layer.end, apply(Transpose(layer.order), y) if layer.order else y)
        return rounded

    def _dynamic(self, layer: Layer, weights: Array) -> Array:
        """Each row or image has a range of its own, so that no result depends on its batch."""
        op, x = layer.op, layer.input
        axes = tuple(range(1, op.sliding.rank + 2)) if isinstance(op, Conv) else (-1,)
        if (key := (x, axes, layer.block)) not in self._levels:
            step = maths.maximum(reductions.max(abs(x), axes, keepdims=True) / 127, _TINY)
            zero = self._graph.constant(np.uint8(128))
            self._levels[key] = quantize(x, step, zero), step, zero
        x, step, zero = self._levels[key]
        levels, scale = grids.by_channel(weights)
        sums = self._integer_product(layer, x, zero, levels)
        y = dequantize(sums, self._constant(scale, "scale")) * step
        self._finish(layer, y, layer.bias)
        return levels * scale

    def _in_8_bits(self, layer: Layer, weights: Array) -> Array:
        levels, scale = grids.by_channel(weights)
        kernel = dequantize(self._held(layer, levels, "levels"), self._held(layer, scale, "scale"))
        self._finish(layer, apply(layer.op, layer.input, kernel), layer.bias)
        return levels * scale

    def _in_4_bits(self, layer: Layer, weights: Array) -> Array:
        levels, scale = grids.by_block(weights.T)
        packed = self._constant(pack_bits(levels, 4), "levels")
        scales = self._constant(scale, "scale")
        y = matmul_nbits(layer.input, packed, scales, bits=4, depth=len(weights))
        self._finish(layer, y, layer.bias)
        rounded = (levels - np.float32(8)) * scale[..., None]
        return rounded.reshape(len(levels), -1)[:, : len(weights)].T

    def _table(self, layer: Layer, weights: Array) -> Array:
        """Each row has a scale, which is looked up beside it."""
        levels, scale = grids.by_channel(weights.T)
        held = (
            self._constant(x, name) for x, name in ((levels.T, "levels"), (scale[:, None], "scale"))
        )
        rows, scales = (apply(layer.op, x, layer.input) for x in held)
        redefine(layer.steps[0], dequantize(rows, scales))
        return (levels * scale).T

    def _integer_product(self, layer: Layer, x: Tensor, zero: Tensor, levels: Array) -> Tensor:
        op = replace(layer.op, accumulate=INT32)  # type: ignore[type-var]
        weights = self._held(layer, levels, "levels")
        return apply(op, x, weights, zero, self._graph.constant(np.int8(0)))

    def _held(self, layer: Layer, values: Array, name: str) -> Tensor:
        return self._constant(_as_operand(layer, values), name)

    def _constant(self, values: Array, stem: str) -> Tensor:
        ir = self._graph.ir
        name = ir.names.generated(stem).removeprefix(ir.names.prefix)
        return self._graph.constant(values, name=name)

    def _finish(self, layer: Layer, y: Tensor, bias: Array) -> None:
        if bias.any():
            y += self._constant(bias.astype(FLOAT32), "bias")
        redefine(layer.steps[-1], apply(Transpose(layer.order), y) if layer.order else y)


def _as_operand(layer: Layer, values: Array) -> Array:
    """With the two axes that a depthwise filter has for its output channels."""
    if not isinstance(layer.op, DepthwiseConv):
        return values
    return values.reshape(*values.shape[:-1], -1, (layer.held.shape or (1,))[-1] or 1)


def _result(layer: Layer, x: Array, weights: Array) -> Array:
    assert isinstance(layer.op, Contraction)
    return np.asarray(layer.op.evaluate(x, _as_operand(layer, weights)) + layer.bias, FLOAT32)


def _mean_result(layer: Layer, mean: Array, weights: Array) -> Array:
    """By channel, for inputs with this mean by channel, away from any padding."""
    terms = _by_weight(layer, mean.astype(FLOAT32), weights) * weights
    return np.asarray(terms.reshape(-1, weights.shape[-1]).sum(0, float))


def _by_weight(layer: Layer, values: Array, weights: Array) -> Array:
    """Values by input channel, laid out so that each meets the weights that read its channel."""
    outputs = weights.shape[-1]
    if isinstance(layer.op, DepthwiseConv):
        return np.repeat(values, outputs // len(values))
    by_group = values.reshape(-1, weights.shape[-2]).T
    return np.repeat(by_group, outputs // by_group.shape[1], 1)


def _distance(actual: Array, exact: Array) -> float:
    return float(np.linalg.norm(actual - exact)) / max(float(np.linalg.norm(exact)), _TINY)
