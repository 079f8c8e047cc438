"""The loops over packed strings. Their callers make room for the results."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.backends.cpu.strings.calling import Column, Span, generated
from headrace.backends.cpu.strings.farmhash import fingerprint
from headrace.backends.cpu.vm.memory import BYTE
from headrace.ir.dtypes import BOOL, INT32, INT64

_HASH = np.dtype(np.uint64)
_LETTERS = 26
_CASE_BIT = 0x20
_LANES = 32
_CACHED_SLOTS = 1 << 13  # a smaller table and its keys stay in the cache
_AHEAD = 8  # searches between the fetching of a slot, of its key's offset, and of that key

# A slot of a hash table is 0 if it is free. Otherwise its low bits are one more than the position
# of a key, and the rest are those of the key's hash, which spare most comparisons.
_POSITION = (1 << 40) - 1


@generated(Column, _HASH)
def fingerprints(code: Code, x: Column, hashes: Pointer) -> None:
    for i in code.range(0, x.count):
        text = x[i]
        hashes[i] = fingerprint(code, text.start.address, text.length)


@generated(Column, Column, BOOL)
def compare(code: Code, a: Column, b: Column, same: Pointer) -> None:
    """A single string in `a` is compared with each of `b`."""
    for i in code.range(0, b.count):
        same[i] = a[(a.count - 1).minimum(i)].equals(b[i])


@generated(INT64, INT32, int, INT64)
def gather(code: Code, values: Pointer, codes: Pointer, count: Value, result: Pointer) -> None:
    for i in code.range(0, count):
        result[i] = values[codes[i].cast(INT64)]


@generated(INT32, int, INT64)
def tally(code: Code, codes: Pointer, count: Value, counts: Pointer) -> None:
    for i in code.range(0, count):
        counts[codes[i].cast(INT64)] += 1


def _search(
    code: Code, keys: Column, slots: Pointer, mask: Value, text: Span, hash: Value
) -> tuple[Value, Pointer]:
    """The position of the key that equals a text, or -1. Also the slot where the search ended."""
    slot, found, done = code.variable(hash & mask), code.variable(-1), code.label()
    for _ in code.repeat_while(lambda: ~slots[slot.value].equals(0)):
        held = slots[slot.value]
        with code.when(((held ^ hash) & ~_POSITION).equals(0)):
            position = (held & _POSITION) - 1
            with code.when(keys[position].equals(text)):
                found.value = position
                code.goto(done)
        slot.value = (slot.value + 1) & mask
    code.resume_at(done)
    return found.value, slots + slot.value


def _fetch_ahead(
    keys: Column, slots: Pointer, mask: Value, hashes: Pointer, i: Index, count: Value
) -> None:
    """A search in a large table waits for three loads in turn, so earlier searches start them."""
    last, middle, first = (
        slots + (hashes[(count - 1).minimum(i + steps * _AHEAD)] & mask) for steps in (1, 2, 3)
    )
    first.prefetch()
    with mask.code.when(mask > _CACHED_SLOTS):
        (keys.offsets + keys.entry(((middle[0] & _POSITION) - 1).maximum(0))).prefetch()
        keys[((last[0] & _POSITION) - 1).maximum(0)].start.prefetch()


@generated(Column, INT64, INT64, int, INT64, INT64)
def index(
    code: Code,
    keys: Column,
    hashes: Pointer,
    slots: Pointer,
    mask: Value,
    groups: Pointer,
    firsts: Pointer,
) -> None:
    """Enters the first of each group of equal keys, numbers the groups, and gives their count.

    It gives -1 instead once the groups would fill more than half of the slots.
    """
    count = code.variable(0)
    for i in code.range(0, keys.count):
        _fetch_ahead(keys, slots, mask, hashes, i, keys.count)
        found, slot = _search(code, keys, slots, mask, keys[i], hashes[i])
        with code.when(found < 0):
            with code.when(count.value * 2 > mask):
                code.give(code.constant(-1))
            slot[0] = hashes[i] & ~_POSITION | i + 1
            firsts[count.value], groups[i] = i, count.value
            count.value += 1
        with code.when(found >= 0):
            groups[i] = groups[found]
    code.give(count.value)


@generated(Column, INT64, int, Column, INT64, INT64)
def find(
    code: Code, keys: Column, slots: Pointer, mask: Value, x: Column, hashes: Pointer, at: Pointer
) -> None:
    for i in code.range(0, x.count):
        _fetch_ahead(keys, slots, mask, hashes, i, x.count)
        at[i], _ = _search(code, keys, slots, mask, x[i], hashes[i])


@generated(BYTE, int, int, BYTE)
def flip_case(code: Code, data: Pointer, count: Value, first: Value, result: Pointer) -> None:
    """Changes the letters of one case: those from the byte `first` on."""
    for at, lanes in code.tiles(count, _LANES):
        bytes_ = (data + at).load(lanes)
        is_letter = bytes_ - first.cast(BYTE) < _LETTERS
        (result + at).store(is_letter.select(bytes_ ^ _CASE_BIT, bytes_))


@generated(Column, BOOL, INT64)
def strip(code: Code, x: Column, is_space: Pointer, bounds: Pointer) -> None:
    """Writes where what is left of each entry starts and ends."""
    for i in code.range(0, x.count):
        start, end = code.variable(x.offsets[i]), code.variable(x.offsets[i + 1])
        for edge, inward, step in ((start, 0, 1), (end, -1, -1)):
            done = code.label()
            for _ in code.repeat_while(lambda: start.value < end.value):  # noqa: B023 (used at once)
                with code.when(~is_space[x.data[edge.value + inward].cast(INT64)]):
                    code.goto(done)
                edge.value += step
            code.resume_at(done)
        bounds[2 * i], bounds[2 * i + 1] = start.value, end.value


def _pieces(
    code: Code, x: Column, row: Index, is_first: Pointer, rest: Span
) -> Iterator[tuple[Value, Value]]:
    """The bounds of each piece of an entry, between its separators."""
    end, start = x.offsets[row + 1], code.variable(x.offsets[row])
    at, last = code.variable(start.value), end - rest.length
    for _ in code.repeat_while(lambda: at.value < last):
        at.value += 1
        with code.when(is_first[x.data[at.value - 1].cast(INT64)]):
            whole = code.variable(rest.length.equals(0))
            with code.when(~whole.value):
                whole.value = Span(x.data + at.value, rest.length).equals(rest)
            with code.when(whole.value):
                yield start.value, at.value - 1
                start.value = at.value = at.value + rest.length
    yield start.value, end


@generated(Column, BOOL, Column, int, int, INT64, INT64)
def split(
    code: Code,
    x: Column,
    is_first: Pointer,
    rest: Column,
    least_token: Value,
    least_text: Value,
    splits: Pointer,
    bounds: Pointer,
) -> None:
    """Writes the row splits and, if there is room for them, the bounds of the tokens.

    A separator is a byte for which `is_first` holds, and then the string `rest`. Tokens and texts
    that are shorter than the least give nothing.
    """
    count, following = code.variable(0), rest[0]
    splits[0] = 0
    for row in code.range(0, x.count):
        with code.when(x[row].length >= least_text):
            for start, end in _pieces(code, x, row, is_first, following):
                with code.when(end - start >= least_token):
                    with code.when(~bounds.address.equals(0)):
                        bounds[2 * count.value], bounds[2 * count.value + 1] = start, end
                    count.value += 1
        splits[row + 1] = count.value


@generated(Column, int, INT64, INT64, Column, INT64, BYTE)
def join(
    code: Code,
    tokens: Column,
    count: Value,
    starts: Pointer,
    stops: Pointer,
    separator: Column,
    offsets: Pointer,
    data: Pointer,
) -> None:
    """Joins each of some ranges of tokens. Writes the offsets and, if there is room, the bytes."""
    end, between = code.variable(0), separator[0]

    def append(text: Span) -> None:
        with code.when(~data.address.equals(0)):
            (data + end.value).copy_from(text.start, text.length)
        end.value += text.length

    offsets[0] = 0
    for i in code.range(0, count):
        for token in code.range(starts[i], stops[i]):
            with code.when(starts[i] < token):
                append(between)
            append(tokens[token])
        offsets[i + 1] = end.value


@generated(INT64, INT64, int, int, int, INT64, INT64, INT64)
def windows(
    code: Code,
    splits: Pointer,
    widths: Pointer,
    rows: Value,
    kinds: Value,
    by_start: Value,
    starts: Pointer,
    stops: Pointer,
    window_splits: Pointer,
) -> None:
    """The ranges of each width that fit in each row, and their row splits. Gives their number."""
    count = code.variable(0)

    def add(start: Index, kind: Index, end: Value) -> None:
        with code.when(widths[kind] <= end - start):
            starts[count.value], stops[count.value] = start, widths[kind] + start
            count.value += 1

    window_splits[0] = 0
    for row in code.range(0, rows):
        first, end = splits[row], splits[row + 1]
        with code.when(by_start > 0):
            for start in code.range(first, end):
                for kind in code.range(0, kinds):
                    add(start, kind, end)
        with code.when(by_start.equals(0)):
            for kind in code.range(0, kinds):
                for start in code.range(first, end):
                    add(start, kind, end)
        window_splits[row + 1] = count.value
    code.give(count.value)
