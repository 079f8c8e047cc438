"""Weights that stay packed, in 2, 4 or 8 bits with a scale and a zero point for each block."""

from __future__ import annotations

from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.operands import Operand, apply, as_tensor
from headrace.ops.shape.bit_fields import UnpackBits


def matmul_nbits(
    x: Tensor,
    packed: Operand,
    scales: Operand,
    zeros: Operand | None = None,
    *,
    bits: int,
    depth: int,
    int8_activations: bool = False,
) -> Tensor:
    """x[..., depth] times quantised weights, which are laid out as `MatMulNBits` says."""
    weights = (as_tensor(x.graph, each) for each in (packed, scales, zeros) if each is not None)
    return apply(MatMulNBits(bits, depth, int8_activations), x, *weights)


def dequantize_nbits(
    op: MatMulNBits, dtype: DType, packed: Tensor, scales: Tensor, *zeros: Tensor
) -> Tensor:
    """The matrix of floats by which this op multiplies from the right."""
    blocks = op.centred(dtype, packed, *zeros) * scales.astype(dtype)[..., None]
    matrix = reshape(blocks, [(packed.shape or [0])[0] or 0, -1])[:, : op.depth]
    return matrix if op.backward else matrix.mT


def unpack_bits(packed: Tensor, bits: int) -> Tensor:
    """A byte for each integer along the last axis. The first of a byte lies in its lowest bits."""
    return packed if bits == 8 else apply(UnpackBits(bits), packed)
