"""`apply`: a fitted graph over a whole table, into a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any

from headrace.errors import DataError, GraphError, extra
from headrace.model import Graph
from headrace.prep.engine.engines import engine_for
from headrace.prep.engine.progress import Progress
from headrace.prep.engine.replacing import replacing
from headrace.prep.engine.sources import rows_of


def apply(
    graph: Graph,
    data: Any,
    path: str | os.PathLike[str],
    *,
    outputs: Iterable[str] | None = None,
    engine: Any = None,
    progress: bool = False,
) -> int:
    """Writes the graph's outputs for each row, in order, as Parquet or CSV. Gives their number.

    `outputs` chooses among them, and the data then needs only the columns that those read.
    """
    with extra("data", "Writing a table"):
        from headrace.prep.engine.writing import Transform, writer_for
    if not isinstance(graph, Graph):
        raise GraphError(f"apply takes a graph, as from hr.prep.analyze, not {graph!r}.")
    transform, workers = Transform.of(graph, outputs), engine_for(engine)
    write, kinds = writer_for(path, transform), transform.evaluation.kinds
    chunks = rows_of(data, kinds).chunks(kinds)
    with (
        Progress(progress, "apply", len(chunks)) as shown,
        replacing(path) as temporary,
        contextlib.closing(workers.results(transform.batches, chunks, shown)) as batches,
    ):
        write(temporary, batches, shown)
        if not shown.rows:
            raise DataError("The data has no rows.")
    return shown.rows
