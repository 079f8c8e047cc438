"""Finds the layers that can be quantised, and the tensors between them that can stay in bytes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.edits.weights import data_nodes, weights_and_fixtures
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, Array
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.elementwise.functions import ADD, DIVIDE, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.slice import Slice
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.transpose import Transpose
from headrace.ops.shape.views import Identity, View

_LEAST_TABLE = 0.02  # of all weights


class Layer:
    """A product with weights, and the scales, offsets and transposes that only follow it.

    Or a look-up in a table of weights. `sources` are the constants that the weights come from.
    """

    def __init__(self, node: Node, sources: list[Tensor]) -> None:
        self.op, self.block, self.sources = node.op, node.block, sources
        self.is_table = isinstance(node.op, Gather)
        self.input, self.held = node.inputs[1::-1] if self.is_table else node.inputs
        self.steps = list(node.outputs)  # the results of those nodes, in their order
        self.end = self.steps[0]  # the last step, or the last of the clips that only follow that
        self.factor: Array = np.ones(())  # by output channel
        self.bias: Array = np.zeros(())
        self.order: tuple[int, ...] | None = None  # of the last step's axes, among the first's

    @property
    def name(self) -> str:
        """That of the file's node, which ends in the last step that was made for it."""
        origin = self.steps[0].producer.origin
        return [x for x in self.steps if x.producer.origin == origin][-1].name

    def weights(self) -> Array:
        """With the scales folded in. A depthwise filter has one axis for its output channels."""
        values = constant_value(self.held)
        assert values is not None
        if isinstance(self.op, DepthwiseConv):
            values = values.reshape(*values.shape[:-2], -1)
        return values * self.factor.astype(FLOAT32) if (self.factor != 1).any() else values


class Layers:
    """A search of one graph, whose weights must be constants."""

    def __init__(self, graph: Builder) -> None:
        self._graph, self._data = graph, data_nodes(graph)
        self._results = {x for node in graph.ir.nodes for body in node.bodies for x in body.results}
        self._results.update(graph.outputs.values(), graph.ir.losses.values())

    def found(self) -> list[Layer]:
        """Without the small tables, such as that of token types, which cost more than they save."""
        sizes = {x: sum(y.type.static_count or 0 for y in x.sources) for x in self._candidates()}
        least = _LEAST_TABLE * sum(sizes.values())
        return [x for x, size in sizes.items() if size >= least or not x.is_table]

    def _candidates(self) -> Iterator[Layer]:
        """Fixed filter banks and tables of positions are no layers: they need their precision."""
        weights = set(weights_and_fixtures(self._graph)[0])
        for node in self._graph.ir.nodes:
            op = node.op
            is_table = isinstance(op, Gather) and op.axis == 0 and not op.batch_dims
            if not (is_table or isinstance(op, MatMul | Conv | DepthwiseConv)):
                continue
            x, held = node.inputs[1::-1] if is_table else node.inputs[:2]
            is_matrix = held.ndim == 2 or isinstance(op, Conv | DepthwiseConv)
            if held.dtype != FLOAT32 or not is_matrix or held.producer in self._data:
                continue
            values = constant_value(held)
            if values is None or not values.size or not np.isfinite(values).all():
                continue
            behind = (
                y for other in reachable([held.producer], dependencies) for y in other.outputs
            )
            sources = [y for y in behind if y in weights]
            if sources and (is_table or x.producer in self._data):
                layer = Layer(node, sources)
                while not is_table and (step := self._sole_reader(layer.steps[-1])):
                    if not _absorbed(layer, step):
                        break
                    layer.steps += step.outputs
                layer.end = self._clipped(layer.steps[-1])
                yield layer

    def _clipped(self, x: Tensor) -> Tensor:
        """x after the ReLUs and clips that only follow it. Saturation can do their work."""
        last = x
        while node := self._sole_reader(x):
            if node.op in (MAXIMUM, MINIMUM):
                bound = constant_value(node.inputs[node.inputs[0] is x])
                if (
                    bound is None
                    or bound.ndim
                    or not (bound <= 0 if node.op is MAXIMUM else bound >= 0)
                ):
                    break
                last = node.outputs[0]
            elif type(node.op) is not Identity:
                break
            (x,) = node.outputs
        return last

    def in_bytes(self, layers: list[Layer]) -> list[Tensor]:
        """The results of these layers, and of sums and joins of such, that another of them reads.

        Others stay floats, so that a softmax, a norm or a smooth activation gets all their digits.
        """
        wanted = {layer.input for layer in layers}
        joins = []
        for node in reversed(self._graph.ir.nodes):
            if keeps_levels(node) and node.outputs[0] in wanted:
                wanted.add(node.inputs[0])
            elif (node.op is ADD or type(node.op) is Concat) and not node.block.parent:
                end = self._clipped(node.outputs[0])
                if end in wanted and all(x.producer in self._data for x in node.inputs):
                    wanted.update(node.inputs)
                    joins.append(node)
        stored = {layer.end: None for layer in layers if layer.end in wanted}
        for node in reversed(joins):
            if any(source_of(x, stored) in stored for x in node.inputs):
                stored[self._clipped(node.outputs[0])] = None
        return list(stored)

    def _sole_reader(self, x: Tensor) -> Node | None:
        if x in self._results or len(x.readers) != 1:
            return None
        (node,) = x.readers
        is_plain = node.block is x.producer.block and not node.control_inputs
        return node if is_plain and node.inputs.count(x) == 1 else None


def keeps_levels(node: Node) -> bool:
    """Whether all that it gives are zeros or elements of its first input."""
    if isinstance(node.op, Pad):
        fill = constant_value(node.inputs[2])
        return fill is not None and not fill.any()
    is_maximum = isinstance(node.op, Pool) and node.kind == "max_pool"
    return is_maximum or isinstance(node.op, View | Transpose | Slice)


def source_of(x: Tensor, stored: dict[Tensor, None]) -> Tensor:
    """The tensor in bytes whose levels x has, or else x."""
    y = x
    while y not in stored and keeps_levels(y.producer):
        y = y.producer.inputs[0]
    return y if y in stored else x


def _absorbed(layer: Layer, node: Node) -> bool:
    """Makes the node a part of the layer, if it is a transpose, or affine in each channel."""
    op, x = node.op, layer.steps[-1]
    if isinstance(op, Transpose):
        layer.order = tuple((layer.order or range(len(op.order)))[axis] for axis in op.order)
        return True
    if op not in (ADD, SUBTRACT, MULTIPLY, DIVIDE):
        return type(op) is Identity
    is_first = node.inputs[0] is x
    values = constant_value(node.inputs[is_first])
    if values is None or not (is_first or op in (ADD, MULTIPLY)) or not np.isfinite(values).all():
        return False
    axis = layer.order.index(len(layer.order) - 1) - len(layer.order) if layer.order else -1
    channels = (layer.steps[0].shape or layer.held.shape or (None,))[-1]
    is_by_channel = values.ndim >= -axis and values.size == values.shape[axis] == channels
    if values.ndim > (x.ndim or 2) or not (values.size == 1 or is_by_channel):
        return False
    values = values.ravel().astype(float)
    if op is DIVIDE and not values.all():
        return False
    assert isinstance(op, type(ADD))
    layer.bias = op.kernel(layer.bias, values)
    if op in (MULTIPLY, DIVIDE):
        layer.factor = op.kernel(layer.factor, values)
    return True
