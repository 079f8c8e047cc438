"""Infers the types of existing nodes again, in place, through branches and loops."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from headrace.errors import ShapeError
from headrace.functional.tensor import Block, Node
from headrace.ir import sizes
from headrace.ir.graph import checked_types
from headrace.ir.types import TensorType, format_dims
from headrace.ops.control.flow import Cond, Loop, Parameter, branch_types, settled_loop
from headrace.ops.shape.views import Default


def retype(nodes: Sequence[Node], repair: Callable[[Node], Iterable[Node]] = lambda _: ()) -> None:
    """`nodes` are in order, and hold all the nodes of their bodies.

    `repair` sees each node once the types of its inputs are known. It may give the node other
    inputs, and returns the nodes that it made for them.
    """
    walker = _Walker(nodes, repair)
    bodies = {body for node in nodes for body in node.bodies}
    for block in [block for block in walker.members if block not in bodies]:
        walker.walk(block)


class _Walker:
    """Closures that called each other would be a cycle, and keep what `repair` holds alive."""

    def __init__(self, nodes: Sequence[Node], repair: Callable[[Node], Iterable[Node]]) -> None:
        self._repair = repair
        self.members: defaultdict[Block, list[Node]] = defaultdict(list)
        for node in nodes:
            self.members[node.block].append(node)

    def walk(self, block: Block) -> None:
        walked = []
        for node in self.members[block]:
            walked += [*(made for made in self._repair(node) if made.block is block), node]
            if node.bodies:
                self._settle(node)
            _infer(node)
        self.members[block] = walked

    def _body_for(self, body: Block, state: Sequence[TensorType]) -> Block:
        for parameter, type in zip(body.parameters, state, strict=True):
            parameter.producer.op = Parameter(type)
        self.walk(body)
        return body

    def _settle(self, node: Node) -> None:
        if isinstance(node.op, Loop):
            body_for = functools.partial(self._body_for, node.bodies[0])
            _, results = settled_loop(node.inputs, body_for)
            node.op = dataclasses.replace(node.op, results=results)
        elif isinstance(node.op, Cond):
            outside = sizes.next_serial()
            for body in node.bodies:
                self.walk(body)
            node.op = dataclasses.replace(node.op, results=branch_types(node.bodies, outside))


def _infer(node: Node) -> None:
    types, node.guards = checked_types(node, [x.type for x in node.inputs])
    if isinstance(node.op, Default):
        _require_fitting_default(node, node.inputs[0].type, types[0])
    for output, type in zip(node.outputs, types, strict=True):
        output.type = type


def _require_fitting_default(node: Node, given: TensorType, declared: TensorType) -> None:
    if not given.may_equal(declared):
        raise ShapeError(
            f"Node {node.label}: its default must have the shape {format_dims(declared.dims)}, "
            f"but is {given}."
        )
