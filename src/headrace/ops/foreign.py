"""Ops that headrace does not compute itself: those it lacks, and the user's NumPy functions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from headrace._immutable import immutable_by_identity
from headrace.errors import RunError
from headrace.graph.dtypes import Array, as_dtype, convert
from headrace.graph.op import EVERY, Checker, Op
from headrace.graph.sizes import unknown
from headrace.graph.types import Shape, TensorType, format_dims
from headrace.ops.operands import apply_many, first_tensor
from headrace.ops.sources import frozen

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor

Declared: TypeAlias = Sequence[tuple[DTypeLike, Sequence[int | None] | None]]


@immutable_by_identity
class Opaque(Op):
    """A node of a file that could not be converted. Only a plan that needs it fails."""

    foreign_op: str
    reason: str | None  # None where the op is unknown altogether
    results: tuple[TensorType, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # for whoever supplies it later
    name = "opaque"
    is_opaque = True
    no_gradient = "its op is not known"
    list_operands = EVERY

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results


@immutable_by_identity
class NumpyCall(Op):
    """It may keep state or print, so it is called exactly once each time that its node runs."""

    function: Callable[..., Any]
    results: tuple[tuple[np.dtype[Any], Shape], ...]
    label: str  # what a saved graph calls the function
    options: Mapping[str, Any]
    name = "numpy_function"
    no_gradient = "it is a NumPy function"
    has_effect = True

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(declared_type(dtype, shape) for dtype, shape in self.results)

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        # Copies, since the function may keep what it gets and reuse what it gives.
        returned = self.function(*(frozen(array.copy()) for array in arrays), **self.options)
        values = returned if len(self.results) > 1 or isinstance(returned, tuple) else (returned,)
        if len(values) != len(self.results):
            raise RunError(f"the function gave {len(values)} results, not {len(self.results)}.")
        return tuple(
            _as_declared(value, *declared)
            for value, declared in zip(values, self.results, strict=True)
        )


def declared_type(dtype: np.dtype[Any], shape: Sequence[int | None] | None) -> TensorType:
    """A type with a new unknown for each None."""
    dims = None if shape is None else tuple(unknown() if size is None else size for size in shape)
    return TensorType(dtype, dims)


def _as_declared(value: object, dtype: np.dtype[Any], shape: Shape) -> Array:
    try:
        array = convert(value, dtype)
    except ValueError as error:
        raise RunError(f"the function's result: {error}. Declare it with outputs=.") from None
    if shape is not None and (
        len(shape) != array.ndim
        or any(size not in (None, actual) for size, actual in zip(shape, array.shape, strict=True))
    ):
        raise RunError(
            f"the function gave the shape {format_dims(array.shape)}, "
            f"but {format_dims(shape)} was declared."
        )
    return array.copy()


class NumpyFunction:
    """What `numpy_function` gives: calling it on tensors adds a node."""

    def __init__(
        self,
        function: Callable[..., Any],
        outputs: Declared | Callable[..., Declared] | None,
        label: str,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.outputs = outputs
        self.label = label

    def __call__(self, /, *inputs: Tensor, **options: Any) -> Tensor | tuple[Tensor, ...]:
        declared = self.outputs(*inputs) if callable(self.outputs) else self.outputs
        results = tuple(
            (as_dtype(dtype), None if shape is None else tuple(shape))
            for dtype, shape in declared or [(first_tensor(*inputs).dtype, None)]
        )
        tensors = apply_many(NumpyCall(self.function, results, self.label, options), *inputs)
        return tensors[0] if len(tensors) == 1 else tensors

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        # As a decorator it takes the name under which pickle would look for the function.
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            path = f"{self.function.__module__}:{self.function.__qualname__}"
            found = pkgutil.resolve_name(path)
            if isinstance(found, NumpyFunction) and found.function is self.function:
                return pkgutil.resolve_name, (path,)
        return NumpyFunction, (self.function, self.outputs, self.label)


def numpy_function(
    function: Callable[..., Any],
    *,
    outputs: Declared | Callable[..., Declared] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Turns a function over NumPy arrays into one over tensors, for the builder or `custom=`.

    `outputs` lists a (dtype, shape) for each result, or is a function from the input tensors to
    that list. By default there is one result, of the first input's dtype and of unknown shape.
    Keyword arguments are passed on to `function`. A saved graph asks for it by `name`, which is
    the function's own by default.
    """
    return NumpyFunction(function, outputs, name or str(getattr(function, "__name__", "function")))
