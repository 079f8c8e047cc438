"""Ragged and sparse columns, each of which feeds several inputs of a graph from `hr.prep`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.data.arrays import columns_of_records
from headrace.data.class_names import LABEL, with_numbered_labels
from headrace.data.opening import as_source
from headrace.data.pairs import columns_of_pair
from headrace.data.source import (
    Array,
    Batches,
    Column,
    Epoch,
    Form,
    Forms,
    Source,
    SourceWrapper,
    Times,
    name_of,
)
from headrace.ir.dtypes import kind_of
from headrace.model import Graph
from headrace.ops.columns import TIME_CELLS, Column as ColumnOp
from headrace.runtime.codes import require_codes_as_text
from headrace.runtime.records import (
    Parts,
    column_feeds,
    columns_of,
    require_no_misspelt_keys,
    respelt,
)


def source_for(graph: Graph, data: Any, classes: Sequence[str] = ()) -> Source:
    """The data, in which a column such as 'tags' also serves as 'tags/values' and so on."""
    columns, data = columns_of(graph), columns_of_pair(data)
    if graph.ir.metadata.header and (by_column := columns_of_records(data)) is not data:
        require_no_misspelt_keys(graph, columns, data)
        data = by_column
    if columns and isinstance(data, Mapping):
        data = {**data, **respelt(data, columns)}
    ragged = {name: parts for name, parts in columns.items() if "cells" not in parts}
    if isinstance(data, _ComponentSource):
        return data
    if isinstance(data, Mapping):
        data = {name: _one_a_row(x) if name in ragged else x for name, x in data.items()}
    source = as_source(data, classes, with_lists=bool(graph.ir.metadata.header)).seeking(columns)
    source = source.with_times(_times_among(columns))
    require_codes_as_text(graph, source)
    if ragged:
        return _ComponentSource(source, ragged)
    label = graph.ir.metadata.setup.columns.get(LABEL, graph.ir.lookup(LABEL))
    takes_numbers = not columns and (label is None or kind_of(label.dtype) in "iu")
    return with_numbered_labels(source, classes) if classes and takes_numbers else source


def _times_among(columns: Mapping[str, Parts]) -> dict[str, Times]:
    single = (x["cells"] for x in columns.values() if "cells" in x and x["cells"].ndim == 1)
    ops = (op for x in single if isinstance(op := x.producer.op, ColumnOp))
    return {op.column: Times(op.cell, op.format) for op in ops if op.cell in TIME_CELLS}


def _one_a_row(rows: Any) -> Any:
    return np.fromiter(rows, object, len(rows)) if isinstance(rows, list | tuple) else rows


def _in_parts(source: Source, graph: Graph, names: Sequence[str]) -> _ComponentSource:
    columns = columns_of(graph)
    return _ComponentSource(source, {name: columns[name] for name in names})


class _ComponentSource(SourceWrapper):
    """A source whose ragged and sparse columns are split into their component arrays."""

    def __init__(self, source: Source, ragged: Mapping[str, Parts]) -> None:
        self._source, self._ragged = source, ragged
        present = set(source.columns_spelt_as(ragged))
        self._owners = {
            x.name: name for name in ragged if name in present for x in ragged[name].values()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """A tensor cannot be pickled, so the worker finds its own in the graph."""
        (graph,) = {x.graph for parts in self._ragged.values() for x in parts.values()}
        return _in_parts, (self._source, graph, tuple(self._ragged))

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self._source.columns, *self._owners)

    def whole(self, column: Column) -> Array | None:
        return None if column in self._owners else self._source.whole(column)

    def columns_spelt_as(self, names: Iterable[str]) -> tuple[Column, ...]:
        return (*self._source.columns_spelt_as(names), *self._owners)

    def require_columns(self, wanted: Iterable[Column]) -> None:
        self._source.require_columns(x for x in wanted if x not in self._owners)

    def _around(self, source: Source) -> Source:
        return _ComponentSource(source, self._ragged)

    def _batches(self, forms: Forms, size: int, epoch: Epoch | None) -> Batches:
        """The columns stay in front of their parts, since the first tells the number of rows."""
        owners = {self._owners[name_of(x)]: Form() for x in forms if x in self._owners}
        own = {column: form for column, form in forms.items() if column not in self._owners}
        with contextlib.closing(self._source.batches(own | {**owners}, size, epoch)) as batches:
            for batch in batches:
                for name in owners:
                    feeds = column_feeds(self._ragged[name], batch[name])
                    batch |= {x.name: values for x, values in feeds.items()}
                yield batch
