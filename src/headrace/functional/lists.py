"""`hr.lists`: lists of tensors, as loops fill them. `g.tensor_list` makes an empty one.

A list is a tensor of the graph, and can be a loop's state. A write gives a new list and leaves the
old one as it was, yet costs only the element. Fetched, it is a Python list.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace.functional.array.creation import arange, shape
from headrace.functional.array.manipulation import identity, size_operand
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.lists import access
from headrace.ops.operands import Operand, alike, apply, apply_many, as_tensor, first_tensor

__all__ = [
    "append",
    "concat",
    "gather",
    "read",
    "resize",
    "scatter",
    "size",
    "split",
    "stack",
    "unstack",
    "write",
]
__dir__ = __all__.copy


def _index(items: Tensor, index: Operand) -> Tensor:
    return as_tensor(first_tensor(items).graph, index, INT64)


def size(items: Tensor, *, name: str | None = None) -> Tensor:
    """Returns the number of elements in a list, including unwritten ones."""
    return apply(access.ListSize(), items, name=name)


def resize(items: Tensor, size: Operand, *, name: str | None = None) -> Tensor:
    """Returns the list truncated to `size`, or extended to it with unwritten elements."""
    return apply(access.ListResize(), items, _index(items, size), name=name)


def read(items: Tensor, index: Operand, *, name: str | None = None) -> Tensor:
    """Returns the element at `index`. An unwritten one reads as zeros if its shape is known."""
    return apply(access.ListRead(), items, _index(items, index), name=name)


def write(items: Tensor, index: Operand, element: Operand, *, name: str | None = None) -> Tensor:
    """Returns the list with `element` stored at `index`."""
    _, element = alike(items, element)
    return apply(access.ListWrite(), items, _index(items, index), element, name=name)


def append(items: Tensor, element: Operand, *, name: str | None = None) -> Tensor:
    """Returns the list with `element` added at the end."""
    count = size(items)
    return write(resize(items, count + 1), count, element, name=name)


def gather(
    items: Tensor,
    indices: Operand,
    *,
    element_shape: Sequence[int | Tensor | None] | None = None,
    name: str | None = None,
) -> Tensor:
    """Stacks the elements at the given indices. `element_shape` is used if none is written."""
    known = items.type.items.element if items.type.items else None
    if element_shape is None and known is not None:
        element_shape = [size if isinstance(size, int) else None for size in known]
    hint = []
    if element_shape is not None:
        hint.append(size_operand(items.graph, [-1 if n is None else n for n in element_shape]))
    return apply(access.ListGather(), items, _index(items, indices), *hint, name=name)


def scatter(items: Tensor, indices: Operand, rows: Operand, *, name: str | None = None) -> Tensor:
    """Returns the list with each row of a tensor stored at the corresponding index."""
    _, rows = alike(items, rows)
    return apply(access.ListScatter(), items, _index(items, indices), rows, name=name)


def stack(
    items: Tensor,
    *,
    element_shape: Sequence[int | Tensor | None] | None = None,
    name: str | None = None,
) -> Tensor:
    """Stacks all elements of a list along a new first axis."""
    return gather(items, arange(size(items)), element_shape=element_shape, name=name)


def unstack(rows: Tensor, *, name: str | None = None) -> Tensor:
    """Returns a list of the rows of a tensor."""
    count = shape(rows)[0]
    return scatter(rows.graph.tensor_list(rows.dtype, count), arange(count), rows, name=name)


def concat(items: Tensor, *, name: str | None = None) -> Tensor:
    """Concatenates all elements of a list along their first axis."""
    return identity(apply_many(access.ListConcat(), items)[0], name=name)


def split(whole: Tensor, lengths: Operand, *, name: str | None = None) -> Tensor:
    """Splits a tensor along its first axis into a list of parts with the given lengths."""
    lengths = _index(whole, lengths)
    blank = whole.graph.tensor_list(whole.dtype, shape(lengths)[0])
    return apply(access.ListSplit(), blank, lengths, whole, name=name)
