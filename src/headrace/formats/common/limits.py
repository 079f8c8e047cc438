"""Holds a file to the limits in `errors`, before the work that it asks for is done."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from headrace.errors import (
    MAX_EXPANSION,
    MAX_NESTING,
    MAX_NODES,
    MAX_RANK,
    MAX_TENSOR_BYTES,
    MAX_UNPACKED_BYTES,
    FormatError,
)
from headrace.ir.dtypes import DType

TOO_DEEP = f"it exceeds the limit of {MAX_NESTING} levels of nesting."


def require_few_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise FormatError(f"it exceeds the limit of {MAX_NODES:,} nodes, with its calls opened.")


def require_shallow(depth: int) -> None:
    if depth > MAX_NESTING:
        raise FormatError(TOO_DEEP)


def require_bounded_calls(
    main: Hashable, content_of: Callable[[Any], tuple[int, Sequence[Hashable]]]
) -> None:
    """Calls are inlined, so thirty functions that each call the next twice are a billion nodes.

    `content_of` gives a body's number of nodes, and the body that each of its calls opens.
    """
    content_of, total = functools.cache(content_of), 0
    pending: list[tuple[Hashable, ...]] = [(main,)]
    while pending:
        count, callees = content_of((stack := pending.pop())[-1])
        require_few_nodes(total := total + max(count, len(callees)))
        require_shallow(len(stack) - 1)
        # The importers refuse a recursive call, and so do not open it.
        pending += [(*stack, callee) for callee in callees if callee not in stack]


class Allowance:
    """The bytes to which so many stored ones may unpack."""

    def __init__(self, stored: int) -> None:
        self._left = max(MAX_UNPACKED_BYTES, MAX_EXPANSION * stored)

    def require(self, count: int) -> None:
        if count > self._left:
            raise FormatError(
                f"it exceeds the limit on unpacked size: {MAX_UNPACKED_BYTES >> 20} MiB, "
                f"or {MAX_EXPANSION} times the stored size if that is more."
            )

    def spend(self, count: int) -> None:
        self.require(count)
        self._left -= count


def checked_count(shape: Sequence[int], dtype: DType) -> int:
    """The number of elements of a stored tensor, if its shape is within the limits."""
    if len(shape) > MAX_RANK or any(size < 0 for size in shape):
        raise FormatError(f"{list(shape)} is no shape for a stored tensor.")
    if math.prod(size or 1 for size in shape) * dtype.itemsize > MAX_TENSOR_BYTES:
        raise FormatError(
            f"the shape {list(shape)} exceeds the limit of {MAX_TENSOR_BYTES >> 30} GiB a tensor."
        )
    return math.prod(shape)
