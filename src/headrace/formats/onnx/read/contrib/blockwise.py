"""Weights of 2, 4 or 8 bits, in which each block has its own scale and zero point."""

from __future__ import annotations

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.contrib.domain import converts_contrib, refuse_given
from headrace.formats.onnx.read.contrib.rotary import last_size
from headrace.formats.onnx.read.ops.operands import as_type, shape, shaped
from headrace.formats.onnx.read.ops.quantisation import dequantise
from headrace.formats.onnx.read.values import Narrow, Value, tensor_of
from headrace.functional.array import maths
from headrace.functional.array.bits import bitwise_and, bitwise_right_shift
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, reshape, stack
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.ir.op import Checker
from headrace.ops.operands import rank_of


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """A byte for each number along the last axis. The first of a byte lies in its lowest bits."""
    if bits == 8:
        return packed
    fields = [bitwise_and(bitwise_right_shift(packed, at), 2**bits - 1) for at in range(0, 8, bits)]
    sizes = shape(packed)
    return reshape(stack(fields, axis=-1), concat([sizes[:-1], sizes[-1:] * len(fields)]))


@converts_contrib("MatMulNBits")
def matmul(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    block_of_row: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` is the least precision that `a` may be cut to, so float32 meets them all."""
    refuse_given({"weight_prepacked": weight_prepacked})
    require(bits in (2, 4, 8), f"a width of {bits} bits")
    require(block_size > 0, f"a block_size of {block_size}")
    require(accuracy_level in range(5), f"the accuracy_level {accuracy_level}")
    require(packed.type.static_count != 0, "an empty matrix of weights")
    blocks = -(-K // block_size)
    steps = _unpacked(shaped(packed, N, blocks, block_size * bits // 8), bits)
    if zeros is None:
        zeros = a.graph.constant(2 ** (bits - 1), FLOAT32)
    elif kind_of(zeros.dtype) == "u":
        zeros = _unpacked(shaped(zeros, N, -(-blocks * bits // 8)), bits)[:, :blocks]

    def spread(values: Tensor) -> Tensor:
        """Values by block, to broadcast against the steps without a copy of their size."""
        if values.ndim == 0:
            return values.astype(FLOAT32)
        by_block = shaped(values, N, blocks).astype(FLOAT32)
        if block_of_row is None:
            return by_block[..., None]
        return take(by_block, block_of_row[:K], axis=1)

    def rows(x: Tensor) -> Tensor:
        """Without the padding of the last block."""
        whole = shaped(x, N, blocks * block_size)
        return whole[:, :K] if K % block_size else whole

    steps = steps if block_of_row is None else rows(steps)
    weights = (steps.astype(FLOAT32) - spread(zeros)) * spread(scales)
    y = a @ as_type(rows(weights) if block_of_row is None else weights, a).mT
    return y if bias is None else y + bias


@converts_contrib("GatherBlockQuantized", any_value=True)
def gather(
    table: Value,
    indices: Tensor,
    scales: Tensor,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only what is gathered is unpacked, so the table never exists in floats."""
    data, rank = tensor_of(table), rank_of(tensor_of(table), "GatherBlockQuantized")
    along, blocked = (Checker().axis(axis, rank) for axis in (gather_axis, quantize_axis))
    require(block_size > 0, f"a block_size of {block_size}")
    places = indices
    if along == blocked:
        length = as_type(shape(data)[along], indices)
        places = maths.where(indices < 0, indices + length, indices) // block_size
    steps, scales = take(data, indices, axis=along), take(scales, places, axis=along)
    zero = None if zeros is None else take(tensor_of(zeros), places, axis=along)
    if not isinstance(table, Narrow):
        require(bits in (2, 4, 8), f"a width of {bits} bits")
        require(along != blocked == rank - 1, "a table of bytes without blocks along its last axis")
        steps = _unpacked(steps, bits)
        if zero is None:
            steps = steps.astype(FLOAT32) - 2 ** (bits - 1)
        else:
            zero = _unpacked(zero, bits)[..., : last_size(scales)]
    if along == blocked:
        steps = steps.astype(FLOAT32)
        centred = steps if zero is None else steps - zero.astype(FLOAT32)
        return as_type(centred * scales.astype(FLOAT32), scales)
    axis = blocked if blocked < along else blocked - rank
    return dequantise(steps, scales, zero, axis=axis, block_size=block_size)
