"""Weights of 2, 4 or 8 bits, in which each block has its own scale and zero point."""

from __future__ import annotations

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.contrib.domain import converts_contrib, refuse_given
from headrace.formats.onnx.read.contrib.rotary import last_size
from headrace.formats.onnx.read.ops.operands import as_type, shape, shaped
from headrace.formats.onnx.read.ops.quantisation import dequantise
from headrace.formats.onnx.read.values import Narrow, Value, tensor_of
from headrace.functional.array import maths
from headrace.functional.array.indexing import take
from headrace.functional.nn.nbits import matmul_nbits, unpack_bits
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.ir.op import Checker
from headrace.ops.linalg.nbits import USUAL_BLOCKS
from headrace.ops.operands import rank_of
from headrace.ops.shape.bit_fields import WIDTHS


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
    """`accuracy_level` is the least precision that `a` may be cut to. Only int8 is any faster."""
    refuse_given({"weight_prepacked": weight_prepacked})
    require(bits in WIDTHS, f"a width of {bits} bits")
    require(block_size > 0 and block_size * bits % 8 == 0, f"a block_size of {block_size}")
    require(accuracy_level in range(5), f"the accuracy_level {accuracy_level}")
    require(packed.type.static_count != 0, "an empty matrix of weights")
    blocks = -(-K // block_size)
    packed, scales = shaped(packed, N, blocks, block_size * bits // 8), shaped(scales, N, blocks)
    if zeros is not None:
        zeros = shaped(zeros, N, -(-blocks * bits // 8) if kind_of(zeros.dtype) == "u" else blocks)
    if block_of_row is None:
        rounds = accuracy_level == 4 and block_size in USUAL_BLOCKS
        y = matmul_nbits(a, packed, scales, zeros, bits=bits, depth=K, int8_activations=rounds)
    else:
        levels = shaped(unpack_bits(packed, bits), N, -1)[:, :K]
        y = a @ as_type(_by_index(levels, scales, zeros, block_of_row[:K], bits), a).mT
    return y if bias is None else y + bias


def _by_index(
    levels: Tensor, scales: Tensor, zeros: Tensor | None, blocks: Tensor, bits: int
) -> Tensor:
    """The weights in floats, where a list names the block of each place along the depth."""

    def spread(values: Tensor) -> Tensor:
        return take(values, blocks, axis=1).astype(FLOAT32)

    if zeros is not None and kind_of(zeros.dtype) == "u":
        zeros = unpack_bits(zeros, bits)[:, : last_size(scales)]
    zero = 2 ** (bits - 1) if zeros is None else spread(zeros)
    return (levels.astype(FLOAT32) - zero) * spread(scales)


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
        require(bits in WIDTHS, f"a width of {bits} bits")
        require(along != blocked == rank - 1, "a table of bytes without blocks along its last axis")
        steps = unpack_bits(steps, bits)
        if zero is None:
            steps = steps.astype(FLOAT32) - 2 ** (bits - 1)
        else:
            zero = unpack_bits(zero, bits)[..., : last_size(scales)]
    if along == blocked:
        steps = steps.astype(FLOAT32)
        centred = steps if zero is None else steps - zero.astype(FLOAT32)
        return as_type(centred * scales.astype(FLOAT32), scales)
    axis = blocked if blocked < along else blocked - rank
    return dequantise(steps, scales, zero, axis=axis, block_size=block_size)
