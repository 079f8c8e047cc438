"""Liveness analysis: what the fetches need, down to single results of branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Iterator

from headrace.analysis.constants import value_in_run
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ops.control.flow import Cond, Loop, Parameter, chosen_body

Item = Tensor | Node


class Liveness:
    """The nodes and tensors that fetches need. `open_bodies` gives a node's bodies that can run.

    With `every_input`, a node also needs the inputs that no run reads, as an edit must keep them.
    """

    def __init__(
        self,
        roots: Iterable[Item],
        fed: Container[Tensor] = (),
        open_bodies: Callable[[Node], tuple[Block, ...]] = lambda node: node.bodies,
        *,
        every_input: bool = False,
    ) -> None:
        self._every_input = every_input
        self._fed = fed
        self._open_bodies = open_bodies
        self._needed_for: dict[Item, Item] = {}
        for root in roots:
            pending = [root]
            while pending:
                item = pending.pop()
                if item not in self._needed_for:
                    self._needed_for[item] = root
                    pending.extend(self._demands(item))
        nodes = (item for item in self._needed_for if not isinstance(item, Tensor))
        self.nodes = sorted(nodes, key=lambda node: node.position)

    def __contains__(self, item: Item) -> bool:
        return item in self._needed_for

    def root_of(self, item: Item) -> Item:
        """The first root that needs this item."""
        return self._needed_for[item]

    def _demands(self, item: Item) -> Iterator[Item]:
        if not isinstance(item, Tensor):
            yield from self._demands_of_node(item)
        elif item not in self._fed:
            node = item.producer
            yield node
            if isinstance(node.op, Loop):
                yield node.bodies[0].parameters[item.index]
            elif isinstance(node.op, Parameter) and node.block.owner:
                index = node.block.parameters.index(item)
                yield node.block.owner.inputs[index]
                yield node.block.results[index + 1]
            elif node.bodies:
                yield from (body.results[item.index] for body in self._open_bodies(node))

    def _demands_of_node(self, node: Node) -> Iterator[Item]:
        if node.block.owner:
            yield node.block.owner
        if isinstance(node.op, Loop):
            yield node.bodies[0].results[0]
        else:
            yield from node.inputs if self._every_input else inputs_read(node, self._fed)
        for control in node.control_inputs:
            if not control.outputs or not all(x in self._fed for x in control.outputs):
                yield control
        if node.bodies:
            for body in self._open_bodies(node):
                yield from body.effects


def inputs_read(node: Node, fed: Container[Tensor]) -> tuple[Tensor, ...]:
    return node.inputs and node.inputs[node.op.inputs_read(node.inputs[0] in fed)]


def live_in_run(fetches: Iterable[Item], fed: set[Tensor], *, training: bool) -> Liveness:
    """What a run needs. A branch that constants or the training flag rule out is not."""

    @functools.cache
    def open_bodies(node: Node) -> tuple[Block, ...]:
        if isinstance(node.op, Cond):
            choice = value_in_run(node.inputs[0], fed, training)
            if choice is not None and choice.size == 1:
                return (body_for(node, int(choice.item())),)
        return node.bodies

    return Liveness(fetches, fed, open_bodies)


def body_for(cond: Node, choice: int) -> Block:
    return cond.bodies[chosen_body(choice, cond.inputs[0].dtype.kind == "b", len(cond.bodies))]
