"""Blocked summation: long sums are taken in short runs, whose totals are added in float64.

One accumulator loses a digit for each tenfold of terms, and in float32 stops growing at 2^24.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from headrace.backends.cpu.llvm.code import Code, Variable
from headrace.backends.cpu.llvm.values import Index, smaller
from headrace.ir.dtypes import FLOAT64

BLOCK = 2048  # the most additions into one accumulator


def blocked_sum(
    code: Code, sums: Sequence[Variable], dims: Sequence[Index], each: int = 1
) -> Iterator[tuple[Index, ...]]:
    """Loops within loops, whose body adds `each` terms to `sums`. Those end as the totals."""
    is_long = functools.reduce(operator.mul, dims, each) > BLOCK
    if is_long is False or not dims or sums[0].value.dtype.kind != "f":
        yield from code.nest(dims)
        return
    axis = len(dims) - 1  # that is cut into runs; the later ones lie within a run
    while axis and isinstance(size := dims[axis], int) and 0 < each * size <= BLOCK:
        axis, each = axis - 1, each * size
    share = max(BLOCK // each, 1)

    def if_long() -> AbstractContextManager[None]:
        return nullcontext() if is_long is True else code.when(is_long)

    # The totals lie in memory, as the sums fill the registers.
    lanes = max(x.value.lanes for x in sums)
    memory = code.scratch(FLOAT64, len(sums) * lanes)
    pairs = [(x, memory + i * lanes) for i, x in enumerate(sums)]
    with if_long():
        memory.clear(len(sums) * lanes)
    for outer in code.nest(dims[:axis]):
        for start in code.range(0, dims[axis], share):
            for at in code.range(start, smaller(start + share, dims[axis])):
                yield from ((*outer, at, *inner) for inner in code.nest(dims[axis + 1 :]))
            with if_long():
                for x, total in pairs:
                    total.store(total.load(x.value.lanes) + x.value.cast(FLOAT64))
                    x.value = x.value.like(0)
    with if_long():
        for x, total in pairs:
            x.value = total.load(x.value.lanes).cast(x.value.dtype)
