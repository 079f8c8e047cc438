"""Traces a step that was not finite back to a column and a row of the data."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace.analysis.liveness import Liveness
from headrace.data.source import Batch, Source, listed, name_of, rows_in
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import kind_of
from headrace.ir.traversal import dependencies
from headrace.model import Graph
from headrace.ops.state.variables import Variable
from headrace.train.inputs.columns import Feeding, forms_of


def non_finite_cell(
    graph: Graph, losses: Iterable[Tensor], fed: Feeding, batch: Batch, source: Source | None
) -> str | None:
    """A sentence on the NaN or infinity that the batch brings to the weights, if there is one.

    A missing cell that the graph fills in is none.
    """
    features, entering = _features(losses, fed)
    values = dict(zip(features, _run(graph, fed, batch, features), strict=True))
    bad = {x: row for x, value in values.items() if (row := _first_bad_row(value)) is not None}
    if not (blamed := [x for x in entering if x in bad]):
        return None
    x, columns = blamed[0], {tensor: column for column, tensor in fed.items()}
    while x not in columns and (earlier := [y for y in x.producer.inputs if y in bad]):
        x = min(earlier, key=lambda y: bad[y] != bad[x])
    value, place = values[x], "this batch"
    if value.ndim and len(value) == rows_in(batch):
        place = f"row {bad[x]} of this batch"
        if source is not None and (found := _in_order(graph, fed, source, x, len(value))):
            value, place = found[1], f"row {found[0]} of the data"
    cell = np.asarray(value[~np.isfinite(value)]).flat[0]
    if x in columns:
        name, within = name_of(columns[x]), np.argwhere(~np.isfinite(value))[0, 1:].tolist()
        if within and (members := getattr(columns[x], "members", ())):
            name, within = members[within[0]], []
        index = f", at index {within}" if within else ""
        return f"The column '{name}' has {cell} in {place}{index}."
    upstream = Liveness([x], columns)
    read = listed(column for tensor, column in columns.items() if tensor in upstream)
    return f"'{x.name}', which is computed from the column {read}, is {cell} in {place}."


def _features(losses: Iterable[Tensor], fed: Feeding) -> tuple[list[Tensor], list[Tensor]]:
    """The floats that follow from the data alone, and those that meet a weight or a body."""
    from_data, weighted = dict.fromkeys(fed.values()), set[Node]()
    entering: dict[Tensor, None] = {}
    for node in Liveness(losses, fed.values()).nodes:
        if isinstance(node.op, Variable) or not weighted.isdisjoint(dependencies(node)):
            weighted.add(node)
        if node in weighted or node.block.parent is not None or node.bodies:
            entering |= dict.fromkeys(x for x in node.inputs if x in from_data)
        elif any(x in from_data for x in node.inputs):
            from_data |= dict.fromkeys(node.outputs)
    return [x for x in from_data if kind_of(x.dtype) == "f" and not x.type.items], list(entering)


def _run(graph: Graph, fed: Feeding, batch: Mapping[Any, Any], fetches: list[Tensor]) -> Any:
    return graph.run({x: batch[column] for column, x in fed.items()}, fetches, backend="numpy")


def _first_bad_row(value: Any) -> int | None:
    places = np.nonzero(~np.isfinite(np.atleast_1d(value)))[0]
    return int(places[0]) if len(places) else None


def _in_order(
    graph: Graph, fed: Feeding, source: Source, x: Tensor, size: int
) -> tuple[int, Any] | None:
    """The first such row's number and value, since the fit has shuffled. A stream it has not."""
    if source.rows is None and source.pieces() is None:
        return None
    upstream, before = Liveness([x], fed.values()), 0
    needed = {column: tensor for column, tensor in fed.items() if tensor in upstream}
    forms = forms_of(needed)
    with contextlib.closing(
        source.batches(forms, max(size, source.batch_size_for(forms)))
    ) as batches:
        for batch in batches:
            (value,) = _run(graph, needed, batch, [x])
            if (row := _first_bad_row(value)) is not None:
                return before + row, value
            before += rows_in(batch)
    return None
