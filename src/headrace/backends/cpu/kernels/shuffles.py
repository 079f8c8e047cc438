"""Rearrangements of several vectors. A square is as many as each has lanes, a power of two."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.backends.cpu.llvm.values import Value


def _exchanged(a: Value, b: Value, distance: int) -> tuple[Value, Value]:
    """Swaps each second run of `distance` lanes in a with the run before it in b."""
    lanes = a.lanes
    low = [lanes + i - distance if i & distance else i for i in range(lanes)]
    return a.merged(b, low), a.merged(b, [i + distance for i in low])


def transposed_square(rows: Sequence[Value]) -> list[Value]:
    """The transpose, by swapping ever smaller blocks across the diagonal."""
    square, distance = list(rows), len(rows)
    while distance := distance // 2:
        for i in (i for i in range(len(square)) if not i & distance):
            square[i], square[i + distance] = _exchanged(square[i], square[i + distance], distance)
    return square


def lane_sums(rows: Sequence[Value]) -> Value:
    """The vector whose lane i is the sum of the lanes of row i."""
    while half := len(rows) // 2:
        pairs = (_exchanged(rows[i], rows[i + half], half) for i in range(half))
        rows = [a + b for a, b in pairs]
    return rows[0]


def _joined(parts: Sequence[Value]) -> Value:
    """One long vector, which repeats some parts to make their number a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [a.merged(b, list(range(2 * a.lanes))) for a, b in pairs]
    return parts[0]


def abreast(function: Callable[..., Value], *operands: Sequence[Value]) -> list[Value]:
    """`map` of an elementwise function over vectors, with each step for all before the next.

    A CPU looks only a few dozen instructions ahead, too few to overlap long chains by itself.
    """
    results, lanes = function(*map(_joined, operands)), operands[0][0].lanes
    starts = range(0, len(operands[0]) * lanes, lanes)
    return [results.shuffled(list(range(at, at + lanes))) for at in starts]
