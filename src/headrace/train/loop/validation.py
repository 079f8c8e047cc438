"""Scores held-out data between epochs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from headrace.analysis.liveness import Liveness
from headrace.data.source import Source
from headrace.errors import DataError, FeedError, RunError, prefixing
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.runtime.calls import request_for
from headrace.train.hooks import Hooks
from headrace.train.inference.binding import Measures, bind
from headrace.train.inference.evaluate import MetricAccumulator
from headrace.train.inference.loop import InferenceLoop
from headrace.train.inputs.columns import Feeding, columns_for, feeding, forms_of
from headrace.train.inputs.labels import ranges_in, require_in_range, require_whole
from headrace.train.loop.history import VALIDATION
from headrace.train.losses.sample_weights import attach_sample_weights
from headrace.train.metrics.results import Evaluation


class Validation:
    """Evaluates held-out data. Its loss is that of inference, and holds no penalty."""

    def __init__(
        self,
        graph: Graph,
        source: Source,
        losses: Mapping[str, Tensor],
        metrics: Measures | None,
        batch_size: int,
        backend: str,
        threads: int | None,
    ) -> None:
        self._graph, self._source, self._losses = graph, source, list(losses)
        self._options = batch_size, backend, threads
        with prefixing("In the validation", DataError, FeedError):
            present = columns_for(graph, source)
            attach_sample_weights(graph, losses.values(), present, None)
            fed = feeding(graph, present, losses.values())
            require_whole(source, fed)
            require_in_range(source, ranges_in(Liveness(losses.values(), fed.values()).nodes, fed))
            if source.rows is not None:  # a stream may not have a batch to spare
                _require_feedable(source, fed, batch_size)
            bindings = {} if metrics is None else bind(graph, source, metrics, None)
        self._accumulator = MetricAccumulator(bind(graph, source, losses, None) | bindings)
        self.names = [VALIDATION + x for x in dict.fromkeys(["loss", *self._accumulator.bindings])]

    def scores(self) -> dict[str, float]:
        hooks = Hooks(self._graph, (), "evaluate")
        inference = InferenceLoop(self._graph, self._source, hooks, None, *self._options)
        with prefixing("In the validation", DataError, FeedError, RunError):
            results = Evaluation(self._accumulator.over(inference), inference.rows).scalars()
        inference.end(results)
        total = sum(results[name] for name in self._losses)
        scores = {"loss": total} | {name: x for name, x in results.items() if name != "loss"}
        return {VALIDATION + name: value for name, value in scores.items()}


def _require_feedable(source: Source, fed: Feeding, batch_size: int) -> None:
    with contextlib.closing(source.batches(forms_of(fed), batch_size)) as batches:
        first = next(batches)
    request_for(list(fed.values()), [first[column] for column in fed], (), False)
