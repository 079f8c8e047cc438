"""Turns what the caller gives into arrays that fit their tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import numpy as np

from headrace.errors import FeedError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, Array, convert, kind_of, name_of
from headrace.ir.names import quoted
from headrace.ir.packed import Packed
from headrace.ir.sizes import Dim
from headrace.ir.types import format_dims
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
    if not packed and array.ndim != tensor.ndim and tensor.graph.ir.provenance.layers:
        array = _as_keras_takes(tensor, array)
    require_shape(tensor, array.shape)
    return array


def _as_keras_takes(tensor: Tensor, array: Any) -> Any:
    """An input of a layer model may have a last axis of size 1 too many or too few."""
    expected = tensor.shape
    if expected and isinstance(tensor.producer.op, Placeholder):
        if array.ndim == len(expected) + 1 and array.shape[-1] == 1:
            changed = array[..., 0]
        elif array.ndim == len(expected) - 1 > 0 and expected[-1] == 1:
            changed = array[..., None]
        else:
            return array
        if all(size in (None, n) for size, n in zip(expected, changed.shape, strict=True)):
            return changed
    return array


def _converted(tensor: Tensor, value: object) -> Any:
    try:
        op = tensor.producer.op
        if isinstance(op, Column):
            return cells_of(op, value)
        return convert(_unmasked(value, tensor), tensor.dtype, whole_floats=True)
    except ValueError as error:
        came = name_of(value.dtype) if isinstance(value, np.ndarray) else type(value).__name__
        raise FeedError(
            f"The feed for '{tensor.name}' must be {tensor.type}, but got {came}: {error}."
        ) from None


def _unmasked(value: Any, tensor: Tensor) -> object:
    """NumPy would drop the mask of a masked array, and feed what lies under it."""
    if not (isinstance(value, np.ndarray) and hasattr(value, "filled")):
        return value
    if not (mask := np.ma.getmaskarray(value)).any():
        return value
    if kind_of(tensor.dtype) not in "fc":
        raise ValueError("a cell is masked, and only a float can be fed as NaN. Use its .filled")
    return np.where(mask, np.nan, np.asarray(value))


def require_shape(tensor: Tensor, shape: Sequence[int | None]) -> None:
    expected = tensor.shape
    if expected is None or expected == shape:
        return
    pairs = zip(expected, shape, strict=False)
    if len(expected) != len(shape) or any(
        None not in pair and pair[0] != pair[1] for pair in pairs
    ):
        is_one_row = len(expected) == len(shape) + 1 and all(
            None in pair or pair[0] == pair[1] for pair in zip(expected[1:], shape, strict=True)
        )
        hint = " Add a batch axis, as in x[None]." if is_one_row else ""
        raise FeedError(
            f"The feed for '{tensor.name}' must be {tensor.type}, "
            f"but has the shape {format_dims(shape)}.{hint}"
        )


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
                    raise FeedError(
                        f"The size '{size}' is {expected} in the feed for '{first.name}', "
                        f"but {actual} in that for '{tensor.name}'."
                    )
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
