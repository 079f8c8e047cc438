"""The transaction around an in-place edit: it is checked as a whole, and undone if it fails."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from headrace.edits.expanding import expand_deferred
from headrace.edits.retyping import retype
from headrace.errors import GraphError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir import nodes
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.state.variables import Variable

_TABLES = ("inputs", "outputs", "losses", "named_sizes", "output_changes")
_NAME_TABLES = ("nodes", "values", "aliases")


@contextmanager
def editing(graph: Builder, *, keeps_types: bool = False) -> Iterator[None]:
    """The code inside changes nodes freely. `keeps_types` spares inferring them all again."""
    if graph.ir.block is not graph.ir.root:
        raise GraphError("A graph cannot be edited while a branch or a loop of it is being built.")
    before = _Snapshot(graph)
    try:
        with graph.ir.inside(graph.ir.root), graph.ir.names.under(""):
            yield
        _require_visible(graph)
        graph.ir.reorder()
        if not keeps_types:
            retype(graph.ir.nodes)
            expand_deferred(graph)
        for node in graph.ir.nodes:
            for tensor in node.baked:
                if not before.has_same_value(tensor):
                    raise baked_in(tensor, node)
    except BaseException:
        before.restore()
        raise
    graph.ir.edited()


def baked_in(tensor: Tensor, node: Node) -> GraphError:
    return GraphError(
        f"Cannot change '{tensor.name}': node {node.label} took its value as an attribute when "
        "the file was loaded. Build that node anew, and put it in place with hr.edit.replace."
    )


def _require_visible(graph: Builder) -> None:
    root = graph.ir.root
    for node in graph.ir.nodes:
        for x in node.inputs:
            if x.producer.block is not root:
                _require_within(node, node.block, x)
        for body in node.bodies:
            for x in body.results:
                _require_within(node, body, x)


def _require_within(node: Node, block: Block, x: Tensor) -> None:
    if x.producer.block not in block.outward():
        raise GraphError(
            f"'{x.name}' lies inside a branch or a loop, so node {node.label} cannot use "
            "it. Use a result of that branch or loop."
        )


class _Snapshot:
    """All that an edit may change. It holds references, and copies no weights."""

    def __init__(self, graph: Builder) -> None:
        self._graph = graph
        self._nodes = _Saved(graph.ir.nodes, nodes.Node.__slots__)
        tensors = [x for node in graph.ir.nodes for x in node.outputs]
        self._tensors = _Saved(tensors, ("name", "index", "type", "producer"))
        self._uses = {x: x.uses.copy() for x in tensors}
        bodies = [body for node in graph.ir.nodes for body in node.bodies]
        self._bodies = _Saved(bodies, nodes.Block.__slots__)
        self._states: dict[object, dict[str, Any]] = {
            graph.ir: _copied(graph.ir, _TABLES)
            | {"training": graph.ir.training, "metadata": graph.ir.metadata.remapped(lambda x: x)},
            graph.ir.names: _copied(graph.ir.names, _NAME_TABLES),
        }
        for op in (node.op for node in graph.ir.nodes if isinstance(node.op, Variable)):
            self._states[op.storage] = dict(vars(op.storage))

    def has_same_value(self, tensor: Tensor) -> bool:
        """For a tensor that constants and sizes decide, if the same holds for its operands."""
        node = tensor.producer
        if isinstance(node.op, ShapeOf):
            was, now = self._tensors.of(tensor)["type"].contents or (), tensor.type.contents or ()
            pairs = zip(was, now, strict=False)
            return len(was) == len(now) and all(a == b for a, b in pairs if isinstance(a, int))
        state = self._nodes.of(node)
        return bool(node.bodies) or (node.op is state["op"] and node.inputs == state["inputs"])

    def restore(self) -> None:
        self._graph.ir.nodes[:] = self._nodes.values
        for saved in (self._nodes, self._tensors, self._bodies):
            for owner in saved.values:
                _assign(owner, saved.of(owner))
        for x, uses in self._uses.items():
            x.uses = uses
        for owner, state in self._states.items():
            _assign(owner, state)


class _Saved:
    """The same attributes of many objects, as one tuple for each, which is quick to take."""

    def __init__(self, owners: Sequence[Any], attributes: tuple[str, ...]) -> None:
        self._attributes = attributes
        self.values = dict(zip(owners, map(operator.attrgetter(*attributes), owners), strict=True))

    def of(self, owner: object) -> dict[str, Any]:
        return dict(zip(self._attributes, self.values[owner], strict=True))


def _assign(owner: object, state: dict[str, Any]) -> None:
    for attribute, value in state.items():
        setattr(owner, attribute, value)


def _copied(owner: object, attributes: tuple[str, ...]) -> dict[str, Any]:
    return {attribute: copy.copy(getattr(owner, attribute)) for attribute in attributes}
