"""The product with weights of 2, 4 or 8 bits, whose blocks have their own scale and zero point."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT32, FLOAT64, FLOATS, Array, DType, kind_of
from headrace.ir.op import Checker
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.linalg.matmul import Contraction
from headrace.ops.operands import apply
from headrace.ops.shape.bit_fields import WIDTHS, UnpackBits

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

USUAL_BLOCKS = (16, 32, 64, 128, 256)
INT8_PEAK = 127
_PIECE = 1 << 20  # weights, which the NumPy kernel holds as floats at one time


@immutable
class MatMulNBits(Contraction):
    """x @ W.T, or x @ W if `backward`, where W of [columns, depth] is (levels - zero) * scale.

    The inputs are x, the packed levels as uint8[columns, blocks, bytes], and the scales as
    [columns, blocks]. Zero points may follow, as floats of that shape or with each row packed like
    the levels. Without them, zero is the middle level.
    """

    bits: int
    depth: int
    int8_activations: bool = False  # whether each block of x is first rounded to 8 bits
    backward: bool = False
    name = "matmul_nbits"
    accumulate = None
    batch_axes = slice(-1)

    def block_size(self, packed: TensorType | Array) -> int:
        return ((packed.shape or [0])[-1] or 0) * 8 // self.bits

    def infer(
        self, check: Checker, x: TensorType, packed: TensorType, *rest: TensorType
    ) -> TensorType:
        scales, *zeros = rest
        check.kind(x, FLOATS)
        check.kind(scales, FLOATS)
        if self.bits not in WIDTHS or packed.dtype != np.uint8 or not packed.static_count:
            check.fail(
                f"it takes 2, 4 or 8 bits in uint8 of known sizes, not {self.bits} in {packed}."
            )
        (columns, _, size), block = check.rank(packed, 3, "the weights"), self.block_size(packed)
        blocks = -(-self.depth // block)
        check.same_shape(packed, packed.with_dims((columns, blocks, size)), "the weights")
        check.same_shape(scales, scales.with_dims((columns, blocks)), "the scales")
        for zero in zeros:
            is_packed = kind_of(zero.dtype) != FLOATS
            dims = columns, -(-blocks * self.bits // 8) if is_packed else blocks
            check.same_dtype(zero, packed if is_packed else zero)
            check.same_shape(zero, zero.with_dims(dims), "the zero points")
        if self.int8_activations and (self.backward or block not in USUAL_BLOCKS):
            check.fail(f"it rounds activations only going forward, in blocks of {USUAL_BLOCKS}.")
        if x.dims is None:
            return x.with_dims(None)
        inner, outer = (columns, self.depth) if self.backward else (self.depth, columns)
        if not x.dims:
            check.fail(f"cannot multiply the scalar {x} by a matrix.")
        check.equal(x.dims[-1], inner, lambda: f"cannot multiply {x} by {inner} rows of weights.")
        return x.with_dims((*x.dims[:-1], outer))

    def evaluate(self, x: Array, packed: Array, *rest: Array) -> Array:
        dtype, columns = (FLOAT64 if x.dtype == FLOAT64 else FLOAT32), len(packed)
        rows = x.reshape(-1, x.shape[-1]).astype(dtype, copy=False)
        if self.int8_activations:
            rows = _rounded(rows, self.block_size(packed))
        result = np.zeros((len(rows), self.depth if self.backward else columns), dtype)
        for start in range(0, columns, step := -(-_PIECE // self.depth)):
            some = slice(start, start + step)
            weights = self.matrix(dtype, packed[some], *(each[some] for each in rest))
            if self.backward:
                result += rows[:, some] @ weights
            else:
                result[:, some] = rows @ weights.T
        return result.reshape(*x.shape[:-1], result.shape[1]).astype(x.dtype, copy=False)

    def matrix(self, dtype: DType, packed: Array, scales: Array, *zeros: Array) -> Array:
        """W, in floats."""
        unpack = UnpackBits(self.bits).evaluate
        weights = unpack(packed).astype(dtype)
        if zeros:
            zero = (
                unpack(zeros[0])[:, : scales.shape[1]] if zeros[0].dtype == np.uint8 else zeros[0]
            )
            weights -= zero.astype(dtype)[..., None]
        else:
            weights -= 1 << (self.bits - 1)
        weights *= scales.astype(dtype)[..., None]
        return weights.reshape(len(packed), -1)[:, : self.depth]

    def centred(self, dtype: DType, packed: Tensor, *zeros: Tensor) -> Tensor:
        """levels - zero, as floats of [columns, blocks, block size]."""
        levels = apply(UnpackBits(self.bits), packed).astype(dtype)
        if not zeros:
            return levels - (1 << (self.bits - 1))
        (zero,), blocks = zeros, (packed.shape or [0, 0])[1]
        if zero.dtype == np.uint8:
            zero = apply(UnpackBits(self.bits), zero)[:, :blocks]
        return levels - zero.astype(dtype)[..., None]

    def vjp(
        self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, packed: Tensor, *rest: Tensor
    ) -> Tensor:
        """The rounding of activations counts as the identity."""
        if b.index == 0:
            op = replace(self, int8_activations=False, backward=not self.backward)
            return apply(op, dy, packed, *rest)
        (scales, *zeros), block = rest, self.block_size(packed.type)
        columns, across = b.size(packed, 0), (x, dy) if self.backward else (dy, x)
        whole = b.reshape(across[0], [-1, columns]).mT @ b.reshape(across[1], [-1, self.depth])
        by_block = b.reshape(b.pad(whole, [(0, 0), (0, -self.depth % block)]), [columns, -1, block])
        if b.index == 2:
            return b.sum(by_block * self.centred(x.dtype, packed, *zeros), -1).astype(scales.dtype)
        return (-b.sum(by_block, -1) * scales.astype(x.dtype)).astype(zeros[0].dtype)

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        return 2 * result.count * inputs[0].known_dims[-1]


def _rounded(rows: Array, block: int) -> Array:
    """Each block as a multiple of 1/127 of its largest magnitude."""
    depth = rows.shape[1]
    whole = np.pad(rows, [(0, 0), (0, -depth % block)])
    blocks = whole.reshape(-1, block)
    step = abs(blocks).max(1, keepdims=True) / INT8_PEAK
    levels = np.clip(np.rint(blocks / np.where(step == 0, 1, step)), -INT8_PEAK, INT8_PEAK)
    return np.asarray((levels * step).reshape(whole.shape)[:, :depth])
