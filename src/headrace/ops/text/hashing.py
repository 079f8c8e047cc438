"""TensorFlow's three hashes of strings, bit for bit. Each gives uint64."""

from __future__ import annotations

import struct
from collections.abc import Callable

import numpy as np

from headrace._immutable import immutable
from headrace.ops.text.family import PerString

_MASK = (1 << 64) - 1
MURMUR_FACTOR = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE


class Hash(PerString):
    result_dtype = np.dtype(np.uint64)


@immutable
class Fingerprint(Hash):
    """FarmHash's Fingerprint64."""

    name = "fingerprint"

    def function(self) -> Callable[[bytes], int]:
        import farmhash

        return farmhash.Fingerprint64  # type: ignore[no-any-return]


@immutable
class SipHash(Hash):
    """SipHash-2-4, with the two halves of its key."""

    low: int
    high: int
    name = "siphash"

    def function(self) -> Callable[[bytes], int]:
        from siphashc import siphash

        key = struct.pack("<QQ", self.low, self.high)
        return lambda s: int(siphash(key, s))


@immutable
class MurmurHash(Hash):
    """MurmurHash64A under TensorFlow's seed, which its oldest op for buckets uses."""

    name = "murmurhash"

    def function(self) -> Callable[[bytes], int]:
        return _murmur


def _murmur(text: bytes) -> int:
    def scrambled(word: int) -> int:
        word = word * MURMUR_FACTOR & _MASK
        return word ^ word >> 47

    whole = len(text) // 8 * 8
    state = _MURMUR_SEED ^ len(text) * MURMUR_FACTOR & _MASK
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        state = (state ^ scrambled(word) * MURMUR_FACTOR) * MURMUR_FACTOR & _MASK
    if whole < len(text):
        state = (state ^ int.from_bytes(text[whole:], "little")) * MURMUR_FACTOR & _MASK
    return scrambled(state ^ state >> 47)
