"""A growing set of typed, named nodes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Generic

from headrace.errors import MAX_PARTS, MAX_RANK, FormatError, GraphError, ShapeError
from headrace.graph.lifetime import Anchor, dismantle
from headrace.graph.names import Names
from headrace.graph.nodes import Block, Node, V
from headrace.graph.op import Op, infer
from headrace.graph.traversal import in_dependency_order
from headrace.graph.types import MAX_CONTENTS, Dims, TensorType

_positions = itertools.count()  # shared, so that a moment can be marked before a graph is known


def next_position() -> int:
    return next(_positions)


class Dataflow(Generic[V]):
    """The structure of a graph. Members with an underscore serve headrace's own packages."""

    _value_class: type[V]

    def __init__(self) -> None:
        self._anchor = Anchor(self)
        self._nodes: list[Node[V]] = []
        self._names: Names[V] = Names()
        self._root: Block[V] = Block(self)
        self._block = self._root
        self._controls: tuple[Node[V], ...] = ()
        self._origin: str | None = None
        self._room = math.inf  # the number of nodes at which an importer must stop
        # While a gradient is built, this makes the nodes, and finds values of the forward pass.
        self._interposed: Callable[[Op, Sequence[V], str | None], tuple[V, ...]] | None = None

    @property
    def nodes(self) -> tuple[Node[V], ...]:
        """All nodes, each after those that it depends on."""
        return tuple(self._nodes)

    @property
    def tensors(self) -> tuple[V, ...]:
        """The outputs of all nodes, in order."""
        return tuple(value for node in self._nodes for value in node.outputs)

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Puts `name/` before the names of the nodes made inside. Scopes nest."""
        return self._names.under(f"{self._names.prefix}{name}/")

    def in_scope(self, name: str) -> tuple[V, ...]:
        """The tensors in a scope and in the scopes within it, in order."""
        prefix = name.rstrip("/") + "/"
        return tuple(value for value in self.tensors if value.name.startswith(prefix))

    @contextmanager
    def control_dependencies(self, before: Iterable[Node[V] | V]) -> Iterator[None]:
        """Makes the nodes made inside run only after these have run."""
        nodes = [item if isinstance(item, Node) else item.producer for item in before]
        for node in nodes:
            self._require_visible(node)
        outer = self._controls
        self._controls = tuple(dict.fromkeys((*outer, *nodes)))
        try:
            yield
        finally:
            self._controls = outer

    def _drop_caches(self) -> None:
        """Lets go of what can be made again. Called when the graph's last holder drops it."""

    def _dismantle(self) -> None:
        """Takes the ops, and with them the weights, from all nodes that the graph knows of."""
        dismantle(self)

    def _apply(self, op: Op, inputs: Sequence[V] = (), name: str | None = None) -> tuple[V, ...]:
        """The outputs of a new node. Planning overrides this to simplify as it goes."""
        if self._interposed:
            return self._interposed(op, inputs, name)
        return self._add(op, inputs, name).outputs

    def _add(self, op: Op, inputs: Sequence[V] = (), name: str | None = None) -> Node[V]:
        if len(self._nodes) >= self._room:
            raise FormatError(
                f"its node {self._origin} exceeds the limit of {MAX_PARTS:,} nodes for one op."
            )
        for value in inputs:
            self._require_visible(value.producer)
        name = self._names.generated(op.name) if name is None else self._names.given(name)
        node = Node(op, name, self._block, next_position())
        node.origin, node.control_inputs = self._origin, self._controls
        types, node.guards = checked_types(node, [value.type for value in inputs])
        node.outputs = tuple(
            self._value_class(node, index, name if len(types) == 1 else f"{name}:{index}", type)  # type: ignore[arg-type]
            for index, type in enumerate(types)
        )
        self._names.enter(node)
        node.connect(tuple(inputs))
        self._nodes.append(node)
        return node

    @contextmanager
    def _converting(self, origin: str) -> Iterator[None]:
        """Marks the nodes made inside as parts of a file's node, and bounds their number.

        One attribute can ask for billions. The nodes of a body count for themselves.
        """
        outer, left = self._origin, self._room - len(self._nodes)
        self._origin, self._room = origin, len(self._nodes) + MAX_PARTS
        try:
            yield
        finally:
            self._origin, self._room = outer, len(self._nodes) + left

    def _truncate(self, length: int) -> None:
        """Takes back the nodes made since there were `length`."""
        while len(self._nodes) > length:
            node = self._nodes.pop()
            node.connect(())
            self._names.leave(node)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[int]:
        """Takes back the nodes made inside if it fails. Gives the number of nodes before."""
        start = len(self._nodes)
        try:
            yield start
        except BaseException:
            self._truncate(start)
            raise

    def _reorder(self) -> None:
        """Restores the order of the nodes, after some were given inputs that were made later."""
        self._nodes[:] = in_dependency_order(self._nodes)
        for node in self._nodes:
            node.position = next_position()

    @contextmanager
    def _inside(self, block: Block[V], controls: tuple[Node[V], ...] = ()) -> Iterator[None]:
        outer = self._block, self._controls
        self._block, self._controls = block, controls
        try:
            yield
        finally:
            self._block, self._controls = outer

    def _require_visible(self, node: Node[V]) -> None:
        node.require_present()
        if node.block is self._block or node.block is self._root:
            return
        if node.block.graph is not self:
            raise GraphError(f"'{node.name}' belongs to another graph.")
        if node.block not in self._block.outward():
            raise GraphError(
                f"'{node.name}' lies inside a branch or a loop, and cannot be used outside it. "
                "Return it from the function that made it."
            )


def checked_types(
    node: Node[V], inputs: Sequence[TensorType]
) -> tuple[tuple[TensorType, ...], Dims]:
    """Applies a node's type rule to these inputs. An error names the node."""
    try:
        types, guards = infer(node.op, inputs)
        for type in types:
            if len(type.dims or ()) > MAX_RANK:
                raise ShapeError(f"a tensor can have at most {MAX_RANK} axes.")
    except ShapeError as error:
        raise ShapeError(f"Node {node.label}: {error}") from None
    if len(types) == 1 and types[0].contents is None and _may_hold_sizes(types[0]):
        contents = node.op.follow(types[0], *inputs)
        if contents is not None and any(item is not None for item in contents):
            types = (dataclasses.replace(types[0], contents=contents),)
    return types, guards


def _may_hold_sizes(type: TensorType) -> bool:
    count = type.static_count if type.dtype.kind in "biu" else None
    return count is not None and count <= MAX_CONTENTS
