"""Which nodes work on packed strings. A plan without any imports none of their kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.graph.dtypes import STRING
from headrace.ops.tables import Lookup
from headrace.ops.tensor import Node


def packed_kernel(node: Node) -> Callable[..., Any] | None:
    """What computes a node from packed strings, if anything does."""
    if not isinstance(node.op, Lookup) and all(x.dtype != STRING for x in node.inputs):
        return None
    from headrace.backends.native.strings.kernels import kernel_for

    return kernel_for(node)
