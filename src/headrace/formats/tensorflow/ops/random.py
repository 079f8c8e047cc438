"""Random numbers that are drawn anew in each run. They follow TensorFlow's distributions."""

from __future__ import annotations

from headrace.formats.tensorflow.ops.axes import sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional import random
from headrace.functional.array.manipulation import concat
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64, DType
from headrace.ops.elementwise.special import special


def _seed(seed: int, seed2: int) -> int | None:
    """Two zeros ask for a seed of the graph's choosing."""
    return (seed << 32) + seed2 if seed or seed2 else None


@converts("RandomUniform")
def uniform(shape: Tensor, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Tensor:
    return random.uniform(shape, dtype=dtype, seed=_seed(seed, seed2))


@converts("RandomUniformInt")
def integers(shape: Tensor, low: Tensor, high: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return random.integers(shape, low, high, dtype=low.dtype, seed=_seed(seed, seed2))


@converts("RandomStandardNormal")
def normal(shape: Tensor, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Tensor:
    return random.normal(shape, dtype=dtype, seed=_seed(seed, seed2))


@converts("TruncatedNormal")
def truncated_normal(shape: Tensor, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Tensor:
    return random.truncated_normal(shape, dtype=dtype, seed=_seed(seed, seed2))


@converts("RandomGamma")
def gamma(shape: Tensor, alpha: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    whole = concat([shape.astype(INT64), sizes_of(alpha)])
    shares = random.uniform(whole, dtype=FLOAT64, seed=_seed(seed, seed2))
    return special("gammaincinv", alpha.astype(FLOAT64), shares).astype(alpha.dtype)


@converts("Multinomial")
def multinomial(
    logits: Tensor, count: Tensor, *, seed: int = 0, seed2: int = 0, output_dtype: DType = INT64
) -> Tensor:
    return random.categorical(logits, count, dtype=output_dtype, seed=_seed(seed, seed2))


@converts("RandomShuffle")
def shuffle(x: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return x if x.ndim == 0 else random.shuffle(x, seed=_seed(seed, seed2))
