"""The tape: how the backward pass reads values from the forward pass's branches and loops.

Such a value is written to a list, which is threaded through every branch and loop around it, and
which the one forward run fills. So nothing is drawn or done a second time. A loop's iterations are
numbered through all its runs, so nested loops need no lists of lists.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from headrace.errors import GraphError
from headrace.functional import lists
from headrace.functional.array import creation
from headrace.functional.array.manipulation import identity, size_operand
from headrace.functional.builder import Builder
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.dtypes import INT64
from headrace.ir.op import Op
from headrace.ir.sizes import Dim
from headrace.ir.traversal import dependencies, reachable
from headrace.ir.types import ListInfo, TensorType
from headrace.ops.control.flow import Parameter, extend_cond, extend_loop, unchanged_state
from headrace.ops.lists.access import ListSize
from headrace.ops.random import RandomBits
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.state.variables import Update, Variable

_MAX_RECOMPUTED_DEPTH = 8


class Numbering(NamedTuple):
    """A loop's iteration counters: the current one, this run's first, and the next run's first."""

    current: Tensor
    start: Tensor
    stop: Tensor


class Tape:
    """The forward pass's residuals, which the backward pass reads from branches and loops."""

    def __init__(self, graph: Builder, losses: Sequence[Tensor]) -> None:
        self.iterations: dict[Block, Tensor] = {}  # for a forward loop, the one being reversed
        self._graph, self._home = graph, graph.ir.block
        self._forward_nodes: list[Node] = []
        self._numberings: dict[Block, Numbering] = {}
        self._lists: dict[Tensor, Tensor] = {}
        self._measures: dict[tuple[Op, Tensor], Tensor] = {}
        self._recalled: dict[Tensor, Tensor] = {}
        self._outer_sizes: dict[Dim, tuple[Tensor, int]] = {}
        self._assigned = {node.op.storage for node in graph.ir.nodes if isinstance(node.op, Update)}
        visible = set(self._home.outward())
        # The holder of a size nearest to the losses needs no feed that they can do without.
        needed = reachable([loss.producer for loss in losses], dependencies)
        for x in (x for node in needed for x in node.inputs):
            if x.producer.block in visible:
                self._outer_sizes.update((n, (x, i)) for i, n in enumerate(x.type.dims or ()))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Inside, new nodes may read any forward tensor."""
        graph, outer = self._graph, self._graph.ir.interposed
        graph.ir.interposed = self._apply
        with self.extending():
            try:
                yield
            finally:
                graph.ir.interposed = outer

    @contextmanager
    def extending(self) -> Iterator[None]:
        """Inside, `threaded` may be called. The nodes are put in order afterwards."""
        try:
            yield
        finally:
            self._merge()

    @contextmanager
    def _in_forward(self, block: Block) -> Iterator[None]:
        """Adds to the forward pass. These nodes stay when a backward loop is built anew."""
        self._require_within_home(block)
        graph, backward = self._graph, self._graph.ir.nodes
        graph.ir.nodes = self._forward_nodes
        try:
            with graph.ir.inside(block):
                yield
        finally:
            graph.ir.nodes = backward

    def _require_within_home(self, block: Block) -> None:
        """A body that is being built may be taken back, so it must change nothing before it."""
        if self._home not in block.outward():
            raise GraphError(
                "Inside a body, hr.grad cannot pass through a branch, a loop or an assigned "
                "variable outside it. Call hr.grad before the body, and use the result in it."
            )

    def _apply(self, op: Op, inputs: Sequence[Tensor], name: str | None) -> tuple[Tensor, ...]:
        if isinstance(op, ShapeOf | ListSize) and not self._is_visible(inputs[0]):
            return (self._measure(op, inputs[0]),)
        return self._graph.ir.add(op, [self.recall(x) for x in inputs], name).outputs

    def _is_visible(self, x: Tensor) -> bool:
        exists = self._graph.ir.names.values.get(x.name) is x
        return exists and x.producer.block in self._graph.ir.block.outward()

    def _measure(self, op: Op, x: Tensor) -> Tensor:
        """A shape or a list's size, without keeping the value for it."""
        dims = x.type.dims
        if isinstance(op, ShapeOf) and dims is not None and all(map(self._is_outer, dims)):
            return size_operand(self._graph, list(map(self._outer_size, dims))).astype(op.dtype)
        if (op, x) not in self._measures:
            with self._in_forward(x.producer.block):
                (self._measures[op, x],) = self._graph.ir.apply(op, [x])
        return self._read_back(self._measures[op, x])  # to rebuild it would be to measure again

    def _outer_size(self, size: Dim) -> int | Tensor:
        if isinstance(size, int):
            return size
        holder, axis = self._outer_sizes[size]
        return creation.shape(holder, dtype=INT64)[axis]

    def recall(self, x: Tensor) -> Tensor:
        """A forward tensor's value, in the branch or iteration that is being reversed."""
        if self._is_visible(x):
            return x
        if x not in self._recalled or not self._is_visible(self._recalled[x]):
            self._recalled[x] = self._rebuilt(x) if self._is_steady(x) else self._read_back(x)
        return self._recalled[x]

    def _rebuilt(self, x: Tensor) -> Tensor:
        node = x.producer
        if isinstance(node.op, Parameter) and node.block.owner:
            return self.recall(node.block.owner.inputs[node.block.parameters.index(x)])
        return self._graph.ir.apply(node.op, node.inputs)[x.index]

    def _read_back(self, x: Tensor) -> Tensor:
        block = x.producer.block
        loop = block.loop if block.loop and block.loop.depth > self._home.depth else None
        if x not in self._lists:
            index = self.numbering(loop).current if loop else 0
            known = [n if self._is_outer(n) else None for n in x.type.dims or ()]
            dims = None if x.type.dims is None else tuple(known)
            type = TensorType(x.dtype, None, items=ListInfo(None, dims, growing=True))
            with self._in_forward(self._home):
                blank = self._graph.tensor_list(x.dtype, growing=True)
            self._lists[x] = self.threaded(
                block, blank, type, lambda held: lists.write(held, index, x)
            )
        return lists.read(self._lists[x], self.iterations[loop] if loop else 0)

    def _is_outer(self, size: Dim) -> bool:
        return isinstance(size, int) or size in self._outer_sizes

    def numbering(self, loop: Block) -> Numbering:
        if loop not in self._numberings:
            assert loop.owner
            with self._in_forward(self._home):
                zero = self._graph.constant(0, INT64)
            self.threaded(loop, zero, TensorType(INT64, ()), lambda count: count + 1)
            ends = loop.owner.inputs[-1], loop.owner.outputs[-1]
            self._numberings[loop] = Numbering(loop.parameters[-1], *ends)
        return self._numberings[loop]

    def threaded(
        self, inner: Block, first: Tensor, type: TensorType, update: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Carries a value into a block, changes it each time that runs, and brings it out again."""
        self._require_within_home(inner)
        path = [block for block in inner.outward() if block.depth > self._home.depth]

        def through(value: Tensor, blocks: list[Block]) -> Tensor:
            if not blocks:
                return update(value)
            with self._in_forward(blocks[-1]):
                extend = extend_loop if blocks[-1].repeats else extend_cond
                return extend(blocks[-1], value, type, lambda held: through(held, blocks[:-1]))

        return through(first, path)

    def _is_steady(self, x: Tensor, depth: int = _MAX_RECOMPUTED_DEPTH) -> bool:
        """Whether x follows purely from outside its loop, so that it need not be kept each time."""
        node, loop = x.producer, x.producer.block.loop
        if isinstance(node.op, Parameter):
            return node.block.parameters.index(x) in unchanged_state(node.block)
        if (
            not (loop and depth)
            or node.bodies
            or node.has_effect
            or isinstance(node.op, RandomBits)
        ):
            return False
        if any(map(self._may_change, node.inputs)):
            return False
        if any(y.type.items and not self._is_visible(y) for y in node.inputs):
            return False  # a tape holds no lists
        inner = (y for y in node.inputs if y.producer.block.depth >= loop.depth)
        return all(self._is_steady(y, depth - 1) for y in inner)

    def pin_variables(self, nodes: Sequence[Node]) -> bool:
        """The backward pass needs a variable as a node read it, not as it is by then."""
        readers = [node for node in nodes if any(map(self._may_change, node.inputs))]
        for node in readers:
            with (
                self._in_forward(node.block),
                self._graph.control_dependencies(node.control_inputs),
            ):
                node.connect(tuple(identity(x) if self._may_change(x) else x for x in node.inputs))
        if readers:
            self._merge()
        return bool(readers)

    def _merge(self) -> None:
        if self._forward_nodes:
            self._graph.ir.nodes += self._forward_nodes
            self._forward_nodes.clear()
            self._graph.ir.reorder()

    def _may_change(self, x: Tensor) -> bool:
        """Whether x is a variable that the forward pass may assign."""
        return isinstance(x.producer.op, Variable) and x.producer.op.storage in self._assigned
