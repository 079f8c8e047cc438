"""Refuses features that depend on the other rows of their batch.

Such a feature changes with the size of the chunks, and is another thing for a record that is served
alone. Ragged and sparse features count and cut across rows on purpose, to keep their own layout.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from headrace.analysis.batch import Batch, mixes_rows, treats_rows_alone
from headrace.analysis.liveness import Liveness
from headrace.errors import GraphError
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import INTEGERS, STRING, kind_of
from headrace.ir.traversal import reachable
from headrace.ops.columns import Column
from headrace.ops.control.flow import Loop
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.indexing.gather import Gather, GatherNd, Scatter
from headrace.ops.indexing.row_splits import RowIds
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.indexing.slice import Slice
from headrace.ops.indexing.sort import TopK, Unique
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.reduce.reduction import ArgExtreme, Reduce
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.family import Move
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.sizes import Iota, ShapeOf
from headrace.ops.shape.views import View
from headrace.prep.summaries.analyzer import Analysis

_REDUCTIONS = (Reduce, ArgExtreme, Softmax)
_ANALYZERS = {
    "max": "hr.prep.max(x)",
    "min": "hr.prep.min(x)",
    "sum": "hr.prep.sum(x)",
    "top_k": "hr.prep.quantiles(x, n) or hr.prep.bucketize(x, n)",
    "unique": "hr.prep.vocabulary(x)",
}


def require_own_rows(graph: Builder, rows: sizes.Size) -> None:
    """Of a graph that still has its analyzers. `rows` is the size of its columns' first axis."""
    values = [x for x in graph.nodes if isinstance(x.op, Column) and x.op.part == "values"]
    mixers = _Mixers(graph, Batch(rows), values)
    for name, output in graph.outputs.items():
        for node in mixers.before([output]):
            raise _refusal(f"The feature '{name}'", node, mixers.batch)
    for analysis in (node for node in graph.nodes if isinstance(node.op, Analysis)):
        # An analyzer minds no order, and may take what is reduced already.
        for node in mixers.before(x for x in analysis.inputs if x.type.static_count is None):
            if not isinstance(node.op, Move | TopK):
                raise _refusal(f"What the analyzer '{analysis.name}' reads", node, mixers.batch)


def has_separate_ragged_rows(
    graph: Builder, results: Sequence[Tensor], batch: Batch, values: Sequence[Tensor]
) -> bool:
    """Whether results do not depend on the batching. `values` are the feeds of ragged columns.

    A node must be shown to treat each row or ragged value alone, unless it reads their layout. It
    must then pass the check that features do.
    """
    live = Liveness(results)
    tensors = [x for node in live.nodes for x in node.outputs if not x.type.items]
    ragged = [x for x in tensors if is_ragged(x, batch)]
    if any(x.shape is None or None in x.shape[1:] for x in ragged):
        return False
    counts = {Batch(count) for x in ragged for count in _unknowns_in(x.type.known_dims[0])}
    layout = {x for x in tensors if batch.axis_of(x) is not None and not batch.is_laid_out_in(x)}
    sources = set(reachable((x.producer for x in results), _value_sources))
    for node in live.nodes:
        is_plain = not (node.bodies or node.block.owner or node.op.is_opaque)
        if is_plain and not layout.isdisjoint((*node.inputs, *node.outputs)):
            # A splitter's words are plain values, and what is computed from its splits is not.
            if not layout.isdisjoint(node.inputs):
                layout.update(y for y in node.outputs if is_ragged(y, batch))
        elif node in sources:
            known = [n for x in node.inputs for n in (x.type.dims or ()) + (x.type.contents or ())]
            units = [batch, *(count for count in counts if count.is_in(known))]
            if not all(treats_rows_alone(node, live, unit) for unit in units):
                return False
    return not _Mixers(graph, batch, [x.producer for x in values]).before(results)


def is_ragged(x: Tensor, batch: Batch) -> bool:
    """Whether the data decides a tensor's size, and the number of rows does not."""
    return not x.type.items and x.type.static_count is None and batch.axis_of(x) is None


class _Mixers:
    """Finds the nodes that mix the rows of a batch. `values` give those of ragged columns."""

    def __init__(self, graph: Builder, batch: Batch, values: Sequence[Node]) -> None:
        self.batch = batch
        ids = (node for node in graph.nodes if isinstance(node.op, RowIds))
        self._row_ids = set(reachable(ids, _rearrangers))
        splitters = (x for x in graph.nodes if len(x.outputs) > 1 and x.inputs)
        words = (
            y
            for x in splitters
            if not isinstance(x.op, Analysis)
            for y in x.outputs
            if y.dtype == STRING
        )
        self._counts = {
            Batch(count)
            for x in (*(node.outputs[0] for node in values), *words)
            for count in _unknowns_in((x.type.dims or (None,))[0])
        }
        self._cells = set(reachable(values, _mappers)) - self._row_ids
        self._found = {node for node in graph.nodes if self._mixes(node)}

    def before(self, tensors: Iterable[Tensor]) -> list[Node]:
        """Those whose results reach the elements of these tensors, in order."""
        nodes = reachable((x.producer for x in tensors), _value_sources) if self._found else ()
        return [node for node in nodes if node in self._found]

    def _mixes(self, node: Node) -> bool:
        is_ordering = (
            isinstance(node.op, Cumulative | TopK) and kind_of(node.inputs[0].dtype) == "f"
        )
        if is_ordering or isinstance(node.op, _REDUCTIONS):
            # Over all the values of a ragged feature, too, since a layout is made of integers.
            count = (node.inputs[0].type.dims or (None,))[0]
            batches = [self.batch, *map(Batch, _unknowns_in(count))]
            return any(mixes_rows(node, batch) for batch in batches)
        if self._mixes_ragged_cells(node):
            return True
        return mixes_rows(node, self.batch) and not self._keeps_layout(node)

    def _mixes_ragged_cells(self, node: Node) -> bool:
        """Whether it shifts, reverses or combines ragged values across their rows."""
        if not isinstance(node.op, Slice | Pad | MatMul | Cumulative | TopK | Unique):
            return False
        x = node.inputs[0]
        # Other integers may be a layout, and the words of all rows may be numbered to be sorted.
        is_word = x.dtype == STRING and not isinstance(node.op, Unique)
        if _is_in_loop(node) or not (x.producer in self._cells or is_word or x.dtype.kind == "f"):
            return False
        return any(mixes_rows(node, count) for count in self._counts)

    def _keeps_layout(self, node: Node) -> bool:
        """Whether it works on the layout of ragged rows, or takes the rows in turn in a loop."""
        if isinstance(node.op, Gather | Slice) and _is_in_loop(node):
            return True
        return any(x.producer in self._row_ids or self._is_ragged(x) for x in node.inputs)

    def _is_ragged(self, x: Tensor) -> bool:
        return x.type.static_count is None and not self.batch.is_laid_out_in(x)


def _unknowns_in(count: sizes.Dim | None) -> list[sizes.Size]:
    return [count] if isinstance(count, sizes.Size) and sizes.as_atom(count) is not None else []


def _is_in_loop(node: Node) -> bool:
    return any(block.owner and isinstance(block.owner.op, Loop) for block in node.block.outward())


def _mappers(node: Node) -> Iterator[Node]:
    return (x for x in _rearrangers(node) if isinstance(x.op, Elementwise | View))


def _rearrangers(node: Node) -> Iterator[Node]:
    readers = (reader for y in node.outputs for reader in y.readers)
    return (x for x in readers if isinstance(x.op, Elementwise | View | Slice | TopK | Unique))


def _value_sources(node: Node) -> Iterator[Node]:
    """The nodes that give its elements, rather than its shape or their coordinates."""
    op = node.op
    is_shape = isinstance(op, Concat) and node.outputs[0].type.static_count is not None
    if isinstance(op, Analysis | ShapeOf | Iota | RowIds) or (
        is_shape and kind_of(node.outputs[0].dtype) in INTEGERS
    ):
        return
    skipped = (1,) if isinstance(op, GatherNd | Scatter | ScatterNd) else op.size_operands
    yield from (x.producer for index, x in enumerate(node.inputs) if index not in skipped)
    yield from (x.producer for body in node.bodies for x in body.results)


def _refusal(subject: str, node: Node, batch: Batch) -> GraphError:
    counts = isinstance(node.op, Iota) or any(batch.is_in(x.type.contents) for x in node.inputs)
    is_count = counts and isinstance(node.op, Elementwise | Iota)
    fitting = "hr.prep.size(x)" if is_count else _ANALYZERS.get(node.kind)
    return GraphError(
        f"{subject} depends on the other rows of its batch, through node {node.label}, so it would "
        "change with the batch and be wrong for a single record. For a statistic of all rows, use "
        f"an analyzer such as {f'{fitting} or ' if fitting else ''}hr.prep.mean(x). Within a row, "
        "give an axis other than 0. Compute what needs the rows' order before, as a column."
    )
