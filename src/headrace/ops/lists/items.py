"""The value of a tensor list, for the NumPy kernels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from headrace.errors import RunError
from headrace.ir.dtypes import STRING, Array, DType
from headrace.ir.packed import Packed, unpacked
from headrace.ir.types import Shape, format_dims

_SPARE_CHANGES = 16


class Items:
    """A tensor list's value: immutable, though writing one element costs only that element.

    The newest version owns the elements. An older one holds the difference to its successor, and
    takes the elements back if it is used again (Baker's persistent array).
    """

    def __init__(
        self,
        dtype: DType,
        length: int,
        declared: Shape = None,
        *,
        growing: bool = False,
        uniform: bool = True,
    ) -> None:
        self.dtype = dtype
        self.length = length
        self.declared = declared
        self.growing = growing
        self.uniform = uniform
        self._elements: dict[int, Array | None] = {}  # or, with a successor, the differences
        self._successor: Items | None = None
        self._changes = 0  # since the elements were last copied

    def elements(self) -> list[Array | None]:
        owned = self._owned()
        return [unpacked(owned.get(index)) for index in range(self.length)]

    def get(self, index: int) -> Array | None:
        return cast("Array | None", unpacked(self.as_written(index)))

    def as_written(self, index: int) -> Array | Packed | None:
        """An element, whose strings are still packed if they came so."""
        return self._owned().get(index)

    def read(self, index: int, shape: Shape = None) -> Array:
        """An element. An unwritten one is zeros, if its shape can be told."""
        self._require_index(index)
        element = self.get(index)
        if element is not None:
            return element
        full = self.element_shape(shape)
        if full is None or None in full:
            raise RunError(
                f"element {index} of the list was never written, and its shape is not known. "
                "Write it first, or give the list an element_shape to read zeros."
            )
        return np.full([size or 0 for size in full], b"" if self.dtype == STRING else 0, self.dtype)

    def element_shape(self, hint: Shape) -> Shape:
        """What is known of the shape of an unwritten element."""
        shapes = [shape for shape in (self.declared, hint) if shape is not None]
        if self.uniform:
            written = next((x for x in self._owned().values() if x is not None), None)
            shapes += [] if written is None else [written.shape]
        if not shapes or any(len(shape) != len(shapes[0]) for shape in shapes):
            return None
        columns = zip(*shapes, strict=True)
        return tuple(next((n for n in column if n is not None), None) for column in columns)

    def written(self, updates: Iterable[tuple[int, Array]]) -> Items:
        changes: dict[int, Array | None] = {}
        length = self.length
        for index, element in updates:
            if not (self.growing and index >= 0):
                self._require_index(index)
            self._require_shape(element.shape)
            changes[index], length = element, max(length, index + 1)
        return self._changed(changes, length)

    def erased(self, indices: Iterable[int]) -> Items:
        return self._changed(dict.fromkeys(indices), self.length)

    def resized(self, length: int) -> Items:
        return self._changed(dict.fromkeys(range(length, self.length)), length)

    def _changed(self, changes: dict[int, Array | None], length: int) -> Items:
        newer = Items(self.dtype, length, self.declared, growing=self.growing, uniform=self.uniform)
        elements = self._owned()
        if self._changes > len(elements) + _SPARE_CHANGES:
            newer._elements = elements | changes  # else an old version keeps all later ones alive
        else:
            newer._changes = self._changes + max(len(changes), 1)
            newer._take_from(self, changes)
        return newer

    def _take_from(self, owner: Items, changes: dict[int, Array | None]) -> None:
        elements = owner._elements
        owner._elements, owner._successor = {index: elements.get(index) for index in changes}, self
        elements.update(changes)
        self._elements, self._successor = elements, None

    def _owned(self) -> dict[int, Array | None]:
        owner: Items = self
        chain = []
        while owner._successor is not None:
            chain.append(owner)
            owner = owner._successor
        while chain:
            heir: Items = chain.pop()
            heir._take_from(owner, heir._elements)
            owner = heir
        return self._elements

    def _require_index(self, index: int) -> None:
        if not 0 <= index < self.length:
            raise RunError(f"index {index} is outside a list of {self.length} elements.")

    def _require_shape(self, shape: Sequence[int]) -> None:
        declared = self.declared
        if declared is not None and (
            len(declared) != len(shape)
            or any(a not in (None, b) for a, b in zip(declared, shape, strict=True))
        ):
            raise RunError(
                f"the list's elements have the shape {format_dims(declared)}, "
                f"not {format_dims(shape)}."
            )
