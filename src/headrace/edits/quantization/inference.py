"""Takes the choice between training and inference out of a graph."""

from __future__ import annotations

from collections import defaultdict

from headrace.analysis.constants import value_in_run
from headrace.analysis.liveness import body_for
from headrace.edits.pruning import keep_only
from headrace.edits.rewiring import redefine
from headrace.functional.builder import Builder
from headrace.functional.tensor import Block, Node
from headrace.ir import nodes
from headrace.ops.control.flow import Cond


def keep_inference(graph: Builder) -> None:
    """Puts each branch that inference takes in place of its cond, within an edit.

    Only what the outputs and the losses need stays.
    """
    members: defaultdict[Block, list[Node]] = defaultdict(list)
    for node in list(graph.ir.nodes):
        if isinstance(node.op, Cond) and node.outputs:
            choice = value_in_run(node.inputs[0], set(graph.inputs.values()), training=False)
            if choice is not None and choice.size == 1:
                body = body_for(node, int(choice.item()))
                if not body.effects:
                    members[node.block] += _inlined(graph, node, body, members.pop(body, []))
        members[node.block].append(node)
    for node in graph.ir.nodes:
        node.block.depth = len(list(node.block.outward())) - 1
    drop_unused(graph)


def drop_unused(graph: Builder) -> None:
    graph.ir.reorder()
    keep_only(graph, [*graph.inputs.values(), *graph.outputs.values(), *graph.ir.losses.values()])


def _inlined(graph: Builder, cond: Node, body: Block, members: list[Node]) -> list[Node]:
    """The nodes that have joined the cond's block. Each of its results gets a node of its own."""
    for node in members:
        node.block = cond.block
        node.control_inputs = tuple(dict.fromkeys(node.control_inputs + cond.control_inputs))
        for inner in node.bodies:
            inner.parent = cond.block
    results, names = list(zip(cond.outputs, body.results, strict=True)), graph.ir.names
    made = []
    for x in cond.outputs[1:]:
        node = nodes.Node(cond.op, names.generated(cond.name), cond.block, cond.position)
        node.outputs, x.producer, x.index = (x,), node, 0
        names.nodes[node.name] = node
        made.append(node)
    graph.ir.nodes += made
    cond.outputs, cond.bodies = cond.outputs[:1], ()
    for x, result in results:
        redefine(x, result)
    return members + made
