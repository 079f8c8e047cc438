"""`apply`: a fitted graph over a whole table, into a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any

from headrace.data.containers import is_table
from headrace.data.opening import table
from headrace.data.source import Source
from headrace.errors import GraphError, extra
from headrace.model import Graph
from headrace.prep.engine.engines import engine_for, thread_pool
from headrace.prep.engine.sources import rows_of
from headrace.prep.engine.tasks import ChunkEvaluator
from headrace.runtime.codes import require_codes_as_text
from headrace.terminal import counting_rows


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
        from headrace.prep.engine.output_schema import OutputSchema
        from headrace.prep.engine.writing import ApplyTask, Writer
    if not isinstance(graph, Graph):
        raise GraphError(f"apply takes a graph, as from hr.prep.analyze, not {graph!r}.")
    layout = OutputSchema.of(graph.outputs, outputs)
    evaluation = ChunkEvaluator.of(graph, [graph.ir.names.values[name] for name in layout.fetches])
    writer, kinds = Writer(path, layout), evaluation.kinds
    transform = ApplyTask(evaluation, layout, writer)
    if is_table(data) or isinstance(data, Source):
        data = data if isinstance(data, Source) else table(data)
        require_codes_as_text(evaluation.graph, data)
    chunks = rows_of(data, kinds).chunks(kinds)
    with (
        thread_pool() as pool,
        counting_rows("apply", len(chunks), shown=progress) as shown,
        contextlib.closing(
            engine_for(engine, pool).results(transform.pieces, chunks, shown)
        ) as pieces,
    ):
        writer.write(pieces, shown)
    return shown.rows
