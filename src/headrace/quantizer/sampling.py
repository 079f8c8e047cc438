"""Draws rows from the data, as feeds for a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.data.source import Epoch, rows_in, taken
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.train.inputs.columns import Feeding, columns_for, feeding, forms_of
from headrace.train.inputs.ragged import source_for

_BATCH_SIZE = 4  # each batch holds many of the graph's tensors at once


def sample_feeds(
    graph: Graph,
    data: Any,
    fetches: Sequence[Tensor],
    rows: int,
    columns: Mapping[str, Key] | None = None,
) -> Generator[tuple[dict[Tensor, Any], int], None, None]:
    """Batches, each with its number of rows. Repeats of those fill up a batch of a fixed size.

    They are shuffled, since the first rows of a folder or a sorted table are all of one class.
    """
    source = source_for(graph, data)
    fed: Feeding = feeding(graph, columns_for(graph, source, columns), fetches, columns)
    forms = forms_of(fed)
    fixed = next((x.shape[0] for x in fed.values() if x.shape and x.shape[0]), 0)
    with contextlib.closing(source.batches(forms, fixed or _BATCH_SIZE, Epoch())) as batches:
        for batch in batches:
            count = rows_in(batch)
            whole = taken(batch, np.arange(fixed) % count) if 0 < count < fixed else batch
            yield {x: whole[column] for column, x in fed.items()}, count
            if (rows := rows - count) <= 0:
                return
