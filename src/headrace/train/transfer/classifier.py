"""A backbone in a graph of its own, whose new head is trained first and whose weights after."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace import edit
from headrace.data.opening import as_source
from headrace.data.source import Array, Epoch, Source
from headrace.errors import DataError, GraphError
from headrace.functional import init, loss, nn
from headrace.functional.array.creation import arange, shape
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import identity, reshape
from headrace.functional.array.maths import minimum
from headrace.functional.control import scan
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import TrainingSetup
from headrace.model import Graph
from headrace.ops.control.fit_marks import MovingAverageUpdate
from headrace.ops.shape.views import behind_views
from headrace.ops.state.variables import storage_of
from headrace.train import metrics, sngp
from headrace.train.inference.evaluate import evaluate
from headrace.train.inputs.columns import forms_of
from headrace.train.loop.fit import fit
from headrace.train.metrics.results import Evaluation
from headrace.train.optim import Adam, CosineDecay, WarmUp
from headrace.train.optim.optimizer import Optimizer
from headrace.train.sngp.heads import AMPLITUDE
from headrace.train.transfer.datasets import LABEL, LabelledSplit, labels_of
from headrace.train.transfer.features import as_rows
from headrace.train.transfer.pixels import Pixels

_HEAD_STEPS, _HEAD_EPOCHS = 2000, 10  # at least so many of each


class Classifier:
    """A backbone with a new head. `running` holds the back end and the threads.

    Without `pixels` the inputs stay the same.
    """

    def __init__(
        self,
        backbone: Graph,
        pixels: Pixels | None,
        *,
        batch_size: int,
        seed: int,
        running: Mapping[str, Any],
    ) -> None:
        self.graph = graph = Graph(seed=seed)
        self._batch_size, self._seed, self._running = batch_size, seed, running
        feeds = {
            name: pixels.prepared(graph, x) if pixels else _batched_like(graph, name, x)
            for name, x in backbone.inputs.items()
        }
        graph.inputs = dict(graph.inputs)
        rows = as_rows(_in_batches(graph, backbone, feeds), *backbone.outputs)
        self.features = identity(rows, name="features")
        graph.outputs = [self.features]

    def features_of(self, source: Source, altered_copies: int = 0) -> dict[Any, Array]:
        """Data for the head: each row as it is, and in so many copies as a fit would alter it."""
        inputs = dict(self.graph.inputs)
        function = self.graph.function(list(inputs.values()), self.features, **self._running)
        forms = forms_of(dict(inputs.items()))
        found: list[Array] = []
        first: list[Array] = []
        varied = False
        for epoch in (None, *(Epoch(n, self._seed, False) for n in range(altered_copies))):
            with contextlib.closing(source.batches(forms, self._batch_size, epoch)) as batches:
                for batch in batches:
                    feeds = [batch[name] for name in inputs]
                    found.append(function(*feeds))
                    first = first or [np.array(x[0]) for x in feeds]
                    varied = varied or not all(map(_repeats, feeds, first))
        features, labels = np.concatenate(found), np.tile(labels_of(source), 1 + altered_copies)
        if len(features) != len(labels):
            raise GraphError(
                "The features have no row for each example. Name them with --features."
            )
        if not np.isfinite(features).all():
            raise DataError(
                "Some examples have features that are NaN or infinite. Is a value missing?"
            )
        if varied and _repeats(features, features[0]):
            raise DataError(
                "The examples differ, but all have the same features, so they cannot be told "
                "apart. Check --pixel-range, or cut the model elsewhere with --features."
            )
        return {self.features: features, LABEL: labels}

    def train_head(
        self, known: Mapping[Any, Array], classes: tuple[str, ...], *, uncertainty: bool
    ) -> None:
        """Adds the head. `known` is what `features_of` gave."""
        graph, self._uncertain = self.graph, uncertainty
        graph.classes = classes
        if uncertainty:
            logits, variance, probabilities = sngp.head(self.features, len(classes))
            others = {"variance": variance}
        else:
            logits, others = self._linear(known[self.features], len(classes)), {}
            probabilities = nn.softmax(logits)
        graph.outputs = {"probabilities": identity(probabilities, name="probabilities"), **others}
        labels = graph.placeholder(LABEL, "int32", ["batch"])
        loss.sparse_softmax_cross_entropy(labels, logits, name="loss")
        if uncertainty:
            sngp.solve(graph, known, **self._running)
        else:
            self._fit_linear(known)

    def _linear(self, sample: Array, count: int) -> Tensor:
        """It takes features centred and at one length, so one rate and one prior suit any model."""
        graph, centre = self.graph, sample.mean(0)
        if not (spread := math.sqrt(np.square(sample - centre, dtype=float).sum(1).mean())):
            warnings.warn(
                "All examples are the same, so the head learns only how common each class is.",
                stacklevel=3,
            )
            spread = 1.0
        with graph.scope("head"):
            x = (self.features - graph.constant(centre, name="centre")) * (AMPLITUDE / spread)
            kernel = graph.variable("kernel", shape=[len(centre), count], init=init.zeros())
            bias = graph.variable("bias", shape=[count], init=init.zeros())
            return identity(x @ kernel + bias, name="logits")

    def _fit_linear(self, known: Mapping[Any, Array]) -> None:
        rows, width = known[self.features].shape
        batches = math.ceil(rows / self._batch_size)
        epochs = max(math.ceil(_HEAD_STEPS / batches), _HEAD_EPOCHS)
        # A step can then change a logit by about 1.
        rate = CosineDecay(1 / (AMPLITUDE * math.sqrt(width)), epochs * batches)
        self._fit(known, Adam(rate), epochs, l2=0.5 / rows, progress=False)

    def train_backbone(self, examples: LabelledSplit, epochs: int, rate: float) -> None:
        """Batch norm keeps its statistics, which a few examples would only make worse."""
        graph = self.graph
        edit.unfreeze(graph)
        renewals = (node for node in graph.nodes if isinstance(node.op, MovingAverageUpdate))
        norms = {behind_views(x) for node in renewals for x in node.inputs[1:] if x.ndim == 1}
        trained = [
            x for x in graph.variables.values() if storage_of(x).trainable and x not in norms
        ]
        if self._uncertain:
            sngp.bound_norms(graph)
        steps = epochs * (examples.training.count_batches(self._batch_size) or 1)
        warming = math.ceil(steps / 10)
        schedule = WarmUp(CosineDecay(rate, steps), warming, initial=rate / 10)
        self._fit(
            examples.training,
            Adam(schedule, clip_global_norm=1.0),
            epochs,
            variables=trained,
            l2=0.0,
        )

    def _fit(self, data: Any, optimizer: Optimizer, epochs: int, **options: Any) -> None:
        options |= {"batch_size": self._batch_size, "seed": self._seed, **self._running}
        fit(self.graph, _with_places(data), optimizer=optimizer, epochs=epochs, **options)
        # A spent schedule is no default for the user's next fit.
        self.graph.ir.metadata.setup = TrainingSetup()

    def report(self, known: Mapping[Any, Array]) -> Evaluation:
        measures: dict[str, Any] = {
            "loss": "loss",
            "accuracy": metrics.Accuracy(LABEL, "probabilities"),
            "confusion": metrics.ConfusionMatrix(LABEL, "probabilities"),
        }
        if self._uncertain:
            measures["mean variance"] = metrics.Mean("variance")
        return evaluate(self.graph, _with_places(known), measures, **self._running)


def _with_places(data: Any) -> Source:
    source = as_source(data)
    source.labels_are_places = True
    return source


def _batched_like(graph: Graph, name: str, x: Tensor) -> Tensor:
    return graph.placeholder(name, x.dtype, x.shape and ["batch", *x.shape[1:]])


def _in_batches(graph: Graph, backbone: Graph, feeds: Mapping[str, Tensor]) -> Tensor:
    """The backbone's output for a batch of any size."""

    def called(inputs: Mapping[str, Tensor]) -> Tensor:
        result: Tensor = edit.call(graph, backbone, inputs, *backbone.outputs, name="backbone")
        return result

    sizes = {x.shape[0] for x in backbone.inputs.values() if x.shape and x.shape[0]}
    if len(sizes) > 1:
        raise GraphError(
            f"The model's inputs are fixed at batches of unequal sizes, {sorted(sizes)}. "
            "Fix those that are no data with --set."
        )
    if sizes == {1}:
        with contextlib.suppress(GraphError):  # some node may count on a single row
            edit.free_batch(backbone)
            sizes = set()
    return _in_turns(called, feeds, *sizes) if sizes else called(feeds)


def _in_turns(
    called: Callable[[Mapping[str, Tensor]], Tensor], feeds: Mapping[str, Tensor], size: int
) -> Tensor:
    """So many rows at a time. Copies of the last row fill the last turn."""
    rows = shape(next(iter(feeds.values())))[0]
    numbers = minimum(arange((rows + size - 1) // size * size), rows - 1)

    def step(state: None, chosen: Tensor) -> tuple[None, Tensor]:
        return state, called({name: take(x, chosen) for name, x in feeds.items()})

    turns: Tensor = scan(step, None, reshape(numbers, [-1, size]))[1]
    sizes: list[int | Tensor] = [-1, *shape(turns)[2:]]
    return reshape(turns, sizes)[:rows]


def _repeats(rows: Array, row: Array) -> bool:
    return rows.shape[1:] == np.shape(row) and bool((rows == row).all())
