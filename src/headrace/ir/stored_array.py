"""The array of a constant or a variable, which may live on in a kernel's packed form alone."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from headrace.ir.dtypes import Array, DType

# The arrays that were unpacked last stay, so that a loop over `w.value[i]` unpacks only once.
_MOST_UNPACKED = 4
_unpacked: deque[weakref.ref[StoredArray]] = deque()
_inspected: ContextVar[set[StoredArray] | None] = ContextVar("inspected", default=None)


class StoredArray:
    """An array whose elements never change, and whose shape and dtype cost nothing to ask for.

    Once a plan holds the same bits in another layout, this lets its own array go, and unpacks that
    layout on demand. Whoever still holds the array keeps it, and is given the same one again.
    """

    __slots__ = ("__weakref__", "_array", "_given", "_unpack", "dtype", "shape")

    def __init__(self, array: Array) -> None:
        self.dtype: DType = array.dtype
        self.shape: tuple[int, ...] = array.shape
        self._array: Array | None = array
        self._given: weakref.ref[Array]
        self._unpack: Callable[[], Array]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def array(self) -> Array:
        if (inspected := _inspected.get()) is not None:
            inspected.add(self)
        if (array := self.at_hand()) is None:
            self._array = array = self._unpack()
            self._given = weakref.ref(array)
            _unpacked.append(weakref.ref(self))
            if len(_unpacked) > _MOST_UNPACKED and (oldest := _unpacked.popleft()()):
                oldest.forget()
        return array

    def release(self, array: Array, unpack: Callable[[], Array]) -> None:
        """Lets go of `array`, if it is the stored one. `unpack` gives its elements from now on."""
        # The order of the axes in memory comes back too, since BLAS rounds by it.
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        is_dense = array.transpose(order).flags.c_contiguous and array.flags.aligned
        if array is not self.at_hand() or not is_dense:
            return

        def unpacked() -> Array:
            dense = np.ascontiguousarray(unpack().transpose(order))
            view = dense.transpose(np.argsort(order))
            view.flags.writeable = False
            return view

        # In this order, another thread finds the array or the way to it at every moment.
        self._unpack, self._given = unpacked, weakref.ref(array)
        self.forget()

    def forget(self) -> None:
        """Lets go of the array, which must have been released before."""
        self._array = None

    def at_hand(self) -> Array | None:
        """The array, if that takes no unpacking."""
        return self._given() if (array := self._array) is None else array


@contextmanager
def noting_reads(inspected: set[StoredArray]) -> Iterator[None]:
    """Adds the arrays whose elements this thread asks for inside."""
    token = _inspected.set(inspected)
    try:
        yield
    finally:
        _inspected.reset(token)
