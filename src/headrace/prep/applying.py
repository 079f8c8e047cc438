"""`apply`: a fitted graph over a whole table, into a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any

from headrace.data.containers import is_table, stored_table
from headrace.data.opening import table
from headrace.data.source import Kept, Source, matching
from headrace.errors import GraphError, UnknownNameError, extra, quoted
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
    keep: str | Iterable[str] = (),
    engine: Any = None,
    progress: bool = False,
) -> int:
    """Runs a graph on every row of the data, and writes its outputs to a Parquet or CSV file.

    The rows keep their order, and the file appears only once it is complete. Writing needs the
    `data` extra.

    Args:
        graph: The graph to run, such as `analyze` returns.
        data: A table, or any other data that `analyze` accepts.
        path: The file to write. Its name ends in `.parquet`, `.csv` or `.tsv`. The last two may be
            followed by `.gz`, `.bz2` or `.zst`.
        outputs: The names of the outputs to write, in order, and by default all. The data needs
            only the columns that these depend on. The list may also name columns of the data.
        keep: Columns of the data, such as an id, to copy unchanged in front of the outputs.
        engine: A `dask.distributed.Client` to run on. By default this machine's cores are used.
        progress: Whether to show a progress bar.

    Returns:
        The number of rows written.

    Example:
        >>> data = {"id": ["a", "b"], "age": [20, 40]}
        >>> fitted = hr.prep.analyze(lambda row: {"z": hr.prep.scale_to_z_score(row["age"])}, data)
        >>> hr.prep.apply(fitted, data, "features.parquet", keep=["id"])
        2
    """
    with extra("data", "Writing a table"):
        from headrace.prep.engine.output_schema import OutputSchema
        from headrace.prep.engine.writing import ApplyTask, Writer
    if not isinstance(graph, Graph):
        raise GraphError(f"apply takes a graph, as from hr.prep.analyze, not {graph!r}.")
    outputs = None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
    layout = OutputSchema.of(graph.outputs, outputs, keep)
    evaluation = ChunkEvaluator.of(graph, [graph.ir.names.values[name] for name in layout.fetches])
    writer, kinds = Writer(path, layout), evaluation.kinds
    if is_table(data := stored_table(data)):
        data = table(data)
    if isinstance(data, Source):
        data = data.seeking(layout.kept)
        require_codes_as_text(evaluation.graph, data)
    rows = rows_of(data, kinds)
    for name in (x for x in layout.kept if x in (outputs or ()) and not matching(rows.header, x)):
        raise UnknownNameError(
            f"There is no output and no column named '{name}'. The outputs are "
            f"{quoted(graph.outputs)}, and the data has {quoted(rows.header)}."
        )
    kept = [
        data.kept(name, as_text=writer.is_text) if isinstance(data, Source) else Kept(name)
        for name in layout.kept
    ]
    transform = ApplyTask(evaluation, layout, writer, kept)
    chunks = rows.chunks(kinds, evaluation.rows, kept)
    with (
        thread_pool() as pool,
        counting_rows("apply", len(chunks), shown=progress) as shown,
        contextlib.closing(
            engine_for(engine, pool).results(transform.pieces, chunks, shown)
        ) as pieces,
    ):
        writer.write(pieces, shown)
    return shown.rows
