"""Tells a graph's weights from its other constants, by their uses and their values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from headrace.edits.formulas import is_filter_bank, is_pattern, is_typed_in
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import kind_of
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.control.flow import Parameter
from headrace.ops.conv.convolution import Conv, ConvBackwardData, DepthwiseConv
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.foreign import Opaque
from headrace.ops.indexing.gather import Gather, GatherNd
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.random import RandomBits
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.family import Move
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.shape.views import Default, View, behind_views
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.variables import Variable

_PRODUCTS = (MatMul, Conv, DepthwiseConv, ConvBackwardData)
_LOOKUPS = (Gather, GatherNd)
_ARITHMETIC = ("add", "divide", "multiply", "subtract")
_LINEAR = ("add", "astype", "carry", "multiply", "negative", "split", "unstack")


def data_nodes(graph: Builder) -> set[Node]:
    """Those whose results can depend on the values that are fed or drawn."""
    data: set[Node] = set()
    for node in graph.ir.nodes:
        fed = isinstance(node.op, Placeholder | Default | Parameter | Opaque | RandomBits)
        derived = any(x.producer in data for x in node.inputs) and not isinstance(node.op, ShapeOf)
        if fed or derived or node.bodies:
            data.add(node)
    return data


def weights_and_fixtures(graph: Builder) -> tuple[list[Tensor], set[Tensor]]:
    """The constants and variables that training has made, and those that only act like them.

    Both are floats, other than scalars, that meet data in a product, a look-up, a sum or a join,
    perhaps after some steps. A mean is subtracted and a variance goes through a root, which is how
    statistics are neither.
    """
    uses = _Uses(graph)
    found = list(uses.classified())
    weights = {x for x, is_weight in found if is_weight}
    in_order = sorted(weights, key=lambda x: x.producer.position)
    return in_order, {x for x, _ in found} - weights


class _Uses:
    """Classifies constants by the ops that read them."""

    def __init__(self, graph: Builder) -> None:
        self._graph, self._data = graph, data_nodes(graph)
        self._statistics = _batch_statistics(graph, self._data)

    def classified(self) -> Iterator[tuple[Tensor, bool]]:
        """Each use of a source, and whether it is that of a weight."""
        nodes = [node for node in self._graph.ir.nodes if node in self._data]
        layers, banks = set[Node](), set[Node]()
        for node in (node for node in nodes if isinstance(node.op, _PRODUCTS + _LOOKUPS)):
            for _, x in self._met(node):
                is_fixed = self._is_fixed_kernel(node, x)
                (banks if is_fixed else layers).add(node)
                yield x, not is_fixed
        inner = set(reachable(layers, dependencies))
        widths: dict[Node, set[int | None]] = {}  # of the last layers before each node
        for node in nodes:
            if node in layers:
                widths[node] = {(node.outputs[0].shape or (None,))[-1]} - {None}
                continue
            widths[node] = set().union(*(widths.get(x, ()) for x in dependencies(node)))
            is_join = isinstance(node.op, Concat) and node in inner  # as of a class token
            if node in self._statistics or not (is_join or node.kind in _ARITHMETIC):
                continue
            follows = {behind_views(x).producer for x in node.inputs}
            for operand, x in self._met(node):
                if is_join or not follows.isdisjoint(banks - layers):
                    yield x, not _is_uniform(x) and not is_pattern(x.value)
                elif not layers:  # a model of scales and offsets alone
                    yield x, x.value.size < 8 or not is_pattern(x.value)
                else:
                    is_bias = node.kind == "add" and not follows.isdisjoint(layers)
                    yield x, _is_affine_weight(operand, x, widths[node], node in inner, is_bias)

    def _met(self, node: Node) -> Iterator[tuple[Tensor, Tensor]]:
        """The operands that are no data, each with the sources that it is linear in."""
        for operand in _linear_operands(node):
            if operand.producer in self._data and operand.producer not in self._statistics:
                continue
            for source in reachable([operand.producer], self._leading_to):
                if isinstance(source.op, Constant | Variable):
                    x = source.outputs[0]
                    if kind_of(x.dtype) == "f" and x.ndim:
                        yield operand, x

    def _leading_to(self, node: Node) -> Iterable[Node]:
        """A norm in training may scale its gain by the batch's own statistics."""
        sources = (x.producer for x in _linear_operands(node))
        return (x for x in sources if x not in self._data or x in self._statistics)

    def _is_fixed_kernel(self, node: Node, x: Tensor) -> bool:
        if isinstance(node.op, _LOOKUPS):
            return is_pattern(x.value)

        def views(node: Node) -> Iterable[Node]:
            return (r for r in node.outputs[0].readers if isinstance(r.op, View))

        sums = (r for y in reachable([node], views) for r in y.outputs[0].readers)
        biases = (b for r in sums if r.kind == "add" for _, b in self._met(r))
        if any(not _is_uniform(bias) for bias in biases):
            return False
        return is_filter_bank(x.value, slides=not isinstance(node.op, MatMul))


def _is_affine_weight(
    operand: Tensor, x: Tensor, widths: set[int | None], is_inner: bool, is_bias: bool
) -> bool:
    """Whether x, which scales or shifts data as a part of `operand`, is a weight.

    A vector as wide as the layer before it is one. Behind the last layer, other arrays decode its
    results: anchors vary by place, and may be tiled from a few scales.
    """
    is_plain = behind_views(operand) is x
    size = x.value.size if is_plain else operand.type.static_count
    is_vector = sum(n != 1 for n in operand.shape or x.shape or ()) <= 1
    if is_vector and size in widths:
        return True
    # A last norm may follow a join of layers, and so be wider than any.
    is_wider = is_vector and size == x.value.size and all(x.value.size > (n or 0) for n in widths)
    may_be = is_inner or is_wider or (is_bias and size in widths)
    return may_be and not is_pattern(x.value) and not (is_plain and is_typed_in(x.value))


def _batch_statistics(graph: Builder, data: set[Node]) -> set[Node]:
    """Reductions over the rows, and what is computed from them and from constants alone.

    A moving average is scaled and added like a bias, but only ever meets these.
    """
    found: set[Node] = set()
    for node in (node for node in graph.ir.nodes if node in data):
        if isinstance(node.op, Reduce):
            if 0 in (node.op.axes or ()):
                found.add(node)
        elif isinstance(node.op, Elementwise | View):
            sources = {x.producer for x in node.inputs} & data
            if sources and sources <= found:
                found.add(node)
    return found


def _linear_operands(node: Node) -> tuple[Tensor, ...]:
    """The inputs through which a weight stays one."""
    if node.kind in ("subtract", "divide"):
        return node.inputs[:1]
    passing = node.kind in _LINEAR
    return node.inputs if passing or isinstance(node.op, (Move, *_PRODUCTS)) else ()


def _is_uniform(x: Tensor) -> bool:
    return bool((x.value == x.value.flat[:1]).all())
