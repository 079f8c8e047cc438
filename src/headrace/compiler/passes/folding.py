"""Rewrite rules that move work into a convolution or a matrix product."""

from __future__ import annotations

from dataclasses import replace

from headrace.analysis.patterns import Named
from headrace.compiler.plan_ops import MultiplyAdd, TransposedMatMul, is_constant
from headrace.compiler.rewriter import HasOneUse, rewrites
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64
from headrace.ir.sizes import lower_bound
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.elementwise.functions import ADD, MAXIMUM, MULTIPLY, SUBTRACT
from headrace.ops.linalg.matmul import Contraction
from headrace.ops.operands import apply
from headrace.ops.shape.pad import Pad


@rewrites((ADD, Named("scaled", (MULTIPLY, "x", "factor")), "shift"))
def fuse_multiply_add(
    node: Node, has_one_use: HasOneUse, scaled: Tensor, x: Tensor, factor: Tensor, shift: Tensor
) -> Tensor | None:
    """Makes one FMA of a batch norm's scale and offset, in the epilogue of a contraction.

    Moving them into the weights would save that instruction too. But the new weights could overflow
    or vanish, and regrouping the shifts would undo a rounding such as that of (y + c) - c.
    """

    def feeds(y: Tensor, reader: Node, constant: Tensor) -> bool:
        fits = bool(y.type.dims) and y.type.dims == reader.outputs[0].type.dims
        return fits and is_constant(constant) and has_one_use(y, reader)

    if not (feeds(scaled, node, shift) and feeds(x, scaled.producer, factor)):
        return None
    source = x.producer
    while source.op in (ADD, SUBTRACT):
        y, constant = sorted(source.inputs, key=is_constant)
        if not feeds(y, source, constant):
            return None
        source = y.producer
    is_fit = isinstance(source.op, Contraction) and x.dtype in (FLOAT32, FLOAT64)
    return apply(MultiplyAdd(), x, factor, shift) if is_fit else None


@rewrites((ADD, Named("product", (TransposedMatMul, "a", "b")), "total"))
def add_into_total(
    node: Node, has_one_use: HasOneUse, product: Tensor, a: Tensor, b: Tensor, total: Tensor
) -> Tensor | None:
    """Accumulates a loop's gradient by its weights straight into that of earlier iterations."""
    fits = total is not product and total.type.dims == product.type.dims
    return apply(TransposedMatMul(), a, b, total) if fits and has_one_use(product, node) else None


_ZEROS = Pad("constant")


@rewrites(*((op, (_ZEROS, "x", "widths", 0), "filter") for op in (Conv, DepthwiseConv)))
def absorb_padding(
    node: Node, has_one_use: HasOneUse, x: Tensor, widths: Tensor, filter: Tensor
) -> Tensor | None:
    """Makes zeros around a convolution's input its own padding."""
    op = node.op
    assert isinstance(op, Conv | DepthwiseConv)
    sliding = padded_more(op.sliding, widths)
    return apply(replace(op, sliding=sliding), x, filter) if sliding else None


@rewrites((Pool, (_ZEROS, Named("x", (MAXIMUM, 0, "rectified")), "widths", 0)))
def skip_padding(
    node: Node, has_one_use: HasOneUse, x: Tensor, rectified: Tensor, widths: Tensor
) -> Tensor | None:
    """Drops zeros around a ReLU's result, which change no maximum of a window that meets that."""
    op = node.op
    assert isinstance(op, Pool)
    sliding = padded_more(op.sliding, widths) if op.name == "max_pool" else None
    if sliding is None or sliding.padding == "same" or max(sliding.dilations) > 1:
        return None
    axes = zip(sliding.padding, op.window, x.type.known_dims[1:-1], strict=True)
    if all(max(pair) < n and lower_bound(size) > 0 for pair, n, size in axes):
        return apply(replace(op, sliding=sliding), x)
    return None


def padded_more(sliding: WindowAttributes, widths: Tensor) -> WindowAttributes | None:
    """The window with these widths added to its padding, if they pad only the space."""
    flat = widths.type.integers
    if sliding.padding == "same" or not flat or any(flat[:2] + flat[-2:]):
        return None
    padding = tuple(
        (before + flat[2 * i + 2], after + flat[2 * i + 3])
        for i, (before, after) in enumerate(sliding.padding)
    )
    return replace(sliding, padding=padding)


RULES = (fuse_multiply_add, add_into_total, absorb_padding, skip_padding)
