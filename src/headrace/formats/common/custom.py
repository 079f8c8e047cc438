"""Calls the functions that the user supplies with `custom=`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from headrace.errors import Error, GraphError
from headrace.functional.numpy_function import NumpyFunction
from headrace.functional.tensor import Tensor
from headrace.ir.names import quoted
from headrace.ops.operands import is_tensor

Custom: TypeAlias = Mapping[str, Callable[..., Any]]

_WRAP_IT = "If it works on NumPy arrays, wrap it: hr.numpy_function(function)."


class CustomError(GraphError):
    """A fault in the user's own function, which fails the load and makes no opaque node."""


@dataclass(frozen=True)
class Global:
    """A value in `custom=`, for a global name that a Keras Lambda reads."""

    value: Any

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        raise GraphError("custom= has a value for it, where it needs a function.")


def checked_custom(given: object) -> Custom:
    """What the user gave as `custom=`."""
    plain = int, float, str, tuple, list, np.ndarray, np.generic
    if not isinstance(given, Mapping) or not all(
        callable(x) or isinstance(x, plain) for x in given.values()
    ):
        raise GraphError(
            "custom must be a dict from the names of ops to functions. It may also give a number, "
            "a string, a list or an array for a global that a Keras Lambda reads."
        )
    return {name: x if callable(x) else Global(x) for name, x in given.items()}


def call_custom(
    function: Callable[..., Any],
    op: str,
    name: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    needed: int,
    read_as: tuple[str, ...] = (),
) -> list[Tensor]:
    """A node's outputs. The graph reads the first `needed`, by the names `read_as` if any."""
    subject = f"The custom function for {op}, at node '{name}',"
    if isinstance(function, Global):
        raise CustomError(f"custom= must give a function for {op}, not {function.value!r}.")
    if isinstance(function, NumpyFunction):  # so that a saved graph asks for it by the op's name
        function = NumpyFunction(function.function, function.outputs, op)
    named, takes_all = keywords_of(function, len(inputs))
    options = {k: x for k, x in attributes.items() if k in named or (takes_all and k[:1] != "_")}
    try:
        returned = function(*inputs, **options)
    except Error as error:
        raise CustomError(f"{subject} failed: {error} {_WRAP_IT}") from error
    except Exception as error:
        problem = f"{type(error).__name__}: {str(error).rstrip('.')}."
        raise CustomError(f"{subject} failed on tensors: {problem} {_WRAP_IT}") from error
    results = _in_order(returned, read_as, subject)
    if not all(map(is_tensor, results)):
        raise CustomError(f"{subject} must give tensors, not {type(returned).__name__}. {_WRAP_IT}")
    if len(results) < needed:
        raise CustomError(f"{subject} gave {len(results)} results, but the graph reads {needed}.")
    return results


def keywords_of(function: Callable[..., Any], count: int) -> tuple[set[str], bool]:
    """The keywords that a function names after `count` inputs, and whether it takes any other."""
    # A ufunc's keywords, such as `dtype` and `axis`, are NumPy's and not the op's.
    if hasattr(inspect.unwrap(function), "nin"):
        return set(), False
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some compiled functions tell none
        return set(), False
    named = {
        p.name
        for place, p in enumerate(parameters)
        if p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and place >= count)
    }
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def plain_attributes(attributes: Mapping[str, Any], *hidden: type) -> dict[str, Any]:
    """The attributes that a custom function can be given: those that hold nothing `hidden`."""
    return {
        name: value
        for name, value in attributes.items()
        if not any(isinstance(item, hidden) for item in _listed(value))
    }


def _in_order(returned: Any, arguments: tuple[str, ...], subject: str) -> list[Any]:
    """In a file's functions, outputs are read by names whose order only the op's author knows."""
    names = list(dict.fromkeys(arguments))
    if isinstance(returned, dict):
        if missing := [name for name in names if name not in returned]:
            raise CustomError(f"{subject} gave no result named {quoted(missing)}.")
        return [
            x
            for name in names or returned
            for x in _listed(returned[name])[: arguments.count(name) or None]
        ]
    results = _listed(returned)
    if len(names) > 1 or (names and len(results) > len(arguments)):
        raise CustomError(
            f"{subject} must give a dict of its results: they are read as {quoted(names)}."
        )
    return results


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]
