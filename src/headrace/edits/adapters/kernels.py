"""Finds the products of data with a kernel, and the constant or variable that holds it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from headrace.edits.weights import data_nodes
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import Array
from headrace.ir.traversal import reachable
from headrace.ops.conv.convolution import Conv
from headrace.ops.elementwise.family import Cast
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.quantization import Dequantize
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.shape.views import Default, View
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Variable

_STEPS = (View, Transpose, SwapLast, Cast, Dequantize)


class Kernel(NamedTuple):
    """The weights of a product. `steps` lead back from that to the `source`, and keep them all."""

    product: Node
    source: Tensor
    steps: tuple[Node, ...]
    shape: tuple[int, ...]  # as the product takes it, with the outputs last

    @property
    def is_widened(self) -> bool:
        """Whether it is stored in fewer bits than those of the floats that the product takes."""
        x = self.source
        is_narrow = x.dtype.itemsize < self.product.outputs[0].dtype.itemsize
        return is_narrow and (x.dtype.kind in "iu" or isinstance(x.producer.op, Constant))

    @property
    def layout(self) -> Hashable:
        """It is equal for products that read one source in the same way."""
        turns = (x.op for x in self.steps if isinstance(x.op, Transpose | SwapLast))
        return self.source, self.shape, *turns

    def names(self) -> Iterator[str]:
        """An export may call a kernel `MatMul_37`, and name its layer only in the product."""
        for node in (self.source.producer, *self.steps, self.product):
            yield from (node.name, node.outputs[0].name)
        if self.product.origin and "'" in self.product.origin:
            yield self.product.origin.split("'")[1]

    def readers(self) -> list[Node]:
        """All nodes that compute with the values of its source."""

        def onward(node: Node) -> list[Node]:
            passes = node is self.source.producer or isinstance(node.op, _STEPS)
            return list(node.outputs[0].readers) if passes else []

        found = reachable([self.source.producer], onward)
        return [x for x in found if x.inputs and not isinstance(x.op, (*_STEPS, ShapeOf))]

    def as_stored(self, values: Array) -> Array:
        """An array of the kernel's shape, in the layout of the source."""
        for step in self.steps:
            if isinstance(step.op, Transpose):
                values = values.transpose(np.argsort(np.mod(step.op.order, values.ndim)))
            elif isinstance(step.op, SwapLast):
                values = values.swapaxes(-1, -2)
            else:
                values = values.reshape([n or 0 for n in step.inputs[0].shape or ()])
        return values


def kernels_in(graph: Builder) -> list[Kernel]:
    data = data_nodes(graph)
    found = (kernel_of(node) for node in graph.ir.nodes if node in data)
    return [x for x in found if x is not None]


def kernel_of(node: Node) -> Kernel | None:
    """Of a dense layer, or of a convolution without groups."""
    if not isinstance(op := node.op, MatMul | Conv | MatMulNBits):
        return None
    x, steps = node.inputs[1], []
    shape = tuple(n or 0 for n in x.shape or ())
    while isinstance(x.producer.op, _STEPS) and not isinstance(x.producer.op, Default):
        steps.append(x.producer)
        x = x.producer.inputs[0]
    if not isinstance(x.producer.op, Constant | Variable):
        return None
    if any(y.inputs[0].type.static_count != x.type.static_count for y in steps) or not all(shape):
        return None
    if isinstance(op, MatMulNBits):
        return None if op.backward else Kernel(node, x, tuple(steps), (op.depth, shape[0]))
    if isinstance(op, Conv):
        fits = bool(shape) and (node.inputs[0].shape or (None,))[-1] == shape[-2]
    else:
        fits = len(shape) == 2
    return Kernel(node, x, tuple(steps), shape) if fits else None
