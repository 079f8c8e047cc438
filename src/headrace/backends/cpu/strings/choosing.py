"""Which nodes work on packed strings. A plan without any imports none of their kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.functional.tensor import Node
from headrace.ir.dtypes import STRING
from headrace.ops.indexing.lookup import Lookup


def packed_kernel(node: Node) -> Callable[..., Any] | None:
    """What computes a node from packed strings, if anything does."""
    if not isinstance(node.op, Lookup) and all(x.dtype != STRING for x in node.inputs):
        return None
    from headrace.backends.cpu.strings.kernels import kernel_for

    return kernel_for(node)
