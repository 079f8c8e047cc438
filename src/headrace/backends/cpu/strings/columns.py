"""Whole columns of packed strings: hashing, indexing, joining and pooling them."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from headrace.backends.cpu.strings import routines
from headrace.backends.cpu.vm.memory import BYTE, Unwritten
from headrace.concurrency.locks import Lock
from headrace.ir.dtypes import INT32, INT64, STRING, Array
from headrace.ir.packed import Packed

Strings: TypeAlias = Array | Packed
T = TypeVar("T")

_GROWTH = 8  # of a hash table that proves too small
_LARGE = 1 << 12  # elements, beside whose packing a lock costs nothing


class KeptWithItsArgument(Generic[T]):
    """A function that computes once for each array, for as long as that lives.

    A run's own values are new objects, and no array that outlives a run is ever written. So this
    is what packs a constant once, and indexes a table once, for all plans.
    """

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function = function
        self._results: dict[int, T] = {}

    def __call__(self, array: Any) -> T:
        if (key := id(array)) not in self._results:
            # Threads that start together would each do the work, and take turns at the GIL for it.
            with Lock(writes=frozenset([(self, key)])) if array.size > _LARGE else nullcontext():
                if key not in self._results:
                    self.keep(array, self._function(array))
        return self._results[key]

    def keep(self, array: Any, result: T) -> None:
        self._results[id(array)] = result
        weakref.finalize(array, self._results.pop, id(array), None)


@KeptWithItsArgument
def _from_objects(x: Array) -> Packed:
    """Padding, in which all strings are the same, becomes a dictionary of one."""
    if x.size > 1 and x.flat[0] is x.flat[-1] and len(set(x.flat)) == 1:
        return Packed.of(x.ravel()[:1]).at(np.zeros(x.shape, INT64))
    return Packed.of(x)


def note_packed(constant: Array, x: Packed) -> None:
    """Spares packing a constant's strings, where they have just been unpacked from `x`."""
    _from_objects.keep(constant, without_codes(x))


def packed(x: Strings) -> Packed:
    """An integer counts as the string of its bytes, so that it is hashed by the same code."""
    if isinstance(x, Packed):
        return x
    if x.dtype == STRING:
        return _from_objects(x)
    offsets = np.arange(0, x.nbytes + 1, x.itemsize, dtype=INT64)
    return Packed(offsets, x.flatten().view(BYTE), x.shape)


@functools.lru_cache(64)
def single(text: bytes) -> Packed:
    return Packed(np.array([0, len(text)], INT64), np.frombuffer(text, BYTE), ())


def codes_of(x: Packed) -> Array:
    codes = x.wide_codes
    return np.arange(x.size, dtype=INT64).reshape(x.shape) if codes is None else codes


def entries_of(x: Packed) -> Packed:
    return Packed(x.offsets, x.data, (x.entries,))


def between(bounds: Array, data: Array) -> Packed:
    """The strings with these pairs of rising bounds. The gaps become entries that nothing uses."""
    codes = np.arange(0, len(bounds), 2, dtype=INT64)
    return Packed(bounds if len(bounds) else np.zeros(1, INT64), data, codes.shape, codes)


def joined(tokens: Packed, starts: Array, stops: Array, separator: bytes) -> Packed:
    """One string for each range of the tokens."""
    ranges = len(starts), *(np.ascontiguousarray(x, INT64) for x in (starts, stops))
    offsets = np.empty(len(starts) + 1, INT64)
    routines.join(tokens, *ranges, single(separator), offsets, None)
    data = np.empty(offsets[-1], BYTE)
    routines.join(tokens, *ranges, single(separator), offsets, data)
    return Packed(offsets, data, starts.shape)


def without_codes(x: Packed) -> Packed:
    if x.codes is None:
        return x
    places = np.arange(x.size + 1, dtype=INT64)
    copy = joined(x, places[:-1], places[1:], b"")
    return Packed(copy.offsets, copy.data, x.shape)


def lean(x: Packed) -> Packed:
    """x with no more entries than elements, so that work on its entries is never wasted."""
    return without_codes(x) if x.entries > x.size else x


def for_each(x: Packed, function: Callable[[Packed], Array]) -> Array:
    """Applies what gives a vector for a column. A small dictionary is worked through only once."""
    if x.codes is not None and x.entries < x.size:
        found = function(entries_of(x))
        is_never = found.dtype == bool and not found.any()  # as for missing cells, mostly
        return np.zeros(x.shape, bool) if is_never else found.take(x.codes)
    return function(x).reshape(x.shape)


def decoded(rows: Array, codes: Array) -> Array | Unwritten:
    """The row of each code. NumPy would widen int32 codes first, which doubles the time."""
    if codes.dtype != INT32 or rows.dtype != INT64 or rows.ndim != 1:
        return rows.take(codes, 0)
    gather = functools.partial(routines.gather, np.ascontiguousarray(rows), codes, codes.size)
    return Unwritten(codes.shape, INT64, gather)


def tallied(codes: Array, entries: int) -> Array:
    """How often each of so many entries occurs among the codes."""
    if codes.dtype != INT32:
        return np.bincount(codes, minlength=entries)
    routines.tally(codes, codes.size, counts := np.zeros(entries, INT64))
    return counts


def pooled(parts: Sequence[Packed]) -> tuple[Packed, list[Array]]:
    """One dictionary for several tensors, and the codes of each."""
    if len(parts) == 1:
        return parts[0], [codes_of(parts[0])]
    pool, shifted = _pool_of(parts)
    return pool, [np.asarray(codes + shift) if shift else codes for codes, shift in shifted]


def concatenated(parts: Sequence[Packed]) -> Packed:
    """Vectors, one after another."""
    return _joined_entries([without_codes(x) for x in parts])


def stacked(parts: Sequence[Packed]) -> Packed:
    """Tensors of one shape along a new first axis."""
    pool, shifted = _pool_of(parts)
    rows = np.empty((len(parts), *parts[0].shape), INT64)
    for row, (codes, shift) in enumerate(shifted):
        np.add(codes, shift, out=rows[row, ...])
    return pool.at(rows)


def _pool_of(parts: Sequence[Packed]) -> tuple[Packed, list[tuple[Array, int]]]:
    """The dictionary, and for each tensor its own codes with what must be added to them."""
    if all(x.offsets is parts[0].offsets and x.data is parts[0].data for x in parts):
        return parts[0], [(codes_of(x), 0) for x in parts]
    parts = [lean(x) for x in parts]
    shifts = itertools.accumulate((x.entries for x in parts), initial=0)
    return _joined_entries(parts), list(zip(map(codes_of, parts), shifts, strict=False))


def _joined_entries(parts: Sequence[Packed]) -> Packed:
    offsets, data, size = [np.zeros(1, INT64)], [], 0
    for x in parts:
        offsets.append(x.offsets[1:] + (size - x.offsets[0]))
        data.append(x.data[x.offsets[0] : x.offsets[-1]])
        size += len(data[-1])
    return Packed(np.concatenate(offsets), np.concatenate(data), (sum(x.entries for x in parts),))


def fingerprints(x: Packed) -> Array:
    def of_all(column: Packed) -> Array:
        routines.fingerprints(column, hashes := np.empty(column.size, np.uint64))
        return hashes

    return np.asarray(for_each(x, of_all), order="C")


class Index:
    """A hash table over some keys, at most half full. It numbers the groups of equal ones.

    `expected` is a guess at the number of groups. With more, it starts again on a larger table.
    """

    def __init__(self, keys: Packed, expected: int = 1 << 13) -> None:
        # A copy, so that the index does not keep its argument alive.
        self._keys = Packed(keys.offsets, keys.data, keys.shape, keys.wide_codes)
        self.groups, hashes, count = np.empty(keys.size, INT64), fingerprints(keys), -1
        # Keys mostly repeat, and a table that is sized for the distinct ones stays in the cache.
        room = max(expected, 1)
        while count < 0:
            self._slots = np.zeros(size := 2 << min(room, keys.size).bit_length(), INT64)
            firsts, room = np.empty(size // 2, INT64), room * _GROWTH
            count = routines.index(keys, hashes, self._slots, size - 1, self.groups, firsts)
        self.firsts = firsts[:count]

    @property
    def distinct(self) -> Packed:
        """The first key of each group."""
        return self._keys.take(self.firsts)

    def positions(self, x: Packed) -> Array:
        """Of the first key that equals each string, or -1."""
        found, table = np.empty(x.size, INT64), (self._slots, len(self._slots) - 1)
        routines.find(self._keys, *table, x, fingerprints(x), found)
        return found


@KeptWithItsArgument
def index_of(keys: Strings) -> Index:
    return Index(packed(keys), expected=keys.size)
