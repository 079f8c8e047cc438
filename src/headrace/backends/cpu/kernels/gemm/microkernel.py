"""The GEMM microkernel: the one loop that adds products into a tile of registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from headrace.backends.cpu.kernels.blocked_sum import blocked_sum
from headrace.backends.cpu.kernels.kernel import vectors
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import DType

# From a coordinate for each axis of the depth to the place in each line of the left operand, and
# the row of weights that the element there meets.
DepthStep: TypeAlias = Callable[..., tuple[Index, Pointer]]


class PanelRow(Pointer):
    """A row of `count` weights that goes on through panels, which lie `stride` elements apart."""

    def __init__(self, first: Pointer, count: int, width: int, stride: Index, at: int = 0) -> None:
        self.dtype, self._first, self._at = first.dtype, first, at
        self._count, self._width, self._stride = count, width, stride

    def __add__(self, offset: Index) -> Pointer:
        assert isinstance(offset, int)
        return PanelRow(self._first, self._count, self._width, self._stride, self._at + offset)

    def load(self, lanes: int = 1) -> Value:
        """A vector that straddles two panels is put together from its halves."""
        (panel, column), half = divmod(self._at, self._width), lanes // 2
        if column + lanes <= self._width:
            return (self._first + panel * self._stride + column).load(lanes)
        low = self.load(half)
        high = (self + half).load(half) if self._at + half < self._count else low.like(0)
        return low.merged(high, list(range(lanes)))


class GemmTypes(NamedTuple):
    """How a GEMM's operands are stored, and the type in which their products are summed."""

    left: DType
    right: DType
    sums: DType
    depth_per_lane: int = 1  # more for integers, where a lane takes a dot product

    @staticmethod
    def all(dtype: DType) -> GemmTypes:
        return GemmTypes(dtype, dtype, dtype)

    @property
    def summary(self) -> str:
        return f"{self.left.name} x {self.right.name} in {self.sums.name}"

    def load(self, stored: Pointer, lanes: int = 1) -> Value:
        """Lanes of either operand, in the form that `multiply_add` takes."""
        return stored.load(lanes).cast(self.sums)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return right.fma(left, total)


def microkernel(
    code: Code,
    types: GemmTypes,
    lines: Sequence[Pointer],
    width: int,
    depth: Sequence[Index],
    step: DepthStep,
    *,
    padded: bool = True,
) -> list[list[Value]]:
    """Gives the `width` sums of each line. A `padded` row's last vector can be loaded whole."""
    parts = vectors(width, full := code.target.lanes(types.sums))
    loaded = [(at, whole_vector(lanes) if padded else lanes) for at, lanes in parts]
    if types.depth_per_lane > 1:  # the instructions for that take no short vectors
        loaded = [(at * types.depth_per_lane, full) for at, _ in parts]
    sums = [[code.variable(code.constant(0, types.sums, n)) for _, n in loaded] for _ in lines]
    for k in blocked_sum(code, [total for totals in sums for total in totals], depth):
        place, row = step(*k)
        weights = [types.load(row + at, lanes) for at, lanes in loaded]
        for line, totals in zip(lines, sums, strict=True):
            element = types.load(line + place)
            for total, weight in zip(totals, weights, strict=True):
                total.value = types.multiply_add(element, weight, total.value)
    return [
        [total.value.first(lanes) for total, (_, lanes) in zip(totals, parts, strict=True)]
        for totals in sums
    ]


def whole_vector(lanes: int) -> int:
    return 1 << (lanes - 1).bit_length()
