"""Rewrite rules, and the pass that applies them and drops what nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from headrace.analysis.patterns import Matcher, OpPattern
from headrace.compiler.passes.simplify import Simplifier
from headrace.compiler.plan_ops import Require, TransposedMatMul, is_constant
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.op import Op
from headrace.ir.sizes import Dim
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.conv.pooling import Pool
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.elementwise.functions import ADD, MAXIMUM, MINIMUM, MULTIPLY
from headrace.ops.linalg.matmul import Contraction
from headrace.ops.shape.pad import Pad
from headrace.ops.sources import Constant

# The ops that a rule can leave without readers.
_DISPOSABLE = (Elementwise, Contraction, TransposedMatMul, Pad, Pool)


class HasOneUse(Protocol):
    def __call__(self, x: Tensor, /, *readers: Node) -> bool: ...


Replace: TypeAlias = Callable[..., Tensor | None]


class Rule(NamedTuple):
    """A rewrite of the nodes that fit a pattern, whose ops are op classes or particular ops.

    `replace` takes the node, a `HasOneUse` and the tensors that the pattern names. It gives the
    node's new result, or None if the rule does not hold.
    """

    patterns: tuple[OpPattern, ...]
    replace: Replace


def rewrites(*patterns: OpPattern) -> Callable[[Replace], Rule]:
    return lambda replace: Rule(patterns, replace)


class Replacement(NamedTuple):
    """One new node, whose results replace several tensors."""

    op: Op
    inputs: Sequence[Tensor]
    replaced: Sequence[Tensor]
    place: Node  # a node that goes with them, and comes before all their readers
    covered: Sequence[Node]  # all those whose work it does


class Region(NamedTuple):
    """A rewrite of a subgraph with several results, which is found from a node of some op.

    `find` takes that node, and the tensors that are results of a block.
    """

    op: type[Op]
    find: Callable[[Node, Container[Tensor]], Replacement | None]


def rewrite(graph: Simplifier, regions: Sequence[Region], rules: Sequence[Rule]) -> list[Node]:
    """Rewrites a plan's graph in place, and gives the nodes that must run, in order."""
    rewriter = _Rewriter(graph, rules)
    rewriter.replace_regions(regions)
    return rewriter.run()


def _inputs_of(x: Tensor, op: Op | type[Op]) -> Sequence[Tensor] | None:
    node = x.producer
    return node.inputs if type(node.op) is op or node.op == op else None


def _is_all(x: Tensor, number: float) -> bool:
    return isinstance(op := x.producer.op, Constant) and bool((op.value == number).all())


_MATCHER = Matcher(_inputs_of, _is_all, commutative=(ADD, MULTIPLY, MAXIMUM, MINIMUM))


def _can_run(new: Replacement, checked: Mapping[Dim, int]) -> bool:
    """Whether its inputs are there at its place, and its sizes have been checked by then."""
    waits = [x.producer.position for x in new.inputs if not is_constant(x)]
    waits += [checked[guard] for node in new.covered for guard in node.guards if guard in checked]
    return all(position < new.place.position for position in waits)


class _Rewriter:
    def __init__(self, graph: Simplifier, rules: Sequence[Rule]) -> None:
        self._graph = graph
        self._rules: defaultdict[type, list[tuple[OpPattern, Replace]]] = defaultdict(list)
        for rule in rules:
            for pattern in rule.patterns:
                kind = pattern[0] if isinstance(pattern[0], type) else type(pattern[0])
                self._rules[kind].append((pattern, rule.replace))
        self._nodes = self._pruned()
        self._result_of: defaultdict[Tensor, list[Block]] = defaultdict(list)
        for block in [graph.ir.root, *(body for node in self._nodes for body in node.bodies)]:
            for result in block.results:
                self._result_of[result].append(block)

    def replace_regions(self, regions: Sequence[Region]) -> None:
        starts = [(x, node) for x in regions for node in self._nodes if type(node.op) is x.op]
        checks = ((x.op, x.position) for x in reversed(self._nodes) if isinstance(x.op, Require))
        checked = {guard: position for op, position in checks for guard in op.guards}
        for region, node in starts:
            if (found := region.find(node, self._result_of)) and _can_run(found, checked):
                self._graph.ir.origin = found.place.origin
                with self._graph.ir.inside(found.place.block):
                    new = self._graph.ir.add(found.op, found.inputs)
                new.position = found.place.position
                for x in found.inputs:  # a constant may have been made later
                    x.producer.position = min(x.producer.position, new.position - 1)
                for old, result in zip(found.replaced, new.outputs, strict=True):
                    self._replace(old, result)
        if starts:
            self._nodes = self._pruned()

    def run(self) -> list[Node]:
        order: list[Node] = []
        pending = self._nodes[::-1]
        while pending:
            node = pending.pop()
            made = self._apply_rules(node)
            if made is None:
                order.append(node)
            else:
                pending += reversed(made)
        for position, node in enumerate(order):
            node.position = position
        return self._pruned()

    def _has_one_use(self, x: Tensor, /, *readers: Node) -> bool:
        """Whether these nodes, in the same block, are all that needs x."""
        alone = x.uses.keys() <= set(readers) and x not in self._result_of
        return alone and all(x.producer.block is reader.block for reader in readers)

    def _apply_rules(self, node: Node) -> list[Node] | None:
        """The nodes that replace this one, if a rule fits."""
        graph, start = self._graph, len(self._graph.ir.nodes)
        for pattern, replace in self._rules[type(node.op)]:
            for bound in _MATCHER.matches(pattern, node.outputs[0], {}):
                graph.ir.origin = node.origin
                graph.shared.clear()  # an equal node may lie later in the order
                with graph.ir.inside(node.block):
                    result = replace(node, self._has_one_use, **bound)
                if result is not None:
                    self._replace(node.outputs[0], result)
                    made = graph.ir.nodes[start:]
                    for other in reversed(made):  # those that were simplified are no readers
                        if other.outputs and self._is_unread(other.outputs[0]):
                            other.connect(())
                    return made
        return None

    def _replace(self, old: Tensor, new: Tensor) -> None:
        for reader in old.readers:
            reader.connect(tuple(new if x is old else x for x in reader.inputs))
        for block in self._result_of.pop(old, ()):
            block.results = tuple(new if x is old else x for x in block.results)
            self._result_of[new].append(block)
        unread = [old.producer]
        while unread:
            inputs = (node := unread.pop()).inputs
            node.connect(())
            unread += [x.producer for x in inputs if self._is_unread(x)]

    def _is_unread(self, x: Tensor) -> bool:
        disposable = isinstance(x.producer.op, _DISPOSABLE)
        return disposable and not x.uses and x not in self._result_of

    def _pruned(self) -> list[Node]:
        root = self._graph.ir.root
        kept = reachable([*(x.producer for x in root.results), *root.effects], dependencies)
        for node in set(self._graph.ir.nodes).difference(kept):
            node.connect(())
        return kept
