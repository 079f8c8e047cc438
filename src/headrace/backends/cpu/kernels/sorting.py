"""Top-k by sorting whole rows: a network across short rows, and a radix sort for long ones.

Both sort unsigned keys, which rise as the values fall. Where no positions are wanted, the keys
alone are moved, and turned back into values.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, lanes_for
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import BOOL, INT32, INT64, DType, as_dtype
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims

NETWORK_LENGTH = 2048  # the longest row; a block of them must fit the workspace
_DIGIT_BITS = 11
_AT_ONCE = 6  # keys are read before any is written, as a load waits behind a scattered store


def key_dtype(dtype: DType) -> DType:
    return as_dtype(f"u{dtype.itemsize}")


def _sign_bit(dtype: DType) -> int:
    return 0 if dtype.kind == "u" else 1 << 8 * dtype.itemsize - 1


def _mirrored(bits: Value) -> Value:
    """Turns the order of negative floats around, so that the bits compare as signed integers."""
    signs = bits.bits_as(as_dtype(f"i{bits.dtype.itemsize}")) >> 8 * bits.dtype.itemsize - 1
    return bits ^ signs.bits_as(bits.dtype) >> 1


def _key(x: Value) -> Value:
    """Equal values have one key. So have all NaNs, which come first."""
    if x.dtype.kind != "f":
        return ~(x.bits_as(key_dtype(x.dtype)) ^ _sign_bit(x.dtype))
    plain = x.equals(x).select(x + 0, x.like(np.nan))
    return ~(_mirrored(plain.bits_as(key_dtype(x.dtype))) ^ _sign_bit(x.dtype))


def _value(key: Value, dtype: DType) -> Value:
    bits = ~key ^ _sign_bit(dtype)
    return (_mirrored(bits) if dtype.kind == "f" else bits).bits_as(dtype)


def _advance(counter: Pointer) -> Value:
    counter[0] = (old := counter[0]) + 1
    return old


class _Lost:
    """Whether some value cannot be had from its key, as -0.0 cannot."""

    def __init__(self, code: Code, lanes: int) -> None:
        self._code, self._seen = code, code.variable(code.constant(0, BOOL, lanes))

    def key(self, x: Value) -> Value:
        key = _key(x)
        if x.dtype.kind == "f":
            self._seen.value |= ~x.equals(x) | x.bits_as(key.dtype).equals(_sign_bit(x.dtype))
        return key

    def restore(self, source: Pointer, length: Index, output: Pointer, kept: Index) -> None:
        """Writes a row's own zeros and NaNs over those of its sorted values, in their order."""
        code = self._code
        if source.dtype.kind != "f":
            return
        with code.when(self._seen.value.any(), rarely=True):
            nans, zeros = code.variable(0), code.variable(0)
            for at in code.range(0, length):
                zeros.value += (~(source[at] <= 0)).cast(INT64)
            for at in code.range(0, length):
                x = source[at]
                for place, belongs in ((nans, ~x.equals(x)), (zeros, x.equals(0))):
                    with code.when(belongs & (place.value < kept)):
                        output[place.value] = x
                        place.value += 1


@immutable
class _Sort(Kernel):
    """Pointers: x, the `kept` largest of each row in order, and their positions."""

    dtype: DType
    index_dtype: DType
    rows: Dim
    length: Dim
    kept: Dim
    gives_positions: bool
    tasks: Dim
    uses_workspace = True

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, self.dtype, self.index_dtype

    @property
    def grid(self) -> Dims:
        return (self.tasks,)

    @property
    def cycles(self) -> Dim:
        return self.rows * self.length * 10

    def _row(self, scope: Scope, row: Index) -> tuple[Pointer, Pointer, Pointer]:
        x, values, positions, *_ = scope.pointers
        start = row * scope(self.kept)
        return x + row * scope(self.length), values + start, positions + start


@immutable
class NetworkSort(_Sort):
    """Batcher's merge exchange, of a block of rows with each row in a lane of its own."""

    def task(self, scope: Scope, block: Index) -> None:
        code, length, kept = scope.code, scope(self.length), scope(self.kept)
        lanes, keys = lanes_for(code, self.dtype), scope.workspace(key_dtype(self.dtype))
        places = code.pointer((keys + NETWORK_LENGTH * lanes).address, INT32)
        first, count = scope.block(block, lanes, self.rows)
        rows = [self._row(scope, first + smaller(lane, count - 1)) for lane in range(lanes)]
        lost = _Lost(code, lanes)
        for at in code.range(0, length):
            (keys + at * lanes).store(lost.key(Value.packed([x[at] for x, _, _ in rows])))
            if self.gives_positions:
                (places + at * lanes).store(code.value(at).cast(INT32).splat(lanes))
        self._sort(code, code.value(length), keys, places, lanes)
        if self.gives_positions:
            for lane, at in code.nest([count, kept]):
                x, values, positions = self._row(scope, first + lane)
                positions[at] = place = places[at * lanes + lane].cast(INT64)
                values[at] = x[place]
            return
        for at in code.range(0, kept):
            found = _value((keys + at * lanes).load(lanes), self.dtype)
            for (_, values, _), value in zip(rows, found.scalars(), strict=True):
                values[at] = value
        for lane in code.range(0, count):
            x, values, _ = self._row(scope, first + lane)
            lost.restore(x, length, values, kept)

    def _sort(self, code: Code, length: Value, keys: Pointer, places: Pointer, lanes: int) -> None:
        """Knuth's algorithm 5.2.2M, with his names."""
        top = code.variable(1)
        for _ in code.repeat_while(lambda: top.value * 2 < length):
            top.value *= 2
        p = code.variable(top.value)
        for _ in code.repeat_while(lambda: p.value > 0):
            q, r, d = code.variable(top.value * 2), code.variable(0), code.variable(p.value)
            for _ in code.repeat_while(lambda: q.value > p.value):  # noqa: B023
                pair, i = code.variable(0), code.variable(r.value)
                for _ in code.repeat_while(lambda: i.value < length - d.value):  # noqa: B023
                    ends = i.value * lanes, (i.value + d.value) * lanes
                    self._exchange(keys, places, ends, lanes)
                    pair.value += 1
                    i.value = pair.value + (pair.value & -p.value) + r.value
                q.value >>= 1
                r.value, d.value = p.value, q.value - p.value
            p.value >>= 1

    def _exchange(self, keys: Pointer, places: Pointer, ends: Sequence[Value], lanes: int) -> None:
        tables = [keys, places] if self.gives_positions else [keys]
        pairs = [[(table + at).load(lanes) for at in ends] for table in tables]
        swaps = pairs[0][0] > pairs[0][1]
        if self.gives_positions:
            swaps |= pairs[0][0].equals(pairs[0][1]) & (pairs[1][0] > pairs[1][1])
        for table, (a, b) in zip(tables, pairs, strict=True):
            (table + ends[0]).store(swaps.select(b, a))
            (table + ends[1]).store(swaps.select(a, b))


@immutable
class RadixSort(_Sort):
    """Sorts by one digit after another, the lowest first. A task takes a run of rows.

    Two more pointers have room for twice a row of keys, and of positions, for each task.
    """

    @property
    def operands(self) -> Sequence[DType]:
        return (*super().operands, key_dtype(self.dtype), INT64)

    def task(self, scope: Scope, task: Index) -> None:
        length, rows, tasks = scope(self.length), scope(self.rows), scope(self.tasks)
        keys, places = (x + task * 2 * length for x in scope.pointers[3:])
        for row in scope.code.range(task * rows // tasks, (task + 1) * rows // tasks):
            self._sort(scope, row, keys, places)

    def _sort(self, scope: Scope, row: Index, keys: Pointer, places: Pointer) -> None:
        code, length, kept = scope.code, scope(self.length), scope(self.kept)
        x, values, positions = self._row(scope, row)
        lanes, counts = lanes_for(code, self.dtype), scope.workspace(INT64)
        digits, radix = -(-8 * self.dtype.itemsize // _DIGIT_BITS), 1 << _DIGIT_BITS

        def bucket(key: Value, digit: Index) -> Pointer:
            bits = key.cast(INT64).bits_as(as_dtype("u8")) >> code.value(digit * _DIGIT_BITS)
            return counts + digit * radix + (bits & radix - 1).bits_as(INT64)

        lost = _Lost(code, lanes)
        for at, count in code.tiles(length, lanes):
            (keys + at).store(lost.key((x + at).load(count).widened(lanes)).first(count))
        counts.clear(digits * radix)
        for at, count in code.tiles(length, _AT_ONCE):
            for i, key in enumerate([keys[at + i] for i in range(count)]):
                for each in range(digits):
                    _advance(bucket(key, each))
                if self.gives_positions:
                    places[at + i] = at + i
        half = code.variable(0)  # where the keys lie now
        for digit in code.range(0, digits):
            with code.when(bucket(keys[half.value], digit)[0] < length):  # else all have the same
                source, half.value = half.value, length - half.value
                start = code.variable(half.value)
                for at in code.range(digit * radix, (digit + 1) * radix):
                    counts[at], start.value = start.value, start.value + counts[at]
                for at, count in code.tiles(length, _AT_ONCE, source):
                    tables = [keys, places] if self.gives_positions else [keys]
                    moved = [[table[at + i] for i in range(count)] for table in tables]
                    targets = [_advance(bucket(key, digit)) for key in moved[0]]
                    for table, items in zip(tables, moved, strict=True):
                        for target, item in zip(targets, items, strict=True):
                            table[target] = item
        for at, count in code.tiles(kept, lanes):
            (values + at).store(_value((keys + half.value + at).load(count), self.dtype))
            if self.gives_positions:
                (positions + at).store((places + half.value + at).load(count))
        lost.restore(x, length, values, kept)
