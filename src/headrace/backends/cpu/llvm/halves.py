"""Conversions between float32 and the bits of float16 or bfloat16.

Where the CPU has no instruction they are spelled out, since LLVM would call a helper library.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from llvmlite import ir

from headrace.ir.dtypes import FLOAT16, FLOAT32, INT32, DType, as_dtype

if TYPE_CHECKING:
    from headrace.backends.cpu.llvm.values import Value

BITS = as_dtype("uint16")

_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000  # of float32
_DROPPED = 13  # the bits of a float32's fraction that float16 lacks
_REBIAS = 127 - 15
_HALF_INFINITY, _HALF_NAN = 0x7C00, 0x7E00


def widened(bits: Value, dtype: DType) -> Value:
    """The float32 that these 16 bits stand for."""
    wide = bits.cast(INT32)
    if dtype != FLOAT16:
        return (wide << 16).bits_as(FLOAT32)
    if bits.code.target.converts_float16:
        builder, like = bits.code.builder, wide.bits_as(FLOAT32)
        return like.holding(builder.fpext(builder.bitcast(bits.ir, _half(bits)), like.ir.type))
    magnitude = wide & 0x7FFF
    normal = (magnitude << _DROPPED) + (_REBIAS << 23)
    subnormal = (magnitude.cast(FLOAT32) * 2.0**-24).bits_as(INT32)
    finite = (magnitude < 1 << 10).select(subnormal, normal)
    unsigned = (magnitude < _HALF_INFINITY).select(finite, normal | _INFINITY)
    return (unsigned | (wide >> 15 << 31)).bits_as(FLOAT32)


def narrowed(x: Value, dtype: DType) -> Value:
    """The bits of the nearest 16-bit float to a float32 or a float64. Ties go to even."""
    x = x if x.dtype == FLOAT32 else _rounded_to_odd(x)
    bits = x.bits_as(INT32)
    if dtype != FLOAT16:
        return x.equals(x).select(_shortened(bits, 16), (bits >> 16) | 0x40).cast(BITS)
    if x.code.target.converts_float16:
        builder, like = x.code.builder, bits.cast(BITS)
        return like.holding(builder.bitcast(builder.fptrunc(x.ir, _half(x)), like.ir.type))
    magnitude, size = bits & _MAGNITUDE, abs(x)
    normal = _shortened(magnitude - (_REBIAS << 23), _DROPPED).minimum(_HALF_INFINITY)
    # Beside 0.5, a float32's last place is that of the subnormal numbers.
    subnormal = (size + 0.5).bits_as(INT32) & 0x7FF
    number = (size < 2.0**-14).select(subnormal, normal)
    return (x.equals(x).select(number, bits.like(_HALF_NAN)) | ((bits >> 16) & 0x8000)).cast(BITS)


def _shortened(bits: Value, dropped: int) -> Value:
    """Rounds half to even."""
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped


def _rounded_to_odd(x: Value) -> Value:
    """A float64 as the float32 whose last bit tells if any was lost, so that no tie is made."""
    near = x.cast(FLOAT32)
    back = near.cast(x.dtype)
    toward_zero = near.bits_as(INT32) - (abs(back) > abs(x)).cast(INT32)
    return (toward_zero | (~back.equals(x)).cast(INT32)).bits_as(FLOAT32)


def _half(like: Value) -> ir.Type:
    return ir.HalfType() if like.lanes == 1 else ir.VectorType(ir.HalfType(), like.lanes)
