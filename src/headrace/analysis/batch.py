"""Batch independence: proves from types and the ops' batch rules that rows do not interact."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from headrace.analysis.liveness import Liveness
from headrace.errors import GraphError
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import BOOL
from headrace.ir.op import Rows
from headrace.ir.sizes import Dim
from headrace.ops.control.effects import Assert
from headrace.ops.control.flow import Cond, Loop, Parameter
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.indexing.gather import Scatter
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.lists.access import ListSize
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.sizes import Iota, ShapeOf
from headrace.ops.shape.views import Reshape


@dataclass(frozen=True)
class Batch:
    """The symbolic batch size. An axis of `k * size` holds k elements of each row in turn."""

    size: sizes.Size

    def is_in(self, dims: Iterable[Dim | None] | None) -> bool:
        symbols = [n for n in dims or () if isinstance(n, sizes.Size)]
        return bool(symbols) and sizes.as_atom(self.size) in sizes.atoms_in(symbols)

    def axis_in(self, dims: Iterable[Dim | None] | None) -> int | None:
        return next((axis for axis, size in enumerate(dims or ()) if self.is_in([size])), None)

    def axis_of(self, x: Tensor) -> int | None:
        """For a list, the axis of its elements."""
        return self.axis_in(_dims(x))

    def is_laid_out_in(self, x: Tensor) -> bool:
        """Whether exactly one axis holds the rows, each with equally many elements."""
        holding = [size for size in _dims(x) if size is not None and self.is_in([size])]
        each = sizes.exact_quotient(holding[0], self.size) if len(holding) == 1 else None
        return each is not None and not self.is_in([each])


def _dims(x: Tensor) -> tuple[Dim | None, ...]:
    return (x.type.items.element if x.type.items else x.type.dims) or ()


def require_separate_rows(live: Liveness, batch: Batch) -> None:
    for node in live.nodes:
        if problem := _problem(node, live, batch):
            raise GraphError(
                f"Cannot free the batch size: node {node.label} {problem}. Take the part before "
                "that node with hr.edit.extract, or put another in its place with hr.edit.replace."
            )


def treats_rows_alone(node: Node, live: Liveness, batch: Batch) -> bool:
    """Whether a node is shown to give each row the results that it would get alone."""
    return _problem(node, live, batch) is None


def mixes_rows(node: Node, batch: Batch) -> bool:
    """Whether a row's result is known to depend on other rows, on its place or on their number."""
    op = node.op
    if isinstance(op, Iota):
        return batch.is_laid_out_in(node.outputs[0])
    if isinstance(op, Elementwise) and any(batch.is_in(x.type.contents) for x in node.inputs):
        return node.outputs[0].dtype != BOOL and not _takes_as_size(node, 0)
    if isinstance(op, Cumulative) and batch.axis_of(node.inputs[0]) is not None:
        return not _keeps_rows_apart(node, batch)
    if not any(map(batch.is_laid_out_in, node.inputs)):
        return False
    if isinstance(op, Scatter | ScatterNd):  # as sums up the rows of each segment
        return batch.axis_of(node.outputs[0]) is None
    if any(y.type.dims is None for y in node.outputs):
        return False
    holds_rows = all(batch.axis_of(y) is not None for y in node.outputs)
    if isinstance(op, Pad):  # widths that only a run knows prove nothing
        return holds_rows and not _keeps_rows_apart(node, batch)
    if isinstance(op, Elementwise):  # unless it pairs each row with each
        return sum(batch.is_in([size]) for size in _dims(node.outputs[0])) > 1
    return op.batch_rule_is_exact and not (holds_rows and _keeps_rows_apart(node, batch))


def _problem(node: Node, live: Liveness, batch: Batch) -> str | None:
    op = node.op
    if isinstance(op, ShapeOf | ListSize | Assert | Parameter):
        return None
    if isinstance(op, Cond | Loop):
        return _control_problem(node, live, batch)
    for index, x in enumerate(node.inputs):
        if batch.is_in(x.type.contents) and not _takes_as_size(node, index):
            return f"would compute with the batch size, which '{x.name}' holds"
    rows = [x for x in node.inputs if batch.axis_of(x) is not None]
    results = [y for y in node.outputs if batch.axis_of(y) is not None]
    if not (rows or results or batch.is_in(node.guards)):
        return None
    kept = bool(node.outputs) and all(map(batch.is_laid_out_in, node.outputs))
    # A reshape's guards name the batch wherever other sizes are unknown too.
    kept &= isinstance(op, Reshape) or not batch.is_in(node.guards)
    if kept and (_keeps_rows_apart(node, batch) if rows else not node.inputs or op.fills_batch):
        return None
    taken = " and ".join(str(x.type) for x in rows or node.inputs)
    return f"cannot be shown to treat each row of {taken} as it would alone"


def _takes_as_size(node: Node, index: int) -> bool:
    """Whether the batch size only sets a shape, or flows into sizes whose values propagate."""
    if index in node.op.batch_size_operands:
        return True
    types = (x.type for x in node.outputs if x.type.static_count != 0)
    return all(type.contents is not None and None not in type.contents for type in types)


def _keeps_rows_apart(node: Node, batch: Batch) -> bool:
    types, axes, y = [x.type for x in node.inputs], map(batch.axis_of, node.inputs), node.outputs[0]
    return node.op.keeps_rows_apart(Rows(types, list(axes), y.type, batch.axis_of(y)))


def _control_problem(node: Node, live: Liveness, batch: Batch) -> str | None:
    is_loop = isinstance(node.op, Loop)
    choice = node.bodies[0].results[0] if is_loop else node.inputs[0]
    if batch.axis_of(choice) is not None or batch.is_in(choice.type.contents):
        return f"would decide by '{choice.name}' for all rows at once"
    for index, y in enumerate(node.outputs):
        if (node.bodies[0].parameters[index] if is_loop else y) not in live:
            continue
        sources = [body.results[index + is_loop] for body in node.bodies]
        for x in [*sources, node.inputs[index]] if is_loop else sources:
            if batch.is_in(x.type.contents):
                return f"would pass on the batch size, which '{x.name}' holds"
            if batch.axis_of(x) not in (None, batch.axis_of(y)):
                return f"would give {x.type} in one case, and other sizes in another"
    return None
