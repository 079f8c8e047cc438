"""Expansions of the ops on packed integers."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.nbits.packing import WORD, PackColumns
from headrace.compiler.passes.expansions import expands
from headrace.compiler.passes.simplify import Simplifier
from headrace.functional.array.manipulation import expand_dims, reshape
from headrace.functional.nn.nbits import unpack_bits
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32
from headrace.ir.op import Checker
from headrace.ir.types import Dims, TensorType
from headrace.ops.elementwise.bitwise import LEFT_SHIFT, RIGHT_SHIFT
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.operands import apply
from headrace.ops.shape.bit_fields import UnpackBits, is_byte


@immutable
class PanelMatMul(MatMulNBits):
    """`MatMulNBits` of float32, whose other inputs are laid out by `PackColumns`."""

    block: int = 0
    columns: int = 0

    def infer(self, check: Checker, x: TensorType, *_: TensorType) -> TensorType:
        return x.with_dims((*x.known_dims[:-1], self.depth if self.backward else self.columns))


def has_whole_words(bits: int, blocks: int, block: int) -> bool:
    return blocks == 1 or block * bits % (8 * WORD.itemsize) == 0


@expands(MatMulNBits)
def _in_panels(
    g: Simplifier,
    op: MatMulNBits,
    _: Dims,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *zeros: Tensor,
) -> Tensor | None:
    columns, blocks, _bytes = (size or 0 for size in packed.shape or ())
    block = op.block_size(packed.type)
    if x.dtype != FLOAT32 or not has_whole_words(op.bits, blocks, block):
        return None
    offsets = (
        unpack_bits(zero, op.bits)[:, :blocks] if is_byte(zero.dtype) else zero.astype(FLOAT32)
        for zero in zeros
    )
    by_block = [apply(PackColumns(), each) for each in (scales.astype(FLOAT32), *offsets)]
    panels = PanelMatMul(op.bits, op.depth, op.int8_activations, op.backward, block, columns)
    return apply(panels, x, apply(PackColumns(in_words=True), packed), *by_block)


@expands(UnpackBits)
def _unpack(g: Simplifier, op: UnpackBits, dims: Dims, packed: Tensor) -> Tensor:
    spare = 8 - op.bits
    shifts = np.arange(spare, -1, -op.bits).astype(packed.dtype)
    fields = RIGHT_SHIFT(LEFT_SHIFT(expand_dims(packed, -1), shifts), spare)
    return reshape(fields, g.sizes(dims))


EXPANSIONS = (_in_panels, _unpack)
