"""Lowers matrix products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from headrace.backends.cpu.kernels.elementwise import merge_axes
from headrace.backends.cpu.kernels.formula import Epilogue
from headrace.backends.cpu.kernels.gemm.blocked import BlockedGemm, choose_block
from headrace.backends.cpu.kernels.gemm.gemm import Batch, Gemm
from headrace.backends.cpu.kernels.gemm.gemv import with_gemv
from headrace.backends.cpu.kernels.gemm.microkernel import GemmTypes
from headrace.backends.cpu.kernels.gemm.packing import PackMatrix, PackPanels
from headrace.backends.cpu.kernels.gemm.tiling import (
    Tiling,
    Walk,
    choose_tiling,
    is_worth_packing,
    needs_blocking,
)
from headrace.backends.cpu.lowering.context import Context, byte_count
from headrace.backends.cpu.lowering.formulas import epilogue_of
from headrace.backends.cpu.lowering.half_weights import stored_form
from headrace.backends.cpu.lowering.ops.elementwise import broadcast_strides
from headrace.backends.cpu.lowering.ops.movement import write_strided
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.passes.transpose_fusion import TransposingProduct
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import is_constant, weight_of
from headrace.compiler.weights import Weight
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32
from headrace.ir.sizes import Dim, ceil_divide, product
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.shape.transpose import SwapLast, Transpose

_LARGE = 128  # rows and columns, below which a second copy of a matrix costs little


class Weights(NamedTuple):
    """A GEMM's right operand. Its matrices lie one after another or, if `grouped`, side by side."""

    tensor: Tensor
    matrices: Dim
    columns: Dim
    grouped: bool
    transposed: bool = False  # whether the tensor is [columns, depth], which only packing reads


@contextmanager
def gemm_for(
    context: Context,
    types: GemmTypes,
    weights: Weights,
    walks: tuple[Walk, Walk],
    batch_for: Callable[[Dim], Batch],
    epilogue: Epilogue,
    *,
    may_pack: bool = True,
) -> Iterator[tuple[Gemm, int]]:
    """The kernel, and the pointer to its weights.

    `batch_for` takes the distance from one matrix of weights to the next. `may_pack` allows
    a packed copy in each run.
    """
    (rows, depth), (x, count, columns, grouped, transposed) = walks, weights
    height, length = product(rows.dims), product(depth.dims)
    if is_constant(x):
        recipe, stored = stored_form(context, x)
        types = types._replace(right=stored)
    tiling = choose_tiling(context.target, types, rows, depth, columns, packed=is_constant(x))
    width = count * columns if grouped else columns

    def kernel(tiling: Tiling, stride: Dim | None, matrix: Dim) -> Gemm:
        layout = batch_for(matrix), rows, depth, columns, stride, width
        return Gemm(types, *layout, tiling, epilogue, height, length)

    def packed_size(tiling: Tiling) -> Dim:
        return length * ceil_divide(columns, tiling.columns) * tiling.columns

    if count == 1 and (forward := _forward_panels(context, x)):
        assert isinstance(forward.op, PackPanels)
        right = context.staging(packed_size(tiling) * x.dtype.itemsize)
        sizes = context.program.passed(length), context.program.passed(columns)
        pack = PackMatrix(x.dtype, *sizes, tiling.columns, True, forward.op.width)
        context.launch(pack, context.program.weight(forward), right)
        yield kernel(tiling, None, packed_size(tiling)), right
    elif is_constant(x):
        assert isinstance(count, int) and isinstance(length, int) and isinstance(columns, int)
        panels = PackPanels((count, length, columns), tiling.columns, grouped)
        packed = context.weights.derive(panels, [recipe])
        if x.ndim == 2 and count == 1 and stored == x.dtype:
            context.packed[recipe] = packed
        yield kernel(tiling, None, packed_size(tiling)), context.program.weight(packed)
    elif may_pack and _is_packed(weights, height, length):
        tiling = choose_tiling(context.target, types, rows, depth, columns, packed=True)
        with context.temporary(packed_size(tiling) * x.dtype.itemsize) as right:
            sizes = context.program.passed(length), context.program.passed(columns)
            pack = PackMatrix(x.dtype, *sizes, tiling.columns, transposed)
            context.launch(pack, context.pointer(x), right)
            yield kernel(tiling, None, 0), right
    else:
        yield kernel(tiling, width, columns if grouped else length * columns), context.pointer(x)


def _forward_panels(context: Context, x: Tensor) -> Weight | None:
    """The panels of a frozen matrix whose transpose x is, in a plan that trains other weights.

    Its backward product packs them anew in each step, so that the matrix is in memory once.
    """
    if not (context.variables and is_constant(x) and x.ndim == 2 and x.dtype == FLOAT32):
        return None
    weight, is_large = weight_of(x, context.weights), min(n or 0 for n in x.shape or ()) >= _LARGE
    is_turned = weight.op in (SwapLast(), Transpose((1, 0)))
    return context.packed.get(weight.inputs[0]) if is_large and is_turned else None


def _is_packed(weights: Weights, rows: Dim, depth: Dim) -> bool:
    """Whether weights that change get a packed copy in each run."""
    x, count, columns, *_ = weights
    if count != 1 or not isinstance(columns, int):
        return False
    return is_worth_packing(x.dtype, rows, depth, columns)


@lowers(MatMul)
def matmul(context: Context, step: Step, op: MatMul, a: Tensor, b: Tensor) -> None:
    *outer, height, columns = step.anchor.outputs[0].type.known_dims
    *left_outer, _, _ = a.type.known_dims
    *right_outer, depth, _ = b.type.known_dims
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

    types = GemmTypes(a.dtype, b.dtype, step.anchor.outputs[0].dtype)
    epilogue, finishing = epilogue_of(context, step)
    transposed = isinstance(step, TransposingProduct)
    stored = b.producer.inputs[0] if transposed else b

    # Where only the run can tell which kernel suits, both are launched, and one has no tasks.
    blocked: Dim = 0
    if not is_constant(b) and types == GemmTypes.all(b.dtype):
        blocked = needs_blocking(b.dtype, height, depth, columns, transposed=transposed)
    if blocked != 0:
        batch, threads = batch_for(depth * columns).only_if(blocked), context.program.threads
        block = choose_block(context.target, b.dtype, product(outer), height, columns, threads)
        large = BlockedGemm(b.dtype, batch, height, depth, columns, transposed, block, epilogue)
        context.launch(large, context.pointer(a), context.pointer(stored), *finishing)
    if blocked == 1:
        return
    weights = Weights(b, product(right_outer), columns, grouped=False)
    if transposed and blocked == 0 and _is_packed(weights, height, depth):
        weights = weights._replace(tensor=stored, transposed=True)
    elif transposed:
        _transpose(context, stored, b, 1 - blocked)
    walks = Walk((height,), (depth,)), Walk((depth,), (1,))
    layout = walks, lambda matrix: batch_for(matrix).only_if(1 - blocked)
    small = gemm_for(context, types, weights, *layout, epilogue, may_pack=blocked == 0)
    with small as (kernel, right):
        target, threads = context.target, context.program.threads
        for each in with_gemv(kernel, target, threads) if is_constant(b) else [kernel]:
            context.launch(each, context.pointer(a), right, *finishing)
    context.release([b] if transposed else [])


def _transpose(context: Context, x: Tensor, output: Tensor, flag: Dim) -> None:
    """Swaps the last two axes where a size is 1, and takes no memory where it is 0."""
    *outer, rows, columns = output.type.known_dims
    dims, size = (flag * product(outer), rows, columns), rows * columns
    context.settle(output, context.blank_place(output.type))
    context.program.reserve(context.pointer(output), flag * byte_count(output.type))
    write_strided(
        context, x.dtype, dims, context.pointer(output), context.pointer(x), (size, 1, rows)
    )
