"""The loop of a fit: over epochs, and within each over batches."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from typing import Any

from headrace.data.source import Batch, Epoch, Form, Source, rows_in
from headrace.errors import Error, FeedError, RunError, printable
from headrace.ops.state.storage import in_step
from headrace.runtime.plans import backend_named, limits_for
from headrace.terminal import ProgressBar
from headrace.train.hooks import Hooks
from headrace.train.inference.evaluate import MetricAccumulator
from headrace.train.inputs.columns import forms_of
from headrace.train.inputs.labels import require_in_bounds, require_in_range, require_whole
from headrace.train.inputs.non_finite import non_finite_cell
from headrace.train.loop.history import History, distinct
from headrace.train.loop.interrupts import Interrupts
from headrace.train.loop.trainer import Trainer
from headrace.train.loop.validation import Validation
from headrace.train.metrics.results import Evaluation
from headrace.train.step.build import NotFinite, TrainStep


class Stepper:
    """Runs single train steps, under the graph's lock and with Ctrl-C deferred."""

    def __init__(self, trainer: Trainer, hooks: Hooks, backend: str, threads: int | None) -> None:
        backend_named(backend)
        self.trainer, self.hooks, self.interrupts = trainer, hooks, Interrupts()
        self._backend = "numpy" if hooks.watching else backend
        self._limits, self.turn = limits_for(threads, None), in_step(trainer.graph)
        self.is_checked = False  # whether all labels were seen to be in range beforehand
        self.source: Source | None = None  # that of the batches, in which a bad cell is sought

    def take(
        self,
        step: TrainStep,
        batch: Batch,
        place: str = "",
        position: tuple[int, int] | None = None,
    ) -> tuple[list[float], list[Any]]:
        """One step, after which the fit is at `position`: its whole epochs, and batches since.

        Ctrl-C is then held back, until the caller releases it.
        """
        state = self.trainer.state
        try:
            prepared, arrays = step.bound(batch, self._backend)
            if step.ranges and not self.is_checked:
                require_in_bounds(batch, step.ranges)
            self.interrupts.holding = True
            with self.turn:
                results = step.run(prepared, arrays, state, self._limits, self.hooks.watching)
                state.step += 1
                state.epoch, state.batch = position or (state.epoch, state.batch)
        except Error as error:
            within = place.format(batch=state.batch)
            message = f"Step {state.step + 1}{within}: {error}"
            if isinstance(error, NotFinite):
                raise RunError(f"{message} {self._advice(step, batch)}") from None
            raise type(error)(message) from error.__cause__
        return results

    def _advice(self, step: TrainStep, batch: Batch) -> str:
        self.interrupts.release()  # the search may read all the data
        trainer = self.trainer
        if cell := non_finite_cell(trainer.graph, trainer.losses, step.feeding, batch, self.source):
            return f"{cell} Correct it, or fill it in, as hr.prep.fill_missing does for NaN."
        return "Look for huge values in the data, or lower the learning rate."


class EpochLoop:
    """Runs the epochs of one fit. Labels and batch sizes are checked before the first step."""

    def __init__(
        self,
        stepper: Stepper,
        source: Source,
        batch_size: int,
        shuffle: bool,
        accumulator: MetricAccumulator,
    ) -> None:
        self._stepper, self._state, self._hooks = stepper, stepper.trainer.state, stepper.hooks
        self._source, self._size, self._shuffle, self._accumulator = (
            source,
            batch_size,
            shuffle,
            accumulator,
        )
        self.validation: Validation | None = None
        stepper.source = source
        step = self._step = stepper.trainer.step()
        require_whole(source, step.feeding)
        require_in_range(source, step.ranges)
        columns = (x for bounds in step.ranges for x in bounds[:2] if x is not None)
        stepper.is_checked = all(source.whole(x) is not None for x in columns)
        if source.rows is not None:
            _require_fitting_batches(step, source.rows, batch_size)

    def epochs(self, count: int, validate_every: int, shown: bool) -> History:
        state, hooks, validation, history = self._state, self._hooks, self.validation, History()
        if state.batching != (batching := (self._source.rows, self._size)):
            with self._stepper.turn:  # a place in other batches means nothing
                state.batching, state.batch = batching, 0
        last = state.epoch + count
        with self._stepper.interrupts:
            hooks.call("on_start", step=state.step, epoch=state.epoch)
            while state.epoch < last and not hooks.stopped:
                began, number = time.perf_counter(), state.epoch + 1
                title = f"epoch {number:{len(str(last))}}/{last}"
                bar = ProgressBar(title, self._source.count_batches(self._size), shown=shown)
                with contextlib.closing(bar):
                    scores = self._epoch(bar)
                whole = state.epoch == number
                if validation and whole and (number % validate_every == 0 or number == last):
                    scores |= validation.scores()
                    hooks.call("on_validation", step=state.step, epoch=number, scores=scores)
                history.append_epoch(number, scores, seconds := time.perf_counter() - began)
                if shown:
                    listed = "  ".join(f"{name} {x:.4g}" for name, x in distinct(scores).items())
                    bar.finish(f"{listed}  ({seconds:.2f} s)")
                if whole:
                    named = scores | dict.fromkeys(validation.names if validation else ()) | scores
                    hooks.call("on_epoch", step=state.step, epoch=number, scores=named)
                self._print_notes(shown)
            if state.epoch < last:
                listener = type(hooks.stopped_by).__name__
                place = (
                    f"in epoch {state.epoch + 1}" if state.batch else f"after epoch {state.epoch}"
                )
                hooks.notes.append(f"{listener} stopped the fit {place} of {last}.")
            self._use_averages()
            final = {name: values[-1] for name, values in history.items() if values}
            hooks.call("on_end", step=state.step, epoch=state.epoch, scores=final)
            self._print_notes(shown)
        return history

    def _use_averages(self) -> None:
        self._stepper.interrupts.holding = True
        with self._stepper.turn:
            if self._step.finish(self._state):
                self._hooks.notes.append("The weights are now their moving averages.")
        self._stepper.interrupts.release()

    def _print_notes(self, shown: bool) -> None:
        notes, self._hooks.notes = self._hooks.notes, []
        for note in notes if shown else ():
            print(printable(note), file=sys.stderr, flush=True)

    def _epoch(self, bar: ProgressBar) -> dict[str, float]:
        """Goes on with the current epoch, to its end or until a listener stops it."""
        state, hooks, accumulator, source = (
            self._state,
            self._hooks,
            self._accumulator,
            self._source,
        )
        step = self._step = self._stepper.trainer.step()
        take, interrupts = self._stepper.take, self._stepper.interrupts
        number, count, done = state.epoch + 1, source.count_batches(self._size), state.batch
        forms = dict.fromkeys(accumulator.columns, Form()) | forms_of(step.feeding)
        epoch = Epoch(state.epoch, state.seed or 0, self._shuffle, done)
        names, place = step.score_names, f" (batch {{batch}} of epoch {number})"
        sums, rows, observed = (
            [0.0] * len(names),
            0,
            hooks.wants_steps or bool(accumulator.bindings),
        )
        with contextlib.closing(source.batches(forms, self._size, epoch)) as batches:
            for batch in batches:
                done += 1
                # What is saved after the last batch needs no empty epoch to resume.
                position = (number, 0) if done == count else (number - 1, done)
                scores, values = take(step, batch, place, position)
                interrupts.release()
                rows += (weight := rows_in(batch) or 1)
                for index, score in enumerate(scores):
                    sums[index] += score * weight
                if time.perf_counter() >= bar.due:
                    bar.draw(done, f"loss {sums[0] / rows:.4g}")
                if observed:
                    self._observe(number, batch, dict(zip(names, scores, strict=True)), values)
                    if hooks.stopped:
                        break
            else:
                with self._stepper.turn:
                    state.epoch, state.batch = number, 0
        means = dict(zip(names, (x / rows if rows else math.nan for x in sums), strict=True))
        measured = Evaluation(accumulator.results(), rows).scalars()
        # The accumulator knows better those losses whose batches do not count by their rows.
        if "loss" in measured:  # a part that has the name of the total
            measured["loss"] += sum(measured.get(name, means[name]) for name in names[1:])
        means["loss"] += sum(measured[name] - means[name] for name in names[1:] if name in measured)
        return means | measured

    def _observe(
        self, epoch: int, batch: Batch, scores: dict[str, float], values: list[Any]
    ) -> None:
        asked, step = len(self._hooks.tensors), self._state.step
        self._accumulator.add(batch, values[asked:], f"Step {step}")
        self._hooks.call("on_step", step=step, epoch=epoch, scores=scores, values=values[:asked])


def _require_fitting_batches(step: TrainStep, rows: int, batch_size: int) -> None:
    sizes = {min(batch_size, rows), rows % batch_size or batch_size}
    for x in step.feeding.values():
        if x.shape and (fixed := x.shape[0]) is not None and sizes != {fixed}:
            remedy = "hr.edit.free_batch(g)" if fixed == 1 else "whole batches of that size"
            raise FeedError(
                f"'{x.name}' is {x.type}, and so takes batches of {fixed} rows, unlike "
                f"{rows} rows in batches of {batch_size}. Use {remedy}."
            )
