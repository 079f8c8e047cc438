"""Runs one op on the host, by its NumPy kernel. Both back ends do so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.analysis.constants import outputs_of
from headrace.errors import Error, RunError, ShapeError
from headrace.ir.op import Op, infer
from headrace.ir.packed import Packed, unpacked
from headrace.ir.types import ListInfo, TensorType
from headrace.ops.lists.items import Items


def run_op(
    label: str,
    op: Op,
    values: Sequence[Any],
    checks_types: bool,
    kernel: Callable[..., Any] | None = None,
) -> tuple[Any, ...]:
    """An op's outputs, by its own kernel or another. Any error names the node by its label."""
    if checks_types:
        require_types(label, op, [_type_of(value) for value in values])
    try:
        if kernel is None:
            return outputs_of(op, map(unpacked, values))
        return results if isinstance(results := kernel(*values), tuple) else (results,)
    except MemoryError as error:
        raise out_of_memory(label, error) from None
    except Error as error:
        raise type(error)(f"Node {label}: {error}") from None
    except Exception as error:
        raise RunError(f"Node {label}: {type(error).__name__}: {error}") from error


def out_of_memory(label: str, error: MemoryError) -> RunError:
    return RunError(f"Node {label}: out of memory. {error}")


def require_types(label: str, op: Op, types: Sequence[TensorType]) -> None:
    """Applies a type rule to the true shapes of a run."""
    try:
        infer(op, types)
    except ShapeError as error:
        raise ShapeError(f"Node {label}: {error} Check the shapes of the feeds.") from None


def _type_of(value: Any) -> TensorType:
    if isinstance(value, Items):
        return TensorType(value.dtype, None, items=ListInfo(value.length, None))
    return TensorType.of(value)


def for_caller(label: str, value: Any) -> Any:
    """A copy of a value that no feed, weight or other result shares."""
    if isinstance(value, Items):
        return [None if item is None else for_caller(label, item) for item in value.elements()]
    if isinstance(value, Packed):  # it never changes
        return value
    try:
        return np.array(value, order="C")
    except MemoryError as error:
        raise out_of_memory(label, error) from None
