"""What is known of a tensor before a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from headrace.errors import format_dims as format_dims
from headrace.ir import sizes
from headrace.ir.dtypes import Array, DType, name_of
from headrace.ir.sizes import Atom, Dim

Dims: TypeAlias = tuple[Dim, ...]
Shape: TypeAlias = tuple[int | None, ...] | None
Contents: TypeAlias = tuple[Dim | None, ...]

# Integer tensors up to this size may be shapes or paddings, so their elements are followed.
MAX_CONTENTS = 64


@dataclass(frozen=True, slots=True)
class ListInfo:
    """What is known of a tensor list. None stands for a size that may differ between elements."""

    length: Dim | None
    element: tuple[Dim | None, ...] | None
    blank: bool = False  # nothing is written yet, so `element` is only what was declared
    growing: bool = False  # a write past the end extends the list
    uniform: bool = True  # an unwritten element is zeros in the shape of the written ones


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dtype and sizes; `dims` is None where even the rank is unknown.

    `contents` holds the elements of a small integer or bool tensor as far as they are known. It
    is how `reshape(x, stack([shape(y)[0], -1]))` gets a shape. A tensor list has no `dims`, and
    has `items`.
    """

    dtype: DType
    dims: Dims | None
    contents: Contents | None = None
    items: ListInfo | None = None

    @staticmethod
    def of(array: Array) -> TensorType:
        followed = array.dtype.kind in "biu" and array.size <= MAX_CONTENTS
        contents = tuple(int(item) for item in array.flat) if followed else None
        return TensorType(array.dtype, array.shape, contents)

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            return None
        return tuple(size if isinstance(size, int) else None for size in self.dims)

    @property
    def known_dims(self) -> Dims:
        """`dims`, for callers that have established the rank."""
        assert self.dims is not None
        return self.dims

    @property
    def count(self) -> Dim:
        """The number of elements, where the rank is known."""
        return sizes.product(self.known_dims)

    @property
    def static_count(self) -> int | None:
        count = None if self.dims is None else self.count
        return count if isinstance(count, int) else None

    @property
    def integers(self) -> tuple[int, ...] | None:
        """The elements, if all are known as numbers."""
        if self.contents is None:
            return None
        known = tuple(item for item in self.contents if isinstance(item, int))
        return known if len(known) == len(self.contents) else None

    def may_equal(self, other: TensorType) -> bool:
        """Whether some run could give both the same dtype and shape."""
        if self.shape is None or other.shape is None:
            return self.dtype == other.dtype
        pairs = zip(self.shape, other.shape, strict=False)
        fits = self.rank == other.rank and all(None in (a, b) or a == b for a, b in pairs)
        return fits and self.dtype == other.dtype

    def with_dims(self, dims: Iterable[Dim] | None) -> TensorType:
        return TensorType(self.dtype, None if dims is None else tuple(dims))

    def bound(self, value_of: Callable[[Atom], int]) -> TensorType:
        """This type in a run where the unknowns have the given values."""

        def known(size: Dim | None) -> int | None:
            return None if size is None else sizes.evaluate(size, value_of)

        dims = self.dims and tuple(sizes.evaluate(size, value_of) for size in self.dims)
        items = self.items and replace(
            self.items,
            length=known(self.items.length),
            element=self.items.element and tuple(map(known, self.items.element)),
        )
        contents = self.contents and tuple(map(known, self.contents))
        return TensorType(self.dtype, dims, contents, items)

    def __str__(self) -> str:
        if self.items:
            return f"list of {name_of(self.dtype)}{format_dims(self.items.element)}"
        return name_of(self.dtype) + format_dims(self.dims)


def strides_of(dims: Dims) -> Dims:
    """Row-major strides, in elements."""
    return tuple(sizes.product(dims[axis + 1 :]) for axis in range(len(dims)))
