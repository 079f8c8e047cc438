"""The work on one chunk of rows. A task can be pickled, and so sent to other machines."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler.plan import Request
from headrace.edits.pruning import extract
from headrace.edits.retyping import retype
from headrace.errors import DataError, Error, GraphError, prefixing, quoted
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array, convert
from headrace.ir.packed import Packed, unpacked
from headrace.ir.types import TensorType
from headrace.model import Graph
from headrace.ops.columns import Column
from headrace.ops.foreign import declared_type
from headrace.ops.sources import Placeholder
from headrace.ops.state.storage import frozen
from headrace.prep.engine.chunks import Chunk, ColumnType, batch_rows
from headrace.prep.summaries.analyzer import Analysis
from headrace.prep.summaries.keys import as_constant, taken
from headrace.runtime.feeds import fitted
from headrace.runtime.plans import limits_for
from headrace.runtime.records import column_feeds, columns_of


@dataclass(frozen=True)
class ChunkEvaluator:
    """Computes a graph's outputs from batches of raw cells."""

    graph: Graph

    @staticmethod
    def of(graph: Graph, fetches: Sequence[Tensor]) -> ChunkEvaluator:
        """With a graph of its own, which has only the columns that the fetches need."""
        part = extract(graph, None, {str(place): x for place, x in enumerate(fetches)})
        part.ir.inputs = None
        if plain := [name for name, x in part.inputs.items() if type(x.producer.op) is Placeholder]:
            raise GraphError(
                f"No column feeds {quoted(plain)}. Here the inputs must be those that "
                "hr.prep.analyze makes from a row; other models are scored with hr.predict."
            )
        return ChunkEvaluator(part)

    @property
    def kinds(self) -> dict[str, ColumnType]:
        kinds = {}
        for column, parts in columns_of(self.graph).items():
            x = parts.get("cells", parts.get("values", next(iter(parts.values()))))
            op = x.producer.op
            assert isinstance(op, Column)
            shape = tuple(n or 0 for n in (x.shape or ())[1:] if op.part in ("cells", "values"))
            kinds[column] = ColumnType(op.cell, shape, op.layout, op.gaps, op.format)
        return kinds

    @property
    def rows(self) -> int:
        """Those of a batch."""
        return batch_rows(self.kinds, (x.shape or () for x in self.graph.tensors))

    def batches(
        self, chunk: Chunk, threads: int
    ) -> Iterator[tuple[int, list[Any], Mapping[Any, Any]]]:
        """The number of rows, the outputs and the cells of each batch. Strings may stay packed."""
        columns, outputs = columns_of(self.graph), list(self.graph.outputs.values())
        computed = [x for x in dict.fromkeys(outputs) if not isinstance(x.producer.op, Column)]
        with _in_file(chunk.path):
            for rows, cells in chunk.batches():
                values = {
                    x: fitted(x, feed)
                    for column, parts in columns.items()
                    for x, feed in column_feeds(parts, cells[column]).items()
                }
                if computed:
                    ranks = tuple(x.ndim for x in values)
                    request = Request(tuple(values), ranks, tuple(computed), False)
                    plan = self.graph.session.plans.prepared(request, "native")
                    results = plan.run_packed(list(values.values()), limits_for(threads, None))
                    values.update(zip(computed, results, strict=True))
                yield rows, [values[x] for x in outputs], cells


class Job(NamedTuple):
    """An analyzer's node, with the places of its inputs among an evaluation's outputs."""

    name: str
    op: Analysis
    places: tuple[int, ...]

    def add(self, summary: Any, values: Sequence[Any]) -> Any:
        batch = [values[place] for place in self.places]
        if self.op.masked and (missing := batch.pop()).any():
            kept = np.flatnonzero(~missing)
            batch = [taken(x, kept) for x in batch]
        if not self.op.analyzer.takes_packed:
            batch = [unpacked(x) for x in batch]
        with self._named():
            return self.op.analyzer.add(summary, *batch)

    def finish(self, summary: Any) -> list[Array]:
        with self._named():
            result = self.op.analyzer.finish(summary)
        values = result if isinstance(result, tuple) else (result,)
        declared = [declared_type(*result) for result in self.op.results]
        try:
            arrays = [
                as_constant(x)
                if isinstance(x, Packed)
                else frozen(np.array(convert(x, type.dtype), order="C"))
                for x, type in zip(values, declared, strict=True)
            ]
            if all(map(TensorType.may_equal, declared, map(TensorType.of, arrays))):
                return arrays
        except ValueError:
            pass
        raise GraphError(
            f"The analyzer '{self.name}' must give {', '.join(map(str, declared))}, but gave "
            f"{', '.join(str(TensorType.of(np.asarray(x))) for x in values)}. "
            "State its results in `outputs`."
        )

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        failed = f"The analyzer '{self.name}' failed"
        with prefixing(failed, DataError), np.errstate(invalid="ignore", over="ignore"):
            yield


class ChunkSummary(NamedTuple):
    """A number of rows, and each analyzer's summary of them."""

    rows: int
    of_jobs: list[Any]


@dataclass(frozen=True)
class AnalysisTask:
    """The task that runs all the analyzers of one phase over a chunk."""

    evaluation: ChunkEvaluator
    jobs: tuple[Job, ...]

    @staticmethod
    def of(graph: Graph, names: Sequence[str]) -> AnalysisTask:
        nodes = [graph.node(name) for name in names]
        inputs = list(dict.fromkeys(x for node in nodes for x in node.inputs))
        places = {x: place for place, x in enumerate(inputs)}
        jobs = (
            Job(node.name, node.op, tuple(places[x] for x in node.inputs))
            for node in nodes
            if isinstance(node.op, Analysis)
        )
        evaluation = ChunkEvaluator.of(graph, inputs)
        retype(evaluation.graph.ir.nodes)  # earlier phases' results have made sizes known
        return AnalysisTask(evaluation, tuple(jobs))

    def summarising(self, chunk: Chunk, threads: int) -> Generator[int | ChunkSummary, None, None]:
        """The number of rows of each batch as it is done, and then the chunk's summary."""
        total, summaries = 0, [job.op.analyzer.start() for job in self.jobs]
        for rows, values, _ in self.evaluation.batches(chunk, threads):
            pairs = zip(self.jobs, summaries, strict=True)
            total, summaries = total + rows, [job.add(summary, values) for job, summary in pairs]
            yield rows
        yield ChunkSummary(total, summaries)

    def merged(self, earlier: ChunkSummary, later: ChunkSummary) -> ChunkSummary:
        triples = zip(self.jobs, earlier.of_jobs, later.of_jobs, strict=True)
        summaries = [job.op.analyzer.merge(a, b) for job, a, b in triples]
        return ChunkSummary(earlier.rows + later.rows, summaries)


@contextlib.contextmanager
def _in_file(path: str | None) -> Iterator[None]:
    """The readers name their files themselves."""
    try:
        yield
    except Error as error:
        if path is None or isinstance(error, DataError):
            raise
        raise type(error)(f"In '{path}': {error}") from None
