"""Trains a head alone. That is a convex problem, which needs no epochs and no learning rate."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Mapping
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
from headrace.train.sngp.posterior import Posteriors, set_covariance

_MOST_STEPS = 500
_TOLERANCE = 1e-3  # of the gradient's norm, in which each weight counts by its deviation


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
    """Gives a head its most probable weights and their covariance, and changes nothing else.

    `labels` is the column of class numbers. `head`, or its name, chooses among several. The
    random features of all rows are held in memory, at 4 bytes each.
    """
    parts, source = _chosen(graph, head), source_for(graph, data)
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
        truth = _classes(np.concatenate(given), kernel.shape[1], labels)
        set_covariance(graph, parts, (x * (w > 0) for x, w in zip(bases, weights, strict=True)))
    except BaseException:
        graph.set_value(parts.length_scale, before[0])
        scale.settings = before[1]
        raise
    root = storage_of(parts.root).value
    solved = _most_probable(np.concatenate(bases), truth, np.concatenate(weights), root)
    graph.set_value(parts.kernel, solved)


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


def _classes(labels: Array, count: int, column: Key) -> Array:
    """One-hot."""
    flat = labels.reshape(len(labels), -1)
    truth = np.asarray(flat == np.arange(count)) if flat.shape[1] == 1 else np.zeros((1, 1), bool)
    if not (known := truth.any(1)).all():
        row = int(known.argmin())
        raise DataError(
            f"Row {row} of the column '{getattr(column, 'name', column)}' is "
            f"{np.asarray(labels[row]).tolist()!r}, but the head's classes are 0 to {count - 1}."
        )
    return truth


def _most_probable(basis: Array, truth: Array, counts: Array, root: Array) -> Array:
    """The weights that minimise the weighted cross-entropy plus half their squared norm.

    The covariance bounds the inverse Hessian, so L-BFGS starts from it, and its first step is safe.
    """

    def measured(weights: Array) -> tuple[float, Array]:
        logits = (basis @ weights.astype(basis.dtype)).astype(np.float64)
        logits -= logits.max(1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(1, keepdims=True))
        errors = ((np.exp(logits) - truth) * counts).astype(basis.dtype)
        loss = np.vdot(weights, weights) / 2 - np.vdot(counts, logits[truth])
        return loss, (errors.T @ basis).T + weights

    def by_covariance(gradient: Array) -> Array:
        return np.asarray(root @ (root.T @ gradient.astype(root.dtype)), np.float64)

    weights = np.zeros((basis.shape[1], truth.shape[1]))
    (loss, gradient), memory = measured(weights), _LbfgsHistory(by_covariance)
    for _ in range(_MOST_STEPS):
        step = -memory.direction(gradient)
        if (slope := float(np.vdot(step, gradient))) > -(_TOLERANCE**2):
            break
        for _ in range(20):
            lower, following = measured(weights + step)
            if lower <= loss + 1e-4 * slope:
                break
            step, slope = step / 2, slope / 2
        else:
            break  # float32 can tell no better weights from these
        memory.add(step, following - gradient)
        weights, loss, gradient = weights + step, lower, following
    return weights


class _LbfgsHistory:
    """L-BFGS's last steps and changes of the gradient, which stand for the inverse Hessian."""

    def __init__(self, first_guess: Callable[[Array], Array]) -> None:
        self._first_guess = first_guess
        self._pairs: collections.deque[tuple[Array, Array, float]] = collections.deque(maxlen=20)

    def add(self, step: Array, change: Array) -> None:
        if (curvature := float(np.vdot(step, change))) > 0:
            self._pairs.append((step, change, curvature))

    def direction(self, gradient: Array) -> Array:
        shares = []
        for step, change, curvature in reversed(self._pairs):
            shares.append(np.vdot(step, gradient) / curvature)
            gradient = gradient - shares[-1] * change
        if not self._pairs:
            return self._first_guess(gradient)
        # The guess is scaled to the last step. Both go through it at once, which reads it once.
        _, change, curvature = self._pairs[-1]
        result, guessed = np.hsplit(self._first_guess(np.hstack([gradient, change])), 2)
        result = result * (curvature / np.vdot(change, guessed))
        for (step, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            result += (share - np.vdot(change, result) / curvature) * step
        return np.asarray(result)
