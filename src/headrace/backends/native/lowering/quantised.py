"""Lowers the product of bytes."""

from __future__ import annotations

import math

from headrace.backends.native.kernels.byte_product import ByteProduct, PackQuads, tile_for
from headrace.backends.native.lowering.context import Context
from headrace.backends.native.lowering.formulas import epilogue_of
from headrace.backends.native.lowering.registry import lowers
from headrace.graph.sizes import product
from headrace.ops.tensor import Tensor
from headrace.planning.plan import Step
from headrace.planning.quantised import QUAD, ByteMatMul


@lowers(ByteMatMul)
def byte_matmul(context: Context, step: Step, op: ByteMatMul, a: Tensor, b: Tensor) -> None:
    (depth, columns), (height, width) = b.type.known_dims, tile_for(context.target)
    assert isinstance(depth, int) and isinstance(columns, int)
    operands = context.pointer(a), context.prepared(b, PackQuads(width))
    epilogue, finishing = epilogue_of(context, step)
    rows = product(a.type.known_dims[:-1])
    kernel = ByteProduct(rows, math.ceil(depth / QUAD), columns, height, width, epilogue)
    context.launch(kernel, *operands, *finishing)
