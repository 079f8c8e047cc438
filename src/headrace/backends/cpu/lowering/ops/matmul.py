"""Lowers matrix products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from headrace.backends.cpu.kernels.elementwise import merge_axes
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.gemm.gemm import Batch, Gemm
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.kernels.gemm.packing import PackMatrix, PackPanels
from headrace.backends.cpu.kernels.gemm.tiling import Tiling, Walk, choose_tiling, is_worth_packing
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import epilogue_of
from headrace.backends.cpu.lowering.ops.elementwise import broadcast_strides
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.passes.quantised import QUAD, IntegerMatMul
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import is_constant
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import Dim, ceil_divide, product
from headrace.ops.linalg.matmul import MatMul


class Weights(NamedTuple):
    """A GEMM's right operand. Its matrices lie one after another or, if `grouped`, side by side."""

    tensor: Tensor
    matrices: Dim
    columns: Dim
    grouped: bool


@contextmanager
def gemm_for(
    context: Context,
    types: GemmTypes,
    weights: Weights,
    walks: tuple[Walk, Walk],
    batch_for: Callable[[Dim], Batch],
    epilogue: Epilogue,
) -> Iterator[tuple[Gemm, int]]:
    """The kernel, and the pointer to its weights.

    `batch_for` takes the distance from one matrix of weights to the next.
    """
    (rows, depth), (x, count, columns, grouped) = walks, weights
    height, length = product(rows.dims), product(depth.dims)
    tiling = choose_tiling(context.target, types, rows, depth, columns, packed=is_constant(x))
    width = count * columns if grouped else columns

    def kernel(tiling: Tiling, stride: Dim | None, matrix: Dim) -> Gemm:
        layout = batch_for(matrix), rows, depth, columns, stride, width
        return Gemm(types, *layout, tiling, epilogue, height, length)

    def packed_size(tiling: Tiling) -> Dim:
        return length * types.depth_per_lane * ceil_divide(columns, tiling.columns) * tiling.columns

    if is_constant(x):
        assert isinstance(count, int) and isinstance(length, int) and isinstance(columns, int)
        panels = PackPanels((count, length, columns), tiling.columns, grouped, types.depth_per_lane)
        yield kernel(tiling, None, packed_size(tiling)), context.prepared(x, panels)
    elif (
        count == 1
        and isinstance(columns, int)
        and is_worth_packing(x.dtype, height, length, columns)
    ):
        tiling = choose_tiling(context.target, types, rows, depth, columns, packed=True)
        with context.temporary(packed_size(tiling) * x.dtype.itemsize) as right:
            context.launch(
                PackMatrix(x.dtype, length, columns, tiling.columns), context.pointer(x), right
            )
            yield kernel(tiling, None, 0), right
    else:
        yield kernel(tiling, width, columns if grouped else length * columns), context.pointer(x)


@lowers(MatMul)
def matmul(context: Context, step: Step, op: MatMul, a: Tensor, b: Tensor) -> None:
    *outer, height, columns = step.anchor.outputs[0].type.known_dims
    *left_outer, _, _ = a.type.known_dims
    *right_outer, depth, _ = b.type.known_dims
    each = QUAD if isinstance(op, IntegerMatMul) else 1
    depth = ceil_divide(depth, each) * each  # as the left operand is padded
    if all(size == 1 for size in right_outer):  # one matrix serves all, so the batch is more rows
        outer, left_outer, right_outer, height = [], [], [], product(outer) * height

    def batch_for(matrix: Dim) -> Batch:
        operands = (left_outer, height * depth), (right_outer, matrix), (outer, height * columns)
        strides = [
            tuple(stride * size for stride in broadcast_strides(tuple(own), tuple(outer)))
            for own, size in (*operands, (outer, 0))
        ]
        dims, steps = merge_axes(tuple(outer), strides)
        return Batch(dims, *steps)

    weights = Weights(b, product(right_outer), columns, grouped=False)
    types = GemmTypes(a.dtype, b.dtype, step.anchor.outputs[0].dtype, each)
    walks = Walk((height,), (depth,)), Walk((depth // each,), (each,))
    epilogue, finishing = epilogue_of(context, step)
    with gemm_for(context, types, weights, walks, batch_for, epilogue) as (kernel, right):
        context.launch(kernel, context.pointer(a), right, *finishing)
