"""Ops on the bits of integers."""

from __future__ import annotations

from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.registry import converts
from headrace.formats.onnx.read.tensors import dtype_of
from headrace.functional.array import bits
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL

converts("BitwiseAnd")(bits.bitwise_and)
converts("BitwiseNot")(bits.bitwise_invert)
converts("BitwiseOr")(bits.bitwise_or)
converts("BitwiseXor")(bits.bitwise_xor)


@converts("BitShift")
def shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": bits.bitwise_left_shift, "RIGHT": bits.bitwise_right_shift}
    return chosen(shifts, direction, "direction")(x, count)


@converts("BitCast")
def bitcast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    require(dtype.itemsize == x.dtype.itemsize, f"reading {x.dtype} as {dtype}, of another width,")
    return x.astype(dtype) if BOOL in (x.dtype, dtype) else bits.bitcast(x, dtype)
