"""Rounding to a grid, as quantised training simulates it, and reading quantised weights."""

from __future__ import annotations

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.axes import length_of, sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import reshape
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, DType, finite_limits
from headrace.ops.operands import apply, rank_of
from headrace.ops.shape.broadcast import SumTo


def _levels(bits: int) -> int:
    require(0 <= bits < 64, f"a grid of {bits} bits")
    return 1 << bits


@converts("FakeQuantWithMinMaxArgs")
def fake_quant_with_attributes(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    low, high = (x.graph.constant(bound, x.dtype) for bound in (min, max))
    return fake_quant(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@converts("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Rounds to a grid that is nudged so that zero lies on it. The gradient is that of a clip."""
    first, last = int(narrow_range), _levels(num_bits) - 1
    step, steps_per_unit = (high - low) / (last - first), (last - first) / (high - low)
    zero = maths.floor(maths.clip(first - low / step, first, last) + 0.5)
    start, end = (first - zero) * step, (last - zero) * step
    offset = maths.floor(-start * steps_per_unit + 0.5)
    level = maths.floor((maths.clip(x, start, end) - start) * steps_per_unit - offset + 0.5)

    def backward(dy: Tensor) -> list[Tensor]:
        below, above = x < start, x > end  # false for the NaN that an empty range gives
        bounds = [apply(SumTo(), maths.where(out, dy, 0), sizes_of(low)) for out in (below, above)]
        return [maths.where(below | above, 0, dy), *bounds]

    y = maths.where(maths.equal(low, 0) & maths.equal(high, 0), 0, level * step)
    return custom_gradient(y, [x, low, high], backward)


def _per_channel(bound: Tensor, x: Tensor, axis: int) -> Tensor:
    """One value for each place along an axis, shaped to broadcast with x. -1 stands for no axis."""
    if axis == -1:
        return reshape(bound, [])
    axes = creation.arange(length_of(sizes_of(x)))
    return reshape(bound, maths.where(maths.equal(axes, axis), sizes_of(x), 1))


@converts("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def round_trip(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    bits: Tensor | None = None,
    *,
    site: Site,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool | None = None,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    """Rounds to the finest grid around zero that covers the range."""
    steps = _levels((num_bits if bits is None else site.integer(bits)) - signed_input)
    first, last = int(narrow_range) - steps if signed_input else 0, steps - 1
    given = bits is not None if range_given is None else range_given
    if given:
        low, high = (_per_channel(bound, x, axis) for bound in (low, high))
    else:
        axes = None if axis == -1 else [i for i in range(rank_of(x, "an axis")) if i != axis]
        low, high = (find(x, axes, keepdims=True) for find in (reductions.min, reductions.max))
    largest = finite_limits(x.dtype)[1]
    scale = maths.minimum(
        maths.where(first * low > 0, first / low, largest),
        maths.where(last * high > 0, last / high, largest),
    )
    levels = maths.clip(x * scale, first, last) if given else x * scale
    whole = maths.floor(levels + 0.5) if round_mode == "HALF_UP" else maths.round(levels)
    clips = given and site.node.op.endswith("V4")
    return custom_gradient(
        whole / scale, x, lambda dy: maths.where((x < low) | (x > high), 0, dy) if clips else dy
    )


@converts("Dequantize")
def dequantize(
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT32,
) -> Tensor:
    require(mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"), f"the mode '{mode}'")
    require(x.dtype.kind in "iu", f"dequantising {x.type}")
    first, last = finite_limits(x.dtype)
    levels, (low, high) = x.astype(FLOAT32), (_per_channel(bound, x, axis) for bound in (low, high))
    if mode == "SCALED":
        step = maths.maximum(low / (first + narrow_range), high / last) if first else high / last
        return (levels * step).astype(dtype)
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":  # the lowest value is moved onto the grid, with halves away from zero
        nudged = maths.sign(low) * maths.floor(abs(low / step) + 0.5) * step
        low = maths.where(maths.equal(step, 0), low, nudged)
    return ((levels - first) * step + low).astype(dtype)
