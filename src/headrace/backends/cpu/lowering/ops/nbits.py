"""Lowers products with packed weights."""

from __future__ import annotations

from headrace.backends.cpu.kernels.alignment import Aligned
from headrace.backends.cpu.kernels.nbits.floats import BackwardUnpackingGemm, UnpackingGemm
from headrace.backends.cpu.kernels.nbits.int8 import BlockInt8Gemm, QuantizeBlocks
from headrace.backends.cpu.kernels.nbits.panels import PackedWeights
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import epilogue_of
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.passes.nbits import PanelMatMul
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import is_constant
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32
from headrace.ir.sizes import product


@lowers(PanelMatMul)
def matmul_nbits(context: Context, step: Step, op: PanelMatMul, x: Tensor, *parts: Tensor) -> None:
    zeros = parts[2].dtype if parts[2:] else None
    weights = PackedWeights(op.bits, op.block, op.depth, op.columns, zeros)
    rows, source = product(x.type.known_dims[:-1]), context.pointer(x)
    aligned = Aligned(any_size=True)
    panels = [context.prepared(y, aligned) if is_constant(y) else context.pointer(y) for y in parts]
    epilogue, finishing = epilogue_of(context, step)
    if not op.int8_activations:
        kernel = BackwardUnpackingGemm if op.backward else UnpackingGemm
        context.launch(kernel(weights, rows, epilogue), source, *panels, *finishing)
        return
    blocks = rows * weights.blocks
    with (
        context.temporary(blocks * op.block) as levels,
        context.temporary(blocks * 2 * FLOAT32.itemsize) as factors,
    ):
        context.launch(QuantizeBlocks(weights, rows), source, levels, factors)
        context.launch(BlockInt8Gemm(weights, rows, epilogue), levels, factors, *panels, *finishing)
