"""The graph as passes, edits and readers see it: typed, named nodes in dependency order."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic

from headrace.errors import (
    MAX_PARTS,
    MAX_RANK,
    FormatError,
    GraphError,
    ShapeError,
    UnsupportedError,
    unknown_name,
)
from headrace.ir import sizes
from headrace.ir.dtypes import Array
from headrace.ir.lifetime import Face
from headrace.ir.metadata import Metadata
from headrace.ir.names import Names
from headrace.ir.nodes import Block, Node, V, Value
from headrace.ir.op import Op, infer
from headrace.ir.provenance import Place, Provenance
from headrace.ir.traversal import in_dependency_order
from headrace.ir.types import MAX_CONTENTS, Dims, TensorType

_positions = itertools.count()  # shared, so that a moment can be marked before a graph is known


def next_position() -> int:
    return next(_positions)


class _Released(Op):
    name = "released"


class Dataflow(Generic[V]):
    """The IR of one graph. A user's `Graph` is a face on it, and has it as `ir`."""

    def __init__(self, value_class: type[V], seed: int, face: Face) -> None:
        self.value_class, self.seed = value_class, seed
        self.face = face
        self.nodes: list[Node[V]] = []
        self.names: Names[V] = Names()
        self.root: Block[V] = Block(self)
        self.closed = False

        # The interface. Inputs and outputs are None until they are declared.
        self.inputs: dict[str, V] | None = None
        self.outputs: dict[str, V] | None = None
        self.losses: dict[str, V] = {}
        self.training: V | None = None
        self.named_sizes: dict[str, sizes.Size] = {}
        self.output_changes: list[dict[V, V]] = []  # by edits, for functions to follow
        self.metadata: Metadata[V, Any] = Metadata()
        self.provenance = Provenance()
        self.places: dict[V, list[Place]] | None = None  # kept only for a file that will be copied

        # The insertion point: what the next node gets.
        self.block = self.root
        self.controls: tuple[Node[V], ...] = ()
        self.origin: str | None = None
        self._room = math.inf  # the number of nodes at which an importer must stop

        self.interposed: Callable[[Op, Sequence[V], str | None], tuple[V, ...]] | None = None
        """Does the work of `apply`: for a tape to find forward values, or a plan to simplify."""
        self.on_add: Callable[[Node[V]], None] | None = None
        self.on_edit: list[Callable[[], None]] = []
        self.on_truncate: dict[V, Callable[[], None]] = {}

    def require_open(self) -> None:
        if self.closed:
            raise closed()

    def lookup(self, name: str) -> V | None:
        """A value by its own name, by a key of the inputs or outputs, or by an alias."""
        for table in (self.names.values, self.inputs or {}, self.outputs or {}, self.names.aliases):
            if name in table:
                return table[name]
        return None

    def find(self, key: str | V, first: Mapping[str, V] | None = None) -> V:
        """The value that a user means. A name is looked for in `first` before anywhere else."""
        self.require_open()
        if isinstance(key, Value):
            if key.producer.block.graph is not self:
                raise GraphError(f"'{key.name}' belongs to another graph.")
            key.producer.require_present()
            return key
        if not isinstance(key, str):
            raise GraphError(f"Expected a tensor or its name, not {type(key).__name__}.")
        value = first[key] if first and key in first else self.lookup(key)
        if value is None:
            node = self.names.nodes.get(key.rpartition(":")[0])
            if node and node.op.is_opaque:
                raise UnsupportedError(
                    f"'{key}' is not among the outputs that the file shows of node {node.label}, "
                    "and headrace cannot run its op."
                )
            known = [*(self.inputs or ()), *(self.outputs or ()), *self.names.values]
            raise unknown_name("tensor", key, known)
        return value

    def sources(self, kind: type[Op]) -> dict[str, V]:
        """The outputs of the nodes of one kind of op, such as the placeholders, by name."""
        nodes = (node for node in self.nodes if isinstance(node.op, kind))
        return {node.outputs[0].name: node.outputs[0] for node in nodes}

    def declared_dims(self, shape: Sequence[int | str | None]) -> Dims:
        """Sizes with a new unknown for each None, and the graph's one unknown for each name."""

        def dim(size: int | str | None) -> sizes.Dim:
            if isinstance(size, str):
                return self.named_sizes.setdefault(size, sizes.unknown(size))
            return sizes.unknown() if size is None else int(size)

        return tuple(map(dim, shape))

    def source(self, op: Op, name: str | None = None) -> V:
        """The output of a new node without inputs. It lies in the root, so all blocks see it."""
        with self.inside(self.root):
            return self.apply(op, (), name)[0]

    def placed(self, x: V, key: Hashable, to_file: Callable[[Array], Array] | None = None) -> V:
        """Notes that a reader took the value of x from a place in its file, unless that is None."""
        if self.places is not None and key is not None:
            self.places.setdefault(x, []).append(Place(key, to_file))
        return x

    def apply(self, op: Op, inputs: Sequence[V] = (), name: str | None = None) -> tuple[V, ...]:
        """The values of an op on these inputs: those of a new node, unless that is interposed."""
        if self.interposed:
            return self.interposed(op, inputs, name)
        return self.add(op, inputs, name).outputs

    def add(self, op: Op, inputs: Sequence[V] = (), name: str | None = None) -> Node[V]:
        """A new node at the insertion point, with its types inferred."""
        self.require_open()
        if len(self.nodes) >= self._room:
            raise FormatError(
                f"its node {self.origin} exceeds the limit of {MAX_PARTS:,} nodes for one op."
            )
        for value in inputs:
            self.require_visible(value.producer)
        name = self.names.generated(op.name) if name is None else self.names.given(name)
        node = Node(op, name, self.block, next_position())
        node.origin, node.control_inputs = self.origin, self.controls
        types, node.guards = checked_types(node, [value.type for value in inputs])
        node.outputs = tuple(
            self.value_class(node, index, name if len(types) == 1 else f"{name}:{index}", type)  # type: ignore[arg-type]
            for index, type in enumerate(types)
        )
        self.names.enter(node)
        node.connect(tuple(inputs))
        self.nodes.append(node)
        if self.on_add:
            self.on_add(node)
        return node

    @contextmanager
    def converting(self, origin: str) -> Iterator[None]:
        """Marks the nodes made inside as parts of a file's node, and bounds their number.

        One attribute can ask for billions. The nodes of a body count for themselves.
        """
        outer, left = self.origin, self._room - len(self.nodes)
        self.origin, self._room = origin, len(self.nodes) + MAX_PARTS
        try:
            yield
        finally:
            self.origin, self._room = outer, len(self.nodes) + left

    def truncate(self, length: int) -> None:
        """Takes back the nodes made since there were `length`."""
        values = [x for node in self.nodes[length:] for x in node.outputs]
        self.metadata.discard(values)
        while len(self.nodes) > length:
            node = self.nodes.pop()
            node.connect(())
            self.names.leave(node)
        for x in values:
            if undo := self.on_truncate.pop(x, None):
                undo()

    def edited(self) -> None:
        """Drops what was derived from the nodes, after some were changed or removed."""
        old = self.provenance  # the file's ops no longer count
        self.provenance = Provenance(
            old.format, release=old.release, options=old.options, custom=old.custom
        )
        for forget in self.on_edit:
            forget()

    def release(self) -> None:
        """Takes the ops from the nodes. Nodes are cycles, which would keep the ops' arrays."""
        for node in self.nodes:
            node.op = _Released()

    def close(self) -> None:
        """Empties the graph for good. Values that someone still holds keep no weights."""
        self.release()
        self.truncate(0)
        self.inputs = self.outputs = self.training = None
        self.names.aliases.clear()
        self.metadata, self.closed = Metadata(), True

    @contextmanager
    def all_or_nothing(self) -> Iterator[int]:
        """Takes back the nodes made inside if it fails. Gives the number of nodes before."""
        start = len(self.nodes)
        try:
            yield start
        except BaseException:
            self.truncate(start)
            raise

    def reorder(self) -> None:
        """Restores the order of the nodes, after some were given inputs that were made later."""
        self.nodes[:] = in_dependency_order(self.nodes)
        for node in self.nodes:
            node.position = next_position()

    @contextmanager
    def inside(self, block: Block[V], controls: tuple[Node[V], ...] = ()) -> Iterator[None]:
        """Moves the insertion point into a block, behind these control dependencies."""
        outer = self.block, self.controls
        self.block, self.controls = block, controls
        try:
            yield
        finally:
            self.block, self.controls = outer

    def require_visible(self, node: Node[V]) -> None:
        node.require_present()
        if node.block is self.block or node.block is self.root:
            return
        if node.block.graph is not self:
            raise GraphError(f"'{node.name}' belongs to another graph.")
        if node.block not in self.block.outward():
            raise GraphError(
                f"'{node.name}' lies inside a branch or a loop, and cannot be used outside it. "
                "Return it from the function that made it."
            )


def closed() -> GraphError:
    return GraphError("The graph is closed. Load or build it again.")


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
        contents = node.op.infer_values(types[0], *inputs)
        if contents is not None and any(item is not None for item in contents):
            types = (dataclasses.replace(types[0], contents=contents),)
    return types, guards


def _may_hold_sizes(type: TensorType) -> bool:
    count = type.static_count if type.dtype.kind in "biu" else None
    return count is not None and count <= MAX_CONTENTS
