"""Passes for weights that are dequantised or widened in front of float arithmetic.

They stay as small as they are stored: a product unpacks them in its kernel, and a gather takes its
rows first.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from headrace.backends.cpu.kernels.nbits.packing import PackLevels
from headrace.backends.cpu.passes.nbits import has_whole_words
from headrace.compiler.passes.expansions import expands, part
from headrace.compiler.passes.simplify import Simplifier
from headrace.compiler.plan_ops import is_constant
from headrace.compiler.quantised_weights import fixed_value, plan_graph
from headrace.compiler.rewriter import HasOneUse, rewrites
from headrace.compiler.weights import SMALL
from headrace.functional.array.manipulation import broadcast_to, permute_dims, reshape
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, is_half
from headrace.ir.op import Checker, Op
from headrace.ir.types import Dims
from headrace.ops.elementwise.family import Cast
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.slice import Slice
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.operands import apply
from headrace.ops.quantization import Dequantize
from headrace.ops.shape.bit_fields import UnpackBits, is_byte
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.shape.views import View

_MAX_STEPS = 8  # from what is stored to the table that a gather reads


class _Blocks(NamedTuple):
    """A dequantised matrix, whose parts broadcast to [columns, blocks, block]."""

    levels: Tensor
    scale: Tensor
    zero: Tensor
    bits: int
    backward: bool  # whether a product from the left sums over the columns


@rewrites((MatMul(), "a", "b"))
def multiply_packed(node: Node, has_one_use: HasOneUse, a: Tensor, b: Tensor) -> Tensor | None:
    if a.dtype != FLOAT32 or not a.ndim or b.ndim != 2 or (b.type.static_count or 0) <= SMALL:
        return None
    if not is_constant(b) or (found := _blocks_of(plan_graph(b), b)) is None:
        return None
    (columns, blocks, block), bits = _sizes(found.levels), found.bits
    if not has_whole_words(bits, blocks, block):
        return None

    def by_block(x: Tensor) -> Tensor:
        return reshape(broadcast_to(x, [columns, blocks, 1]), [columns, blocks])

    operands = [apply(PackLevels(bits), found.levels), by_block(found.scale)]
    middle = 1 << (bits - 1) if found.zero.dtype.kind == "u" else 0
    if not _is_all(found.zero, middle):
        operands.append(apply(PackLevels(bits), by_block(found.zero)))
    return apply(MatMulNBits(bits, _sizes(b)[found.backward], False, found.backward), a, *operands)


def _blocks_of(g: Simplifier, matrix: Tensor) -> _Blocks | None:
    """Looks back through transposes, a cut of the last block, and the joining of blocks."""
    summed, x = 0, matrix
    op, inputs = g.unfolded(x)
    while _transposes(op) or _cuts_the_end(op, inputs):
        summed, x = 1 - summed if _transposes(op) else summed, inputs[0]
        op, inputs = g.unfolded(x)
    if isinstance(op, View):
        op, inputs = g.unfolded(inputs[0])
    if not isinstance(op, Dequantize) or not is_byte(inputs[0].dtype):
        return None
    rank = len(_sizes(inputs[0]))
    for blocked in (summed, 1 - summed):
        order, axis = ([0, 1, 2], 1) if blocked else ([2, 0, 1], 0)
        shapes = [[1] * (rank - len(own)) + own for own in map(_sizes, inputs)]
        # In a matrix, a whole axis is the one block.
        shapes = [[*own[:axis], 1, *own[axis:]] if len(own) == 2 else own for own in shapes]
        if any(len(own) != 3 for own in shapes) or any(own[order[2]] != 1 for own in shapes[1:]):
            continue
        columns, blocks, block = (shapes[0][each] for each in order)
        across, along = (_sizes(matrix)[each ^ summed] for each in (1 - blocked, blocked))
        is_joined = _sizes(x)[1 - blocked] == columns and _sizes(x)[blocked] == blocks * block
        if is_joined and across == columns and -(-along // block) == blocks:
            pairs = zip(inputs, shapes, strict=True)
            levels, scale, zero = (permute_dims(reshape(y, own), order) for y, own in pairs)
            return _Blocks(levels, scale, zero, _bits_of(g, inputs[0], zero), blocked != summed)
    return None


def _bits_of(g: Simplifier, levels: Tensor, zero: Tensor) -> int:
    """The width that the levels were unpacked from, if the zero points fit that too."""
    op, inputs = g.unfolded(levels)
    while isinstance(op, View | Transpose | SwapLast | Pad):
        if isinstance(op, Pad) and not _is_all(inputs[2], 0):
            return 8
        op, inputs = g.unfolded(inputs[0])
    if not isinstance(op, UnpackBits) or (values := fixed_value(zero)) is None:
        return 8
    spare = 8 - op.bits
    return op.bits if np.array_equal(values << spare >> spare, values) else 8


@expands(Gather)
def _gather_first(
    g: Simplifier, op: Gather, dims: Dims, table: Tensor, indices: Tensor
) -> Tensor | None:
    if op.batch_dims or op.axis % len(table.type.known_dims) or not _grows_by_row(g, table):
        return None
    flat = reshape(indices, g.sizes([indices.type.count]))
    step, inputs = g.unfolded(table)
    data = inputs if isinstance(step, Dequantize) else inputs[:1]
    gather = Gather(0, 0, op.from_end)
    rows = [apply(gather, x, flat) if _has_rows(x, inputs[0]) else x for x in data]
    if isinstance(step, Slice):
        rows = [part(g, rows[0], 1, 0, _sizes(table)[1])]
    elif not isinstance(step, View):
        rows = [apply(step, *rows, *inputs[len(data) :])]
    return reshape(rows[0], g.sizes(dims))


def _grows_by_row(g: Simplifier, table: Tensor) -> bool:
    """Whether a constant is made from a smaller one, each row from the same row of that."""
    for _ in range(_MAX_STEPS if is_constant(table) else 0):
        op, inputs = g.unfolded(table)
        if not inputs or _sizes(inputs[0])[:1] != _sizes(table)[:1]:
            return False
        widens = op == Cast(FLOAT32) and is_half(inputs[0].dtype)
        unpacks = isinstance(op, UnpackBits) and table.ndim != 1
        if widens or unpacks or isinstance(op, Dequantize):
            return inputs[0].ndim == table.ndim
        if not (isinstance(op, View | Cast | Pad) or _cuts_the_end(op, inputs)):
            return False
        table = inputs[0]
    return False


def _has_rows(x: Tensor, table: Tensor) -> bool:
    return x.ndim == table.ndim and _sizes(x)[0] == _sizes(table)[0]


def _transposes(op: Op) -> bool:
    """Of a matrix."""
    return op in (SwapLast(), Transpose((1, 0)))


def _cuts_the_end(op: Op, inputs: tuple[Tensor, ...]) -> bool:
    """Whether this slices a matrix, and keeps the start of both axes."""
    if not isinstance(op, Slice) or inputs[0].ndim != 2:
        return False
    spans = op.spans(Checker(), *(x.type for x in inputs))
    return all(span.start == 0 and span.step == 1 for span in spans)


def _is_all(x: Tensor, number: int) -> bool:
    return (values := fixed_value(x)) is not None and bool((values == number).all())


def _sizes(constant: Tensor) -> list[int]:
    return [size or 0 for size in constant.shape or ()]


EXPANSIONS = (_gather_first,)
RULES = (multiply_packed,)
