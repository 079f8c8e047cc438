"""Winograd's method for bytes: the transforms are int16, and the sums are exact.

The results come out times a divisor, and wrapped to int32. So the divisor's odd part is undone by
its inverse modulo 2^32, and the rest by a shift, which leaves 26 bits or more for a result.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.conv.winograd import Winograd
from headrace.backends.cpu.kernels.kernel import Scope, vectors
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import INT32, DType


@immutable
class IntegerWinograd(Winograd):
    """Pointers: the images, the filter at the points, the padding's byte, then the epilogue's."""

    dtype: DType  # of the images

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.types.right, self.dtype, *self.epilogue.operands

    def _write_padding(self, scope: Scope, pixel: Pointer) -> None:
        fill = scope.pointers[2].load()
        for at, lanes in scope.code.tiles(self.channels, scope.code.target.lanes(self.dtype)):
            (pixel + at).store(fill.splat(lanes))

    def _levels(self, scope: Scope) -> None:
        """Nothing is rounded, so nothing is guarded."""

    def _results(
        self,
        scope: Scope,
        row: Pointer,
        place: Sequence[Index],
        columns: tuple[Index, int],
        threshold: Pointer,
        padding: Pointer,
    ) -> list[Value]:
        down, along = self.patching.schemes
        odd, shift = factors(down.divisor * along.divisor)
        inverse = pow(odd, -1, 2**32)
        totals = row.load_all(vectors(columns[1], scope.code.target.lanes(INT32)))
        return [total * total.like(inverse) >> shift for total in totals]


def factors(divisor: int) -> tuple[int, int]:
    """Its odd part, and its power of two."""
    shift = (divisor & -divisor).bit_length() - 1
    return divisor >> shift, shift
