"""Between real numbers and the integer levels that stand for them."""

from __future__ import annotations

from headrace.functional.array import maths, reductions
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, as_dtype
from headrace.ops.operands import Operand, apply, as_tensor
from headrace.ops.quantization import Dequantize, Quantize, Requantize

_UINT8 = as_dtype("uint8")


def quantize(x: Tensor, scale: Operand, zero: Operand, bits: int | None = None) -> Tensor:
    """The nearest levels, in the dtype of `zero`."""
    return apply(Quantize(bits), x, as_tensor(x.graph, scale, x.dtype), as_tensor(x.graph, zero))


def requantize(sums: Tensor, sum_scale: Operand, scale: Operand, zero: Operand) -> Tensor:
    """The nearest levels to `sums * sum_scale`, in the dtype of `zero`."""
    scales = (as_tensor(sums.graph, x, FLOAT32) for x in (sum_scale, scale))
    return apply(Requantize(), sums, *scales, as_tensor(sums.graph, zero))


def dequantize(levels: Tensor, scale: Operand, zero: Operand = 0) -> Tensor:
    graph = levels.graph
    operands = as_tensor(graph, scale, FLOAT32), as_tensor(graph, zero, levels.dtype)
    return apply(Dequantize(), levels, *operands)


def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x as uint8 over its own range, which includes 0, with the scale and the zero point."""
    low, high = maths.minimum(reductions.min(x), 0), maths.maximum(reductions.max(x), 0)
    scale = maths.where(maths.equal(low, high), 1, (high - low) / 255)
    zero = quantize(-low, scale, x.graph.constant(0, _UINT8))
    return quantize(x, scale, zero), scale, zero
