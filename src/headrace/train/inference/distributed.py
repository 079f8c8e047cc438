"""An inference loop whose batches are run by the workers of a Dask cluster."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.analysis.liveness import Liveness
from headrace.data.source import Batch, Batches, Column, Forms, Source, name_of, rows_in
from headrace.errors import DataError, GraphError
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.prep.engine.engines import Cluster
from headrace.terminal import ProgressBar
from headrace.train.inference.loop import InferenceLoop, Results
from headrace.train.inputs.columns import Feeding
from headrace.train.inputs.labels import LabelRange, ranges_in, require_in_bounds

_SENT_ROWS = 4096  # in one task, of data that the workers cannot read themselves


def loop_on(engine: Any, *settings: Any) -> InferenceLoop:
    """The loop of this process or, with a client of Dask's as `engine`, that of its cluster."""
    if engine is None:
        return InferenceLoop(*settings)
    loop = _DistributedLoop(*settings)
    loop.client = engine
    return loop


class _DistributedLoop(InferenceLoop):
    """An inference loop on Dask. Only the fetches, and the columns for the caller, come back."""

    client: Any

    def _results(
        self, forms: Forms, size: int, fed: Feeding, wanted: list[Tensor], also: Sequence[Column]
    ) -> Results:
        if self.hooks.watching:
            raise GraphError("A listener for nodes cannot watch other machines. Leave out engine=.")
        ranges = ranges_in(Liveness(wanted, fed.values()).nodes, fed)
        scoring = _Scoring(
            self.graph,
            {name_of(column): x.name for column, x in fed.items()},
            [x.name for x in wanted],
            {_portable(column): form._replace(own_range=None) for column, form in forms.items()},
            list(map(_portable, also)),
            [x._replace(column=_portable(x.column), mask=_portable(x.mask)) for x in ranges],
            size,
            self.backend,
        )
        count = max(1, _SENT_ROWS // size)
        # A piece ends in a short batch, which a model of a fixed batch size cannot take.
        is_fixed = size > 1 and any(form.shape and form.shape[0] for form in forms.values())
        own = None if is_fixed else self.source.pieces()
        pieces = own or _parcels(self.source.batches(forms, size), count)
        for rows, batch, values in Cluster(self.client).results(scoring, pieces, ProgressBar()):
            yield rows, {column: batch[_portable(column)] for column in also}, values
        if not self.rows:
            raise DataError("The data has no rows.")


@dataclass(frozen=True)
class _Scoring:
    """A worker's task. It is pickled, and so holds names in place of tensors."""

    graph: Graph
    feeds: dict[str, str]
    fetches: list[str]
    forms: Forms
    returned: list[Column]
    ranges: list[LabelRange]
    size: int
    backend: str

    def __call__(self, piece: Source | list[Batch], threads: int) -> Results:
        tensors = self.graph.ir.names.values
        function = self.graph.function(
            [tensors[name] for name in self.feeds.values()],
            [tensors[name] for name in self.fetches],
            backend=self.backend,
            threads=threads,
        )
        for batch in piece.batches(self.forms, self.size) if isinstance(piece, Source) else piece:
            require_in_bounds(batch, self.ranges)
            values = function(*(batch[column] for column in self.feeds))
            yield rows_in(batch), {column: batch[column] for column in self.returned}, values


def _portable(column: Column) -> Column:
    return column.name if isinstance(column, Tensor) else column


def _parcels(batches: Batches, count: int) -> Iterator[list[Batch]]:
    named = ({_portable(column): values for column, values in x.items()} for x in batches)
    with contextlib.closing(batches):
        while parcel := list(itertools.islice(named, count)):
            yield parcel
