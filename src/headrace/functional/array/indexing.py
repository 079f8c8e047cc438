"""Functions that pick or write elements by position: subscripts, gathers and scatters."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from headrace.errors import GraphError, ShapeError
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import expand_dims, moveaxis, size_operand
from headrace.ir.dtypes import INT64
from headrace.ops.indexing.gather import Gather, GatherNd, ScatterAddNd
from headrace.ops.indexing.scatter import Mode, ScatterNd
from headrace.ops.indexing.slice import FAR, PICK, Slice
from headrace.ops.operands import Operand, alike, apply, as_tensor, first_tensor, is_tensor

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor


def take(x: Operand, indices: Operand, /, *, axis: int = 0, name: str | None = None) -> Tensor:
    """Gathers slices of x by index along an axis. A negative index counts from the end."""
    graph = first_tensor(x, indices).graph
    op = Gather(axis, from_end=True)
    return apply(op, as_tensor(graph, x), as_tensor(graph, indices, INT64), name=name)


def gather_nd(x: Operand, indices: Operand, /, *, name: str | None = None) -> Tensor:
    """Gathers elements or slices of x. The last axis of `indices` holds the coordinates of each."""
    graph = first_tensor(x, indices).graph
    return apply(GatherNd(), as_tensor(graph, x), as_tensor(graph, indices, INT64), name=name)


def scatter_nd(
    x: Operand,
    indices: Operand,
    updates: Operand,
    /,
    *,
    mode: Mode = "assign",
    name: str | None = None,
) -> Tensor:
    """Returns a copy of x that is updated at the coordinates in the last axis of `indices`.

    A position that occurs twice receives both updates. In the mode "assign", the later one wins.
    """
    if mode not in get_args(Mode):
        raise GraphError(f"mode must be one of {list(get_args(Mode))}, not {mode!r}.")
    graph = first_tensor(x, indices, updates).graph
    base, rows = alike(x, updates, graph=graph)
    op = ScatterAddNd() if mode == "add" else ScatterNd(mode)
    return apply(op, base, as_tensor(graph, indices, INT64), rows, name=name)


def subscript(x: Tensor, key: object) -> Tensor:
    """x[key], for NumPy's basic indexing. Indices, starts and stops may be scalar tensors."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, item in enumerate(items) if item is ...]
    if len(dots) > 1:
        raise GraphError("An index can hold only one '...'.")
    head, tail = (items[: dots[0]], items[dots[0] + 1 :]) if dots else (items, [])
    # Axes after the dots count from the end, so the rank need not be known.
    cuts = _numbered([item for item in head if item is not None])
    cuts += _numbered([item for item in tail if item is not None], from_end=True)
    kept = _numbered([item for item in head if _keeps_axis(item)])
    kept += _numbered([item for item in tail if _keeps_axis(item)], from_end=True)
    if x.ndim is not None and len(cuts) > x.ndim:
        raise ShapeError(f"{len(cuts)} indices are too many for '{x.name}', which is {x.type}.")
    new_axes = [axis for axis, item in kept if item is None]
    bounds = [(axis, *_bounds_of(item)) for axis, item in cuts]
    axes, starts, stops, steps = zip(*bounds, strict=True) if bounds else ((), (), (), ())
    operands = size_operand(x.graph, starts), size_operand(x.graph, stops)
    cut = apply(Slice(axes, steps), x, *operands)
    return expand_dims(cut, new_axes) if new_axes else cut


def along(axis: int, item: object) -> tuple[object, ...]:
    """The key that applies one index or slice to one axis."""
    if axis < 0:
        return (..., item, *[slice(None)] * (-1 - axis))
    return (*[slice(None)] * axis, item)


def _numbered(items: list[Any], *, from_end: bool = False) -> list[tuple[int, Any]]:
    return list(enumerate(items, -len(items) if from_end else 0))


def _keeps_axis(item: object) -> bool:
    return item is None or isinstance(item, slice)


def _bounds_of(item: object) -> tuple[Tensor | int, Tensor | int, int]:
    if not isinstance(item, slice):
        return _position(item), 0, PICK
    step = 1 if item.step is None else _position(item.step)
    if not isinstance(step, int) or step == 0:
        raise GraphError("A slice's step must be a Python integer other than 0.")
    far = FAR if step > 0 else -FAR
    start = -far if item.start is None else _position(item.start)
    return start, far if item.stop is None else _position(item.stop), step


def _position(item: Any) -> Tensor | int:
    if is_tensor(item) and item.ndim in (0, None):
        return item
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise GraphError(
            f"Cannot index with {item!r}. Use integers, scalar tensors, slices, None and '...'; "
            "hr.take picks by a list of indices."
        )
    return max(-FAR, min(FAR, operator.index(item)))


def one_hot(
    indices: Tensor,
    depth: int | Tensor,
    *,
    on: Operand = 1.0,
    off: Operand = 0.0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """Encodes integer indices as one-hot vectors.

    Args:
        indices: A tensor of indices. An index out of range gives a vector of only `off`.
        depth: The length of each vector.
        on: The value at the index.
        off: The value everywhere else.
        axis: The position of the new axis in the result.
        name: A name for the result's node.

    Returns:
        A tensor with one more dimension than `indices`.

    Example:
        >>> g = hr.Graph()
        >>> g.run({}, hr.nn.one_hot(g.constant([2, 0]), 3)).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    _, count = alike(indices := maths.astype(indices, INT64), depth)
    hit = maths.equal(expand_dims(indices, -1), maths.astype(creation.arange(count), INT64))
    return maths.where(hit if axis == -1 else moveaxis(hit, -1, axis), on, off, name=name)
