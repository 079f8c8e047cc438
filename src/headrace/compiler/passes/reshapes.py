"""Joins reshapes, and moves them out from between a contraction and its epilogue.

Exporters flatten a batch of tokens for each dense layer, and restore it before the activation.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Node, Tensor
from headrace.ir.sizes import product
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.linalg.matmul import Contraction
from headrace.ops.operands import apply
from headrace.ops.shape.views import View

if TYPE_CHECKING:
    from headrace.compiler.passes.simplify import Simplifier

_MAX_EPILOGUE = 32  # nodes that are searched for the product


def reshaped_later(g: Simplifier, node: Node) -> tuple[Tensor] | None:
    """The node's result as one reshape of what lies behind its inputs', if that is of use."""
    if not isinstance(node.op, View | Elementwise):
        return None
    if any(x.ndim is None for x in (*node.inputs, *node.outputs)):
        return None
    inner = _behind(node.inputs[0]) if isinstance(node.op, View) else _beside_product(g, node)
    return None if inner is None else (reshape(inner, g.sizes(node.outputs[0].type.known_dims)),)


def _behind(x: Tensor) -> Tensor | None:
    is_view = isinstance(x.producer.op, View) and x.producer.inputs[0].ndim is not None
    return x.producer.inputs[0] if is_view else None


def _beside_product(g: Simplifier, node: Node) -> Tensor | None:
    dims = node.outputs[0].type.known_dims
    sources = (_behind(x) for x in node.inputs if x.type.dims == dims)
    source = next((x for x in sources if x is not None and _follows_product(x)), None)
    # An operand that has a product of its own would pull the reshape back.
    if source is None or any(_follows_product(x) for x in node.inputs if x.type.dims == dims):
        return None
    inner = source.type.known_dims
    shapes = []
    for own in (x.type.known_dims for x in node.inputs):
        by_channel = product(own[:-1]) == 1 and own[-1:] == dims[-1:] == inner[-1:]
        if own != dims and product(own) != 1 and not by_channel:
            return None
        shapes.append(inner if own == dims else inner[-1:] if by_channel else ())
    return apply(node.op, *map(reshape, node.inputs, map(g.sizes, shapes)))


def _follows_product(x: Tensor) -> bool:
    nodes = [x.producer]
    for node in nodes:
        if isinstance(node.op, Contraction):
            return True
        if isinstance(node.op, Elementwise) and len(nodes) < _MAX_EPILOGUE:
            whole = dict.fromkeys(y.producer for y in node.inputs if y.type.dims == x.type.dims)
            nodes += [other for other in whole if other not in nodes]
    return False
