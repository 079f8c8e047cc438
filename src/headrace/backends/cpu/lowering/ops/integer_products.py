"""Lowers integer products to the GEMM, with the instructions that suit the CPU and the weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from headrace.backends.cpu.kernels.elementwise import merge_axes
from headrace.backends.cpu.kernels.formula import Epilogue, Formula, Number, Result, Term
from headrace.backends.cpu.kernels.gemm.gemm import Batch, Gemm
from headrace.backends.cpu.kernels.gemm.gemv import with_gemv
from headrace.backends.cpu.kernels.gemm.integer_weights import QUAD, CentreWeights, ColumnSums
from headrace.backends.cpu.kernels.gemm.integers import fastest_method
from headrace.backends.cpu.kernels.gemm.packing import PackPanels
from headrace.backends.cpu.kernels.gemm.split_steps import SplitStepGemm, SplitSteps
from headrace.backends.cpu.kernels.gemm.tiling import Walk, choose_tiling
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import epilogue_of
from headrace.backends.cpu.lowering.ops.movement import padded_dims, write_padded
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.passes.quantised import IntegerConv, IntegerMatMul
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, product
from headrace.ops.elementwise.family import Cast
from headrace.ops.elementwise.functions import ADD

_SIGN_SHIFT = 128  # between int8 and uint8


class IntegerProduct:
    """The GEMM of one node. Its instructions may take the left operand in another dtype."""

    def __init__(self, context: Context, node: Node) -> None:
        assert isinstance(node.op, IntegerMatMul | IntegerConv)
        self._context, self._centring = context, node.op.centring
        self._groups = node.op.groups if isinstance(node.op, IntegerConv) else 1
        self._x, self._weights, *self._fill = node.inputs
        # The extra steps are listed for one matrix.
        weights = self._centring._replace(extra_steps=()) if self._groups > 1 else self._centring
        self.method = fastest_method(context.target, weights, (self._weights.shape or ())[-2] or 1)
        self.types = self.method.types

    @property
    def conversion(self) -> Formula:
        """Of an element of the left operand."""
        return conversion(self._x.dtype, self.types.left)

    @contextmanager
    def left(self, widths: Sequence[tuple[Dim, Dim]], depth: Walk) -> Iterator[int]:
        """A pointer to the left operand, converted and padded.

        The last step of a run may read past it, where the weights are zero.
        """
        context, x, types = self._context, self._x, self.types
        beyond = -_runs(depth)[1] % types.depth_per_lane
        if x.dtype == types.left and not beyond and all(pair == (0, 0) for pair in widths):
            yield context.pointer(x)
            return
        count = product(padded_dims(x.type.known_dims, widths)) + beyond
        with context.temporary(count * types.left.itemsize) as copy:
            fill = context.pointer(self._fill[0] if self._fill else x)
            write_padded(context, copy, x, widths, fill, self.conversion)
            yield copy

    def gemm(
        self, rows: Walk, depth: Walk, epilogue: Epilogue, finishing: list[int]
    ) -> tuple[Gemm, list[int]]:
        """The kernel, and all its pointers but the first."""
        epilogue, finishing = self._corrected(epilogue, finishing)
        types, target, groups = self.types, self._context.target, self._groups
        *window, inputs, outputs = (size or 0 for size in self._weights.shape or ())
        (outer, run), each, columns = _runs(depth), types.depth_per_lane, outputs // groups
        steps = Walk((*outer.dims, -(-run // each)), (*outer.strides, each))
        count = math.prod([*window, inputs]) // run * -(-run // each)

        tiling = choose_tiling(types.room_in(target), types, rows, steps, columns, packed=True)
        quads = each // QUAD if self.method.splits_steps else 1
        right = self._context.prepared(
            self._weights,
            CentreWeights(self._centring.offsets, types.right, run, each),
            PackPanels((groups, count * quads, columns), tiling.columns, True, each // quads),
            *[SplitSteps(quads, target.lanes(types.sums))] * self.method.splits_steps,
        )
        matrix = count * each * ceil_divide(columns, tiling.columns) * tiling.columns
        dims, strides = merge_axes((groups,), [(inputs,), (matrix,), (columns,), (columns,)])
        layout = Batch(dims, *strides), rows, steps, columns, None, outputs
        kind = SplitStepGemm if self.method.splits_steps else Gemm
        kernel = kind(types, *layout, tiling, epilogue, product(rows.dims), count)
        return kernel, [right, *finishing]

    def _corrected(self, epilogue: Epilogue, pointers: list[int]) -> tuple[Epilogue, list[int]]:
        """For a left operand that is shifted to the other sign."""
        if not (shift := _shift(self._x.dtype, self.types.left)):
            return epilogue, pointers
        sums = self._context.prepared(self._weights, ColumnSums(self._centring.offsets, -shift))
        return epilogue.after_adding_by_channel(), [*pointers, sums]


def _runs(depth: Walk) -> tuple[Walk, int]:
    """The walk from one run of neighbouring elements to the next, and the length of each."""
    if depth.strides[-1:] != (1,):
        return depth, 1
    assert isinstance(depth.dims[-1], int)
    return Walk(depth.dims[:-1], depth.strides[:-1]), depth.dims[-1]


def _shift(source: DType, target: DType) -> int:
    if source == target or target.itemsize > 1:
        return 0
    return _SIGN_SHIFT if target == np.uint8 else -_SIGN_SHIFT


def conversion(source: DType, target: DType) -> Formula:
    if source == target:
        return Formula.copy(source)
    terms = [Term(Cast(target), (0,))]
    if shift := _shift(source, target):
        terms.append(Term(ADD, (1, Number(shift, target))))
    return Formula((source,), tuple(terms), (Result(len(terms), target),))


@lowers(IntegerMatMul)
def integer_matmul(context: Context, step: Step, op: IntegerMatMul, a: Tensor, b: Tensor) -> None:
    own, length = IntegerProduct(context, step.anchor), b.type.known_dims[0]
    rows, depth = Walk((product(a.type.known_dims[:-1]),), (length,)), Walk((length,), (1,))
    with own.left([(0, 0)] * len(a.type.known_dims), depth) as left:
        gemm, pointers = own.gemm(rows, depth, *epilogue_of(context, step))
        room = own.types.room_in(context.target)
        for kernel in with_gemv(gemm, room, context.program.threads):
            context.launch(kernel, left, *pointers)
