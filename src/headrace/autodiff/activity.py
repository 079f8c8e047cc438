"""The part of a graph through which the losses depend on the given tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from headrace.errors import UnsupportedError
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.dtypes import INEXACT, kind_of
from headrace.ops.control.flow import Loop, Parameter
from headrace.ops.shape.views import Identity


class Activity:
    """Activity analysis: the tensors that depend on some of `wrt`, and on which a loss depends.

    Integers and booleans carry no gradient, so a path ends at them.
    """

    def __init__(
        self, losses: Iterable[Tensor], wrt: Iterable[Tensor], within: Container[Node] | None = None
    ) -> None:
        readers: defaultdict[Tensor, list[tuple[Tensor, Block]]] = defaultdict(list)
        needed = set(pending := list(losses))
        while pending:
            tensor = pending.pop()
            if within is not None and tensor.producer not in within:
                continue
            for source, block in sources_of(tensor, differentiable=True):
                if kind_of(source.dtype) in INEXACT:
                    readers[source].append((tensor, block))
                    pending += [source] * (source not in needed)
                    needed.add(source)

        asked = {x for x in wrt if x in needed}
        self._active = set(pending := list(asked))
        self._captured: defaultdict[Node, dict[Tensor, None]] = defaultdict(dict)
        passed: set[Node] = set()
        while pending:
            source = pending.pop()
            for tensor, block in readers[source]:
                self._capture(source, block)
                passed.add(tensor.producer)
                pending += [tensor] * (tensor not in self._active)
                self._active.add(tensor)
        passed.update(self._captured)
        self.nodes: list[Node] = []
        self._aliases: dict[Tensor, Tensor] = {}
        for node in sorted(passed, key=lambda node: node.position):
            if type(node.op) is Identity and node.outputs[0] not in asked:
                self._aliases[node.outputs[0]] = self.original(node.inputs[0])
            else:
                self.nodes.append(node)

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._active

    def original(self, x: Tensor) -> Tensor:
        """x, or what it is an identity of. They share a total, so a loop adds to it in place."""
        return self._aliases.get(x, x)

    def captured_by(self, node: Node) -> list[Tensor]:
        """The active outer tensors that a node's bodies read."""
        outer = set(map(self.original, self._captured.get(node, ())))
        return sorted(outer, key=lambda x: (x.producer.position, x.index))

    def _capture(self, source: Tensor, reading: Block) -> None:
        for block in reading.outward():
            if block.depth > source.producer.block.depth and block.owner:
                self._captured[block.owner][source] = None

    def obstacles(self) -> list[str]:
        """The nodes on the way that have no gradient, each with the reason."""
        found = []
        for node in self.nodes:
            if node.op.no_vjp:
                found.append(f"{node.label}, as {node.op.no_vjp}")
            elif any(x.dtype.kind == "c" and x in self for x in (*node.inputs, *node.outputs)):
                found.append(f"{node.label}, as complex numbers have none")
        return found

    def require_gradients(self) -> None:
        if found := self.obstacles():
            raise UnsupportedError(
                f"There is no gradient through {'; '.join(found[:5])}. "
                "Give one with hr.custom_gradient, or cut the path with hr.stop_gradient."
            )


def sources_of(tensor: Tensor, *, differentiable: bool) -> Iterator[tuple[Tensor, Block]]:
    """What a tensor's value comes from directly, each with the block in which it is read."""
    node = tensor.producer
    if isinstance(node.op, Loop):
        yield node.bodies[0].parameters[tensor.index], node.bodies[0]
    elif isinstance(node.op, Parameter) and node.block.owner:
        index = node.block.parameters.index(tensor)
        yield node.block.owner.inputs[index], node.block.owner.block
        yield node.block.results[index + 1], node.block
    elif node.bodies:
        yield from ((body.results[tensor.index], body) for body in node.bodies)
    else:
        read = node.op.differentiable_inputs if differentiable else range
        yield from ((node.inputs[index], node.block) for index in read(len(node.inputs)))
