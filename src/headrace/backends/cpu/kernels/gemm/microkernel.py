"""The innermost loop of every product: a tile of sums that stays in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.backends.cpu.kernels.blocked_sum import blocked_sum
from headrace.backends.cpu.kernels.kernel import vectors
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value


def microkernel(
    code: Code,
    lines: Sequence[Pointer],
    width: int,
    depth: Sequence[Index],
    step: Callable[..., tuple[Index, Pointer]],
    *,
    padded: bool = True,
) -> list[list[Value]]:
    """For each line of the left operand, the vectors of its `width` sums.

    `step` takes a coordinate for each axis of the `depth`. It gives the place in each line, and the
    row of weights that the element there meets. A `padded` row's last vector can be loaded whole.
    """
    dtype = lines[0].dtype
    parts = vectors(width, code.target.lanes(dtype))
    loaded = [(at, whole_vector(lanes) if padded else lanes) for at, lanes in parts]
    sums = [[code.variable(code.constant(0, dtype, lanes)) for _, lanes in loaded] for _ in lines]
    for k in blocked_sum(code, [total for totals in sums for total in totals], depth):
        place, row = step(*k)
        weights = row.load_all(loaded)
        for line, totals in zip(lines, sums, strict=True):
            element = line[place]
            for total, weight in zip(totals, weights, strict=True):
                total.value = weight.fma(element, total.value)
    return [
        [total.value.first(lanes) for total, (_, lanes) in zip(totals, parts, strict=True)]
        for totals in sums
    ]


def whole_vector(lanes: int) -> int:
    return 1 << (lanes - 1).bit_length()
