"""The layers from a network's features to its scores: new ones, or the model's own."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from headrace.data.class_names import LABEL
from headrace.data.opening import as_source
from headrace.data.source import Array, Source
from headrace.edits.pruning import prune
from headrace.functional import init
from headrace.functional.array.manipulation import identity
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import TrainingSetup
from headrace.train import metrics, sngp
from headrace.train.inference.evaluate import evaluate
from headrace.train.inputs.columns import SAMPLE_WEIGHT
from headrace.train.metrics.results import Evaluation
from headrace.train.sngp.heads import AMPLITUDE
from headrace.train.transfer.network import Features, Network
from headrace.train.transfer.tasks import Regression, Task

HEAD = "head"
_SCORED_ROWS = 256  # at a time


class Head:
    """Gives the network its outputs and its loss. `others` are further outputs."""

    def __init__(self, network: Network, task: Task, scores: Tensor, **others: Tensor) -> None:
        self.network, self.task, self.scores = network, task, scores
        graph = network.graph
        if not isinstance(task, Regression):
            graph.classes = task.names
        result = others.pop(task.output) if task.output in others else task.predictions(scores)
        graph.outputs = {task.output: identity(result, name=task.output), **others}
        self._labels = task.placeholder(scores)
        self._loss = task.loss(self._labels, scores, name="loss")

    def objective(self, labels: Array) -> Tensor:
        """The loss by which data with these labels is trained."""
        return self.task.objective(self._labels, self.scores, labels)

    def scores_of(self, features: Array) -> Array:
        blocks = np.split(features, range(_SCORED_ROWS, len(features), _SCORED_ROWS))
        network = self.network
        return np.concatenate([network.run({network.features: x}, self.scores) for x in blocks])

    def data(self, known: Features, **columns: Array) -> Source:
        source = as_source({self.network.features: known.values, LABEL: known.labels, **columns})
        source.labels_are_places = True
        return source

    def report(self, known: Features) -> Evaluation:
        graph = self.network.graph
        measures: dict[str, Any] = {"loss": "loss", **self.task.metrics(known.labels)}
        if "variance" in graph.outputs:
            measures["mean variance"] = metrics.Mean("variance")
        running = self.network.options.running
        scores: Evaluation = evaluate(graph, self.data(known), measures, **running)
        return scores

    def drop_objectives(self) -> None:
        """Weights for this data, and a spent schedule, are no defaults for the user's next fit."""
        graph = self.network.graph
        graph.ir.metadata.setup, graph.ir.losses = TrainingSetup(), {"loss": self._loss}
        prune(graph)


class LinearHead(Head):
    def __init__(self, network: Network, task: Task, sample: Array) -> None:
        graph, width = network.graph, len(task.names)
        self._centre, self._factor = standardized(sample)
        if (sample == sample[0]).all():
            warnings.warn(
                "All examples are the same, so the head learns only how common each label is.",
                stacklevel=3,
            )
        with graph.scope(HEAD):
            x = (network.features - graph.constant(self._centre, name="centre")) * self._factor
            self._kernel = graph.variable(
                "kernel", shape=[sample.shape[1], width], init=init.zeros()
            )
            self._bias = graph.variable("bias", shape=[width], init=init.zeros())
            scores = identity(x @ self._kernel + self._bias, name="logits")
        super().__init__(network, task, scores)

    def solve(self, known: Features) -> None:
        x = (known.values - self._centre) * self._factor
        solved = self.task.solved(x, known.labels, len(known.originals().labels))
        for variable, value in zip((self._kernel, self._bias), solved, strict=True):
            self.network.graph.set_value(variable, value)


class UncertainHead(Head):
    def __init__(self, network: Network, task: Task) -> None:
        logits, variance, probabilities = sngp.head(network.features, len(task.names))
        super().__init__(network, task, logits, probabilities=probabilities, variance=variance)

    def solve(self, known: Features) -> None:
        """Altered copies are no new rows, so the originals alone calibrate the head."""
        graph = self.network.graph
        self._solve(known.originals())
        if known.copies:
            calibration = {x: graph[x].value for x in ("sngp/familiar", "sngp/temperature")}
            self._solve(known)
            for name, value in calibration.items():
                graph.set_value(name, value)

    def _solve(self, known: Features) -> None:
        data = self.data(known, **{SAMPLE_WEIGHT: self.task.weights(known.labels)})
        sngp.solve(self.network.graph, data, **self.network.options.running)


def standardized(features: Array) -> tuple[Array, float]:
    """A centre and a factor that bring features to one length, so one prior suits any model."""
    centre = features.mean(0)
    spread = math.sqrt(np.square(features - centre, dtype=float).sum(1).mean())
    return centre, AMPLITUDE / (spread or 1)
