"""Scores held-out data between epochs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from headrace.data.source import Source, rows_in
from headrace.errors import FeedError
from headrace.model import Graph
from headrace.ops.liveness import Liveness
from headrace.ops.tensor import Tensor
from headrace.train.columns import columns_for, feeding, forms_of
from headrace.train.history import VALIDATION
from headrace.train.labels import ranges_in, require_in_range


class Validation:
    """Its loss is that of inference, and holds no penalty."""

    def __init__(
        self,
        graph: Graph,
        source: Source,
        losses: Mapping[str, Tensor],
        batch_size: int,
        backend: str,
        threads: int | None,
    ) -> None:
        self._source, self._names, self._batch_size = source, list(losses), batch_size
        self.names = [VALIDATION + name for name in dict.fromkeys(["loss", *losses])]
        try:
            self._fed = fed = feeding(graph, columns_for(graph, source), losses.values())
            require_in_range(source, ranges_in(Liveness(losses.values(), fed.values()).nodes, fed))
        except FeedError as error:
            raise FeedError(f"In the validation: {error}") from None
        self._run = graph.function(fed.values(), losses.values(), backend=backend, threads=threads)

    def scores(self) -> dict[str, float]:
        sums, rows = np.zeros(len(self._names)), 0
        batches = self._source.batches(forms_of(self._fed), self._batch_size)
        with contextlib.closing(batches):
            for batch in batches:
                rows += (weight := rows_in(batch) or 1)
                results = self._run(*(batch[column] for column in self._fed))
                sums += [float(x.mean()) * weight for x in results]
        means = dict(zip(self._names, (sums / rows).tolist(), strict=True))
        scores = {"loss": 0.0} | means | {"loss": sum(means.values())}
        return {VALIDATION + name: value for name, value in scores.items()}
