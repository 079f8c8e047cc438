"""Applies the rules that need to know a tensor's readers, and drops what nothing needs."""

from __future__ import annotations

from collections import defaultdict

from headrace.compiler.passes import (
    attention,  # noqa: F401
    conv_expansions,  # noqa: F401
    quantised,  # noqa: F401  # noqa: F401 (they register their rules)
)
from headrace.compiler.passes.folding import DISPOSABLE, RULES
from headrace.compiler.passes.simplify import Simplifier
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.traversal import dependencies, reachable


def rewrite(graph: Simplifier) -> list[Node]:
    """Rewrites a plan's graph in place, and gives the nodes that must run, in order."""
    return _Rewriter(graph).run()


class _Rewriter:
    def __init__(self, graph: Simplifier) -> None:
        self._graph = graph
        self._nodes = self._pruned()
        self._result_of: defaultdict[Tensor, list[Block]] = defaultdict(list)
        for block in [graph.ir.root, *(body for node in self._nodes for body in node.bodies)]:
            for result in block.results:
                self._result_of[result].append(block)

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
        if type(node.op) not in RULES:
            return None
        graph.ir.origin = node.origin
        with graph.ir.inside(node.block):
            for rule in RULES[type(node.op)]:
                graph.shared.clear()  # an equal node may lie later in the order
                if (result := rule(node, self._has_one_use)) is not None:
                    self._replace(node.outputs[0], result)
                    return graph.ir.nodes[start:]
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
        disposable = type(x.producer.op) in DISPOSABLE
        return disposable and not x.uses and x not in self._result_of

    def _pruned(self) -> list[Node]:
        root = self._graph.ir.root
        kept = reachable([*(x.producer for x in root.results), *root.effects], dependencies)
        for node in set(self._graph.ir.nodes).difference(kept):
            node.connect(())
        return kept
