"""The layout of a weight that a kernel reads as it is."""

from __future__ import annotations

from headrace._immutable import immutable
from headrace.backends.cpu.vm.memory import aligned_copy
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import Array, DType

_MAX_REALIGNED_BYTES = 1 << 18


@immutable
class Aligned(Packing):
    """Copies a weight to a cache line's start. For most kernels, a large one is not worth that."""

    any_size: bool = False
    name = "aligned"

    def evaluate(self, x: Array) -> Array:
        is_large = x.nbytes > _MAX_REALIGNED_BYTES and not self.any_size
        if is_large or x.dtype.hasobject:  # raw memory holds no objects
            return x
        return aligned_copy(x)

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        return packed
