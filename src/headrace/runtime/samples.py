"""Random feeds, for runs whose values do not matter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.errors import FeedError, format_dims
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array, kind_of
from headrace.ir.sizes import Dim
from headrace.ops.columns import MISSING_TEXT
from headrace.ops.sources import Constant
from headrace.runtime.feeds import fitted


def random_feed(tensor: Tensor, shape: Sequence[int]) -> Array:
    """Floats from 0 to 1, bytes up to 255, and otherwise 0 or 1, which are safe as indices."""
    if tensor.dtype == STRING or tensor.type.items:
        raise FeedError(f"'{tensor.name}' is {tensor.type}, which is not drawn. Give it a value.")
    rng = np.random.default_rng(0)
    try:
        if kind_of(tensor.dtype) in "fc":
            return rng.random(shape, np.float32).astype(tensor.dtype)
        return rng.integers(256 if tensor.dtype == np.uint8 else 2, size=shape, dtype=tensor.dtype)
    except ValueError:
        raise FeedError(f"The shape {format_dims(shape)} is too large for an array.") from None


def sample_feeds(graph: Builder, given: Mapping[Tensor, Any], first: int, other: int) -> list[Any]:
    """A value for each input. An open size is `first` along a first axis, and else `other`."""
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


def _words(graph: Builder) -> Array:
    """The graph's own strings, so that its vocabularies are met, and one more."""
    held = (
        x.value for x in graph.tensors if x.dtype == STRING and isinstance(x.producer.op, Constant)
    )
    words = {word for array in held for word in array.flat} - {MISSING_TEXT}
    return np.array([*sorted(words), b"another word"], STRING)
