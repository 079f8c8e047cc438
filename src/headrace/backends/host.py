"""Running one node by its NumPy kernel, which both back ends do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.analysis.constants import outputs_of
from headrace.errors import Error, RunError, ShapeError
from headrace.functional.tensor import Node, Tensor
from headrace.ir.op import Op, infer
from headrace.ir.packed import Packed, unpacked
from headrace.ir.types import ListInfo, TensorType
from headrace.ops.lists.items import Items


def run_node(
    node: Node, values: Sequence[Any], kernel: Callable[..., Any] | None = None
) -> tuple[Any, ...]:
    """A node's outputs, by its own kernel or another. Any error names the node."""
    if node.guards or any(x.type.dims is None for x in (*node.inputs, *node.outputs)):
        require_types(node, node.op, [_type_of(value) for value in values])
    return run_checked(node, values, kernel)


def run_checked(
    node: Node, values: Sequence[Any], kernel: Callable[..., Any] | None
) -> tuple[Any, ...]:
    """The same, for values that are known to pass the node's type rule."""
    try:
        if kernel is None:
            return outputs_of(node.op, map(unpacked, values))
        return results if isinstance(results := kernel(*values), tuple) else (results,)
    except MemoryError as error:
        raise out_of_memory(node, error) from None
    except Error as error:
        raise type(error)(f"Node {node.label}: {error}") from None
    except Exception as error:
        raise RunError(f"Node {node.label}: {type(error).__name__}: {error}") from error


def out_of_memory(node: Node, error: MemoryError) -> RunError:
    return RunError(f"Node {node.label}: out of memory. {error}")


def require_types(node: Node, op: Op, types: Sequence[TensorType]) -> None:
    """Applies a type rule to the true shapes of a run."""
    try:
        infer(op, types)
    except ShapeError as error:
        raise ShapeError(f"Node {node.label}: {error} Check the shapes of the feeds.") from None


def _type_of(value: Any) -> TensorType:
    if isinstance(value, Items):
        return TensorType(value.dtype, None, items=ListInfo(value.length, None))
    return TensorType.of(value)


def for_caller(x: Tensor, value: Any) -> Any:
    """A copy of x's value that no feed, weight or other result shares."""
    if isinstance(value, Items):
        return [None if item is None else for_caller(x, item) for item in value.elements()]
    if isinstance(value, Packed):  # it never changes
        return value
    try:
        return np.array(value, order="C")
    except MemoryError as error:
        raise out_of_memory(x.producer, error) from None
