"""The listeners for `fit`. They do nothing during an evaluation or a prediction."""

from __future__ import annotations

import csv
import math
import os
from pathlib import Path

from headrace.errors import GraphError, as_cell, quoted
from headrace.formats.common.writing import saving
from headrace.ir.dtypes import Array
from headrace.ir.metadata import Plateau, Record
from headrace.layers.weights.regularizers import require_amount
from headrace.ops.state.storage import VariableStorage, in_step
from headrace.ops.state.variables import storage_of
from headrace.runtime.listeners import Event, Listener
from headrace.train.hooks import Steering
from headrace.train.loop.history import VALIDATION
from headrace.train.optim.schedules import is_number, require_count


class _Best:
    """The best value so far of one score."""

    def __init__(self, name: str, maximize: bool | None, margin: float = 0.0) -> None:
        self._name, self._maximize, self._margin = name, maximize, margin
        self.best = math.inf

    def is_beaten_in(self, event: Event) -> bool | None:
        """None after an epoch in which it was not measured."""
        if self._name not in event.scores:
            hint = " Is there a validation?" if self._name.startswith(VALIDATION) else ""
            raise GraphError(
                f"There is no score '{self._name}' to monitor, only {quoted(event.scores)}.{hint}"
            )
        if event.scores[self._name] is None:
            return None
        maximize = self._name in event.maximized if self._maximize is None else self._maximize
        value = event.scores[self._name] * (-1 if maximize else 1)
        if beaten := bool(value < self.best - self._margin):
            self.best = value
        return beaten


class EarlyStopping(Listener):
    """A listener that stops a fit when a score stops improving, and restores the best weights.

    Args:
        monitor: The name of the score, as in the history.
        patience: The number of consecutive epochs without improvement after which the fit stops.
            Epochs in which the score is not measured do not count.
        min_delta: The margin by which a score must beat the best one to count as an improvement.
        maximize: Whether a higher score is better. By default that is inferred from the metric:
            higher for scores such as accuracy, and lower for losses and errors.
        restore_best: Whether to restore the best epoch's weights when the fit ends, even if it was
            not stopped early.

    Attributes:
        best_epoch: The number of the best epoch so far, or None.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> stop = hr.listeners.EarlyStopping("loss", patience=2, min_delta=0.01)
        >>> sgd = hr.optim.SGD(0.1)
        >>> history = hr.fit(g, data, optimizer=sgd, epochs=99, listeners=[stop], progress=False)
        >>> history.epochs[-1] - stop.best_epoch
        2
    """

    def __init__(
        self,
        monitor: str = "validation_loss",
        *,
        patience: int = 3,
        min_delta: float = 0.0,
        maximize: bool | None = None,
        restore_best: bool = True,
    ) -> None:
        require_count("patience", patience, 0)
        self._criterion = monitor, maximize, require_amount("min_delta", min_delta)
        self._patience, self._restores = patience, restore_best
        self.best_epoch: int | None = None

    def on_start(self, event: Event) -> None:
        if event.task == "fit":
            self._best, self._failures, self.best_epoch = _Best(*self._criterion), 0, None
            self._kept: dict[VariableStorage, Array] = {}

    def on_epoch(self, event: Event) -> None:
        beaten = self._best.is_beaten_in(event)
        if beaten:
            self._failures, self.best_epoch = 0, event.epoch
            self._best_score = event.scores[self._criterion[0]]
            if self._restores:
                storages = map(storage_of, event.graph.variables.values())
                self._kept = {
                    storage: storage.value for storage in storages if storage.unset is None
                }
        elif beaten is not None:
            self._failures += 1
            if self._failures >= self._patience:
                event.stop()

    def on_end(self, event: Event) -> None:
        if event.task != "fit" or self.best_epoch is None:
            return
        outcome = "Its weights are restored." if self._kept else "The last weights are kept."
        best = f"{self._criterion[0]} {self._best_score:.4g}"
        event.notes.append(f"The best epoch was {self.best_epoch}, with {best}. {outcome}")
        while self._kept:
            VariableStorage.replace(*self._kept.popitem())


class ReduceOnPlateau(Steering):
    """A listener that lowers all learning rates when a score stops improving.

    The reduction and the counters are part of the optimiser's state, so they are saved with it.

    Args:
        monitor: The name of the score, as in the history.
        factor: The number by which the learning rates are multiplied, between 0 and 1.
        patience: The number of consecutive epochs without improvement that triggers a reduction.
        min_delta: The margin by which a score must beat the best one to count as an improvement.
        cooldown: The number of epochs to wait after a reduction before counting again.
        min_rate: The lowest learning rate that a reduction can reach.
        maximize: Whether a higher score is better. By default that is inferred from the metric.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> halve = hr.listeners.ReduceOnPlateau("loss", factor=0.5, patience=2)
        >>> sgd = hr.optim.SGD(0.1)
        >>> history = hr.fit(g, data, optimizer=sgd, epochs=5, listeners=[halve], progress=False)
    """

    def __init__(
        self,
        monitor: str = "validation_loss",
        *,
        factor: float = 0.1,
        patience: int = 10,
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_rate: float = 0.0,
        maximize: bool | None = None,
    ) -> None:
        require_count("patience", patience, 0)
        require_count("cooldown", cooldown, 0)
        if not is_number(factor) or not 0 < factor < 1:
            raise GraphError(f"factor must be a number between 0 and 1, not {factor!r}.")
        self._criterion = monitor, maximize, require_amount("min_delta", min_delta)
        self._factor, self._floor = float(factor), require_amount("min_rate", min_rate)
        self._patience, self._cooldown = int(patience), int(cooldown)

    def on_epoch(self, event: Event) -> None:
        setup, monitor = event.graph.ir.metadata.setup, self._criterion[0]
        state, record = setup.state, _Best(*self._criterion)
        record.best, waited, resting = state.plateaus.get(monitor, Plateau())
        if (beaten := record.is_beaten_in(event)) is None:
            return
        waited, resting = 0 if resting or beaten else waited, max(resting - 1, 0)
        counts, lowering = not (beaten or resting), state.lowering
        if counts and (waited := waited + 1) >= self._patience:
            lowering, waited, resting = (lowering[0] * self._factor, self._floor), 0, self._cooldown
            event.notes += self._told(setup.optimizer["config"]["learning_rate"], state.lowering[0])
        with in_step(event.graph):
            state.lowering = lowering
            state.plateaus = {**state.plateaus, monitor: Plateau(record.best, waited, resting)}

    def _told(self, rate: float | Record, before: float) -> list[str]:
        subject = f"{self._criterion[0]} has stopped improving. The learning rate falls to"
        if isinstance(rate, dict):
            return [f"{subject} {before * self._factor:.4g} of its schedule."]
        new = max(rate * before * self._factor, self._floor)
        return [f"{subject} {new:.4g}."] if rate * before > self._floor else []


class Checkpoint(Listener):
    """A listener that saves the graph and its training state during a fit.

    By default it saves after each epoch. To resume, load the file and call `hr.fit` again.

    Args:
        path: The path of a `.hr` file. It may contain `{epoch}` and `{step}`. Missing folders are
            created.
        steps: Saves after every this many steps, instead of after each epoch.
        monitor: The name of a score. An epoch is then saved only if that score is the best so far.
            It cannot be combined with `steps`.
        maximize: Whether a higher score is better. By default that is inferred from the metric.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> save = hr.listeners.Checkpoint("run/{epoch}.hr")
        >>> sgd = hr.optim.SGD(0.1)
        >>> history = hr.fit(g, data, optimizer=sgd, epochs=2, listeners=[save], progress=False)
        >>> hr.load("run/2.hr").progress.epochs
        2
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        steps: int | None = None,
        monitor: str | None = None,
        maximize: bool | None = None,
    ) -> None:
        if steps is not None:
            require_count("steps", steps, 1)
            if monitor is not None:
                raise GraphError("A Checkpoint monitors whole epochs. Give steps or monitor.")
        self._pattern, self._steps = os.fspath(path), steps
        self._best = None if monitor is None else _Best(monitor, maximize)
        try:
            fits = self._path(0, 0).suffix.lower() == ".hr"
        except (LookupError, ValueError):
            fits = False
        if not fits:
            raise GraphError(
                "A checkpoint's path ends in '.hr', and may hold {epoch} and {step}, "
                f"unlike '{self._pattern}'."
            )

    def on_start(self, event: Event) -> None:
        if event.task == "fit" and "{" not in os.path.dirname(self._pattern):
            _make_folder_for(Path(self._pattern))  # so that a wrong path costs no training

    def on_step(self, event: Event) -> None:
        if self._steps and event.task == "fit" and event.step % self._steps == 0:
            self._save(event)

    def on_epoch(self, event: Event) -> None:
        if not self._steps and (self._best is None or self._best.is_beaten_in(event)):
            self._save(event)
            if self._best is not None:
                path = self._path(event.epoch, event.step)
                event.notes.append(f"Saved epoch {event.epoch}, the best so far, as '{path}'.")

    def _path(self, epoch: int, step: int) -> Path:
        return Path(self._pattern.format(epoch=epoch, step=step))

    def _save(self, event: Event) -> None:
        path = self._path(event.epoch, event.step)
        _make_folder_for(path)
        event.graph.save(path)


class CsvLog(Listener):
    """A listener that writes the scores of each epoch as a row of a CSV file.

    Args:
        path: The file to write. A new fit overwrites it, and a resumed fit keeps the rows of the
            earlier epochs.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> log = hr.listeners.CsvLog("log.csv")
        >>> sgd = hr.optim.SGD(0.1)
        >>> history = hr.fit(g, data, optimizer=sgd, epochs=2, listeners=[log], progress=False)
        >>> np.genfromtxt("log.csv", delimiter=",", names=True)["epoch"]
        array([1., 2.])
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._names: dict[str, None] = {}

    def on_start(self, event: Event) -> None:
        if event.task == "fit":
            rows = self._rows() if event.epoch and self._path.is_file() else []
            earlier = {str(number + 1) for number in range(event.epoch)}
            rows = [row for row in rows if row.get("epoch") in earlier]
            self._names = dict.fromkeys(["epoch", "step", *(rows[0] if rows else ())])
            _make_folder_for(self._path)
            self._write(rows, "w")

    def on_epoch(self, event: Event) -> None:
        row: dict[str, object] = {"epoch": event.epoch, "step": event.step}
        row |= {as_cell(name): score for name, score in event.scores.items()}
        if row.keys() <= self._names.keys():
            self._write([row], "a")
        else:  # the first epoch, or the first with another score
            self._names |= dict.fromkeys(row)
            self._write([*self._rows(), row], "w")

    def _rows(self) -> list[dict[str, object]]:
        with self._path.open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def _write(self, rows: list[dict[str, object]], mode: str) -> None:
        with saving(self._path), self._path.open(mode, newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._names)
            if mode == "w":
                writer.writeheader()
            writer.writerows(rows)


def _make_folder_for(path: Path) -> None:
    with saving(path):
        path.parent.mkdir(parents=True, exist_ok=True)
