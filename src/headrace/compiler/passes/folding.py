"""Rewrites that move work into a convolution or a matrix product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Protocol, TypeAlias

from headrace.compiler.passes.simplify import is_constant
from headrace.compiler.plan_ops import MultiplyAdd, TransposedMatMul
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64
from headrace.ir.op import Op
from headrace.ir.sizes import lower_bound
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.elementwise.family import Function
from headrace.ops.elementwise.functions import ADD, MAXIMUM, MULTIPLY, SUBTRACT
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.shape.pad import Pad
from headrace.ops.sources import Constant


class HasOneUse(Protocol):
    def __call__(self, x: Tensor, /, *readers: Node) -> bool: ...


Rule: TypeAlias = Callable[[Node, HasOneUse], Tensor | None]

RULES: defaultdict[type[Op], list[Rule]] = defaultdict(list)

# The ops that a rule can leave without readers.
DISPOSABLE = (Function, Conv, DepthwiseConv, MatMul, TransposedMatMul, Pad, Pool)


def rewrites(*ops: type[Op]) -> Callable[[Rule], Rule]:
    """Registers a function that gives the replacement of a node's output, or None."""

    def register(rule: Rule) -> Rule:
        for op in ops:
            RULES[op].append(rule)
        return rule

    return register


@rewrites(Function)
def fuse_multiply_add(node: Node, has_one_use: HasOneUse) -> Tensor | None:
    """A batch norm's scale and offset take one instruction, behind the product that they follow.

    Moving them into the weights would save that one too. But the new weights could overflow or
    vanish, and regrouping the shifts would undo a rounding such as that of (y + c) - c.
    """
    shifted = _with_known(node, (ADD,), has_one_use)
    scaled = shifted and _with_known(shifted[0].producer, (MULTIPLY,), has_one_use)
    if not shifted or not scaled or scaled[0].dtype not in (FLOAT32, FLOAT64):
        return None
    source = scaled[0].producer
    while earlier := _with_known(source, (ADD, SUBTRACT), has_one_use):
        source = earlier[0].producer
    is_product = isinstance(source.op, Conv | DepthwiseConv | MatMul)
    return apply(MultiplyAdd(), *scaled, shifted[1]) if is_product else None


def _with_known(
    node: Node, ops: Container[Op], has_one_use: HasOneUse
) -> tuple[Tensor, Tensor] | None:
    """Splits the inputs of x op k, where only this node reads x, and k is known and fits it."""
    for x, known in (node.inputs, node.inputs[::-1]) if node.op in ops else ():
        fits = x.type.dims and x.type.dims == node.outputs[0].type.dims
        if fits and is_constant(known) and has_one_use(x, node):
            return x, known
    return None


@rewrites(Function)
def add_into_total(node: Node, has_one_use: HasOneUse) -> Tensor | None:
    """A loop's gradient by its weights goes straight into the total of the iterations so far."""
    for x, total in (node.inputs, node.inputs[::-1]) if node.op is ADD else ():
        product = x.producer
        is_bare = isinstance(product.op, TransposedMatMul) and len(product.inputs) == 2
        if is_bare and total is not x and total.type.dims == x.type.dims and has_one_use(x, node):
            return apply(product.op, *product.inputs, total)
    return None


@rewrites(Conv, DepthwiseConv)
def absorb_padding(node: Node, has_one_use: HasOneUse) -> Tensor | None:
    """Zeros around a convolution's input are its own padding."""
    op, pad = node.op, node.inputs[0].producer
    assert isinstance(op, Conv | DepthwiseConv)
    sliding = _with_zeros_of(pad, op.sliding) if op.accumulate is None else None
    return apply(replace(op, sliding=sliding), pad.inputs[0], node.inputs[1]) if sliding else None


@rewrites(Pool)
def skip_padding(node: Node, has_one_use: HasOneUse) -> Tensor | None:
    """Zeros around what a ReLU gave change no maximum, if each window also holds some of that."""
    op, pad = node.op, node.inputs[0].producer
    assert isinstance(op, Pool)
    sliding = _with_zeros_of(pad, op.sliding) if op.name == "max_pool" else None
    if sliding is None or sliding.padding == "same" or max(sliding.dilations) > 1:
        return None
    x = pad.inputs[0]
    is_rectified = x.producer.op is MAXIMUM and any(map(_is_zero, x.producer.inputs))
    axes = zip(sliding.padding, op.window, x.type.known_dims[1:-1], strict=True)
    if is_rectified and all(max(pair) < n and lower_bound(size) > 0 for pair, n, size in axes):
        return apply(replace(op, sliding=sliding), x)
    return None


def _with_zeros_of(pad: Node, sliding: WindowAttributes) -> WindowAttributes | None:
    """The sliding that pads as much more as a node does, if that puts zeros around images."""
    if pad.op != Pad("constant") or sliding.padding == "same":
        return None
    flat = pad.inputs[1].type.integers
    if not flat or any(flat[:2] + flat[-2:]) or not _is_zero(pad.inputs[2]):
        return None
    padding = tuple(
        (before + flat[2 * i + 2], after + flat[2 * i + 3])
        for i, (before, after) in enumerate(sliding.padding)
    )
    return replace(sliding, padding=padding)


def _is_zero(x: Tensor) -> bool:
    return isinstance(op := x.producer.op, Constant) and not op.value.any()
