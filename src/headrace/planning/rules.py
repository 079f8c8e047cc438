"""Rewrites that move work into a convolution or a matrix product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeAlias

import numpy as np

from headrace.graph.op import Op
from headrace.graph.sizes import lower_bound
from headrace.ops.elementwise import Function
from headrace.ops.functions import ADD, DIVIDE, MAXIMUM, MULTIPLY, SUBTRACT
from headrace.ops.layout import Pad
from headrace.ops.operands import apply
from headrace.ops.products import MatMul
from headrace.ops.sources import Constant
from headrace.ops.tensor import Node, Tensor
from headrace.ops.views import reshape
from headrace.ops.windows import Conv, DepthwiseConv, Pool, Sliding
from headrace.planning.plan_ops import TransposedMatMul
from headrace.planning.simplify import is_known


class IsPrivate(Protocol):
    def __call__(self, x: Tensor, /, *readers: Node) -> bool: ...


Rule: TypeAlias = Callable[[Node, IsPrivate], Tensor | None]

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


def _is_weighted(x: Tensor) -> bool:
    """Whether x is a product of floats with known weights."""
    node = x.producer
    is_product = isinstance(node.op, Conv | DepthwiseConv | MatMul) and x.dtype.kind == "f"
    return is_product and x.dtype.itemsize >= 4 and is_known(node.inputs[1])


def _by_channel(node: Node, is_private: IsPrivate) -> tuple[Tensor, Tensor] | None:
    """Splits the inputs of x op k, where only this node reads x, and k is known by channel."""
    orders = [node.inputs, node.inputs[::-1]] if node.op in (ADD, MULTIPLY) else [node.inputs]
    for x, known in (order for order in orders if len(order) == 2):
        if is_known(known) and x.type.dims and x.type.dims == node.outputs[0].type.dims:
            along_last = all(size == 1 for size in known.type.known_dims[:-1])
            if along_last and is_private(x, node):
                return x, known
    return None


def _product_and_bias(x: Tensor, is_private: IsPrivate) -> tuple[Tensor, Tensor] | None:
    parts = _by_channel(x.producer, is_private) if x.producer.op is ADD else None
    return parts if parts and _is_weighted(parts[0]) else None


@rewrites(Function)
def fold_scale(node: Node, is_private: IsPrivate) -> Tensor | None:
    """(conv(x, w) + b) * s is conv(x, w * s) + b * s. With `fold_shift`, this folds batch norm."""
    parts = _by_channel(node, is_private) if node.op in (MULTIPLY, DIVIDE) else None
    if parts is None:
        return None
    product, bias = _product_and_bias(parts[0], is_private) or (parts[0], None)
    constant = parts[1].producer.op
    if not _is_weighted(product) or not _is_tame(constant, node.op):
        return None
    x, weights = product.producer.inputs
    column = [-1, 1] if isinstance(product.producer.op, DepthwiseConv) else [-1]
    scale = reshape(parts[1], [-1])
    result = apply(product.producer.op, x, apply(node.op, weights, reshape(scale, column)))
    return result if bias is None else result + apply(node.op, bias, scale)


def _is_tame(scale: Op, op: Op) -> bool:
    """An infinite factor would turn a sum of infinities of both signs into NaN."""
    if not isinstance(scale, Constant):
        return op is MULTIPLY  # a variable may come to hold a zero
    return bool(np.isfinite(scale.value).all() and (op is MULTIPLY or scale.value.all()))


@rewrites(Function)
def fold_shift(node: Node, is_private: IsPrivate) -> Tensor | None:
    """(conv(x, w) + a) + b is conv(x, w) + (a + b), and subtracting is adding."""
    parts = _by_channel(node, is_private) if node.op in (ADD, SUBTRACT) else None
    if parts is None:
        return None
    x, shift = parts
    if biased := _product_and_bias(x, is_private):
        return biased[0] + apply(node.op, biased[1], shift)
    return x + -shift if node.op is SUBTRACT and _is_weighted(x) else None


@rewrites(Function)
def add_into_total(node: Node, is_private: IsPrivate) -> Tensor | None:
    """A loop's gradient by its weights goes straight into the total of the iterations so far."""
    for x, total in (node.inputs, node.inputs[::-1]) if node.op is ADD else ():
        product = x.producer
        is_bare = isinstance(product.op, TransposedMatMul) and len(product.inputs) == 2
        if is_bare and total is not x and total.type.dims == x.type.dims and is_private(x, node):
            return apply(product.op, *product.inputs, total)
    return None


@rewrites(Conv, DepthwiseConv)
def absorb_padding(node: Node, is_private: IsPrivate) -> Tensor | None:
    """Zeros around a convolution's input are its own padding."""
    op, pad = node.op, node.inputs[0].producer
    assert isinstance(op, Conv | DepthwiseConv)
    sliding = _with_zeros_of(pad, op.sliding)
    return apply(replace(op, sliding=sliding), pad.inputs[0], node.inputs[1]) if sliding else None


@rewrites(Pool)
def skip_padding(node: Node, is_private: IsPrivate) -> Tensor | None:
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


def _with_zeros_of(pad: Node, sliding: Sliding) -> Sliding | None:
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
