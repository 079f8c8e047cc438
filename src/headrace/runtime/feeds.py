"""Turns what the caller gives into arrays that fit their tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import numpy as np

from headrace.errors import FeedError
from headrace.functional.builder import is_size
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array, name_of
from headrace.ir.fitting import (
    as_keras_takes,
    converted,
    require_shape,
    sizes_differ,
    wrong_values,
)
from headrace.ir.names import quoted
from headrace.ir.packed import Packed
from headrace.ir.sizes import Dim
from headrace.ops.columns import Column
from headrace.ops.lists.items import Items
from headrace.ops.sources import Placeholder
from headrace.runtime.records import cells_of


def fitted(tensor: Tensor, value: object) -> Array | Items | Packed:
    """`value` in the tensor's dtype. It is copied only if it has another."""
    if isinstance(value, Tensor):
        raise FeedError(f"The feed for '{tensor.name}' must be an array, not a tensor of a graph.")
    if info := tensor.type.items:
        if not isinstance(value, list | tuple):
            raise FeedError(f"'{tensor.name}' is a {tensor.type}, so feed it a Python list.")
        blank = Items(tensor.dtype, len(value), growing=info.growing, uniform=info.uniform)
        return blank.written(
            (i, _converted(tensor, x)) for i, x in enumerate(value) if x is not None
        )
    packed = isinstance(value, Packed) and tensor.dtype == STRING
    array = cast(Packed, value) if packed else _converted(tensor, value)
    if not packed and array.ndim != tensor.ndim and is_keras_input(tensor):
        array = as_keras_takes(tensor, array)
    require_shape(tensor, array.shape)
    return array


def is_keras_input(tensor: Tensor) -> bool:
    return bool(tensor.graph.ir.provenance.layers) and isinstance(tensor.producer.op, Placeholder)


def _converted(tensor: Tensor, value: object) -> Any:
    if not isinstance(op := tensor.producer.op, Column):
        # A sparse matrix of SciPy's is filled in.
        return converted(tensor, value.toarray() if hasattr(value, "toarray") else value)
    try:
        return cells_of(op, value)
    except ValueError as error:
        raise wrong_values(tensor, value, error) from None


def require_sizes(tensor: Tensor, shape: object) -> None:
    """Checks a shape that a user states for a tensor, with None for an open size."""
    if not isinstance(shape, list | tuple) or not all(n is None or is_size(n) for n in shape):
        raise FeedError(f"The shape for '{tensor.name}' must be a tuple of sizes, not {shape!r}.")
    require_shape(tensor, shape)


def untied_sizes(tensors: Sequence[Tensor], values: Sequence[Any]) -> frozenset[Dim]:
    """The named sizes on which the feeds disagree. Unless sizes are loose, one is an error."""
    untied = set()
    seen: dict[Dim, tuple[Tensor, int]] = {}
    for tensor, value in zip(tensors, values, strict=True):
        if tensor.type.dims and isinstance(tensor.producer.op, Placeholder):
            for size, actual in zip(tensor.type.dims, value.shape, strict=True):
                first, expected = seen.setdefault(size, (tensor, actual))
                if expected != actual and tensor.graph.ir.metadata.loose_sizes:
                    untied.add(size)
                elif expected != actual:
                    raise sizes_differ(size, first, expected, tensor, actual)
    return frozenset(untied)


def require_exact(inputs: Collection[Tensor], feeds: Mapping[Tensor, object]) -> None:
    """What `strict=True` demands: the declared inputs and no more, in their own dtypes."""
    problems = []
    if missing := [x.name for x in inputs if x not in feeds]:
        problems.append(f"{quoted(missing)} must be fed")
    if extra := [x.name for x in feeds if x not in inputs]:
        problems.append(f"{quoted(extra)} must not be fed, being no input")
    for tensor, value in feeds.items():
        typed = isinstance(value, np.ndarray | np.generic) and tensor.dtype != STRING
        if typed and (dtype := np.asarray(value).dtype).name != tensor.dtype.name:
            problems.append(f"'{tensor.name}' must be {name_of(tensor.dtype)}, not {dtype.name}")
    if problems:
        raise FeedError(f"With strict=True, {'; '.join(problems)}.")
