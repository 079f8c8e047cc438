"""`hr.fit` and `hr.fit_batch`."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace.data.source import Batch, Epoch, Source, rows_in
from headrace.edit.selecting import Selection
from headrace.errors import Error, FeedError, GraphError
from headrace.model import Graph
from headrace.ops.builder import Key
from headrace.runtime.listeners import Listener
from headrace.runtime.plans import backend_named, limits_for
from headrace.train.columns import columns_for, forms_of
from headrace.train.history import History
from headrace.train.hooks import Hooks
from headrace.train.interrupts import Interrupts
from headrace.train.labels import require_in_range
from headrace.train.optim import Optimizer
from headrace.train.progress import Progress
from headrace.train.sngp.heads import heads_in
from headrace.train.sngp.posterior import Posteriors
from headrace.train.step import Step
from headrace.train.trainer import Losses, Trainer
from headrace.train.uneven import source_for
from headrace.train.validation import Validation


def fit(
    graph: Graph,
    data: Any,
    *,
    loss: Losses = None,
    optimizer: Optimizer | None = None,
    batch_size: int = 32,
    epochs: int = 1,
    shuffle: bool = True,
    seed: int | None = None,
    columns: Mapping[str, Key] | None = None,
    variables: Selection = None,
    l1: float | None = None,
    l2: float | None = None,
    validation: Any = None,
    validate_every: int = 1,
    listeners: Iterable[Listener] = (),
    progress: bool = True,
    backend: str = "native",
    threads: int | None = None,
) -> History:
    """Trains the graph's variables for `epochs` more passes over the data.

    `loss` is one or several, which are summed: by default those that the graph marks. A column
    feeds the placeholder of its name, or the tensor that `columns` gives it. `variables` holds
    tensors, names, scopes or glob patterns. `l1` and `l2` penalise each trained variable. `seed`
    fixes the shuffling and the dropout.

    `optimizer`, `columns`, `l1` and `l2` default to those of the last fit or of the graph's file.
    With the same optimiser, or none, a fit goes on where the last stopped, even in mid-epoch.
    """
    _require_graph(graph)
    for name, count, least in (("epochs", epochs, 0), ("validate_every", validate_every, 1)):
        if not isinstance(count, int | np.integer) or count < least:
            raise GraphError(f"{name} must be an integer from {least}, not {count!r}.")
    if not isinstance(seed, int | np.integer | None):
        raise GraphError(f"seed must be an integer or None, not {seed!r}.")
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise FeedError(f"batch_size must be a positive integer, not {batch_size!r}.")
    source, hooks = source_for(graph, data), Hooks(graph, listeners, "fit")
    source.require_passes(epochs)
    trainer = Trainer(
        graph,
        columns_for(graph, source, columns),
        loss=loss,
        optimizer=optimizer,
        variables=variables,
        l1=l1,
        l2=l2,
        columns=columns,
        extras=hooks.tensors,
    )
    if seed is not None:
        trainer.state.seed = int(seed)
    run = _Fit(trainer, hooks, backend, threads)
    run.check(source, int(batch_size))
    if validation is not None:
        held_out = source_for(graph, validation)
        held_out.require_passes(-(-epochs // validate_every))
        run.validation = Validation(graph, held_out, trainer.losses, batch_size, backend, threads)
    heads = heads_in(graph, trainer.losses.values())
    posteriors = Posteriors(graph, heads, source, batch_size, columns, backend, threads)
    posteriors.set_length_scales(passes_between=epochs)
    history = run.epochs(source, int(batch_size), epochs, shuffle, validate_every, progress)
    posteriors.set_covariances()
    return history


def fit_batch(
    graph: Graph,
    batch: Mapping[Any, Any],
    *,
    loss: Losses = None,
    optimizer: Optimizer | None = None,
    columns: Mapping[str, Key] | None = None,
    variables: Selection = None,
    l1: float | None = None,
    l2: float | None = None,
    backend: str = "native",
    threads: int | None = None,
) -> dict[str, float]:
    """One step of `fit`, on one dict of arrays. Gives the "loss" before it, and its named parts."""
    _require_graph(graph)
    if not isinstance(batch, Mapping):
        raise FeedError(f"A batch is a dict of arrays, not a {type(batch).__name__}.")
    trainer = Trainer(
        graph,
        list(batch),
        loss=loss,
        optimizer=optimizer,
        variables=variables,
        l1=l1,
        l2=l2,
        columns=columns,
        extras=(),
    )
    run, step = _Fit(trainer, Hooks(graph, (), "fit"), backend, threads), trainer.step()
    # Unlike data, a batch may hold what has no rows, such as a loop's first state.
    with run.interrupts:
        scores, _ = run.take(step, dict(batch))
    return dict(zip(step.score_names, scores, strict=True))


def _require_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise GraphError(f"A fit takes a graph, as hr.load gives one, not {type(graph).__name__}.")
    graph._plans.require_open()


class _Fit:
    def __init__(self, trainer: Trainer, hooks: Hooks, backend: str, threads: int | None) -> None:
        backend_named(backend)
        self._trainer, self._state, self._hooks = trainer, trainer.state, hooks
        self._backend = "numpy" if hooks.watching else backend
        self._limits = limits_for(threads, None)
        self.interrupts = Interrupts()
        self.validation: Validation | None = None

    def check(self, source: Source, batch_size: int) -> None:
        """Finds what it can of the faults that would else come to light in mid-epoch."""
        step = self._trainer.step()
        require_in_range(source, step.ranges)
        if source.rows is None:
            return
        sizes = {min(batch_size, source.rows), source.rows % batch_size or batch_size}
        for x in step.feeding.values():
            if x.shape and x.shape[0] is not None and sizes != {x.shape[0]}:
                remedy = "hr.edit.free_batch(g)" if x.shape[0] == 1 else "a multiple of that many"
                raise FeedError(
                    f"'{x.name}' is {x.type}, and so takes batches of {x.shape[0]} rows, unlike "
                    f"{source.rows} rows in batches of {batch_size}. Use {remedy}."
                )

    def epochs(
        self, source: Source, size: int, count: int, shuffle: bool, every: int, shown: bool
    ) -> History:
        state, hooks, history = self._state, self._hooks, History()
        if state.batching != (source.rows, size):  # a place in other batches means nothing here
            state.batching, state.batch = (source.rows, size), 0
        last = state.epoch + count
        with contextlib.closing(Progress(shown, last)) as progress, self.interrupts:
            hooks.call("on_start", step=state.step, epoch=state.epoch)
            while state.epoch < last and not hooks.stopped:
                began, number = time.perf_counter(), state.epoch + 1
                scores = self._epoch(source, size, shuffle, progress)
                whole = state.epoch == number
                if self.validation and whole and (number % every == 0 or number == last):
                    scores |= self.validation.scores()
                    hooks.call("on_validation", step=state.step, epoch=number, scores=scores)
                history._add(number, scores, seconds := time.perf_counter() - began)
                progress.finish(scores, seconds)
                if whole:
                    named = dict.fromkeys(self.validation.names if self.validation else ())
                    named = scores | named | scores
                    hooks.call("on_epoch", step=state.step, epoch=number, scores=named)
            final = {name: values[-1] for name, values in history.items() if values}
            hooks.call("on_end", step=state.step, epoch=state.epoch, scores=final)
        return history

    def _epoch(
        self, source: Source, size: int, shuffle: bool, progress: Progress
    ) -> dict[str, float]:
        """Goes on with the current epoch, to its end or until a listener stops it."""
        state, hooks, step = self._state, self._hooks, self._trainer.step()
        number, count, done = state.epoch + 1, source.count_batches(size), state.batch
        epoch = Epoch(state.epoch, state.seed or 0, shuffle, done)
        sums, rows, places = [0.0] * len(step.score_names), 0, range(len(step.score_names))
        take, interrupts = self.take, self.interrupts
        progress.start(number, done, count)
        with contextlib.closing(source.batches(forms_of(step.feeding), size, epoch)) as batches:
            for batch in batches:
                scores, values = take(step, batch)
                state.batch = done = done + 1
                if done == count:  # so that what is saved now needs no empty epoch to resume
                    state.epoch, state.batch = number, 0
                interrupts.release()
                rows += (weight := rows_in(batch) or 1)
                for place in places:
                    sums[place] += scores[place] * weight
                if done == progress.due:
                    progress.draw(done, sums[0] / rows)
                if hooks.wants_steps:
                    named = dict(zip(step.score_names, scores, strict=True))
                    hooks.call(
                        "on_step", step=state.step, epoch=number, scores=named, values=values
                    )
                    if hooks.stopped:
                        break
            else:
                state.epoch, state.batch = number, 0
        means = (total / rows if rows else math.nan for total in sums)
        return dict(zip(step.score_names, means, strict=True))

    def take(self, step: Step, batch: Batch) -> tuple[list[float], list[Any]]:
        """One step. Ctrl-C is then held back, until the caller has counted it and releases."""
        state = self._state
        try:
            prepared, arrays = step.bound(batch, self._backend)
            self.interrupts.holding = True
            results = step.run(prepared, arrays, state, self._limits, self._hooks.watching)
        except Error as error:
            place = f" (batch {state.batch} of epoch {state.epoch + 1})" if state.batching else ""
            raise type(error)(f"Step {state.step + 1}{place}: {error}") from error.__cause__
        state.step += 1
        return results
