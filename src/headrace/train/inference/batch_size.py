"""The default batch size: large where that changes no result, and takes little memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headrace.analysis.batch import Batch, treats_rows_alone
from headrace.analysis.liveness import Liveness
from headrace.compiler.cut import Cut, live_part
from headrace.compiler.plan import Request
from headrace.compiler.plan_ops import ExitUnless
from headrace.errors import Error
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import STRING
from headrace.ir.types import TensorType
from headrace.ops.columns import Column
from headrace.ops.control.effects import Assert
from headrace.prep.tracing.mixing import has_separate_ragged_rows, is_ragged

_MOST_ROWS = 8192  # beyond which a run's own cost no longer shows
_MOST_RAGGED_ROWS = 2048  # which are read before their lengths are known
_MOST_BYTES = 1 << 25  # of all a batch's tensors together
_STRING_BYTES = 256  # a guess, as a type does not tell
_TOKEN_LENGTH = 4  # a guess at the characters of text for each ragged value


class BatchSize(NamedTuple):
    """A number of rows, and for some feeds a limit on the total length of their lists or texts."""

    rows: int
    lengths: Mapping[Tensor, int] = {}


def fast_size(feeds: Sequence[Tensor], fetches: Sequence[Tensor], usual: int) -> BatchSize:
    """`usual`, unless each row is shown to get its own results, and its memory can be bounded."""
    batch, unchanged = Batch(sizes.unknown()), BatchSize(usual)
    rowed = [x for x in feeds if x.ndim != 0]
    if not rowed or any(not x.shape or x.shape[0] or None in x.shape[1:] for x in rowed):
        return unchanged
    types = {x: _feed_type(x, batch) for x in rowed}
    request = Request(tuple(feeds), tuple(x.ndim for x in feeds), tuple(fetches), False)
    try:
        cut = Cut(request, live_part(request), Builder(), types)
    except Error:  # the run will say what is wrong
        return unchanged
    results = [cut.copies[x] for x in fetches]
    live = Liveness(results)
    nodes = [x for x in live.nodes if not isinstance(x.op, ExitUnless)]  # its loop stands for it
    has_state = any(x.op.has_effect and not isinstance(x.op, Assert) for x in nodes)
    if has_state or cut.run_number is not None or not _are_by_rows(results, batch):
        return unchanged
    tensors = [x for node in live.nodes for x in node.outputs]
    lists = [x for x in cut.feeds if _part(x) == "values"]
    texts = [x for x in cut.feeds if x.dtype == STRING and x.ndim == 1 and _part(x) == "cells"]
    if not lists and all(treats_rows_alone(node, live, batch) for node in nodes):
        most, lengths = _MOST_ROWS, {}
    elif (lists or texts) and has_separate_ragged_rows(
        cut.graph, results, batch, [cut.copies[x] for x in lists]
    ):
        each = sum(_bytes(x, x.type.known_dims[0]) for x in tensors if is_ragged(x, batch))
        values = int(_MOST_BYTES / max(1, each))
        most = _MOST_RAGGED_ROWS
        lengths = dict.fromkeys(lists, values) | dict.fromkeys(texts, values * _TOKEN_LENGTH)
    else:
        return unchanged
    # Padding to a batch's longest row, which a result may show, has no known size either.
    each = sum(_bytes(x, batch.size) for x in tensors if batch.is_laid_out_in(x))
    rows = min(most, _MOST_BYTES / max(1, each))
    return unchanged if rows < 2 * usual else BatchSize(1 << int(math.log2(rows)), lengths)


def _part(feed: Tensor) -> str:
    op = feed.producer.op
    return op.part if isinstance(op, Column) else "cells"


def _feed_type(feed: Tensor, batch: Batch) -> TensorType:
    first = {"cells": batch.size, "row_splits": batch.size + 1}.get(_part(feed), sizes.unknown())
    return feed.type.with_dims([first, *feed.type.known_dims[1:]])


def _are_by_rows(results: Sequence[Tensor], batch: Batch) -> bool:
    """Ragged values are so only beside their row splits. A loss over them weights each batch."""
    has_splits = any(x.type.dims == (batch.size + 1,) for x in results)
    return all(batch.axis_of(x) == 0 or (has_splits and is_ragged(x, batch)) for x in results)


def _bytes(x: Tensor, unit: sizes.Dim) -> float:
    """The bytes of a tensor or a list for each row or ragged value, whose number is `unit`."""
    items = x.type.items
    dims = (items.length, *(items.element or [None])) if items else x.type.dims or [None]
    known = [n for n in dims if n is not None]
    count = sizes.exact_quotient(math.prod(known), unit) if len(known) == len(dims) else None
    if not isinstance(count, int):
        return math.inf
    return count * (_STRING_BYTES if x.dtype == STRING else x.dtype.itemsize)
