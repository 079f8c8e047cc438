"""Ops that headrace does not compute itself: those it lacks, and the user's NumPy functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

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


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """A node of a file that could not be converted. Only a plan that needs it fails."""

    foreign_op: str
    reason: str | None  # None where the op is unknown altogether
    results: tuple[TensorType, ...]
    name = "opaque"
    list_operands = EVERY

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results


@dataclass(frozen=True, eq=False)
class NumpyCall(Op):
    """It may keep state or print, so it is called exactly once each time that its node runs."""

    function: Callable[..., Any]
    results: tuple[tuple[np.dtype[Any], Shape], ...]
    name = "numpy_function"
    has_effect = True

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(declared_type(dtype, shape) for dtype, shape in self.results)

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        # Copies, since the function may keep what it gets and reuse what it gives.
        returned = self.function(*(frozen(array.copy()) for array in arrays))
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


def numpy_function(
    function: Callable[..., Any], *, outputs: Declared | Callable[..., Declared] | None = None
) -> Callable[..., Any]:
    """Turns a function over NumPy arrays into one over tensors, for the builder or `custom=`.

    `outputs` lists a (dtype, shape) for each result, or is a function from the input tensors to
    that list. By default there is one result, of the first input's dtype and of unknown shape.
    Keyword arguments are passed on to `function`.
    """

    @functools.wraps(function)
    def over_tensors(*inputs: Tensor, **options: Any) -> Tensor | tuple[Tensor, ...]:
        declared = outputs(*inputs) if callable(outputs) else outputs
        results = tuple(
            (as_dtype(dtype), None if shape is None else tuple(shape))
            for dtype, shape in declared or [(first_tensor(*inputs).dtype, None)]
        )
        tensors = apply_many(NumpyCall(functools.partial(function, **options), results), *inputs)
        return tensors[0] if len(tensors) == 1 else tensors

    return over_tensors
