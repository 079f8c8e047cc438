"""Epochs that do no harm: their rate is measured, and the best of them is kept, or none."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.data.class_names import LABEL
from headrace.data.source import Array, Epoch, Form, Source
from headrace.edits.sources import unfreeze
from headrace.errors import DataError, GraphError, RunError
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.ops.control.fit_marks import MovingAverageUpdate
from headrace.ops.shape.views import behind_views
from headrace.ops.state.variables import storage_of
from headrace.runtime.listeners import Event, Listener
from headrace.train.loop.fit import fit, fit_batch
from headrace.train.optim import Adam, CosineDecay, WarmUp
from headrace.train.transfer.datasets import labels_of
from headrace.train.transfer.heads import Head
from headrace.train.transfer.tasks import Score

_STEP = 0.5  # by which one update may move the scores, in root mean squares
_TRIAL_SHARE, _HIGHEST_SHARE = 2e-5, 0.25  # of a variable's size, by which one update changes it


class Values:
    """The values that some variables have now."""

    def __init__(self, variables: Iterable[Tensor]) -> None:
        self._values = {storage_of(x): x.value for x in variables}

    def restore(self) -> None:
        for storage, value in self._values.items():
            storage.replace(value)


class Outcome(NamedTuple):
    scores: list[Score]
    """Before the first epoch, and after each."""
    best: int
    """The number of the epoch that was kept. 0 is none."""
    fault: str | None
    """Why the epochs ended early."""


def trainable(graph: Graph) -> list[Tensor]:
    """Makes the weights variables, and gives those to train.

    Batch norms are left out, since a few examples would only make their statistics worse.
    """
    unfreeze(graph)
    renewals = (node for node in graph.nodes if isinstance(node.op, MovingAverageUpdate))
    norms = {behind_views(x) for node in renewals for x in node.inputs[1:] if x.ndim == 1}
    return [x for x in graph.variables.values() if storage_of(x).trainable and x not in norms]


class Rates(NamedTuple):
    """The highest learning rate: for all variables, or as a share of the size of each."""

    rate: float
    sizes: dict[str, float] | None = None

    def adam(self, steps: int | None = None) -> Adam:
        """For so many steps between a warm-up and a cosine decay, or else at a constant rate."""

        def schedule(size: float) -> float | WarmUp:
            rate = self.rate * size
            if steps is None:
                return rate
            return WarmUp(CosineDecay(rate, steps), math.ceil(steps / 10), initial=rate / 10)

        rates = {name: schedule(size) for name, size in (self.sizes or {}).items()}
        return Adam(schedule(1), rates=rates or None, clip_global_norm=1.0)


def _sizes(variables: Sequence[Tensor]) -> dict[str, float]:
    """Root mean squares, to a power of 2. A bias may be near 0, so it counts as a kernel."""
    sizes = {x: math.sqrt(np.square(x.value, dtype=np.float32).mean()) for x in variables}
    sizes = {x: size if math.isfinite(size) else 0 for x, size in sizes.items()}
    usual = float(np.median([size for x, size in sizes.items() if size and x.ndim != 1] or [1]))
    least = {x: size if size and x.ndim != 1 else max(size, usual) for x, size in sizes.items()}
    return {x.name: 2.0 ** round(math.log2(size)) for x, size in least.items()}


class Epochs:
    """Trains some variables of a head's network with Adam."""

    def __init__(self, head: Head, data: Source, variables: Sequence[Tensor]) -> None:
        if not variables:
            raise GraphError("That part of the model has no weights that can be trained.")
        data.labels_are_places = True
        self._head, self._data = head, data
        self._graph, self._options = head.network.graph, head.network.options
        objective = head.objective(labels_of(data))
        self._fitting: dict[str, Any] = {"loss": objective, "variables": variables, "l2": 0.0}
        self._fitting |= self._options.running

    def measured_rates(self) -> Rates:
        """Those at which a step moves the scores by `_STEP`, from one that is taken back.

        No one rate suits all models. Where batch norms were folded away, kernels differ widely in
        size and nothing undoes a shift of the activations, so a usual rate destroys the features.
        """
        trial = Rates(_TRIAL_SHARE, _sizes(self._fitting["variables"]))
        data, head, before = self._data, self._head, Values(self._graph.variables.values())
        features, order = head.network.features, Epoch(0, self._options.seed)
        inputs = [features] if features in set(data.columns) else list(self._graph.inputs)
        forms = dict.fromkeys([*inputs, LABEL], Form())
        with contextlib.closing(data.batches(forms, self._options.batch_size, order)) as batches:
            batch = next(batches)
        feeds = {key: batch[key] for key in inputs}
        scores = head.network.run(feeds, head.scores)
        try:
            fit_batch(self._graph, batch, optimizer=trial.adam(), **self._fitting)
            change: Array = head.network.run(feeds, head.scores) - scores
        finally:
            before.restore()
        moved = math.sqrt(np.square(change / head.task.unit(labels_of(data))).mean())
        return trial._replace(rate=trial.rate / max(moved / _STEP, trial.rate / _HIGHEST_SHARE))

    def best_of(
        self, count: int, rates: Rates, judge: Callable[[], Score], *, progress: bool
    ) -> Outcome:
        """Leaves the variables as they were after the best epoch, or before the first."""
        size, seed, _ = self._options
        steps = count * (self._data.count_batches(size) or 1)
        keeper, fault = _KeepBest(self._graph, judge), None
        options: dict[str, Any] = {**self._fitting, "batch_size": size, "seed": seed}
        try:
            fit(
                self._graph,
                self._data,
                optimizer=rates.adam(steps),
                epochs=count,
                listeners=[keeper],
                progress=progress,
                **options,
            )
        except RunError as error:  # such as a loss that is no longer finite
            fault = str(error)
            keeper.kept.restore()
            fit(self._graph, self._data, epochs=0, **options)  # for an SNGP head's covariance
        return Outcome(keeper.scores, keeper.best, fault)


class _KeepBest(Listener):
    """Keeps the values with the least loss, among those as accurate as the first."""

    def __init__(self, graph: Graph, judge: Callable[[], Score]) -> None:
        self._graph, self._judge = graph, judge
        self.scores, self.best, self.kept = [judge()], 0, Values(graph.variables.values())

    def on_epoch(self, event: Event) -> None:
        try:
            score = self._judge()
        except DataError:  # the features have overflowed, or died
            score = Score(math.inf)
        self.scores.append(score)
        is_accurate = (score.accuracy or 0) >= (self.scores[0].accuracy or 0)
        if is_accurate and score.loss < self.scores[self.best].loss:
            self.best, self.kept = len(self.scores) - 1, Values(self._graph.variables.values())

    def on_end(self, event: Event) -> None:
        self.kept.restore()
