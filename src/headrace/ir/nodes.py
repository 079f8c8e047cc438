"""Nodes, the values on their edges, and the blocks that hold them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from headrace.errors import GraphError
from headrace.ir.dtypes import DType
from headrace.ir.op import Op
from headrace.ir.types import Dims, Shape, TensorType

if TYPE_CHECKING:
    from headrace.ir.graph import Dataflow

BACKWARD = " in the backward pass"  # ends the origin of a gradient's nodes


class Value:
    """One output of a node. Hashed and compared by identity."""

    __slots__ = ("__weakref__", "index", "name", "producer", "type", "uses")

    def __init__(self, producer: Node[Self], index: int, name: str, type: TensorType) -> None:
        self.producer: Node[Self] = producer
        self.index = index
        self.name = name
        self.type = type
        self.uses: dict[Node[Self], None] = {}  # an ordered set, which `Node.connect` keeps

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        """The shape, with None for each unknown dimension. It is None if the rank is unknown."""
        return self.type.shape

    @property
    def ndim(self) -> int | None:
        return self.type.rank

    @property
    def readers(self) -> tuple[Node[Self], ...]:
        """The nodes that take this tensor as an input."""
        return tuple(self.uses)

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.type}>"


V = TypeVar("V", bound=Value)


class Block(Generic[V]):
    """The nodes that run together: a whole graph, a branch, or the body of a loop.

    A node may read tensors of the blocks around its own.
    """

    __slots__ = ("depth", "effects", "graph", "owner", "parameters", "parent", "repeats", "results")

    def __init__(
        self, graph: Dataflow[V], parent: Block[V] | None = None, repeats: bool = False
    ) -> None:
        self.graph = graph
        self.parent = parent
        self.repeats = repeats
        self.depth: int = parent.depth + 1 if parent else 0
        self.owner: Node[V] | None = None
        self.parameters: tuple[V, ...] = ()
        self.results: tuple[V, ...] = ()
        self.effects: tuple[Node[V], ...] = ()  # run with the block, though no result needs them

    @property
    def loop(self) -> Block[V] | None:
        """The innermost loop body that this block is, or lies in."""
        return next((block for block in self.outward() if block.repeats), None)

    def outward(self) -> Iterator[Block[V]]:
        """This block and those around it, innermost first."""
        block: Block[V] | None = self
        while block:
            yield block
            block = block.parent


class Node(Generic[V]):
    """One operation in a graph. `g.node(name)`, `g.nodes` and a tensor's `producer` return nodes.

    Attributes:
        name: The node's name.
        inputs: The tensors that the node reads.
        outputs: The tensors that the node computes.
        control_inputs: The nodes that must run before this one.

    Example:
        >>> g = hr.Graph()
        >>> node = hr.exp(g.placeholder("x", "float32", [2]), name="y").producer
        >>> node.kind, node.inputs
        ('exp', (<Tensor 'x' float32[2]>,))
    """

    __slots__ = (
        "baked",
        "block",
        "bodies",
        "control_inputs",
        "guards",
        "inputs",
        "name",
        "op",
        "origin",
        "outputs",
        "position",
        "removed",
    )

    def __init__(self, op: Op, name: str, block: Block[V], position: int) -> None:
        self.op = op
        self.name = name
        self.block = block
        self.position = position  # greater than those of all nodes that it depends on
        self.inputs: tuple[V, ...] = ()
        self.outputs: tuple[V, ...] = ()
        self.control_inputs: tuple[Node[V], ...] = ()
        self.bodies: tuple[Block[V], ...] = ()
        self.guards: Dims = ()
        self.origin: str | None = None  # how errors name it, if a file's node stands behind it
        self.baked: tuple[V, ...] = ()  # tensors whose values became attributes of the op
        self.removed = False

    @property
    def kind(self) -> str:
        """The name of the node's op, such as "matmul"."""
        return self.op.name

    @property
    def has_effect(self) -> bool:
        return self.op.has_effect or any(body.effects for body in self.bodies)

    @property
    def label(self) -> str:
        return self.origin or f"'{self.name}' ({self.op.name})"

    def require_present(self) -> None:
        if self.removed:
            raise GraphError(f"'{self.name}' was removed from its graph by an edit.")

    def connect(self, inputs: tuple[V, ...]) -> None:
        # The one way to set the inputs, since it keeps their lists of readers true.
        for value in self.inputs:
            value.uses.pop(self, None)
        self.inputs = inputs
        for value in inputs:
            value.uses[self] = None

    def __dir__(self) -> list[str]:
        """What users are offered. The rest is for passes."""
        return ["control_inputs", "inputs", "kind", "name", "outputs"]

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.op.name}>"
