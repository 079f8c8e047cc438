"""A backbone in a graph of its own, which takes the data as it is and gives the features."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.data.scalings import Scaling
from headrace.data.source import Array, Epoch, Source
from headrace.edits.batch_size import free_batch
from headrace.edits.calling import call
from headrace.errors import DataError, GraphError
from headrace.functional.array.creation import arange, shape
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import identity, reshape
from headrace.functional.array.maths import minimum
from headrace.functional.control import scan
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.train.inputs.columns import forms_of
from headrace.train.transfer.datasets import labels_of
from headrace.train.transfer.features import as_rows
from headrace.train.transfer.pixels import Pixels

BACKBONE = "backbone"


class Options(NamedTuple):
    batch_size: int
    seed: int
    running: Mapping[str, Any]
    """The back end and the threads."""


class Features(NamedTuple):
    """Data for a head: the features of all examples, and then again for each altered copy."""

    values: Array
    labels: Array
    copies: int = 0

    def originals(self) -> Features:
        count = len(self.labels) // (1 + self.copies)
        return Features(self.values[:count], self.labels[:count])

    def rows(self, chosen: Array) -> Features:
        """Those of the examples at which `chosen` is true."""
        chosen = np.tile(chosen, 1 + self.copies)
        return Features(self.values[chosen], self.labels[chosen], self.copies)


class Network:
    """The graph that is trained. Without `pixels` it has the inputs of the backbone.

    If `pooled`, the features are averaged over their positions, less the padding that the input
    `mask` marks.
    """

    def __init__(
        self,
        backbone: Graph,
        pixels: Pixels | None,
        options: Options,
        *,
        pooled: bool,
        mask: str | None = None,
    ) -> None:
        self.graph = graph = Graph(seed=options.seed)
        self.options, self._scaled = options, pixels.scaled(graph) if pixels else None
        feeds = {
            name: _batched_like(graph, name, x)
            if pixels is None or self._scaled is None
            else pixels.arranged(self._scaled, x)
            for name, x in backbone.inputs.items()
        }
        graph.inputs = dict(graph.inputs)
        found = in_batches(graph, backbone, feeds, BACKBONE)
        if pooled:
            found = as_rows(found, next(iter(backbone.outputs)), feeds[mask] if mask else None)
        self.features = identity(found, name="features")
        graph.outputs = [self.features]

    def features_of(self, source: Source, copies: int = 0) -> Features:
        """Of each row as it is, and in so many copies as a fit would alter it."""
        found: list[Array] = []
        first: list[Array] = []
        varied = False
        for epoch in (None, *(Epoch(n, self.options.seed, False) for n in range(copies))):
            for feeds in self._feeds(source, epoch):
                found.append(self.run(dict(zip(self.graph.inputs, feeds, strict=True))))
                first = first or [np.array(x[0]) for x in feeds]
                varied = varied or not all(map(_repeats, feeds, first))
        known = _labelled(found, source, copies)
        if not np.isfinite(known.values).all():
            raise DataError(
                "Some examples have features that are NaN or infinite. Is a value missing?"
            )
        if varied and _repeats(known.values, known.values[0]):
            raise DataError(
                "The examples differ, but all have the same features, so they cannot be told "
                "apart. Check --pixel-range, or cut the model elsewhere with --features."
            )
        return known

    def features_in_range(self, images: Source, scaling: Scaling) -> Features:
        """What the images would give if the pixels had this range."""
        scaled = (scaling.applied(x).astype(np.float32) for (x,) in self._feeds(images, None))
        return _labelled([self.run({self._scaled: x}) for x in scaled], images, 0)

    def run(self, feeds: Mapping[Any, Array], fetch: Tensor | None = None) -> Array:
        """By default, gives the features."""
        wanted = self.features if fetch is None else fetch
        return np.asarray(self.graph.run(feeds, wanted, **self.options.running))

    def _feeds(self, source: Source, epoch: Epoch | None) -> Iterator[list[Array]]:
        inputs = self.graph.inputs
        batches = source.batches(forms_of(dict(inputs.items())), self.options.batch_size, epoch)
        with contextlib.closing(batches):
            yield from ([batch[name] for name in inputs] for batch in batches)


def _labelled(batches: list[Array], source: Source, copies: int) -> Features:
    values, labels = np.concatenate(batches), np.concatenate([labels_of(source)] * (1 + copies))
    if len(values) != len(labels):
        raise GraphError("The features have no row for each example. Name them with --features.")
    return Features(values, labels, copies)


def _batched_like(graph: Graph, name: str, x: Tensor) -> Tensor:
    return graph.placeholder(name, x.dtype, x.shape and ["batch", *x.shape[1:]])


def in_batches(graph: Graph, part: Graph, feeds: Mapping[str, Tensor], name: str) -> Tensor:
    """The output of a part of the model, in the scope `name`, for a batch of any size."""

    def called(inputs: Mapping[str, Tensor]) -> Tensor:
        result: Tensor = call(graph, part, inputs, *part.outputs, name=name)
        return result

    sizes = {x.shape[0] for x in part.inputs.values() if x.shape and x.shape[0]}
    if len(sizes) > 1:
        raise GraphError(
            f"The model's inputs are fixed at batches of unequal sizes, {sorted(sizes)}. "
            "Fix those that are no data with --set."
        )
    if sizes == {1}:
        with contextlib.suppress(GraphError):  # some node may count on a single row
            free_batch(part)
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
