"""Ops that headrace does not compute itself: those it lacks, and the user's NumPy functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from headrace._immutable import immutable_by_identity
from headrace.errors import RunError
from headrace.ir.dtypes import Array, convert
from headrace.ir.op import EVERY, Checker, Op
from headrace.ir.sizes import unknown
from headrace.ir.types import Shape, TensorType, format_dims
from headrace.ops.state.storage import frozen

CONSEQUENCE = "_consequence"  # the attribute of an opaque node for which an earlier one is to blame


@immutable_by_identity
class Opaque(Op):
    """A node of a file that could not be converted. Only a plan that needs it fails."""

    foreign_op: str
    reason: str | None  # None where the op is unknown altogether
    results: tuple[TensorType, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # for whoever supplies it later
    name = "opaque"
    is_opaque = True
    no_vjp = "its op is not known"
    list_operands = EVERY

    @property
    def is_consequence(self) -> bool:
        return CONSEQUENCE in self.attributes

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results


@immutable_by_identity
class NumpyCall(Op):
    """A call of the user's NumPy function. It may have effects, so each run calls it just once."""

    function: Callable[..., Any]
    results: tuple[tuple[np.dtype[Any], Shape], ...]
    label: str  # what a saved graph calls the function
    options: Mapping[str, Any]
    name = "numpy_function"
    no_vjp = "it is a NumPy function"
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
