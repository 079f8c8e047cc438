"""Trains a head alone. That is a convex problem, which needs no epochs and no learning rate."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.data.source import Batch
from headrace.errors import DataError, GraphError, quoted
from headrace.functional.builder import Key
from headrace.ir.dtypes import Array
from headrace.model import Graph
from headrace.ops.state.variables import storage_of
from headrace.train.hooks import Hooks
from headrace.train.inference.loop import InferenceLoop
from headrace.train.inputs.columns import SAMPLE_WEIGHT, columns_for
from headrace.train.inputs.ragged import source_for
from headrace.train.sngp.heads import Head, Parts, heads_in
from headrace.train.sngp.lbfgs import log_softmax, most_probable, softmax_terms
from headrace.train.sngp.posterior import Posteriors, set_covariance

_FOLDS, _FOLD_ROWS = 5, 200  # no more folds are solved once so many rows were left out
_TEMPERATURES = np.geomspace(1 / 4, 4, 41)


def solve(
    graph: Graph,
    data: Any,
    *,
    labels: Key = "label",
    head: Head | str | None = None,
    batch_size: int | None = None,
    columns: Mapping[str, Key] | None = None,
    backend: str = "native",
    threads: int | None = None,
) -> None:
    """Trains an SNGP head to its optimum and calibrates it, leaving the backbone unchanged.

    It finds the most probable weights and their covariance, and sets the temperature of the
    probabilities by cross-validation. The random features of all rows are held in memory, which
    takes 4 KiB per row with the default 1,024 features.

    Args:
        graph: A graph with a head from `hr.sngp.head`.
        data: The training data, as for `hr.fit`. It cannot be a one-shot iterator.
        labels: The column of labels, which are class numbers or names from `graph.classes`.
        head: The head to train, or its name, if the graph has several.
        batch_size: The number of rows in a batch, as for `hr.predict`.
        columns: A `{column: tensor}` dict, for columns that are not named after the input that they
            feed.
        backend: "native" or "numpy", as for `Graph.run`.
        threads: The number of threads, as for `Graph.run`.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> x = g.placeholder("x", "float32", [None, 1])
        >>> head = hr.sngp.head(x, classes=2, random_features=128)
        >>> hr.sngp.solve(g, {"x": [[0], [1], [4], [5]], "label": [0, 0, 1, 1]})
        >>> g.run({x: [[1], [50]]}, head.variance) > 10
        array([False,  True])
    """
    parts, source = _chosen(graph, head), source_for(graph, data, graph.classes)
    source.require_columns([labels])
    kernel, scale = storage_of(parts.kernel).value, storage_of(parts.length_scale)
    before = scale.value, scale.settings
    posteriors = Posteriors(graph, [parts], source, batch_size, columns, backend, threads)
    try:
        posteriors.set_length_scales()
        hooks = Hooks(graph, (), "predict")
        inference = InferenceLoop(graph, source, hooks, columns, batch_size, backend, threads)
        read = [labels, *{SAMPLE_WEIGHT}.intersection(columns_for(graph, source, columns))]
        with contextlib.closing(inference.run([parts.basis], read)) as steps:
            rows = ((x, batch[labels], _weights_in(batch, len(x))) for batch, (x,) in steps)
            bases, given, weights = zip(*rows, strict=True)
        inference.end()
        truth = _classes(np.concatenate(given), kernel.shape[1], labels, graph.classes)
        set_covariance(graph, parts, (x * (w > 0) for x, w in zip(bases, weights, strict=True)))
    except BaseException:
        graph.set_value(parts.length_scale, before[0])
        scale.settings = before[1]
        raise
    root = storage_of(parts.root).value
    problem = np.concatenate(bases), truth, np.concatenate(weights), root
    graph.set_value(parts.kernel, _most_probable(*problem))
    if calibration := graph.ir.metadata.calibrations.get(parts.root):
        graph.set_value(calibration.temperature, _temperature(*problem))


def _weights_in(batch: Batch, rows: int) -> Array:
    """The sample weights, as a matrix of one column."""
    weights = np.asarray(batch.get(SAMPLE_WEIGHT, np.ones(rows)))
    is_plain = weights.size == rows and weights.dtype.kind in "biuf"
    if not (is_plain and np.all((weights >= 0) & (weights < np.inf))):
        raise DataError(f"The column '{SAMPLE_WEIGHT}' must have a number from 0 in each row.")
    return weights.reshape(rows, 1).astype(np.float64)


def _chosen(graph: Graph, head: Head | str | None) -> Parts:
    if not (heads := heads_in(graph)):
        raise GraphError("The graph has no SNGP head. Add one with hr.sngp.head.")
    names = [parts.root.name.rpartition("/")[0] for parts in heads]
    if isinstance(head, Head):  # which may be that of the graph from which this one was copied
        heads = heads_in(graph, [graph[head.logits.name]])[-1:]
    elif head is not None:
        heads = [parts for name, parts in zip(names, heads, strict=True) if name == head]
    if len(heads) != 1:
        raise GraphError(f"The graph's heads are {quoted(names)}. Choose one with head=.")
    return heads[0]


def _classes(labels: Array, count: int, column: Key, names: Sequence[str]) -> Array:
    """One-hot."""
    flat, classes = labels.reshape(len(labels), -1), np.arange(count)
    if is_named := len(names) == count and flat.dtype.kind not in "biuf":
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in flat.flat]
        flat, classes = np.array(texts, object).reshape(flat.shape), np.array(names, object)
    truth = np.asarray(flat == classes) if flat.shape[1] == 1 else np.zeros((1, 1), bool)
    if not (known := truth.any(1)).all():
        row, wanted = int(known.argmin()), quoted(names) if is_named else f"0 to {count - 1}"
        raise DataError(
            f"Row {row} of the column '{getattr(column, 'name', column)}' is "
            f"{np.asarray(labels[row]).tolist()!r}, but the head's classes are {wanted}."
        )
    return truth


def _most_probable(basis: Array, truth: Array, counts: Array, root: Array) -> Array:
    """The covariance bounds the inverse Hessian, so L-BFGS starts from it with a safe step."""

    def by_covariance(gradient: Array) -> Array:
        return np.asarray(root @ (root.T @ gradient.astype(root.dtype)), np.float64)

    return most_probable(basis, softmax_terms(truth, counts), truth.shape[1], by_covariance)


def _temperature(basis: Array, truth: Array, counts: Array, root: Array) -> float:
    """That which fits the logits of left-out rows best. With few rows, the prior shrinks those."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(counts))
    # A class's only row would show just that the head cannot guess it.
    rows = rows[(truth[rows].sum(0) > 1)[truth[rows].argmax(1)]]
    rows = rows[np.argsort(truth[rows].argmax(1), kind="stable")]
    folds = [rows[n::_FOLDS] for n in range(min(_FOLDS, len(rows)))]
    if not folds:
        return 1.0
    logits = []
    for fold in (folds := folds[: -(-_FOLD_ROWS // len(folds[0]))]):
        others = counts.copy()
        others[fold] = 0
        logits.append(basis[fold] @ _most_probable(basis, truth, others, root))
    rows, found = np.concatenate(folds), np.concatenate(logits)
    doubt = 1 / (len(rows) + 2)  # as in Platt's scaling: few rows cannot show certainty
    targets = (truth[rows] * (1 - doubt) + doubt / truth.shape[1]) * counts[rows]
    losses = [-np.vdot(targets, log_softmax(found / x)) for x in _TEMPERATURES]
    return float(_TEMPERATURES[np.argmin(losses)])
