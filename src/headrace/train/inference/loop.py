"""The loop over batches that `evaluate` and `predict` share."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.analysis.liveness import Liveness
from headrace.data.slices import bounded
from headrace.data.source import Batch, Column, Form, Forms, Source, rows_in
from headrace.errors import FeedError, RunError
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.ops.columns import Column as ColumnOp
from headrace.terminal import counting_rows
from headrace.train.hooks import Hooks
from headrace.train.inference.batch_size import fast_size
from headrace.train.inputs.columns import Feeding, columns_for, feeding, forms_of
from headrace.train.inputs.labels import ranges_in, require_in_bounds

Results = Generator[tuple[int, Batch, list[Any]], None, None]  # rows, their columns and values

_FEW_BATCHES = 4  # which take less time than the choice of a better size


@dataclass
class InferenceLoop:
    """Runs a graph over each batch of a source once, and calls the listeners."""

    graph: Graph
    source: Source
    hooks: Hooks
    columns: Mapping[str, Key] | None
    batch_size: int | None
    backend: str
    threads: int | None
    progress: str = ""
    """The title of a progress bar, if one is wanted."""
    steps: int = 0
    rows: int = 0
    in_hand: int = 0
    """The rows of the batch that `steps` and `rows` do not count yet."""

    def run(
        self,
        fetches: Sequence[Tensor],
        also: Iterable[Column] = (),
        by_rows: Sequence[Tensor] | None = None,
    ) -> Generator[tuple[Batch, list[Any]], None, None]:
        """Each batch, with `also` among its columns, and the fetches' values.

        `by_rows` are tensors whose rows decide all that the caller makes of the batches. Only with
        those may the default size be large. A missing column fails now, and not at the first batch.
        """
        wanted = [*fetches, *self.hooks.tensors]
        present = columns_for(self.graph, self.source, self.columns)
        fed = feeding(self.graph, present, wanted, self.columns)
        # Even fetches that need no feed have a value for each batch.
        read = dict.fromkeys(also, Form())
        forms = read | forms_of(fed) or {self.source.columns[0]: Form()}
        size = self._size(forms, fed, by_rows) if self.batch_size is None else self.batch_size
        self.source.require_batches(forms, size)
        return self._steps(self._results(forms, size, fed, wanted, list(read)), len(fetches), size)

    def _size(self, forms: Forms, fed: Feeding, by_rows: Sequence[Tensor] | None) -> int:
        usual, rows = self.source.batch_size_for(forms), self.source.rows
        is_small = rows is not None and rows <= _FEW_BATCHES * usual
        is_watched = self.hooks.wants_steps or self.hooks.watching
        if by_rows is None or is_small or is_watched:
            return usual
        size = fast_size(list(fed.values()), by_rows, usual)
        if size.lengths:
            limits = {
                _stored(column, x): size.lengths[x]
                for column, x in fed.items()
                if x in size.lengths
            }
            self.source = bounded(self.source, limits, usual)
        return size.rows

    def _steps(
        self, results: Results, count: int, size: int
    ) -> Generator[tuple[Batch, list[Any]], None, None]:
        self.hooks.call("on_start", step=0)
        rows = self.source.rows  # which, unlike the batches, are as many if those are cut up
        total = rows or self.source.count_batches(size)
        bar = counting_rows(self.progress, total, shown=bool(self.progress))
        with contextlib.closing(results), bar as shown:
            while not self.hooks.stopped and (result := next(results, None)) is not None:
                self.in_hand, batch, values = result
                yield batch, values[:count]
                self.steps, self.rows = self.steps + 1, self.rows + self.in_hand
                shown.advance(rows=self.in_hand, chunks=self.in_hand if rows else 1)
                if self.hooks.wants_steps:
                    self.hooks.call("on_step", step=self.steps, values=values[count:])

    def _results(
        self,
        forms: Forms,
        size: int,
        fed: Feeding,
        wanted: list[Tensor],
        also: Sequence[Column],
    ) -> Results:
        options: dict[str, Any] = {"backend": self.backend, "threads": self.threads}
        function = self.graph.function(list(fed.values()), wanted, **options)
        ranges = ranges_in(Liveness(wanted, fed.values()).nodes, fed)
        with contextlib.closing(self.source.batches(forms, size)) as batches:
            for batch in batches:
                self.in_hand = rows_in(batch)
                try:
                    require_in_bounds(batch, ranges)
                    if watching := self.hooks.for_nodes:
                        feeds = {tensor: batch[column] for column, tensor in fed.items()}
                        values = self.graph.run(feeds, wanted, listeners=watching, **options)
                    else:
                        values = function(*(batch[column] for column in fed))
                except (FeedError, RunError) as error:
                    raise type(error)(f"{self.place()}: {error}") from error.__cause__
                yield self.in_hand, batch, values

    def place(self) -> str:
        """Where the batch in hand lies, for a message."""
        return f"Batch {self.steps} (rows {self.rows} to {self.rows + self.in_hand - 1})"

    def end(self, scores: Mapping[str, Any] | None = None) -> None:
        self.hooks.call("on_end", step=self.steps, scores=scores)


def _stored(column: Column, feed: Tensor) -> Column:
    """The data's own column, from which the values of a ragged one are taken."""
    op = feed.producer.op
    return op.column if isinstance(op, ColumnOp) and op.part == "values" else column
