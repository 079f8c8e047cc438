"""Binds metrics to the tensors and columns that hold their labels, predictions and masks."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from headrace.data.folders import ImageFolder
from headrace.data.source import Column, Source, listed, name_of
from headrace.errors import DataError, FeedError, GraphError, quoted
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.ops.elementwise.family import Cast
from headrace.ops.shape.family import Move
from headrace.train import metrics as m
from headrace.train.inference.outputs import model_outputs
from headrace.train.inputs.columns import SAMPLE_WEIGHT, column_as, columns_for, feeding
from headrace.train.losses.class_names import vocabulary_of
from headrace.train.losses.parts import behind_casts, divisor_of, labels_and_mask_of
from headrace.train.metrics import Metric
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


def as_list(metrics: Measures) -> list[Any]:
    if isinstance(metrics, Iterable) and not isinstance(metrics, str | Tensor):
        return list(metrics)
    return [metrics]


class Fetched(NamedTuple):
    """A tensor's value in the run, as opposed to a column that has the tensor as its key."""

    tensor: Tensor


class BoundMetric(NamedTuple):
    """A metric, with the columns and tensors that it reads."""

    metric: Metric
    origins: tuple[Column, Fetched, Column | None]
    """Of the labels, the predictions and the mask."""


def bind(
    graph: Graph, source: Source, metrics: Measures, columns: Mapping[str, Key] | None
) -> dict[str, BoundMetric]:
    """Each metric by name, with what it reads. All that can be checked without a pass is."""
    if isinstance(metrics, Mapping):
        bindings = {name: _binding(graph, source, x, columns) for name, x in metrics.items()}
    else:
        bindings = _named(graph, [_binding(graph, source, x, columns) for x in as_list(metrics)])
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
        tokens = vocabulary_of(labels.tensor) if isinstance(labels, Fetched) else ()
        classes = source.classes if isinstance(source, ImageFolder) else graph.classes
        metric = dataclasses.replace(metric, classes=tokens or classes or None)
    return BoundMetric(metric, (labels, Fetched(predictions), mask))


def _require_other_than(predictions: Tensor, labels: Column, source: Source, name: str) -> None:
    """A layer that has the name of an absent column must not be scored against itself."""
    if isinstance(labels, Fetched):
        x = predictions
        while x is not labels.tensor and isinstance(x.producer.op, Move | Cast):
            x = x.producer.inputs[0]
        if x is labels.tensor and x.producer.inputs:
            source.require_columns([name])


def weighted_loss(loss: Tensor, name: str) -> BoundMetric | None:
    """For a loss whose batches count by their masks or weights, and not by their rows."""
    if (divisor := divisor_of(loss)) is None:
        return None
    return BoundMetric(MeanLoss(name), (Fetched(loss), Fetched(loss), Fetched(divisor)))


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
        return next((c for c, fed_x in fed.items() if fed_x is behind_casts(x)), Fetched(x))

    labels, mask = labels_and_mask_of(graph, predictions)
    return origin(labels), None if origin(mask) is None or mask is None else Fetched(mask)


def _as_metric(graph: Graph, measure: object) -> Metric:
    if isinstance(measure, Metric):
        return measure
    if isinstance(measure, str) and measure in _BY_NAME and measure not in graph.losses:
        return _BY_NAME[measure]()
    if isinstance(measure, Tensor) or (isinstance(measure, str) and measure in graph):
        return m.Mean(measure)
    raise GraphError(
        f"{measure!r} is not a metric. Give an object such as hr.metrics.Accuracy(), a tensor, "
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
    choice = f"They could be {listed(spare)}" if spare else "All columns are inputs"
    raise DataError(
        f"Cannot find the labels for '{metric.name}'. {choice}. "
        f"Name them, as in hr.metrics.{type(metric).__name__}(labels=...)."
    )


def _origin(graph: Graph, source: Source, key: Key) -> Column:
    if key in dict.fromkeys(source.columns_spelt_as([name_of(key)])):
        return key
    if isinstance(key, str) and key not in graph:
        source.require_columns([key])
    return Fetched(graph.ir.find(key, graph.ir.outputs))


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
