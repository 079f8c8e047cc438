"""Copies all nodes of one graph into another."""

from __future__ import annotations

import copy as shallow
import functools
from typing import TypeVar

from headrace.edits.attributes import mapped
from headrace.functional.builder import Builder, blank_like
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir import nodes
from headrace.ir.graph import next_position
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.shape.family import Move
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.storage import VariableStorage, at_one_moment

G = TypeVar("G", bound=Builder)

_WITHOUT_VARIABLES = (Elementwise, Move, Constant, Placeholder)  # most nodes, which need no search


def copy(graph: G) -> G:
    """Returns an independent copy of a graph, with the same nodes, names and values.

    Changing one graph never changes the other. They share their arrays until then, so the weights
    take no extra memory.

    Args:
        graph: The graph to copy.

    Returns:
        The new graph.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> trainable = hr.edit.copy(g)
        >>> weights = hr.edit.unfreeze(trainable)
        >>> list(g.variables)
        []
    """
    with at_one_moment(graph):
        return _copy(graph)


def _copy(graph: G) -> G:
    new = blank_like(graph)
    copies = copy_nodes(graph, new, "")

    def table(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: copies[x] for name, x in tensors.items()}

    new.ir.inputs = None if graph.ir.inputs is None else table(graph.ir.inputs)
    new.ir.outputs = None if graph.ir.outputs is None else table(graph.ir.outputs)
    new.ir.losses, new.ir.names.aliases = table(graph.ir.losses), table(graph.ir.names.aliases)
    new.ir.training = None if graph.ir.training is None else copies.get(graph.ir.training)
    new.ir.named_sizes, new.ir.metadata = (
        dict(graph.ir.named_sizes),
        graph.ir.metadata.copied(copies),
    )
    return new


def copy_nodes(
    source: Builder, target: Builder, prefix: str, *, share_variables: bool = False
) -> dict[Tensor, Tensor]:
    """Adds the nodes, with their types as they are, to the block that `target` is building.

    Arrays are shared, since nothing writes them. Unless told, each variable gets its own storage.
    """
    tensors: dict[Tensor, Tensor] = {}
    made: dict[Node, Node] = {}
    own_cell = functools.cache(shallow.copy)
    # A closure that called itself would be a cycle, and keep the copy alive after it is dropped.
    block_for = functools.partial(_block_for, {source.ir.root: target.ir.block})
    for node in source.nodes:
        op = node.op
        if not (share_variables or isinstance(op, _WITHOUT_VARIABLES)):
            op = mapped(
                op, lambda item: own_cell(item) if isinstance(item, VariableStorage) else item
            )
        name = target.ir.names.require_free(prefix + node.name)
        new = made[node] = nodes.Node(op, name, block_for(node.block), next_position())
        new.outputs = tuple(Tensor(new, x.index, prefix + x.name, x.type) for x in node.outputs)
        tensors.update(zip(node.outputs, new.outputs, strict=True))
        target.ir.names.enter(new)
        target.ir.nodes.append(new)
        new.connect(tuple(tensors[x] for x in node.inputs))
        new.control_inputs = tuple(made[control] for control in node.control_inputs)
        new.guards = node.guards
        new.origin = node.origin and node.origin.replace("'", f"'{prefix}", 1)
        new.bodies = tuple(map(block_for, node.bodies))
        for old, body in zip(node.bodies, new.bodies, strict=True):
            body.owner = new
            body.parameters = tuple(tensors[x] for x in old.parameters)
            body.results = tuple(tensors[x] for x in old.results)
            body.effects = tuple(made[effect] for effect in old.effects)
    for node, new in made.items():  # a baked tensor is no input, and so may come later
        new.baked = tuple(tensors[x] for x in node.baked if x in tensors)
    return tensors


def _block_for(copies: dict[Block, Block], block: Block) -> Block:
    if block not in copies:
        assert block.parent is not None
        parent = _block_for(copies, block.parent)
        copies[block] = nodes.Block(parent.graph, parent, block.repeats)
    return copies[block]
