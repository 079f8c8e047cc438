"""`hr.evaluate`: accumulates metrics over batches, for all rows or for each slice."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.data.slices import rows_by_value, sliced, sort_key
from headrace.data.source import Array, Batch, name_of, rows_in, taken
from headrace.errors import DataError, prefixing
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.runtime.listeners import Listener, describe
from headrace.train import metrics as m
from headrace.train.hooks import Hooks
from headrace.train.inference.binding import BoundMetric, Fetched, Measures, as_list, bind
from headrace.train.inference.distributed import loop_on
from headrace.train.inference.loop import InferenceLoop
from headrace.train.inputs.columns import columns_for
from headrace.train.inputs.keras_options import knowing_keras
from headrace.train.inputs.ragged import source_for
from headrace.train.losses.from_file import build_file_losses
from headrace.train.losses.parts import averaged_terms
from headrace.train.losses.sample_weights import attach_sample_weights
from headrace.train.metrics.results import Evaluation, Slices
from headrace.train.metrics.values import MeanLoss


@knowing_keras
def evaluate(
    graph: Graph,
    data: Any,
    metrics: Measures | None = None,
    *,
    by: str | None = None,
    batch_size: int | None = None,
    columns: Mapping[str, Key] | None = None,
    listeners: Iterable[Listener] = (),
    progress: bool = False,
    backend: str = "native",
    threads: int | None = None,
    engine: Any = None,
) -> Any:
    """Computes metrics of the graph's outputs, in one pass over the data.

    Args:
        graph: The graph to evaluate.
        data: A dict of arrays, a data frame, a path to a table, a source from `hr.data`, or an
            iterable of batches.
        metrics: A metric, a list of them, or a dict whose keys name the results. Each is an object
            from `hr.metrics`, a string such as "accuracy", or a tensor to average. "loss" gives
            each loss and their sum. By default the graph's losses are evaluated.
        by: The name of a column. The rows with each of its values are then evaluated separately.
        batch_size: The number of rows in a batch. By default it is the size that the inputs
            declare, or else it is chosen for speed.
        columns: A `{column: tensor}` dict, for columns that are not named after the input that they
            feed.
        listeners: Listeners to call at the start, after each batch and at the end.
        progress: Whether to show a progress bar on standard error.
        backend: "native" or "numpy", as for `Graph.run`.
        threads: The number of threads, as for `Graph.run`.
        engine: A `dask.distributed.Client`. The data's files and row groups are divided among its
            workers.

    Returns:
        A dict that maps each metric's name to its result, and prints as a table. With `by`, a
        mapping from each value of the column to such a dict, whose attribute `overall` covers all
        rows.

    Example:
        >>> g = hr.Graph()
        >>> scores = hr.nn.softmax(g.placeholder("x", "float32", [None, 2]))
        >>> data = {"x": [[2, 0], [0, 1], [1, 0], [0, 3]], "label": [0, 1, 1, 1]}
        >>> hr.evaluate(g, data, ["accuracy", "f1"])
        accuracy  0.75
        f1        0.8
    """
    source = source_for(graph, data, graph.classes)
    metrics, parts = _with_losses(graph, metrics)
    accumulator = MetricAccumulator(bind(graph, source, metrics, columns))
    marked = {*graph.losses.values(), *graph.ir.metadata.losses}
    losses = [x for x in accumulator.averaged if x in marked]
    attach_sample_weights(graph, losses, columns_for(graph, source, columns), columns)
    hooks = Hooks(graph, listeners, "evaluate")
    title = "evaluate" if progress else ""
    inference = loop_on(engine, graph, source, hooks, columns, batch_size, backend, threads, title)

    def evaluation(results: dict[str, Any], rows: int) -> Evaluation:
        total = {"loss": sum(results[name] for name in parts)} if parts else {}
        return Evaluation(total | results, rows)

    if by is None:
        inference.end(overall := evaluation(accumulator.over(inference), inference.rows))
        return overall
    slices = _over_slices(accumulator, inference, by)
    inference.end(overall := evaluation(accumulator.results(), inference.rows))
    each = {key: evaluation(x.results(or_nan=True), x.rows) for key, x in slices.items()}
    return Slices(by, each, overall)


def _over_slices(
    overall: MetricAccumulator, inference: InferenceLoop, by: str
) -> dict[Any, MetricAccumulator]:
    """Adds each row to `overall`, and to the accumulator of its value in a column."""
    if not isinstance(by, str):
        raise DataError(f"by is the name of a column, not {by!r}.")
    column, slices = inference.source.kept(by), dict[Any, MetricAccumulator]()
    if any(x.ndim == 0 for x in overall.fetches):  # a loss cannot be shared out after its run
        inference.source = sliced(inference.source, column)
    steps = inference.run(overall.fetches, [*overall.columns, column], overall.by_rows())
    with contextlib.closing(steps):
        for batch, values in steps:
            overall.add(batch, values, place := inference.place())
            read = {x: batch[x] for x in (column, *overall.columns)}
            groups = rows_by_value(batch[column], column)
            for key, rows in groups.items():
                if key not in slices:
                    slices[key] = MetricAccumulator(overall.bindings)
                own = (
                    _some(x, y, rows, inference)
                    for x, y in zip(overall.fetches, values, strict=True)
                )
                slices[key].add(taken(read, rows), list(own) if len(groups) > 1 else values, place)
    return {key: slices[key] for key in sorted(slices, key=sort_key)}


def _some(x: Tensor, value: Any, rows: Array, inference: InferenceLoop) -> Any:
    if np.shape(value)[:1] != (inference.in_hand,):
        raise DataError(
            f"{inference.place()}: '{x.name}' is {describe(value)}, whose first axis is not that "
            "of the rows, so it cannot be scored by slices. Give batch_size=1."
        )
    return value[rows]


def _with_losses(graph: Graph, metrics: Measures | None) -> tuple[Measures, list[str]]:
    """Puts the graph's losses in the place of "loss", and tells the names of those to sum."""
    if metrics is None:
        return _losses(graph), []
    if isinstance(metrics, Mapping):
        return metrics, []
    asked = as_list(metrics)
    names = [name_of(x) if isinstance(x, str | Tensor) else None for x in asked]
    if "loss" not in names or not (losses := _losses(graph)) or "loss" in graph:
        return asked, []
    parts = [x.name for x in losses.values()]
    others = (x for x, name in zip(asked, names, strict=True) if name not in ("loss", *parts))
    return [*losses.values(), *others], parts


def _losses(graph: Graph) -> Mapping[str, Tensor]:
    if not graph.losses:
        build_file_losses(graph)
    return graph.ir.metadata.with_added_losses(graph.losses)


class MetricAccumulator:
    """The running summaries of some metrics, which need `fetches` and `columns` of each batch."""

    def __init__(self, bindings: Mapping[str, BoundMetric]) -> None:
        self.bindings = bindings
        origins = dict.fromkeys(x for binding in bindings.values() for x in binding.origins)
        self.fetches = [x.tensor for x in origins if isinstance(x, Fetched)]
        self.columns = [x for x in origins if x is not None and not isinstance(x, Fetched)]
        self.averaged = [x.origins[1].tensor for x in bindings.values() if isinstance(x[0], m.Mean)]
        self._summaries: dict[str, Any] = {}
        self.rows = 0

    def by_rows(self) -> list[Tensor] | None:
        """The tensors whose rows decide the results. None if the size of a batch may count too."""
        tensors = []
        for metric, origins in self.bindings.values():
            if not type(metric).__module__.startswith(m.__name__):  # the user's own
                return None
            fetched = [x.tensor for x in origins if isinstance(x, Fetched)]
            is_loss = isinstance(metric, MeanLoss) or (
                type(metric) is m.Mean and metric.mask is None
            )
            tensors += (is_loss and averaged_terms(fetched[0])) or fetched
        return tensors

    def over(self, inference: InferenceLoop) -> dict[str, Any]:
        by_rows = self.by_rows() if inference.batch_size is None else None
        with contextlib.closing(inference.run(self.fetches, self.columns, by_rows)) as steps:
            for batch, values in steps:
                self.add(batch, values, inference.place())
        return self.results()

    def add(self, batch: Batch, values: Sequence[Any], place: str) -> None:
        rows, summaries = rows_in(batch), self._summaries
        self.rows += rows
        at_hand = batch | {Fetched(x): y for x, y in zip(self.fetches, values, strict=True)}
        for name, (metric, needed) in self.bindings.items():
            with prefixing(f"{place}, metric '{name}'", DataError):
                new = metric.summarise(*(_for_each_row(at_hand.get(x), rows) for x in needed))
                summaries[name] = metric.merge(summaries[name], new) if name in summaries else new

    def results(self, *, or_nan: bool = False) -> dict[str, Any]:
        """Those of the batches since the last results. `or_nan` is for too few rows to score."""
        summaries, self._summaries, results = self._summaries, {}, {}
        for name, summary in summaries.items():
            try:
                with prefixing(f"The metric '{name}'", DataError):
                    results[name] = self.bindings[name].metric.finish(summary)
            except DataError:
                if not or_nan:
                    raise
                results[name] = math.nan
        return results


def _for_each_row(value: Any, rows: int) -> Any:
    if value is not None and not isinstance(value, np.ndarray):
        raise DataError(f"it reads arrays, not a {type(value).__name__}.")
    return value if value is None or value.ndim else np.full(rows, value)
