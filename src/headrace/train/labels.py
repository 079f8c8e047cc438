"""Finds labels and tokens that are out of range, before any weight changes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from headrace.data.source import Column, Source, name_of
from headrace.errors import FeedError
from headrace.ops.elementwise import Cast, Where
from headrace.ops.gathering import Gather
from headrace.ops.tensor import Node, Tensor
from headrace.ops.views import View
from headrace.train.columns import Feeding


class Range(NamedTuple):
    """A column that serves as indices, wherever the column `mask` is true."""

    column: Column
    mask: Column | None
    low: int
    stop: int


def ranges_in(nodes: Iterable[Node], fed: Feeding) -> list[Range]:
    """Of the look-ups that are sure to run. Any others check their indices when they do."""
    columns = {x: column for column, x in fed.items()}

    def behind(x: Tensor) -> Tensor:
        while x not in columns and isinstance(x.producer.op, View | Cast):
            x = x.producer.inputs[0]
        return x

    found = []
    for node in nodes:
        if isinstance(op := node.op, Gather) and node.block.parent is None:
            table, indices, mask = node.inputs[0], behind(node.inputs[1]), None
            if isinstance(indices.producer.op, Where) and indices not in columns:
                mask, indices, _ = map(behind, indices.producer.inputs)
            size = table.shape[op.axis] if table.shape else None
            if size and indices in columns and (mask is None or mask in columns):
                masking = None if mask is None else columns[mask]
                found.append(Range(columns[indices], masking, -size * op.from_end, size))
    return found


def require_in_range(source: Source, ranges: Iterable[Range]) -> None:
    for column, masking, low, stop in ranges:
        values = source.whole(column)
        mask = np.array(True) if masking is None else source.whole(masking)
        if values is None or mask is None or values.dtype.kind not in "iuf" or not values.size:
            continue
        if values.min() > low - 1 and values.max() < stop:
            continue
        outside = np.atleast_1d((values <= low - 1) | (values >= stop))
        if outside.shape[: mask.ndim] != mask.shape:
            continue
        outside[mask == 0] = False
        if outside.any():
            place = np.unravel_index(outside.argmax(), outside.shape)
            raise FeedError(
                f"The column '{name_of(column)}' has {np.atleast_1d(values)[place]} in row "
                f"{place[0]}, but its values must lie in {low}..{stop - 1}. Nothing was changed."
            )
