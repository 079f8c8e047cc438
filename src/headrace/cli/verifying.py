"""`convert --verify`: whether a new file gives the answers of the graph that it was made from."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr
from headrace.errors import FeedError, RunError
from headrace.functional.tensor import Tensor
from headrace.runtime.closeness import Gap, gap
from headrace.runtime.samples import sample_feeds

_OPEN_SIZES = ((1, 64), (3, 32))  # in each sample: of a first axis, and of the others
_SECONDS = 300  # for a run, since a random input can make a loop endless


class Answers:
    """A graph's reference results, taken before the new file may replace the old."""

    def __init__(self, graph: hr.Graph, given: Mapping[Tensor, Any]) -> None:
        self._names = list(graph.outputs)
        if stray := [x.name for x in given if x not in graph.inputs.values()]:
            raise FeedError(f"A --sample is for one of the model's inputs, unlike '{stray[0]}'.")
        try:
            self._samples = [
                sample_feeds(graph, given, *n) for n in _OPEN_SIZES[: 1 if given else None]
            ]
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
