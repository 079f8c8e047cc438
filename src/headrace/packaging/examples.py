"""Finds feeds that a graph takes, for the check of its package and for the C example."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence

from headrace.edits.copying import copy
from headrace.errors import FeedError, RunError, ShapeError, Timeout
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.model import Graph
from headrace.runtime.samples import random_feed

_FIRST_SIZES = 2, 1
_OTHER_SIZES = 64, 32, 48, 256, 224, 512, 3, 1
_SECONDS = 20  # after which no other sizes are tried


def example_feeds(
    graph: Graph,
    types: Mapping[Tensor, TensorType],
    given: Mapping[Tensor, Array],
    fetches: Sequence[Tensor],
) -> list[Array]:
    """The given values and random ones, in sizes that the graph takes if any of those tried."""
    choices = _choices(types, given)
    tried = list(itertools.islice(choices, 2))

    def feeds_of(sizes: Mapping[Dim, int]) -> list[Array]:
        return [
            given[x] if x in given else random_feed(x, [sizes[n] for n in type.known_dims])
            for x, type in types.items()
        ]

    if len(tried) == 1:
        return feeds_of(tried[0])
    end, names = time.monotonic() + _SECONDS, [x.name for x in fetches]
    with copy(graph) as trial:  # a run may assign variables
        for sizes in itertools.chain(tried, choices):
            feeds = dict(zip((trial[x.name] for x in types), feeds_of(sizes), strict=True))
            with contextlib.suppress(FeedError, ShapeError, RunError, Timeout):
                trial.run(feeds, names, backend="numpy", timeout=_SECONDS)
                return list(feeds.values())
            if time.monotonic() > end:
                break
    return feeds_of(tried[0])


def _choices(
    types: Mapping[Tensor, TensorType], given: Mapping[Tensor, Array]
) -> Iterator[dict[Dim, int]]:
    """Values for all sizes. Open ones are first tried alike, since they often must agree."""
    known = {n: n for x in types.values() for n in x.known_dims if isinstance(n, int)}
    sizes: dict[Dim, int] = dict(known.items())
    for x, value in given.items():
        sizes.update(zip(types[x].known_dims, value.shape, strict=True))
    axes = [pair for x in types.values() for pair in enumerate(x.known_dims)]
    firsts = {n for axis, n in axes if not axis and n not in sizes}
    others = list(dict.fromkeys(n for _, n in axes if n not in sizes and n not in firsts))
    alike = [(n,) * len(others) for n in _OTHER_SIZES] if len(others) > 1 else []
    for values in itertools.chain(alike, itertools.product(_OTHER_SIZES, repeat=len(others))):
        for first in _FIRST_SIZES if firsts else _FIRST_SIZES[:1]:
            yield sizes | dict.fromkeys(firsts, first) | dict(zip(others, values, strict=True))
