"""Calls the user's function on a row of placeholders, and names what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from headrace.edits.pruning import prune
from headrace.errors import DataError, GraphError
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import ShapeLike, dims_of
from headrace.functional.ragged import Ragged, Sparse
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, DType, kind_of
from headrace.ir.types import TensorType
from headrace.model import Graph
from headrace.ops.columns import Column, Part, cell_dtype, fed_dtype
from headrace.ops.operands import is_tensor
from headrace.prep.engine.chunks import ColumnType, Rows
from headrace.prep.functions.structures import Feature
from headrace.prep.functions.vocabularies import vocabulary_tensors
from headrace.prep.tracing.missing import without_gaps
from headrace.prep.tracing.mixing import require_own_rows

Function: TypeAlias = Callable[[Mapping[str, Any]], Mapping[str, Any]]


class Row(Mapping[str, Feature]):
    """A column becomes an input of the graph when the function asks for it."""

    def __init__(self, graph: Graph, rows: Rows) -> None:
        self.graph, self._rows = graph, rows
        self.asked: list[str] = []

    def __getitem__(self, column: str) -> Feature:
        if not isinstance(column, str):
            raise DataError(f"A column's name is a string, as in row['{column}'], not {column!r}.")
        kind = self._rows.kind(column)
        self.asked.append(column)
        if kind.layout == "dense":
            return self._cells(column, "cells", kind, ["rows", *kind.shape])
        count = f"{column}/count"
        values = self._cells(column, "values", kind, [count, *kind.shape])
        if kind.layout == "ragged":
            return Ragged(values, self._part(column, "row_splits", kind, INT64, ["rows + 1"]))
        indices = self._part(column, "indices", kind, INT64, [count, 2])
        return Sparse(indices, values, self._part(column, "dense_shape", kind, INT64, [2]))

    def __contains__(self, column: object) -> bool:
        try:
            self._rows.kind(str(column))
        except DataError:
            return column in self._rows.header
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows.header)

    def __len__(self) -> int:
        return len(self._rows.header)

    def _cells(self, column: str, part: Part, kind: ColumnType, shape: list[int | str]) -> Tensor:
        x = self._part(column, part, kind, fed_dtype(kind.cell, len(shape)), shape)
        op = x.producer.op
        assert isinstance(op, Column)
        if kind_of(x.dtype) == "f":  # `follow_missing` sees to the other dtypes
            x = without_gaps(op, x)
        return x if x.dtype == cell_dtype(kind.cell) else x.astype(cell_dtype(kind.cell))

    def _part(
        self, column: str, part: Part, kind: ColumnType, dtype: DType, shape: ShapeLike
    ) -> Tensor:
        graph, name = self.graph, column if part == "cells" else f"{column}/{part}"
        known = graph.ir.names.values.get(name)
        if known is not None and isinstance(known.producer.op, Column):
            return known
        with graph.ir.names.under(""):
            op = Column(
                TensorType(dtype, dims_of(graph, shape)),
                column,
                part,
                kind.layout,
                kind.cell,
                kind.gaps,
                kind.format,
            )
            return graph.ir.source(op, name)


def traced(function: Function, rows: Rows) -> Graph:
    """The function's graph, with its analyzers still in it, and its missing cells not followed."""
    graph = Graph(seed=0)  # a fixed seed makes random features, and so cache keys, repeatable
    graph.ir.metadata.header = frozenset(rows.header)
    graph.ir.names.reserved.update(rows.header)
    features = function(Row(graph, rows))
    if not isinstance(features, Mapping) or not features:
        raise GraphError(
            "The function must return a dict of tensors, such as {'age': ...}, "
            f"not {type(features).__name__ if features != {} else 'an empty one'}."
        )
    with graph.ir.names.under("outputs/"):
        graph.outputs = {
            key: identity(x, name=key)
            for name, feature in features.items()
            for key, x in _tensors(graph, name, feature).items()
        }
    prune(graph, keep=vocabulary_tensors(graph).values())
    require_own_rows(graph, graph.ir.named_sizes.get("rows", sizes.unknown("rows")))
    return graph


def _tensors(graph: Graph, name: str, feature: Any) -> dict[str, Tensor]:
    if isinstance(feature, Ragged | Sparse):
        return {f"{name}/{part}": graph[x] for part, x in feature._asdict().items()}
    if not isinstance(name, str) or not is_tensor(feature):
        raise GraphError(
            f"The function's result {name!r} must be a tensor under a string, "
            f"not {type(feature).__name__}."
        )
    return {name: graph[feature]}
