"""Finds labels and tokens that are out of range, before any weight changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from headrace.data.source import Batch, Column, Source, name_of
from headrace.errors import FeedError
from headrace.functional.tensor import Node, Tensor
from headrace.ops.columns import Column as PrepColumn
from headrace.ops.elementwise.family import Cast, Where
from headrace.ops.indexing.gather import Gather
from headrace.ops.shape.views import View
from headrace.train.inputs.columns import Feeding


class LabelRange(NamedTuple):
    """The bounds of a column's values, which hold wherever the column `mask` is true."""

    column: Column
    mask: Column | None
    low: int
    high: int
    slack: float
    """A value this far outside is wrong. A cast would round a nearer one to a good index."""


_ROUNDING = 1e-6


def ranges_in(nodes: Iterable[Node], fed: Feeding) -> list[LabelRange]:
    """Of the losses and look-ups that are sure to run. Other look-ups check when they do."""
    columns = {x: column for column, x in fed.items()}

    def behind(x: Tensor) -> Tensor:
        while x not in columns and isinstance(x.producer.op, View | Cast):
            x = x.producer.inputs[0]
        return x

    found = []

    def add(x: Tensor, low: int, high: int, slack: float) -> None:
        values, mask = behind(x), None
        if isinstance(values.producer.op, Where) and values not in columns:
            mask, values, _ = map(behind, values.producer.inputs)
        if values in columns and (mask is None or mask in columns):
            masking = None if mask is None else columns[mask]
            found.append(LabelRange(columns[values], masking, low, high, slack))

    for node in (node for node in nodes if node.block.parent is None):
        if isinstance(op := node.op, Gather):
            table, indices = node.inputs[:2]
            if size := table.shape[op.axis] if table.shape else None:
                add(indices, -size * op.from_end, size - 1, 1)
        for x in node.outputs:
            if bounds := x.graph.ir.metadata.bounds.get(x):
                add(x, *bounds, _ROUNDING)
    return found


def require_in_range(source: Source, ranges: Iterable[LabelRange]) -> None:
    """Checks the columns that are at hand as whole arrays."""
    _require(source.whole, ranges, ". Nothing was changed.")


def require_whole(source: Source, fed: Feeding) -> None:
    """Checks the arrays of floats that feed integers. Those of `hr.prep` may have missing cells."""
    for column, x in fed.items():
        if x.dtype.kind not in "iu" or isinstance(x.producer.op, PrepColumn):
            continue
        if (values := source.whole(column)) is None or values.dtype.kind != "f":
            continue
        values = np.atleast_1d(values)
        if (fractions := values != np.trunc(values)).any():
            place = np.unravel_index(fractions.argmax(), values.shape)
            raise FeedError(
                f"The column '{name_of(column)}' has {values[place]} in row {place[0]}, "
                f"but it feeds {x.type}, which takes whole numbers. Nothing was changed."
            )


def require_in_bounds(batch: Batch, ranges: Iterable[LabelRange]) -> None:
    """Checks one batch against the losses' bounds. A look-up checks its own indices as it runs."""
    _require(batch.get, (x for x in ranges if x.slack == _ROUNDING), ".")


def _require(cells: Callable[[Column], Any], ranges: Iterable[LabelRange], ending: str) -> None:
    for column, masking, low, high, slack in ranges:
        given = cells(column), True if masking is None else cells(masking)
        values, mask = map(np.asarray, given)
        if given[1] is None or values.dtype.kind not in "iuf" or not values.size:
            continue
        if values.min() > low - slack and values.max() < high + slack:
            continue
        outside = np.atleast_1d((values <= low - slack) | (values >= high + slack))
        if outside.shape[: mask.ndim] != mask.shape:
            continue
        outside[mask == 0] = False
        if outside.any():
            place = np.unravel_index(outside.argmax(), outside.shape)
            raise FeedError(
                f"The column '{name_of(column)}' has {np.atleast_1d(values)[place]} in row "
                f"{place[0]}, but its values must lie in {low}..{high}{ending}"
            )
