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


def joined(parts: Sequence[Value]) -> Value:
    """One long vector, of equally long ones."""
    count, level = sum(part.lanes for part in parts), list(parts)
    while len(level) > 1:
        pairs = zip(level[::2], [*level[1::2], level[-1]], strict=False)
        level = [a.merged(b, list(range(2 * a.lanes))) for a, b in pairs]
    return level[0].first(count)


def split(vector: Value, lanes: int) -> list[Value]:
    return [vector.shuffled(list(range(at, at + lanes))) for at in range(0, vector.lanes, lanes)]


def abreast(function: Callable[[Value], Value], parts: Sequence[Value]) -> list[Value]:
    """An elementwise function of several vectors, each of its steps for all before the next.

    A CPU looks only a few dozen instructions ahead, too few to overlap long chains by itself.
    """
    return split(function(joined(parts)), parts[0].lanes)
