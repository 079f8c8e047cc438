"""Frees a batch size that was fixed at 1.

The new size is followed through the types. Where the graph states the 1 again, it is repaired.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from headrace.analysis.batch import Batch, require_separate_rows
from headrace.analysis.liveness import Liveness
from headrace.edits.retyping import retype
from headrace.edits.transaction import editing
from headrace.errors import GraphError
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import broadcast_to, stack
from headrace.functional.array.maths import where
from headrace.functional.builder import Builder, Key, listed
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import INT64
from headrace.ir.types import Dims
from headrace.ops.control.flow import Loop, Parameter
from headrace.ops.lists.access import ListGather, ListScatter, ListWrite, NewList
from headrace.ops.shape.broadcast import BroadcastTo
from headrace.ops.shape.concat import Concat, Stack
from headrace.ops.shape.views import Identity, Reshape
from headrace.ops.sources import Placeholder


def free_batch(
    graph: Builder, inputs: Key | Iterable[Key] | None = None, *, axis: int = 0, name: str = "batch"
) -> None:
    """Makes a model whose batch size is fixed at 1 accept any batch size.

    It raises an error that names the node, unless it can infer that each row of a batch gives the
    same outputs as it does alone.

    Args:
        graph: The graph to change, in place.
        inputs: The inputs to change, as tensors or names. The default is all inputs that have the
            size 1 along `axis`.
        axis: The batch axis of the inputs.
        name: The name of the new, variable dimension.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.reshape(g.placeholder("x", "float32", [1, 2, 2]), [1, 4], name="y")
        >>> hr.edit.free_batch(g)
        >>> y
        <Tensor 'y' float32[batch, 4]>
    """
    placeholders = _fixed_inputs(graph, inputs, axis)
    with editing(graph, keeps_types=True):
        graph.ir.outputs = dict(graph.outputs)  # or a replaced size operand would become one
        size = graph.ir.named_sizes.setdefault(name, sizes.unknown(name))
        for x in placeholders:
            dims = list(x.type.known_dims)
            dims[axis] = size
            x.producer.op = Placeholder(x.type.with_dims(dims))
        repairs = _Repairs(graph, Batch(size), placeholders[0])
        while True:
            retype(graph.nodes, repairs.before)
            if not repairs.of_state():
                break
            graph.ir.reorder()
        needed = Liveness(graph.outputs.values())
        require_separate_rows(needed, Batch(size))


def _fixed_inputs(graph: Builder, inputs: Key | Iterable[Key] | None, axis: int) -> list[Tensor]:
    def is_fixed(x: Tensor) -> bool:
        known = x.shape or ()
        has_axis = -len(known) <= axis < len(known)
        return isinstance(x.producer.op, Placeholder) and has_axis and known[axis] == 1

    keys = graph.inputs.values() if inputs is None else listed(inputs)
    tensors = [graph.ir.find(key, graph.ir.inputs) for key in keys]
    fixed = [x for x in tensors if is_fixed(x)]
    if not fixed or (inputs is not None and fixed != tensors):
        others = ", ".join(f"'{x.name}' is {x.type}" for x in tensors if x not in fixed)
        others = others or "there are no inputs"
        raise GraphError(
            f"There is no placeholder with the size 1 along axis {axis}: {others}. "
            "Name the batch's axis with axis=."
        )
    return fixed


class _Repairs:
    def __init__(self, graph: Builder, batch: Batch, source: Tensor) -> None:
        self._graph, self._batch, self._source = graph, batch, source
        self._former = {x: x.type for x in graph.tensors}

    def before(self, node: Node) -> list[Node]:
        """Repairs a node whose inputs now hold a batch, and gives the nodes made for that."""
        if not isinstance(node.op, Reshape | BroadcastTo | Concat | Stack):
            return []
        graph, start = self._graph, len(self._graph.ir.nodes)
        with graph.ir.inside(node.block), graph.scope(node.name):
            if isinstance(node.op, Concat | Stack):
                self._join(node)
            else:
                self._resize(node)
        return graph.ir.nodes[start:]

    def _resize(self, node: Node) -> None:
        x, target = node.inputs
        axis, stated = self._batch.axis_in(x.type.dims), target.type.contents
        if axis is None or stated is None or self._batch.is_in(stated) or target.ndim != 1:
            return
        dims = x.type.known_dims
        if isinstance(node.op, BroadcastTo):
            place: int | None = len(stated) - len(dims) + axis
        else:
            place = _place_after(sizes.product(dims[:axis]), self._former[node.outputs[0]].dims)
        if place is None or not isinstance(stated[place], int) or stated[place] == -1:
            return
        if (count := self._count(x, axis)) is not None:
            factors = [count.astype(target.dtype) if i == place else 1 for i in range(len(stated))]
            node.connect((x, target * stack(factors)))

    def _join(self, node: Node) -> None:
        """Repeats a part that has one row, such as a class token, for each row of the others."""
        for x in node.inputs:
            axis = self._batch.axis_in(x.type.dims)
            if axis is None or x.type.known_dims[axis] != self._batch.size:
                continue
            if not (isinstance(node.op, Concat) and node.op.axis % len(x.type.known_dims) == axis):
                node.connect(tuple(self._repeated(part, axis, x) for part in node.inputs))
            return

    def of_state(self) -> bool:
        """Repairs the first state of loops, and the declared shapes of lists. Tells if it did."""
        graph, start = self._graph, len(self._graph.ir.nodes)
        for node in graph.nodes:
            if isinstance(node.op, Loop):
                self._first_state(node)
            elif isinstance(node.op, ListWrite | ListScatter):
                dims = node.inputs[2].type.dims or ()
                self._open_list(node.inputs[0], dims[isinstance(node.op, ListScatter) :])
            elif isinstance(node.op, ListGather) and len(node.inputs) == 3:
                items = node.inputs[0].type.items
                self._open_hint(node, 2, (items and items.element) or ())
        return len(graph.ir.nodes) > start

    def _first_state(self, loop: Node) -> None:
        first = []
        with self._graph.ir.inside(loop.block), self._graph.scope(loop.name):
            for x, following in zip(loop.inputs, loop.bodies[0].results[1:], strict=True):
                axis = self._batch.axis_in(following.type.dims)
                first.append(x if axis is None else self._repeated(x, axis, self._source))
        loop.connect(tuple(first))

    def _open_list(self, items: Tensor, element: Dims) -> None:
        while isinstance((node := items.producer).op, Identity | Parameter):
            if node.block.owner and isinstance(node.op, Parameter):
                items = node.block.owner.inputs[node.block.parameters.index(items)]
            else:
                (items,) = node.inputs
        if isinstance(node.op, NewList) and len(node.inputs) == 2:
            self._open_hint(node, 1, element)

    def _open_hint(self, node: Node, index: int, element: Sequence[sizes.Dim | None]) -> None:
        hint, axis = node.inputs[index], self._batch.axis_in(element)
        stated = hint.type.contents or ()
        if axis is None or len(stated) != len(element) or stated[axis] != 1:
            return
        with self._graph.ir.inside(node.block), self._graph.scope(node.name):
            others = self._graph.constant([i != axis for i in range(len(stated))])
            inputs = list(node.inputs)
            inputs[index] = where(others, hint, -1)
        node.connect(tuple(inputs))

    def _repeated(self, x: Tensor, axis: int, batched: Tensor) -> Tensor:
        """x with its one row repeated, if it has one."""
        known, place = x.shape or (), self._batch.axis_in(batched.type.dims)
        if place is None or axis >= len(known) or known[axis] != 1:
            return x
        target = [shape(x, dtype=INT64)[i] if n is None else n for i, n in enumerate(known)]
        target[axis] = shape(batched, dtype=INT64)[place]
        return broadcast_to(x, target)

    def _count(self, x: Tensor, axis: int) -> Tensor | None:
        """The batch size, read from x rather than an input, so that x can still be fed alone."""
        each = sizes.exact_quotient(x.type.known_dims[axis], self._batch.size)
        return shape(x, dtype=INT64)[axis] // each if isinstance(each, int) else None


def _place_after(count: sizes.Dim, dims: Dims | None) -> int | None:
    """The first axis before which there are `count` elements."""
    places = range(len(dims or ()))
    return next((i for i in places if sizes.product((dims or ())[:i]) == count), None)
