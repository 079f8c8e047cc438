"""Pairs the constants and variables of a model's file with those that a graph has in their place.

The graphs are walked side by side from their outputs. So names do not count, nor whether a weight
is a constant or a variable, nor what else the graph holds, such as losses and gradients.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from headrace.edits.attributes import attributes_of
from headrace.edits.equivalence import same_attribute
from headrace.errors import GraphError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import STRING, Array
from headrace.ir.names import quoted
from headrace.ops.control.flow import Cond, Loop, Parameter
from headrace.ops.deferred import Deferred
from headrace.ops.elementwise.family import Cast
from headrace.ops.foreign import Opaque
from headrace.ops.random import RandomBits
from headrace.ops.shape.views import EnsureShape, Identity
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.variables import Update, Variable

Pairs: TypeAlias = dict[Tensor, list[Tensor]]  # from the file's to the graph's
_Pair: TypeAlias = tuple[Tensor, Tensor]


class Misfit(GraphError):
    """The graph is not the file's model. The message is a clause that says where."""


def holds_value(x: Tensor) -> bool:
    return isinstance(x.producer.op, Constant | Variable)


def is_unset(x: Tensor) -> bool:
    return isinstance(op := x.producer.op, Variable) and op.storage.unset is not None


def is_same(a: Array, b: Array) -> bool:
    """Bit for bit, so that a NaN is itself."""
    if a is b or (a.dtype, a.shape) != (b.dtype, b.shape):
        return a is b
    if a.dtype == STRING or a.dtype.kind == "c":
        return np.array_equal(a, b, equal_nan=a.dtype != STRING)
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def paired(source: Builder, graph: Builder, weights: Collection[Tensor]) -> Pairs:
    """`weights` are the tensors of `source` that have a place in its file."""
    walk = _Walk(source, graph, weights)
    terms = {name: y for y, name in graph.ir.metadata.added_losses.items()}
    added = [
        (x, terms[name]) for x, name in source.ir.metadata.added_losses.items() if name in terms
    ]
    walk.run([*paired_outputs(source, graph), *added])
    if walk.problems:
        raise Misfit(min(walk.problems)[1])
    reached = {y for _, y in walk.seen}
    for key, y in graph.outputs.items():
        if _behind_checks(y) not in reached:
            raise Misfit(f"the file does not compute the output '{key}'")
    taken = {y for partners in walk.pairs.values() for y in partners}
    for x in (x for x in weights if x not in walk.pairs):  # no output needs them
        own = graph.ir.names.values.get(x.name)
        if own is not None and own not in taken and holds_value(own):
            require_same_type(x, own)
            walk.pairs[x].append(own)
        elif x.producer.origin in walk.supplied:
            raise Misfit(f"the graph lacks the weight '{x.name}'")
    return dict(walk.pairs)


def paired_outputs(source: Builder, graph: Builder) -> Iterator[_Pair]:
    for key, x in source.outputs.items():
        y = _by_key(key, source.outputs, graph.outputs)
        if y is None and (y := graph.ir.lookup(x.name)) is None:
            raise Misfit(f"the graph lacks the output '{key}', and has {quoted(graph.outputs)}")
        yield x, y


def paired_inputs(source: Builder, graph: Builder) -> dict[Tensor, Tensor]:
    """A graph may have more inputs than its file, such as labels."""
    pairs = ((x, _by_key(key, source.inputs, graph.inputs)) for key, x in source.inputs.items())
    return {x: y for x, y in pairs if y is not None}


def require_same_type(x: Tensor, y: Tensor) -> None:
    if (x.dtype, x.shape) != (y.dtype, y.shape):
        raise Misfit(f"'{y.name}' is {y.type}, where the file has {x.type} ('{x.name}')")


def _by_key(key: str, theirs: Mapping[str, Tensor], ours: Mapping[str, Tensor]) -> Tensor | None:
    """The tensor with that key, or else the one that was renamed in its position."""
    if key in ours:
        return ours[key]
    other = dict(zip(theirs, ours, strict=False)).get(key)
    return None if other is None or other in theirs else ours[other]


def _behind_checks(x: Tensor) -> Tensor:
    while type(op := x.producer.op) in (Identity, EnsureShape) or (
        isinstance(op, Cast) and x.dtype == x.producer.inputs[0].dtype
    ):
        x = x.producer.inputs[0]
    return x


class _Walk:
    """In each pair, x is the file's tensor and y the graph's."""

    def __init__(self, source: Builder, graph: Builder, weights: Collection[Tensor]) -> None:
        self._source, self._weights = source, weights
        self._inputs = paired_inputs(source, graph)
        self._origins = {node.origin for node in source.ir.nodes} - {None}
        self.seen: set[_Pair] = set()
        self.pairs: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        self.problems: list[tuple[int, str]] = []  # after the positions of their nodes
        self.supplied: set[str | None] = set()  # the origins of opaque nodes that the graph runs

    def run(self, pending: list[_Pair]) -> None:
        while pending:
            x, y = map(_behind_checks, pending.pop())
            if (x, y) not in self.seen:
                self.seen.add((x, y))
                try:
                    pending += self._operands(x, y)
                except Misfit as problem:
                    self.problems.append((x.producer.position, str(problem)))

    def _operands(self, x: Tensor, y: Tensor) -> Sequence[_Pair]:
        """The pairs that must fit if these two are to."""
        a, b = x.producer, y.producer
        if holds_value(x) and holds_value(y):
            require_same_type(x, y)
            self.pairs[x].append(y)
            return []
        if isinstance(a.op, Opaque | Deferred) and not _is_same_foreign(a, b):
            return self._supplied(a, y)
        if type(a.op) is not type(b.op) or a.kind != b.kind:
            if a.label == b.label:
                raise Misfit(f"the node {b.label} computes {b.kind} where the file's has {a.kind}")
            raise Misfit(f"the graph has the node {b.label}, where the file has {a.label}")
        if isinstance(a.op, Placeholder):
            if x.dtype != y.dtype or self._inputs.get(x, y) is not y:
                raise Misfit(f"the graph reads {y!r}, where the file reads {x!r}")
            return []
        if isinstance(a.op, Loop | Parameter):
            return list(zip(_state(x), _state(y), strict=True))
        if isinstance(a.op, Cond) and len(a.bodies) == len(b.bodies):
            return list(zip(_results(x), _results(y), strict=True))
        if (x.index, len(a.inputs), len(a.bodies)) != (y.index, len(b.inputs), len(b.bodies)):
            raise Misfit(f"the node {b.label} is connected otherwise than {a.label} of the file")
        if not isinstance(a.op, Opaque | Deferred | RandomBits | Update):
            theirs = attributes_of(a.op)
            for name, value in attributes_of(b.op).items():
                if not same_attribute(value, theirs[name]):
                    raise Misfit(f"the node {b.label} differs from {a.label} in its {name}")
        return list(zip(a.inputs, b.inputs, strict=True))

    def _supplied(self, foreign: Node, y: Tensor) -> list[_Pair]:
        """What the graph computes in place of a node that only `custom=` or an edit could convert.

        Nothing tells how that should look, so it reaches back to the tensors that the file names.
        """
        pairs, inner, pending = [], set[Node](), [y]
        while pending:
            node = (y := pending.pop()).producer
            x = self._source.ir.names.values.get(y.name)
            if x not in self._weights and _is_weight(node):
                x = self._only_weight_like(y, foreign.origin)
            is_outer = node.origin != foreign.origin and node.origin in self._origins
            if x is not None and (is_outer or x in self._weights or x in self._inputs):
                pairs.append((x, y))
            elif is_outer or isinstance(node.op, Placeholder) or _is_weight(node):
                raise Misfit(f"the file has no place for '{y.name}' in {foreign.label}")
            elif node not in inner:
                inner.add(node)
                pending += [*node.inputs, *(z for body in node.bodies for z in body.results)]
        added = [node for node in inner if node.origin is None and node.inputs]
        if not inner or (added and any(node.origin == foreign.origin for node in inner)):
            found = added[0] if added else y.producer
            raise Misfit(
                f"the graph has the node {found.label}, where the file has {foreign.label}"
            )
        self.supplied.add(foreign.origin)
        return pairs

    def _only_weight_like(self, y: Tensor, origin: str | None) -> Tensor | None:
        """An opaque layer's weights may have only numbers, where the graph's have names."""
        own = (x for x in self._weights if x.producer.origin == origin)
        alike = [x for x in own if (x.dtype, x.shape) == (y.dtype, y.shape)]
        return alike[0] if len(alike) == 1 else None


def _is_weight(node: Node) -> bool:
    return isinstance(node.op, Variable) and node.op.storage.settings.get("role") != "state"


def _is_same_foreign(a: Node, b: Node) -> bool:
    kinds = [(type(node.op), getattr(node.op, "foreign_op", None)) for node in (a, b)]
    return kinds[0] == kinds[1]


def _results(x: Tensor) -> list[Tensor]:
    """What decides a result of a branch. Edits and gradients change how many there are."""
    return [*x.producer.inputs, *(body.results[x.index] for body in x.producer.bodies)]


def _state(x: Tensor) -> list[Tensor]:
    """The same for a part of a loop's state, after the loop or within it."""
    node = x.producer
    loop = node if node.bodies else node.block.owner
    assert loop is not None
    (body,) = loop.bodies
    index = x.index if node.bodies else body.parameters.index(x)
    return [loop.inputs[index], body.results[0], body.results[index + 1]]
