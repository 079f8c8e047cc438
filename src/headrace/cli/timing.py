"""What `headrace bench` feeds, measures and reports."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from headrace.cli.inputs import read_shape
from headrace.errors import FeedError
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import Dim
from headrace.ir.types import format_dims
from headrace.model import Graph
from headrace.runtime.feeds import fitted
from headrace.runtime.samples import random_feed
from headrace.terminal import table_lines

SECONDS = 2
_FEWEST_RUNS = 5


@dataclass(frozen=True)
class Report:
    """The timings of `headrace bench`."""

    inputs: dict[str, list[int]]
    load_ms: float
    first_run_ms: float
    """With planning, packing and compiling."""
    runs: int
    min_ms: float
    p10_ms: float
    median_ms: float
    p90_ms: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        spread = f"80% in {self.p10_ms:.4g} to {self.p90_ms:.4g} ms, fastest {self.min_ms:.4g} ms"
        rows = [
            *(("input:", f"{name} {format_dims(shape)}") for name, shape in self.inputs.items()),
            ("load:", f"{self.load_ms:.1f} ms"),
            ("first run:", f"{self.first_run_ms:.1f} ms"),
            ("median:", f"{self.median_ms:.4g} ms of {self.runs:,} runs"),
            ("spread:", spread),
        ]
        return "\n".join(table_lines(rows, "<<"))


def completed(
    graph: Graph, given: Mapping[Tensor, Any], shapes: Iterable[str]
) -> dict[Tensor, Any]:
    """A feed for each input, in its own dtype so that no conversion is timed."""
    feeds: dict[Tensor, Any] = {x: v if x.type.items else fitted(x, v) for x, v in given.items()}
    stated = dict(read_shape(graph, argument) for argument in shapes)
    for tensor in stated.keys() & feeds.keys():
        raise FeedError(f"'{tensor.name}' has both a value and a --shape. Give one of them.")
    feeds |= {tensor: random_feed(tensor, shape) for tensor, shape in stated.items()}
    sizes = {
        dim: size
        for tensor, value in feeds.items()
        if not tensor.type.items and tensor.type.dims
        for dim, size in zip(tensor.type.dims, value.shape, strict=True)
    }
    for tensor in graph.inputs.values():
        if tensor not in feeds:
            feeds[tensor] = random_feed(tensor, _shape(tensor, sizes))
    return feeds


def _shape(tensor: Tensor, sizes: Mapping[Dim, int]) -> list[int]:
    """The declared shape, with the `sizes` of other inputs' dimensions, or else a batch of one."""
    shape = [dim if isinstance(dim, int) else sizes.get(dim) for dim in tensor.type.dims or ()]
    if tensor.shape is None or None in shape[1:]:
        raise FeedError(
            f"The input '{tensor.name}' is {tensor.type}, so its shape is not fixed. "
            f"Give its sizes with --shape {tensor.name}=SIZES, or give it a value."
        )
    return [1 if size is None else size for size in shape]


def measure(
    function: Callable[..., Any], feeds: Mapping[Tensor, Any], runs: int | None, load_seconds: float
) -> Report:
    values = list(feeds.values())

    def timed() -> float:
        start = time.perf_counter()
        function(*values)
        return (time.perf_counter() - start) * 1e3

    first = timed()
    end = time.perf_counter() + SECONDS
    times = [timed() for _ in range(runs or _FEWEST_RUNS)]
    while runs is None and time.perf_counter() < end:
        times.append(timed())
    shapes = {x.name: [len(v)] if x.type.items else list(v.shape) for x, v in feeds.items()}
    percentiles = np.percentile(times, [0, 10, 50, 90]).tolist()
    return Report(shapes, load_seconds * 1e3, first, len(times), *percentiles)
