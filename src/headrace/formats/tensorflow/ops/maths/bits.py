"""Ops on the bits of integers and floats."""

from __future__ import annotations

from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.maths.no_nan import with_gradients
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import bits, maths
from headrace.functional.array.creation import zeros_like
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType, kind_of, real_dtype, significant_bits

_BITWISE = {
    "BitwiseAnd": bits.bitwise_and,
    "BitwiseOr": bits.bitwise_or,
    "BitwiseXor": bits.bitwise_xor,
}


@converts(*_BITWISE)
def bitwise(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    return _BITWISE[site.node.op](a, b)


@converts("Invert")
def invert(x: Tensor) -> Tensor:
    return ~x


@converts("LeftShift", "RightShift")
def shift(x: Tensor, count: Tensor, *, site: Site) -> Tensor:
    count = maths.clip(count, 0, 8 * x.dtype.itemsize - 1)
    return x << count if site.node.op == "LeftShift" else x >> count


@converts("PopulationCount")
def population_count(x: Tensor) -> Tensor:
    """Adds neighbouring bits, then pairs of them, and so on."""
    total, width = x.astype(f"u{x.dtype.itemsize}"), 1
    while width < 8 * x.dtype.itemsize:
        low_halves = (256**x.dtype.itemsize - 1) // (2**width + 1)
        total, width = (total & low_halves) + (total >> width & low_halves), 2 * width
    return total.astype("uint8")


@converts("Bitcast")
def bitcast(x: Tensor, *, type: DType) -> Tensor:
    return bits.bitcast(x, type)


def _as_integer(x: Tensor) -> Tensor:
    return bits.bitcast(x, f"i{x.dtype.itemsize}")


@converts("NextAfter")
def next_after(x: Tensor, toward: Tensor) -> Tensor:
    """Neighbouring floats of one sign are neighbouring integers."""
    step = maths.where(maths.equal(toward > x, x > 0), 1, -1).astype(_as_integer(x).dtype)
    least = bits.bitcast(abs(step), x.dtype) * maths.sign(toward)
    moved = maths.where(maths.equal(x, 0), least, bits.bitcast(_as_integer(x) + step, x.dtype))
    y = maths.where((x < toward) | (x > toward), moved, maths.where(maths.isnan(x), x, toward))
    return with_gradients(y, [x, toward], lambda dy: [dy, zeros_like(dy)])


@converts("Cast")
def cast(x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    if not (Truncate and kind_of(x.dtype) in "fc" and kind_of(DstT) in "fc"):
        return x.astype(DstT)
    lost = significant_bits(real_dtype(x.dtype)) - significant_bits(real_dtype(DstT))

    def truncated(part: Tensor) -> Tensor:
        kept = bits.bitcast(_as_integer(part) & -(1 << max(lost, 0)), part.dtype)
        return custom_gradient(maths.where(maths.isnan(part), part, kept), part, lambda dy: dy)

    if x.dtype.kind == "c":
        return maths.complex(truncated(maths.real(x)), truncated(maths.imag(x))).astype(DstT)
    return truncated(x).astype(DstT)
