"""`analyze` and `phases`: from a function and data to a graph without analyzers."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from headrace.data.source import LateFraction
from headrace.edits.pruning import prune
from headrace.errors import DataError, GraphError
from headrace.ir.dtypes import Array
from headrace.model import Graph
from headrace.prep.engine.cache import Cache
from headrace.prep.engine.chunks import Chunk, Rows
from headrace.prep.engine.engines import Engine, Held, engine_for, merged_in_tree, thread_pool
from headrace.prep.engine.sources import rows_of
from headrace.prep.engine.tasks import AnalysisTask, ChunkSummary, Job
from headrace.prep.functions.vocabularies import vocabulary_tensors
from headrace.prep.tracing.missing import follow_missing
from headrace.prep.tracing.phases import Phase, awaited_in, hoisted, phases_of, resolve
from headrace.prep.tracing.row import Function, traced
from headrace.prep.tracing.text_columns import traced_with_types
from headrace.prep.tracing.widening import widen_measures
from headrace.terminal import ProgressBar, counting_rows


def analyze(
    function: Function,
    data: Any,
    *,
    engine: Any = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Graph:
    """Computes the statistics that a preprocessing function needs, and returns it as a graph.

    Args:
        function: A function that takes a row, as a mapping from column names to tensors, and
            returns a dict of features. It may use any operator, analyzer or mapper.
        data: A list of records, a dict of columns, a table, or anything else that `hr.fit` accepts.
        engine: A `dask.distributed.Client` to run on. By default this machine's cores are used.
        cache: A folder in which to store each file's summaries, so that a later analysis does not
            read unchanged files again.
        progress: Whether to show a progress bar for each pass.

    Returns:
        A graph whose inputs are the columns that the function uses, and whose outputs are the
        features. The results of the analyzers are constants in it.

    Example:
        >>> def features(row):
        ...     return {"age": hr.prep.scale_to_z_score(row["age"])}
        >>> fitted = hr.prep.analyze(features, {"age": [20, 40]})
        >>> fitted.run({"age": 50})
        {'age': array([2.], dtype=float32)}
    """
    graph, rows = traced_with_types(function, rows_of(data))
    while True:
        try:
            return _fitted(graph, rows, engine, cache, progress)
        except LateFraction as error:
            # The column's type was told from the start of its file.
            if (wider := rows.retyped({error.column: "float64"})) is None:
                raise
            try:
                graph, rows = traced(function, wider), wider
            except GraphError:
                raise error from None


def phases(function: Function, data: Any) -> list[Phase]:
    """Lists the passes over the data that `analyze` would make, reading only the column types."""
    return phases_of(hoisted(traced_with_types(function, rows_of(data))[0]))


def _fitted(
    graph: Graph,
    rows: Rows,
    engine: Any,
    cache: str | os.PathLike[str] | None,
    progress: bool,
) -> Graph:
    from concurrent.futures import Future

    passes = phases_of(analysed := hoisted(graph))
    rows.require_passes(len(passes))
    analysed.outputs = {}
    prune(analysed, keep=[name for phase in passes for name in phase.analyzers])
    follow_missing(analysed, keeps_types=True)
    awaited, results = awaited_in(analysed), dict[str, Future[list[Array]]]()
    with thread_pool() as pool:
        workers = engine_for(engine, pool)
        for phase in passes:
            task = AnalysisTask.of(analysed, phase.analyzers)
            chunks = rows.chunks(task.evaluation.kinds, task.evaluation.rows)
            with counting_rows(
                f"phase {phase.number}/{len(passes)}", len(chunks), shown=progress
            ) as shown:
                summary = _summary(task, chunks, workers, Cache(cache, task), shown)
                shown.rows = summary.rows
            # What no later phase needs, such as most vocabularies, is finished beside those.
            for job, own in _in_turn(zip(task.jobs, summary.of_jobs, strict=True), awaited):
                results[job.name] = pool.submit(job.finish, own)
            if needed := [name for name in phase.analyzers if name in awaited]:
                known = {name: results[name].result() for name in needed}
                resolve(analysed, known, keeps_types=True)  # each pass types its own part
    resolve(graph, {name: result.result() for name, result in results.items()}, keeps_types=True)
    prune(graph, keep=vocabulary_tensors(graph).values())
    widen_measures(graph, rows)
    follow_missing(graph)
    prune(graph, keep=vocabulary_tensors(graph).values())
    return graph


def _in_turn(
    summaries: Iterable[tuple[Job, Any]], awaited: Container[str]
) -> list[tuple[Job, Any]]:
    """What a later phase waits for, and then the largest, so that the threads end together."""

    def urgency(pair: tuple[Job, Any]) -> tuple[bool, int]:
        job, summary = pair
        return job.name in awaited, job.op.analyzer.finishing_cost(summary)

    return sorted(summaries, key=urgency, reverse=True)


def _summary(
    task: AnalysisTask, chunks: Sequence[Chunk], engine: Engine, cache: Cache, progress: ProgressBar
) -> ChunkSummary:
    """A tree over each file's chunks, and a tree over the files."""
    merge = functools.partial(engine.merged, task)
    files = [list(group) for _, group in itertools.groupby(chunks, lambda chunk: chunk.path)]
    entries = [cache.entry(file) for file in files]
    kept = [cache.read(entry) is not None for entry in entries]
    unread = [x for file, is_kept in zip(files, kept, strict=True) if not is_kept for x in file]
    progress.advance(chunks=len(chunks) - len(unread))
    summaries = engine.summaries(task, unread, progress)

    def of_files() -> Iterator[Held]:
        for file, entry, is_kept in zip(files, entries, kept, strict=True):
            if not is_kept:
                held = merged_in_tree(itertools.islice(summaries, len(file)), merge)
                if entry:
                    cache.write(entry, engine.fetched(held))
                yield held
            elif summary := cache.read(entry):
                yield engine.held(summary)
            else:
                raise DataError(f"The cache's entry '{entry}' vanished during the analysis.")

    with contextlib.closing(summaries):
        summary = engine.fetched(merged_in_tree(of_files(), merge)) if files else None
    if summary is None or not summary.rows:
        raise DataError("The data has no rows.")
    return summary
