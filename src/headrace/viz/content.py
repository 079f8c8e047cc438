"""A graph as the plain data that the page's scripts read."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace.analysis.constants import quantization_of
from headrace.errors import printable
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import Array, name_of
from headrace.ir.types import Dims, format_dims
from headrace.ops.control.flow import Cond, Loop, Parameter
from headrace.ops.conv.convolution import ConvBackward
from headrace.ops.conv.pooling import Pool, PoolBackward
from headrace.ops.deferred import Deferred
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.foreign import Opaque
from headrace.ops.indexing.slice import FAR
from headrace.ops.linalg.matmul import Contraction
from headrace.ops.reduce.reduction import ArgExtreme, Reduce
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.views import Identity
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.variables import Variable
from headrace.summary import Summary, holds_parameters
from headrace.viz.folding import Edge, Folding, Item, origin_of, shown_name
from headrace.viz.measurements import MOST_VALUES, Measurements, Seen

PRODUCTS = (Contraction, ConvBackward)
_FAMILIES = {
    "unsupported": (Opaque,),
    "control": (Cond, Loop, Parameter),
    "product": PRODUCTS,
    "reduction": (Reduce, ArgExtreme, Softmax, Pool, PoolBackward),
    "elementwise": (Elementwise,),
    "weight": (Constant, Variable),
    "input": (Placeholder,),
}
_IMPLIED = ("name", "results")
_BINS = 40
_LONGEST_TEXT = 400


class Content:
    """Builds a page's data.

    Weights, and nodes that only hand them on, are shown by their readers.
    """

    def __init__(self, graph: Builder, run: Measurements | None) -> None:
        self._graph, self._run = graph, run
        self._nodes = {node: place for place, node in enumerate(graph.nodes)}
        self._tensors = {x: place for place, x in enumerate(graph.tensors)}
        self._inputs = {x.producer: name for name, x in graph.inputs.items()}
        self._weights = self._attached()

    def to_dict(self, title: str, summary: Summary, start: Tensor | None) -> Any:
        drawn = [node for node in self._nodes if node not in self._weights]
        edges = [x for node in drawn for x in _edges_to(node) if x.source not in self._weights]
        outside = {x for x in self._inputs if not x.block.owner}
        content = {
            "title": title,
            "format": summary.format,
            "start": None if start is None else self._tensors[start],
            "options": [
                [layer, [[key, _text(text)] for key, text in options.items()]]
                for layer, options in self._graph.ir.provenance.options.items()
            ],
            "ops": list(summary.ops.items()),
            "unsupported": list(summary.unsupported.items()),
            "inputs": [[name, self._tensors[x]] for name, x in self._graph.inputs.items()],
            "outputs": [[name, self._tensors[x]] for name, x in self._graph.outputs.items()],
            "nodes": list(map(self._node, self._nodes)),
            "tensors": list(map(self._tensor, self._tensors)),
            "edges": [
                [self._nodes[a], self._nodes[b], None if x is None else self._tensors[x]]
                for a, b, x in edges
            ],
            "root": self._item(Folding(drawn, edges, outside).root),
        }
        return _plain(content | self._measured())

    def _measured(self) -> dict[str, Any]:
        if not (run := self._run):
            return {"steps": [], "faults": []}
        nodes = {node.name: place for node, place in self._nodes.items()}
        tensors = {x.name: place for x, place in self._tensors.items()}
        steps = [
            [ms, ops, [nodes[name] for name in members], [nodes[name] for name in charged]]
            for ms, ops, members, charged in run.steps
        ]
        faults = [tensors[name] for name in dict.fromkeys(run.faults) if name in tensors]
        return {"backend": run.backend, "steps": steps, "faults": faults}

    def _attached(self) -> dict[Node, Node]:
        """Each node without a box, with the weight that it gives."""
        results = {x.producer for x in self._graph.outputs.values()} | self._inputs.keys()
        read = {edge.source for node in self._nodes for edge in _edges_to(node)}
        weights: dict[Node, Node] = {}
        for node in self._nodes:
            if node in results or not (node in read or isinstance(node.op, Constant)):
                continue
            if isinstance(node.op, Constant | Variable):
                weights[node] = node
            elif type(node.op) is Identity and node.inputs[0].producer in weights:
                weights[node] = weights[node.inputs[0].producer]
        return weights

    def _item(self, item: Item) -> dict[str, Any]:
        entry: dict[str, Any] = {"label": item.label}
        if item.origin:
            entry |= {"op": item.origin.op, "fileName": item.origin.name}
        if item.node:
            return entry | {"node": self._nodes[item.node]}
        children = list(map(self._item, item.children))
        return entry | {"name": item.name, "kind": item.kind, "children": children}

    def _node(self, node: Node) -> dict[str, Any]:
        origin, weight = origin_of(node), self._weights.get(node)
        entry: dict[str, Any] = {
            "name": shown_name(node),
            "op": node.op.foreign_op if isinstance(node.op, Opaque | Deferred) else node.kind,
            "family": "input" if node in self._inputs else _family(node),
            "origin": origin and list(origin),
            "attributes": [[name, _text(value)] for name, value in _attributes(node.op)],
            "inputs": [self._tensors[x] for x in _operands(node)],
            "outputs": [self._tensors[x] for x in node.outputs],
            "weight": None if weight is None else self._tensors[weight.outputs[0]],
            "parameters": node.outputs[0].type.static_count if holds_parameters(node) else None,
        }
        if run := self._run:
            entry["calls"], entry["numpy"] = run.calls.get(node.name), run.numpy_ms.get(node.name)
        return entry

    def _tensor(self, x: Tensor) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": x.name, "type": str(x.type)}
        entry["sizes"] = None if x.type.dims is None else _sizes(x.type.dims)
        if scaling := quantization_of(x):
            entry["scale"], entry["zero"] = map(_span, scaling)
        held = _held(x.producer)
        seen = self._run and self._run.tensors.get(x.name) if held is None else Seen.of(held)
        if not seen:
            return entry
        shapes, statistics = list(seen.shapes), seen.statistics
        if len(shapes) == 1:
            entry["sizes"] = _sizes(shapes[0])
        if shapes != [x.shape]:
            entry["ran"] = ", ".join(map(format_dims, shapes[:3])) + ", …" * (len(shapes) > 3)
        if seen.first is not None:
            entry["value"] = _text(seen.first)
        if statistics.count:
            names = ("count", "nans", "infinities", "zeros", "low", "high", "mean", "deviation")
            entry["statistics"] = {name: getattr(statistics, name) for name in names}
        if held is not None and seen.first is None and statistics.low < statistics.high:
            entry["histogram"] = statistics.histogram(held, _BINS)
        return entry


def _operands(node: Node) -> list[Tensor]:
    """All that the node's value follows from. A loop's next state is not drawn, being a cycle."""
    if isinstance(node.op, Parameter) and (loop := node.block.owner):
        index = node.block.parameters.index(node.outputs[0])
        return [loop.inputs[index], node.block.results[index + 1]]
    own = () if isinstance(node.op, Loop) else node.inputs
    baked = (x for x in node.baked if not x.producer.removed and x not in own)
    return [*own, *(x for body in node.bodies for x in body.results), *baked]


def _edges_to(node: Node) -> Iterator[Edge]:
    operands = _operands(node)[: 1 if isinstance(node.op, Parameter) else None]
    yield from (Edge(x.producer, node, x) for x in dict.fromkeys(operands))
    yield from (Edge(control, node, None) for control in node.control_inputs)


def _sizes(dims: Dims) -> str:
    """Short enough to stand beside a wire."""
    texts = map(str, dims)
    short = (text if text.isdecimal() or len(text) <= 6 else f"{text[:5]}…" for text in texts)
    return "\N{MULTIPLICATION SIGN}".join(short)


def _family(node: Node) -> str:
    """Arithmetic on sizes is as plain as a reshape."""
    if node.inputs and not node.bodies and any(x.type.contents for x in node.outputs):
        return "plain"
    return next((name for name, ops in _FAMILIES.items() if isinstance(node.op, ops)), "plain")


def _held(node: Node) -> Array | None:
    if isinstance(node.op, Variable):
        return None if node.op.storage.unset else node.op.storage.value
    return node.op.value if isinstance(node.op, Constant) else None


def _attributes(op: Any) -> Iterator[tuple[str, Any]]:
    """Those that say more than the node's op and types do."""
    if isinstance(op, Variable):
        yield from {"trainable": op.storage.trainable, **op.storage.settings}.items()
    elif isinstance(op, Opaque):
        yield "unsupported", op.reason or "this op is not supported"
        yield from () if op.is_consequence else op.attributes.items()
    elif dataclasses.is_dataclass(op) and not isinstance(op, Constant | Placeholder | Parameter):
        for attribute in dataclasses.fields(op):
            value = getattr(op, attribute.name)
            if dataclasses.is_dataclass(value):
                yield from _attributes(value)
            elif attribute.repr and attribute.name not in _IMPLIED and not callable(value):
                yield from [(attribute.name, value)] * (value is not None)


def _span(values: Array) -> str:
    """One number, or the range of those of the channels."""
    ends = (values.min(), values.max()) if values.size else ()
    return " to ".join(dict.fromkeys(_text(end.item()) for end in ends))


def _text(value: Any) -> str:
    if isinstance(value, np.dtype):
        return name_of(value)
    if isinstance(value, np.ndarray):
        if value.size > MOST_VALUES:
            return name_of(value.dtype) + format_dims(value.shape)
        return _text(value.tolist())
    if isinstance(value, list | tuple):
        text = f"[{', '.join(map(_text, value[:_LONGEST_TEXT]))}]"
    elif isinstance(value, int) and abs(value) == FAR:
        text = "open"  # the end of a slice
    elif isinstance(value, bytes):
        text = f'"{value[:_LONGEST_TEXT].decode(errors="backslashreplace")}"'
    else:
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _plain(item: Any) -> Any:
    """Without empty members, characters that reorder text, and numbers that JSON lacks."""
    if isinstance(item, Mapping):
        pairs = ((key, _plain(value)) for key, value in item.items())
        return {key: value for key, value in pairs if value is not None}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if isinstance(item, float):
        return float(f"{item:.6g}") if math.isfinite(item) else None
    return printable(item) if isinstance(item, str) else item
