"""The function that exports each core op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

EXPORTERS: dict[str, Callable[..., Any]] = {}


def exports(*kinds: str) -> Callable[[F], F]:
    """Registers a function from (network, node, op, *inputs) to the node's result or results.

    Where ONNX cannot express this use of the op, it raises `UnsupportedError` with the reason.
    """

    def register(function: F) -> F:
        EXPORTERS.update(dict.fromkeys(kinds, function))
        return function

    return register
