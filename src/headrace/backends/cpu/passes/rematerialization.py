"""Rematerialization: a cheap value that a much later loop needs is computed again there.

A backward pass reads several forms of each activation, such as x, x / sqrt(2) and its erf. Where
they all follow from one that is kept anyway, a few instructions cost less than the trip to memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from headrace.compiler.passes.attention import has_formula
from headrace.compiler.passes.simplify import Simplifier
from headrace.compiler.plan_ops import TransposedMatMul
from headrace.functional.tensor import Node, Tensor
from headrace.ir.sizes import evaluate
from headrace.ir.traversal import in_dependency_order
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Cast, Where
from headrace.ops.linalg.matmul import Contraction

_LEAST_ELEMENTS = 1 << 16
_NOMINAL_SIZE = 16  # what an unknown size counts as
_FAR = 2  # products between two readers, after which a tensor has left the cache
_MOST_NODES = 5  # of which one may be a function
_ARITHMETIC = (
    *(functions.ADD, functions.SUBTRACT, functions.MULTIPLY, functions.DIVIDE, functions.NEGATIVE),
    *(functions.MAXIMUM, functions.MINIMUM, functions.EQUAL, functions.LESS, functions.LESS_EQUAL),
)
_FUNCTIONS = (functions.ERF, functions.EXP, functions.SIGMOID, functions.TANH)


def rematerialize(graph: Simplifier, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that must run, with each copy just before the first that reads it."""
    copier = _Copier(graph, nodes)
    for node in nodes:
        if has_formula(node) and _is_large(node.outputs[0]):
            copier.consider(node.outputs[0])
    if not copier.copies:
        return list(nodes)
    ordered = in_dependency_order(nodes)
    for position, node in enumerate(ordered):
        node.position = position
    return ordered


def _is_large(x: Tensor) -> bool:
    return x.ndim is not None and evaluate(x.type.count, lambda _: _NOMINAL_SIZE) >= _LEAST_ELEMENTS


class _Copier:
    def __init__(self, graph: Simplifier, nodes: Sequence[Node]) -> None:
        self._graph = graph
        counts = itertools.accumulate(
            isinstance(x.op, Contraction | TransposedMatMul) for x in nodes
        )
        self._times: dict[Node, int] = dict(zip(nodes, counts, strict=True))
        self.copies: dict[tuple[Tensor, int], Tensor] = {}  # by the time at which they are read

    def consider(self, x: Tensor) -> None:
        """Gives the last readers of x a copy, if they are loops and long after all others."""
        time = max((self._times[reader] for reader in x.readers), default=0)
        late = [reader for reader in x.readers if self._times[reader] == time]
        earlier = [self._times[node] for node in (x.producer, *x.readers) if node not in late]
        if not late or len(late) == len(x.readers) or time - max(earlier) < _FAR:
            return
        if not all(has_formula(node) and node.block is x.producer.block for node in late):
            return
        if (recipe := self._recipe(x, time)) is None:
            return
        for node in recipe:
            if (node.outputs[0], time) not in self.copies:
                self._copy(node, time)
        for reader in late:
            reader.connect(tuple(self.copies[x, time] if y is x else y for y in reader.inputs))

    def _recipe(self, x: Tensor, time: int) -> list[Node] | None:
        """The few nodes that give x from tensors that are small, or are still needed then."""
        nodes = [x.producer]
        for node in nodes:
            is_cheap = node.op in (*_ARITHMETIC, *_FUNCTIONS) or isinstance(node.op, Cast | Where)
            if not (is_cheap and has_formula(node) and node.block is x.producer.block):
                return None
            if len(nodes) > _MOST_NODES or sum(other.op in _FUNCTIONS for other in nodes) > 1:
                return None
            gone = (y for y in node.inputs if not self._is_at_hand(y, time))
            nodes += [y.producer for y in dict.fromkeys(gone) if y.producer not in nodes]
        return sorted(nodes, key=lambda node: node.position)

    def _is_at_hand(self, x: Tensor, time: int) -> bool:
        is_small = x.ndim is not None and not _is_large(x)
        return is_small or any(self._times[reader] >= time for reader in x.readers)

    def _copy(self, node: Node, time: int) -> None:
        ir, inputs = self._graph.ir, [self.copies.get((x, time), x) for x in node.inputs]
        ir.origin = node.origin
        with ir.inside(node.block):
            copy = ir.add(node.op, inputs)
        self._times[copy], self.copies[node.outputs[0], time] = time, copy.outputs[0]
