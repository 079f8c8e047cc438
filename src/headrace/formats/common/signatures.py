"""Checks what a file gives against the annotated parameters of the function that will get it.

A TypeError or an AttributeError within that function is then a fault of ours, and not of the file.
"""

from __future__ import annotations

import functools
import inspect
import reprlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, Protocol, TypeVar, Union, get_args, get_origin

from headrace.errors import UnsupportedError
from headrace.functional.tensor import Tensor

T = TypeVar("T")

# Files have integers for flags, and NumPy's scalars for Python's.
_NUMBERS = {bool: int | Integral, int: int | Integral, float: float | Real}


@functools.cache
def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, eval_str=True, locals={"Tensor": Tensor})


def misfit(problem: object) -> UnsupportedError:
    return UnsupportedError(f"its inputs or attributes do not fit the op ({problem}).")


# The forms of calls that have passed. A large graph repeats a few of them.
_PASSED: set[Hashable] = set()


def checked_call(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    types = tuple(map(type, (*args, *kwargs.values())))
    if (form := (function, types, *kwargs)) not in _PASSED:
        require_arguments(function, args, kwargs)
        if tuple not in types and list not in types:  # whose items may differ the next time
            _PASSED.add(form)
    return function(*args, **kwargs)


@contextmanager
def diagnosed(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[None]:
    """Around a call whose values files spell more freely than annotations do, as Keras's configs.

    The annotations then only decide whose fault a failure is.
    """
    try:
        yield
    except (AttributeError, TypeError):
        require_arguments(function, args, kwargs)
        raise


def require_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Refuses arguments that are missing, too many, or of other types than the function's."""
    signature = signature_of(function)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        if unknown := [name for name in kwargs if name not in signature.parameters]:
            raise UnsupportedError(f"its attribute '{unknown[0]}' is not supported.") from None
        raise misfit(error) from None
    require_types(function, bound.arguments)


def require_types(function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Checks those of the arguments that the function names. A default stands in for a type."""
    parameters = signature_of(function).parameters
    for name, given in arguments.items():
        if (parameter := parameters.get(name)) is None:
            continue
        wanted = parameter.annotation
        if wanted is parameter.empty and isinstance(parameter.default, int | str):
            wanted = type(parameter.default)
        if parameter.kind is parameter.VAR_KEYWORD:
            values = given.values()
        else:
            values = given if parameter.kind is parameter.VAR_POSITIONAL else [given]
        for value in values:
            if not has_type(value, wanted):
                raise misfit(f"'{name}' cannot be {reprlib.repr(value)}")


def has_type(value: object, annotation: Any) -> bool:
    """Whether a value is of an annotated type. One that cannot be tested admits all."""
    if type(value) is annotation:
        return True
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return any(has_type(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, type(parts[0]))
    if kind in (tuple, list, Sequence):
        return isinstance(value, tuple | list) and all(has_type(x, (*parts, Any)[0]) for x in value)
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return True
    return Protocol in kind.__bases__ or isinstance(value, _NUMBERS.get(kind, kind))
