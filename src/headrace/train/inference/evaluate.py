"""`hr.evaluate`: binds metrics to tensors and columns, and accumulates them over batches."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.data.folders import ImageFolder
from headrace.data.slices import rows_by_value, sliced, sort_key
from headrace.data.source import Array, Batch, Column, Source, listed, name_of, rows_in, taken
from headrace.errors import DataError, FeedError, GraphError, prefixing, quoted
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.ops.elementwise.family import Cast
from headrace.ops.shape.family import Move
from headrace.runtime.listeners import Listener, describe
from headrace.train import metrics as m
from headrace.train.hooks import Hooks
from headrace.train.inference.distributed import loop_on
from headrace.train.inference.loop import InferenceLoop
from headrace.train.inference.outputs import model_outputs
from headrace.train.inputs.columns import SAMPLE_WEIGHT, column_as, columns_for, feeding
from headrace.train.inputs.keras_options import knowing_keras
from headrace.train.inputs.ragged import source_for
from headrace.train.losses.class_names import vocabulary_of
from headrace.train.losses.from_file import build_file_losses
from headrace.train.losses.parts import averaged_terms, behind_casts, divisor_of, labels_and_mask_of
from headrace.train.losses.sample_weights import attach_sample_weights
from headrace.train.metrics import Metric
from headrace.train.metrics.results import Evaluation, Slices
from headrace.train.metrics.values import MeanLoss

Measure: TypeAlias = Metric | Key
"""A metric, the name of one, or a tensor whose mean is wanted."""
Measures: TypeAlias = Measure | Iterable[Measure] | Mapping[str, Measure]

_BY_NAME: dict[str, Callable[[], Metric]] = {
    "accuracy": m.Accuracy,
    "top_5": m.TopK,
    "precision": m.Precision,
    "recall": m.Recall,
    "f1": m.F1,
    "confusion": m.ConfusionMatrix,
    "roc": m.ROC,
    "pr": m.PR,
    "calibration": m.Calibration,
    "mse": m.MSE,
    "mae": m.MAE,
    "r2": m.R2,
}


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
    """All the metrics from one pass over the data. By default they are the graph's losses.

    Each is one of `hr.metrics`, its name such as "accuracy", or a tensor, which gives its mean.
    A dict of them names the results. "loss" is the sum of the losses, as in a fit's history.

    `by` names a column. The result then maps each of its values to the evaluation of those rows,
    and has that of all rows as `overall`. `engine` is a `dask.distributed.Client`.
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
    asked = _listed(metrics)
    names = [name_of(x) if isinstance(x, str | Tensor) else None for x in asked]
    if "loss" not in names or not (losses := _losses(graph)) or "loss" in graph:
        return asked, []
    parts = [x.name for x in losses.values()]
    others = (x for x, name in zip(asked, names, strict=True) if name not in ("loss", *parts))
    return [*losses.values(), *others], parts


def _listed(metrics: Measures) -> list[Any]:
    if isinstance(metrics, Iterable) and not isinstance(metrics, str | Tensor):
        return list(metrics)
    return [metrics]


def _losses(graph: Graph) -> Mapping[str, Tensor]:
    if not graph.losses:
        build_file_losses(graph)
    return graph.ir.metadata.with_added_losses(graph.losses)


class MetricAccumulator:
    """The running summaries of some metrics, which need `fetches` and `columns` of each batch."""

    def __init__(self, bindings: Mapping[str, BoundMetric]) -> None:
        self.bindings = bindings
        origins = dict.fromkeys(x for binding in bindings.values() for x in binding.origins)
        self.fetches = [x.tensor for x in origins if isinstance(x, _Fetched)]
        self.columns = [x for x in origins if x is not None and not isinstance(x, _Fetched)]
        self.averaged = [x.origins[1].tensor for x in bindings.values() if isinstance(x[0], m.Mean)]
        self._summaries: dict[str, Any] = {}
        self.rows = 0

    def by_rows(self) -> list[Tensor] | None:
        """The tensors whose rows decide the results. None if the size of a batch may count too."""
        tensors = []
        for metric, origins in self.bindings.values():
            if not type(metric).__module__.startswith(m.__name__):  # the user's own
                return None
            fetched = [x.tensor for x in origins if isinstance(x, _Fetched)]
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
        at_hand = batch | {_Fetched(x): y for x, y in zip(self.fetches, values, strict=True)}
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


class _Fetched(NamedTuple):
    """A tensor's value in the run, as opposed to a column that has the tensor as its key."""

    tensor: Tensor


class BoundMetric(NamedTuple):
    """A metric, with the columns and tensors that it reads."""

    metric: Metric
    origins: tuple[Column, _Fetched, Column | None]
    """Of the labels, the predictions and the mask."""


def bind(
    graph: Graph, source: Source, metrics: Measures, columns: Mapping[str, Key] | None
) -> dict[str, BoundMetric]:
    """Each metric by name, with what it reads. All that can be checked without a pass is."""
    if isinstance(metrics, Mapping):
        bindings = {name: _binding(graph, source, x, columns) for name, x in metrics.items()}
    else:
        bindings = _named(graph, [_binding(graph, source, x, columns) for x in _listed(metrics)])
    if not bindings:
        raise GraphError("There is nothing to evaluate. Name some metrics, as in ['accuracy'].")
    return bindings


def _binding(
    graph: Graph, source: Source, measure: Measure, columns: Mapping[str, Key] | None
) -> BoundMetric:
    metric = _as_metric(graph, measure)
    predictions = _predictions(graph, metric)
    is_plain_mean = type(metric) is m.Mean and metric.mask is None
    if is_plain_mean and (binding := weighted_loss(predictions, metric.name)):
        return binding
    mask = None if metric.mask is None else _origin(graph, source, metric.mask)
    if metric.labels is None:
        own_labels, own_mask = _as_the_loss(graph, source, predictions, columns)
        if own_labels is None and (own_labels := column_as("labels", graph, source, columns)):
            own_mask = column_as("labels_mask", graph, source, columns) or own_mask
        mask = own_mask if mask is None else mask
        labels = (
            _label_column(graph, source, metric, predictions, columns)
            if own_labels is None
            else own_labels
        )
    else:
        labels = _origin(
            graph, source, predictions if isinstance(metric, m.Mean) else metric.labels
        )
        if isinstance(metric.labels, str) and not isinstance(metric, m.Mean):
            _require_other_than(predictions, labels, source, metric.labels)
    if isinstance(metric, m.ConfusionMatrix | m.ROC | m.PR) and not metric.classes:
        tokens = vocabulary_of(labels.tensor) if isinstance(labels, _Fetched) else ()
        classes = source.classes if isinstance(source, ImageFolder) else graph.classes
        metric = dataclasses.replace(metric, classes=tokens or classes or None)
    return BoundMetric(metric, (labels, _Fetched(predictions), mask))


def _require_other_than(predictions: Tensor, labels: Column, source: Source, name: str) -> None:
    """A layer that has the name of an absent column must not be scored against itself."""
    if isinstance(labels, _Fetched):
        x = predictions
        while x is not labels.tensor and isinstance(x.producer.op, Move | Cast):
            x = x.producer.inputs[0]
        if x is labels.tensor and x.producer.inputs:
            source.require_columns([name])


def weighted_loss(loss: Tensor, name: str) -> BoundMetric | None:
    """For a loss whose batches count by their masks or weights, and not by their rows."""
    if (divisor := divisor_of(loss)) is None:
        return None
    return BoundMetric(MeanLoss(name), (_Fetched(loss), _Fetched(loss), _Fetched(divisor)))


def _as_the_loss(
    graph: Graph, source: Source, predictions: Tensor, columns: Mapping[str, Key] | None
) -> tuple[Column | None, Column | None]:
    """The labels and the mask of the predictions' loss, as far as the data gives them."""
    present = columns_for(graph, source, columns)

    def origin(x: Tensor | None) -> Column | None:
        if x is None:
            return None
        try:
            fed = feeding(graph, present, [behind_casts(x)], columns)
        except FeedError:
            return None
        return next((c for c, fed_x in fed.items() if fed_x is behind_casts(x)), _Fetched(x))

    labels, mask = labels_and_mask_of(graph, predictions)
    return origin(labels), None if origin(mask) is None or mask is None else _Fetched(mask)


def _as_metric(graph: Graph, measure: object) -> Metric:
    if isinstance(measure, Metric):
        return measure
    if isinstance(measure, str) and measure in _BY_NAME and measure not in graph.losses:
        return _BY_NAME[measure]()
    if isinstance(measure, Tensor) or (isinstance(measure, str) and measure in graph):
        return m.Mean(measure)
    raise GraphError(
        f"{measure!r} is no metric. Give an object such as hr.metrics.Accuracy(), a tensor, "
        f"or one of {quoted(_BY_NAME, most=len(_BY_NAME))}."
    )


def _predictions(graph: Graph, metric: Metric) -> Tensor:
    if metric.predictions is not None:
        return graph.ir.find(metric.predictions, graph.ir.outputs)
    outputs = model_outputs(graph)
    if len(outputs) != 1:
        raise GraphError(
            f"The graph's outputs are {quoted(outputs) or 'none'}, so say which tensor to judge, "
            f"as in hr.metrics.{type(metric).__name__}(predictions=...)."
        )
    return next(iter(outputs.values()))


def _label_column(
    graph: Graph,
    source: Source,
    metric: Metric,
    predictions: Tensor,
    columns: Mapping[str, Key] | None,
) -> Column:
    """The one column that the predictions do not need, or else that named 'label'."""
    present = columns_for(graph, source, columns)
    fed = feeding(graph, present, [predictions], columns)
    others = {*fed, metric.mask, SAMPLE_WEIGHT, "path" if isinstance(source, ImageFolder) else None}
    spare = dict.fromkeys(x for x in present if x not in others)
    if "label" in spare or len(spare) == 1:
        return "label" if "label" in spare else next(iter(spare))
    choice = f"They could be {listed(spare)}" if spare else "Each column feeds the model"
    raise DataError(
        f"Where are the labels for '{metric.name}'? {choice}. "
        f"Name them, as in hr.metrics.{type(metric).__name__}(labels=...)."
    )


def _origin(graph: Graph, source: Source, key: Key) -> Column:
    if key in dict.fromkeys(source.columns_spelt_as([name_of(key)])):
        return key
    if isinstance(key, str) and key not in graph:
        source.require_columns([key])
    return _Fetched(graph.ir.find(key, graph.ir.outputs))


def _named(graph: Graph, bindings: list[BoundMetric]) -> dict[str, BoundMetric]:
    """Metrics of one kind are told apart by their outputs."""
    counts = collections.Counter(binding.metric.name for binding in bindings)
    keys = {x: name for name, x in graph.outputs.items()}
    named = {}
    for binding in bindings:
        name, output = binding.metric.name, binding.origins[1].tensor
        name = name if counts[name] == 1 else f"{keys.get(output, output.name)}/{name}"
        if name in named:
            raise GraphError(f"Two metrics are named '{name}'. Give a dict, which names each.")
        named[name] = binding
    return named


def _for_each_row(value: Any, rows: int) -> Any:
    if value is not None and not isinstance(value, np.ndarray):
        raise DataError(f"it reads arrays, not a {type(value).__name__}.")
    return value if value is None or value.ndim else np.full(rows, value)
