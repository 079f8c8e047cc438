"""Packed weights: as ONNX Runtime's MatMulNBits where that takes them, and else unpacked by ops."""

from __future__ import annotations

import numpy as np

from headrace.analysis.constants import constant_value, outputs_of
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
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, Array, as_dtype
from headrace.ir.types import TensorType
from headrace.ops.linalg.nbits import USUAL_BLOCKS, MatMulNBits
from headrace.ops.shape.bit_fields import UnpackBits, is_byte
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.views import Default, View

_UINT8 = as_dtype("uint8")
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
        dtype = FLOAT16 if x.dtype == FLOAT16 == scales.dtype else FLOAT32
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


def dequantized_by_block(net: Network, node: Node, x: Wire, scale: Wire, zero: Wire) -> Wire | None:
    """A DequantizeLinear with blocks, for weights whose blocks have an axis of their own."""
    shape = [size or 0 for size in node.inputs[0].shape or ()]
    if len(shape) < 3 or scale.array is None or zero.array is None or not is_byte(x.dtype):
        return None
    scales, zeros = np.broadcast_arrays(scale.array, zero.array)
    within = (n for n in range(1, len(shape)) if scales.shape == (*shape[:n], 1, *shape[n + 1 :]))
    levels, bits = _stored_levels(node.inputs[0])
    if levels is None or not levels.size or (axis := next(within, None)) is None:
        return None
    if bits == 8 and scales.size == max(scales.shape):  # by channel, as in a pointwise filter
        return None

    def joined_blocks(array: Array) -> Array:
        return array.reshape(*shape[: axis - 1], -1, *shape[axis + 1 :])

    dtype = x.dtype
    if bits == 4 and np.array_equal(zeros << 4 >> 4, zeros):
        import ml_dtypes

        dtype = np.dtype(ml_dtypes.int4 if x.dtype.kind == "i" else ml_dtypes.uint4)
    parts = [levels.astype(dtype, copy=False), scales, *[zeros.astype(dtype)] * bool(zeros.any())]
    inputs = map(net.weight, map(joined_blocks, parts), (x.name, scale.name, zero.name))
    options = {"axis": axis - 1, "block_size": shape[axis]}
    y = net.add_many("DequantizeLinear", [*inputs], [FLOAT32], options, opset=21)[0]
    y.type = TensorType(FLOAT32, joined_blocks(levels).shape)
    return reshaped(y, shape)


def _stored_levels(x: Tensor) -> tuple[Array | None, int]:
    """The value of constant levels, and the bits that the graph holds of each."""
    steps = []
    while isinstance(x.producer.op, View | Pad | UnpackBits) and not isinstance(
        x.producer.op, Default
    ):
        steps.append(x.producer)
        x = x.producer.inputs[0]
    value = constant_value(x)
    for step in reversed(steps):
        others = [constant_value(each) for each in step.inputs[1:]]
        if value is None or any(each is None for each in others):
            return None, 8
        (value,) = outputs_of(step.op, [value, *others])
    fits = value is not None and np.array_equal(value << 4 >> 4, value)
    return value, 4 if fits and any(step.op == UnpackBits(4) for step in steps) else 8
