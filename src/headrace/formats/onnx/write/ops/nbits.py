"""Packed weights: as ONNX Runtime's MatMulNBits where that takes them, and else unpacked by ops."""

from __future__ import annotations

from headrace.formats.onnx.write.building import (
    cast,
    joined,
    part,
    reshaped,
    shape_of,
    transposed,
    unsqueezed,
)
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32, as_dtype
from headrace.ops.linalg.nbits import USUAL_BLOCKS, MatMulNBits
from headrace.ops.shape.bit_fields import UnpackBits

_UINT8, _FLOAT16 = as_dtype("uint8"), as_dtype("float16")
_INT8_ACCURACY = 4


@exports("unpack_bits")
def unpack_bits(net: Network, node: Node, op: UnpackBits, packed: Wire) -> Wire:
    return _unpacked(packed, op.bits)


def _unpacked(packed: Wire, bits: int) -> Wire:
    if bits == 8:
        return packed
    net, sizes = packed.net, shape_of(packed)
    shifts, mask = (net.constant(x, _UINT8) for x in (range(0, 8, bits), 2**bits - 1))
    moved = net.add("BitShift", unsqueezed(cast(packed, _UINT8), [-1]), shifts, direction="RIGHT")
    fields = net.add("BitwiseAnd", moved, mask)
    if packed.dtype != _UINT8:
        half = 2 ** (bits - 1)
        fields = cast(net.alike("BitwiseXor", cast(fields, INT32), half) - half, packed.dtype)
    if packed.array is not None:
        return reshaped(fields, [*packed.array.shape[:-1], packed.array.shape[-1] * 8 // bits])
    return reshaped(fields, joined(net, [part(sizes, 0, -1), part(sizes, -1) * (8 // bits)]))


@exports("matmul_nbits")
def matmul_nbits(
    net: Network, node: Node, op: MatMulNBits, x: Wire, packed: Wire, scales: Wire, *zeros: Wire
) -> Wire:
    layout = node.inputs[1].type
    (columns, blocks, _), block = (n or 0 for n in layout.shape or ()), op.block_size(layout)
    has_float_zeros = any(zero.dtype != _UINT8 for zero in zeros)
    if block in USUAL_BLOCKS and not op.backward and (op.bits == 4 or not has_float_zeros):
        dtype = _FLOAT16 if x.dtype == _FLOAT16 == scales.dtype else FLOAT32
        floats = [each if each.dtype == _UINT8 else cast(each, dtype) for each in (scales, *zeros)]
        y = net.add(
            "com.microsoft.MatMulNBits",
            *(cast(x, dtype), packed, *floats),
            K=op.depth,
            N=columns,
            bits=op.bits,
            block_size=block,
            accuracy_level=_INT8_ACCURACY * op.int8_activations,
        )
        return cast(y, x.dtype)

    def real(stored: Wire) -> Wire:
        """By a node, so that the file holds no floats."""
        return net.add("CastLike", stored, net.constant(0, dtype), dtype=dtype)

    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    zero = net.constant([2 ** (op.bits - 1)], dtype)
    if zeros:
        zero = real(
            zeros[0] if has_float_zeros else part(_unpacked(zeros[0], op.bits), 0, blocks, 1)
        )
    centred = real(_unpacked(packed, op.bits)) - unsqueezed(zero, [-1])
    weights = reshaped(centred * unsqueezed(real(scales), [-1]), [columns, blocks * block])
    matrix = transposed(part(weights, 0, op.depth, 1), [0, 1] if op.backward else [1, 0])
    return cast(net.add("MatMul", cast(x, dtype), matrix), x.dtype)
