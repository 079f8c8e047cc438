"""Vectors of keys: integers as arrays, and strings in Arrow's layout.

PyArrow hashes and sorts strings where it is installed. The results do not depend on it.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from headrace.ir.dtypes import INT64, STRING, Array
from headrace.ir.packed import Packed, strings_array

Keys: TypeAlias = Array | Packed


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
    packed = [Packed.of(piece) for piece in pieces]
    if _has_arrow():
        import pyarrow as pa

        encoded = pa.concat_arrays([piece.to_arrow() for piece in packed]).dictionary_encode()
        return Packed.from_arrow(encoded.dictionary), encoded.indices.to_numpy().astype(INT64)
    places: dict[bytes, int] = {}
    groups = [places.setdefault(key, len(places)) for x in packed for key in x.objects.tolist()]
    return Packed.of(strings_array(places)), np.array(groups, INT64)


def taken(keys: Keys, places: Array) -> Keys:
    if not isinstance(keys, Packed):
        return keys[places]
    return keys.at(places if keys.codes is None else keys.codes[places])


def text_order(keys: Keys) -> Array:
    """The places of the keys in ascending order of their bytes, or of their decimal digits."""
    if not isinstance(keys, Packed):
        return np.argsort(keys.astype("S"))
    if _has_arrow():
        import pyarrow.compute as pc

        return np.asarray(pc.sort_indices(keys.to_arrow()), INT64)
    return np.argsort(keys.objects)


def as_array(keys: Keys) -> Array:
    if not isinstance(keys, Packed):
        return keys
    return keys.to_arrow().to_numpy(zero_copy_only=False) if _has_arrow() else keys.objects
