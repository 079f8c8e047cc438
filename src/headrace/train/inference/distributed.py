"""An inference loop whose batches are run by the workers of a Dask cluster."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from headrace.data.source import Batch, Batches, Column, Form, Source, name_of, rows_in
from headrace.errors import DataError, GraphError
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.prep.engine.engines import Cluster
from headrace.terminal import ProgressBar
from headrace.train.inference.loop import InferenceLoop, Results

_SENT_ROWS = 4096  # in one task, of data that the workers cannot read themselves


@dataclass
class DistributedLoop(InferenceLoop):
    """An inference loop on Dask. Batches stay with the workers, and only fetches come back."""

    client: Any = None

    def _results(
        self,
        forms: Mapping[Column, Form],
        size: int,
        fed: Mapping[Column, Tensor],
        wanted: list[Tensor],
    ) -> Results:
        if self.hooks.watching:
            raise GraphError("A listener for nodes cannot watch other machines. Leave out engine=.")
        scoring = _Scoring(
            self.graph,
            {name_of(column): x.name for column, x in fed.items()},
            [x.name for x in wanted],
            {name_of(column): form._replace(own_range=None) for column, form in forms.items()},
            size,
            self.backend,
        )
        count = max(1, _SENT_ROWS // size)
        # A piece ends in a short batch, which a model of a fixed batch size cannot take.
        is_fixed = size > 1 and any(form.shape and form.shape[0] for form in forms.values())
        own = None if is_fixed else self.source.pieces()
        pieces = own or _parcels(self.source.batches(forms, size), count)
        yield from Cluster(self.client).results(scoring, pieces, ProgressBar())
        if not self.rows:
            raise DataError("The data has no rows.")


@dataclass(frozen=True)
class _Scoring:
    """A worker's task. It is pickled, and so holds names in place of tensors."""

    graph: Graph
    feeds: dict[str, str]
    fetches: list[str]
    forms: dict[Column, Form]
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
            yield rows_in(batch), {}, function(*(batch[column] for column in self.feeds))


def _parcels(batches: Batches, count: int) -> Iterator[list[Batch]]:
    named: Iterator[Batch] = (
        {name_of(column): values for column, values in x.items()} for x in batches
    )
    with contextlib.closing(batches):
        while parcel := list(itertools.islice(named, count)):
            yield parcel
