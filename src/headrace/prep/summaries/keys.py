"""Vectors of keys: integers as arrays, and strings in Arrow's layout.

PyArrow sorts and unpacks strings where it is installed. The results do not depend on it.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from headrace.ir.dtypes import INT64, STRING, Array
from headrace.ir.packed import Packed
from headrace.ops.state.storage import frozen

Keys: TypeAlias = Array | Packed

_LEADING_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)


@functools.cache
def _has_arrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def grouped(keys: Keys) -> tuple[Keys, Array]:
    """Distinct keys, and each row's place among them. Some may be unused."""
    if isinstance(keys, Packed) and keys.codes is not None and keys.entries <= keys.size:
        return Packed(keys.offsets, keys.data, (keys.entries,)), keys.codes
    if isinstance(keys, np.ndarray) and keys.dtype == INT64 and len(keys):
        low, high = int(keys.min()), int(keys.max())
        if high - low < len(keys):
            return low + np.arange(high - low + 1), keys - low
    return distinct([keys])


def distinct(pieces: Sequence[Keys]) -> tuple[Keys, Array]:
    """The distinct keys of the joined pieces, and each key's place among them."""
    if pieces[0].dtype != STRING:
        return np.unique(np.concatenate(list(map(as_array, pieces))), return_inverse=True)
    from headrace.backends.cpu.strings import columns  # LLVM takes long to import

    if len(pieces) == 1:
        index = columns.Index(Packed.of(pieces[0]))
    else:
        parts = [Packed.of(piece) for piece in pieces]
        index = columns.Index(columns.concatenated(parts), 4 * max(x.size for x in parts))
    return columns.without_codes(index.distinct), index.groups


def counts_of(groups: Array, count: int) -> Array:
    """The number of rows in each of so many groups."""
    from headrace.backends.cpu.strings import columns

    return columns.tallied(groups, count)


def taken(keys: Keys, places: Array) -> Keys:
    return keys.take(places) if isinstance(keys, Packed) else keys[places]


def text_order(keys: Keys) -> Array:
    """The places of the keys in ascending order of their bytes, or of their decimal digits."""
    if not isinstance(keys, Packed):
        return np.argsort(keys.astype("S"))
    # Numbers sort several times as fast as strings, and the first bytes tell most strings apart.
    starts = _first_bytes(keys)
    order = np.argsort(starts)
    is_same = np.diff(starts[order]) == 0
    tied = np.flatnonzero(np.append(is_same, False) | np.append(False, is_same))
    if len(tied):
        order[tied] = order[tied][_string_order(taken(keys, order[tied]))]
    return order


def _first_bytes(keys: Packed) -> Array:
    """The first eight bytes of each string as one number, in which zeros follow a shorter one."""
    padded = np.append(keys.data, np.zeros(8, np.uint8))
    words = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))[keys.offsets[:-1]]
    starts: Array = words & _LEADING_BYTES[np.minimum(np.diff(keys.offsets), 8)]
    return starts if keys.codes is None else starts[keys.codes]


def _string_order(keys: Keys) -> Array:
    if _has_arrow():
        import pyarrow.compute as pc

        return np.asarray(pc.sort_indices(Packed.of(keys).to_arrow()), INT64)
    return np.argsort(as_array(keys))


def as_constant(keys: Packed) -> Array:
    """The strings as an array that cannot be written, and that a lookup need not pack again."""
    from headrace.backends.cpu.strings import columns

    columns.note_packed(constant := frozen(as_array(keys)), keys)
    return constant


def as_array(keys: Keys) -> Array:
    if not isinstance(keys, Packed):
        return keys
    return keys.to_arrow().to_numpy(zero_copy_only=False) if _has_arrow() else keys.objects
