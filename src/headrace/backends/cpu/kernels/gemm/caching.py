"""When a GEMM's right operand is too large to be read as it lies. Passes ask this too."""

from __future__ import annotations

from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, if_negative, product

UNPACKED_BYTES = 512 << 10
_LEAST_DEPTH, _LEAST_COLUMNS = 128, 96  # with less, a panel or a row stays in cache by itself
_LEAST_TRANSPOSED_DEPTH = 64  # where blocking also saves a copy


def outgrows_cache(dtype: DType, depth: Dim, columns: Dim, *, transposed: bool) -> Dim:
    """1 for a matrix of floats that is worth blocking, and else 0."""
    if dtype.kind != "f":
        return 0
    margins = (
        depth * columns * dtype.itemsize - UNPACKED_BYTES,
        depth - (_LEAST_TRANSPOSED_DEPTH if transposed else _LEAST_DEPTH),
        columns - _LEAST_COLUMNS,
    )
    return product(if_negative(margin, 0, 1) for margin in margins)
