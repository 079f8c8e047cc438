"""Random numbers that are a function of a seed. They are TensorFlow's own: Philox 4x32, 10 rounds.

A word of 32 bits is held in a uint64, where its product with another fits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops import state
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import identity, reshape, stack
from headrace.functional.array.reordering import take_along_axis
from headrace.functional.array.searching import argsort
from headrace.functional.effects import checked
from headrace.functional.random import chosen_classes, shape_of_draws
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, significant_bits
from headrace.ops.random import UINT64

_WORD = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SEEDING_KEY = 0x02461E29_3EC8F720
_PHILOX, _AUTOMATIC = 1, 3
_RESERVED = 256  # how many draws are set aside for each one, as some distributions reject many


def _philox(key: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    """The four words for a counter, which is given as its two halves."""
    keys, (a, b, c, d) = _words(key), (*_words(low), *_words(high))
    for _ in range(10):
        (a_low, a_high), (c_low, c_high) = _words(a * _MULTIPLIERS[0]), _words(c * _MULTIPLIERS[1])
        a, b, c, d = c_high ^ b ^ keys[0], c_low, a_high ^ d ^ keys[1], a_low
        keys = [(word + step) & _WORD for word, step in zip(keys, _KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _words(x: Tensor) -> list[Tensor]:
    return [x & _WORD, x >> 32]


@converts("StatelessRandomGetKeyCounter", outputs=["key", "counter"])
def key_and_counter(seed: Tensor) -> Sequence[Tensor]:
    halves = reshape(seed, [2]).astype(INT64).astype(UINT64)
    a, b, c, d = _philox(seed.graph.constant(_SEEDING_KEY, UINT64), *halves)
    return stack([a | b << 32]), stack([0, c | d << 32])


@converts("StatelessRandomGetAlg")
def algorithm(*, site: Site) -> Tensor:
    return site.graph.constant(_PHILOX)


@converts("StatelessRandomGetKeyCounterAlg", outputs=["key", "counter", "alg"])
def key_counter_and_algorithm(seed: Tensor, *, site: Site) -> Sequence[Tensor]:
    return *key_and_counter(seed), algorithm(site=site)


@converts("RngReadAndSkip")
def read_and_skip(handle: Tensor, kind: Tensor, draws: Tensor, *, site: Site) -> Tensor:
    """Gives the counter and the key of a `tf.random.Generator`, and moves the counter on."""
    _require_philox(site, kind)
    before = state.read(handle)
    low, high, key = before.astype(UINT64)
    later = low + draws.astype(UINT64) * _RESERVED
    after = stack([later, high + (later < low).astype(UINT64), key]).astype(INT64)
    with site.graph.control_dependencies([state.update(handle, "assign", after)]):
        return identity(before)


def _require_philox(site: Site, kind: Tensor) -> None:
    require(site.integer(kind) in (_PHILOX, _AUTOMATIC), "a generator other than Philox")


def _per_group(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 4


class Stream:
    """The words for a tensor of some shape, from a seed or from (key, counter, algorithm)."""

    def __init__(self, site: Site, shape: Tensor, source: Sequence[Tensor]) -> None:
        self.key, self.counter, *kind = key_and_counter(*source) if len(source) == 1 else source
        if kind:
            checked_call(_require_philox, site, *kind)
        self.shape, self.count = shape, reductions.prod(shape.astype(INT64))

    def places(self, dtype: DType) -> Tensor:
        """How far each group lies from the counter."""
        return creation.arange(-(-self.count // _per_group(dtype)))

    def groups(self, dtype: DType) -> list[Tensor]:
        """The four words of each group."""
        low = self.counter[0] + self.places(dtype).astype(UINT64)
        return _philox(self.key[0], low, self.counter[1] + (low < self.counter[0]).astype(UINT64))

    def integers(self, dtype: DType) -> list[Tensor]:
        a, b, c, d = words = self.groups(dtype)
        return [a | b << 32, c | d << 32] if dtype.itemsize == 8 else words

    def units(self, dtype: DType) -> list[Tensor]:
        """In [0, 1), from as many low bits as the dtype's fraction has."""
        a, b, c, d = words = self.groups(dtype)
        fractions = [a << 32 | b, c << 32 | d] if dtype == FLOAT64 else words
        one = 1 << significant_bits(dtype) - 1
        return [(x & one - 1).astype(INT64).astype(dtype) / one for x in fractions]

    def normals(self, dtype: DType) -> list[Tensor]:
        units, elements = self.units(FLOAT64 if dtype == FLOAT64 else FLOAT32), list[Tensor]()
        for first, second in zip(units[::2], units[1::2], strict=True):
            radius = maths.sqrt(maths.log(maths.maximum(first, 1e-7)) * -2)
            elements += [radius * turn(second * (2 * math.pi)) for turn in (maths.sin, maths.cos)]
        return elements

    def shaped(self, elements: Sequence[Tensor]) -> Tensor:
        return reshape(reshape(stack(elements, axis=1), [-1])[: self.count], self.shape)


@converts("StatelessRandomUniform", "StatelessRandomUniformV2")
def uniform(shape: Tensor, *source: Tensor, site: Site, dtype: DType = FLOAT32) -> Tensor:
    stream = Stream(site, shape, source)
    return stream.shaped(stream.units(dtype))


@converts("StatelessRandomNormal", "StatelessRandomNormalV2")
def normal(shape: Tensor, *source: Tensor, site: Site, dtype: DType = FLOAT32) -> Tensor:
    stream = Stream(site, shape, source)
    return stream.shaped(stream.normals(dtype)).astype(dtype)


class StreamWithSpares(Stream):
    """Each group is followed by others, which replace the elements that are rejected."""

    tries = 8  # too few remain in less than one of 10^18 groups

    def places(self, dtype: DType) -> Tensor:
        firsts = super().places(dtype) * (_per_group(dtype) * _RESERVED // 4)
        return reshape(firsts[:, None] + list(range(self.tries)), [-1])


@converts("StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def truncated(shape: Tensor, *source: Tensor, site: Site, dtype: DType = FLOAT32) -> Tensor:
    stream, width = StreamWithSpares(site, shape, source), _per_group(dtype)
    drawn = reshape(stack(stream.normals(dtype), axis=1), [-1, width * stream.tries])
    accepted_first = argsort((abs(drawn) >= 2).astype(INT64))
    return stream.shaped([take_along_axis(drawn, accepted_first[:, :width], axis=1)]).astype(dtype)


@converts("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2")
def any_integers(shape: Tensor, *source: Tensor, site: Site, dtype: DType = UINT64) -> Tensor:
    stream = Stream(site, shape, source)
    return stream.shaped(stream.integers(dtype)).astype(dtype)


@converts("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def integers(shape: Tensor, *inputs: Tensor, site: Site) -> Tensor:
    *source, low, high = inputs
    stream = Stream(site, shape, source)
    low = checked(low, low < high, "there are no integers between", low, high)
    span = high.astype(UINT64) - low.astype(UINT64)
    return (stream.shaped(stream.integers(low.dtype)) % span).astype(low.dtype) + low


@converts("StatelessMultinomial")
def multinomial(
    logits: Tensor, count: Tensor, seed: Tensor, *, site: Site, output_dtype: DType = INT64
) -> Tensor:
    """As TensorFlow draws on one thread. On more, its numbers depend on how it deals out rows."""
    shares = uniform(shape_of_draws(logits, count), seed, site=site, dtype=FLOAT64)
    return chosen_classes(logits, shares).astype(output_dtype)
