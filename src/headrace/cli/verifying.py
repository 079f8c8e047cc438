"""`convert --verify`: whether a new file gives the answers of the graph that it was made from."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr
from headrace.debug.closeness import Gap, gap
from headrace.debug.samples import random_feed
from headrace.errors import FeedError, RunError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array
from headrace.ir.sizes import Dim
from headrace.ops.columns import MISSING_TEXT
from headrace.ops.sources import Constant
from headrace.runtime.feeds import fitted

_OPEN_SIZES = ((1, 64), (3, 32))  # in each sample: of a first axis, and of the others
_SECONDS = 300  # for a run, since a random input can make a loop endless


class Answers:
    """A graph's reference results, taken before the new file may replace the old."""

    def __init__(self, graph: hr.Graph, given: Mapping[Tensor, Any]) -> None:
        self._names = list(graph.outputs)
        if stray := [x.name for x in given if x not in graph.inputs.values()]:
            raise FeedError(f"A --sample is for one of the model's inputs, unlike '{stray[0]}'.")
        try:
            self._samples = [_sample(graph, given, *n) for n in _OPEN_SIZES[: 1 if given else None]]
            self._expected = [_run(graph, sample) for sample in self._samples]
        except hr.Error as error:
            raise FeedError(f"Cannot verify: {error} Give inputs that fit with --sample.") from None

    def compare(self, path: Path) -> str:
        """A line that says how well the file agrees. Raises if it does not."""
        try:
            copy, largest = hr.load(path), 0.0
            answers = [_run(copy, sample) for sample in self._samples]
        except hr.Error as error:
            raise RunError(f"'{path}' was written, but does not run: {error}") from None
        for expected, actual in zip(self._expected, answers, strict=True):
            for name, old, new in zip(self._names, expected, actual, strict=True):
                found = gap(new, old)
                if isinstance(old, np.ndarray) and old.dtype != getattr(new, "dtype", old.dtype):
                    found = Gap(f"{new.dtype} against {old.dtype}")
                if found.problem:
                    raise RunError(f"'{path}' was written, but in its '{name}': {found.problem}.")
                largest = max(largest, found.largest)
        count = "1 sample" if len(self._samples) == 1 else f"{len(self._samples)} samples"
        return f"verified on {count}: the largest difference is {largest:.2g}"


def _run(graph: hr.Graph, sample: list[Any]) -> list[Any]:
    """By position, since ONNX must rename an output that is named as an input."""
    feeds, fetches = dict(zip(graph.inputs.values(), sample, strict=True)), graph.outputs.values()
    return list(graph.run(feeds, list(fetches), backend="numpy", timeout=_SECONDS))


def _sample(graph: hr.Graph, given: Mapping[Tensor, Any], first: int, other: int) -> list[Any]:
    feeds = {x: value if x.type.items else fitted(x, value) for x, value in given.items()}
    sizes: dict[Dim, int] = {}
    for x, value in feeds.items():
        sizes.update(zip(x.type.dims or (), getattr(value, "shape", ()), strict=False))
    rng = np.random.default_rng(first)
    for x in graph.inputs.values():
        if x in feeds:
            continue
        if x.type.dims is None:
            raise FeedError(f"'{x.name}' is {x.type}, which is not drawn.")
        shape = [
            size if isinstance(size, int) else sizes.setdefault(size, other if axis else first)
            for axis, size in enumerate(x.type.dims)
        ]
        feeds[x] = rng.choice(_words(graph), shape) if x.dtype == STRING else random_feed(x, shape)
    return [feeds[x] for x in graph.inputs.values()]


def _words(graph: hr.Graph) -> Array:
    """The graph's own strings, so that its vocabularies are met, and one more."""
    held = (
        x.value for x in graph.tensors if x.dtype == STRING and isinstance(x.producer.op, Constant)
    )
    words = {word for array in held for word in array.flat} - {MISSING_TEXT}
    return np.array([*sorted(words), b"another word"], STRING)
