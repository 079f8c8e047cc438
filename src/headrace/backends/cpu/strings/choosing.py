"""The choice of nodes that work on packed strings. A plan without any imports no such kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.functional.tensor import Node
from headrace.ir.dtypes import STRING
from headrace.ir.op import Op
from headrace.ops.indexing.lookup import Lookup


def works_on_packed(node: Node) -> bool:
    if not isinstance(node.op, Lookup) and all(x.dtype != STRING for x in node.inputs):
        return False
    return packed_kernel(node.op, any(x.type.items for x in node.inputs)) is not None


def packed_kernel(op: Op, takes_lists: bool = False) -> Callable[..., Any] | None:
    """What computes an op from packed strings, if anything does."""
    from headrace.backends.cpu.strings.kernels import kernel_for

    return kernel_for(op, takes_lists)
