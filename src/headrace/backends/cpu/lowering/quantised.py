"""Lowers the product of bytes."""

from __future__ import annotations

import math

from headrace.backends.cpu.kernels.byte_product import ByteProduct, PackQuads, tile_for
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import epilogue_of
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.passes.quantised import QUAD, IntegerMatMul
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import product


@lowers(IntegerMatMul)
def byte_matmul(context: Context, step: Step, op: IntegerMatMul, a: Tensor, b: Tensor) -> None:
    (depth, columns), (height, width) = b.type.known_dims, tile_for(context.target)
    assert isinstance(depth, int) and isinstance(columns, int)
    operands = context.pointer(a), context.prepared(b, PackQuads(width))
    epilogue, finishing = epilogue_of(context, step)
    rows = product(a.type.known_dims[:-1])
    kernel = ByteProduct(rows, math.ceil(depth / QUAD), columns, height, width, epilogue)
    context.launch(kernel, *operands, *finishing)
