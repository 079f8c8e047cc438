"""`hr.random`: tensors that are drawn anew in each run, and in each iteration of a loop.

The numbers follow from the graph's seed, or the op's own, and the count of the graph's runs that
drew any. They are the same on every back end.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, size_operand
from headrace.functional.array.reductions import cumulative_sum
from headrace.functional.array.searching import argsort, searchsorted
from headrace.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    as_dtype,
    kind_of,
    significant_bits,
)
from headrace.ops.control.flow import add_cond
from headrace.ops.operands import Operand, SizesLike, apply, as_tensor, first_tensor
from headrace.ops.random import UINT64, RandomBits

if TYPE_CHECKING:
    from headrace.functional.builder import Builder
    from headrace.functional.tensor import Tensor

__all__ = ["categorical", "dropout", "integers", "normal", "shuffle", "truncated_normal", "uniform"]
__dir__ = __all__.copy


def uniform(
    shape: SizesLike,
    low: Operand = 0.0,
    high: Operand = 1.0,
    *,
    dtype: DTypeLike = FLOAT32,
    seed: int | None = None,
    graph: Builder | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws floats uniformly from `low` up to `high`. Give `graph` if no argument is a tensor."""
    graph = graph or first_tensor(shape, low, high).graph
    unit = _unit(_bits(graph, shape, seed, 0), as_dtype(dtype))
    start, end = (as_tensor(graph, bound, unit.dtype) for bound in (low, high))
    return maths.add(unit * (end - start), start, name=name)


def integers(
    shape: SizesLike,
    low: Operand,
    high: Operand,
    *,
    dtype: DTypeLike = INT32,
    seed: int | None = None,
    graph: Builder | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws integers uniformly from `low` up to, but excluding, `high`."""
    graph = graph or first_tensor(shape, low, high).graph
    start, end = (as_tensor(graph, bound, INT64).astype(INT64) for bound in (low, high))
    for first, last in zip(start.type.integers or (), end.type.integers or (), strict=False):
        if first >= last:
            raise GraphError(f"There are no integers from {first} up to {last}.")
    offset = _bits(graph, shape, seed, 0) % (end - start).astype(UINT64)
    return maths.astype(offset.astype(INT64) + start, dtype, name=name)


def normal(
    shape: SizesLike,
    mean: Operand = 0.0,
    stddev: Operand = 1.0,
    *,
    dtype: DTypeLike = FLOAT32,
    seed: int | None = None,
    graph: Builder | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws floats from a normal distribution."""
    graph = graph or first_tensor(shape, mean, stddev).graph
    unit = _box_muller(graph, shape, seed, as_dtype(dtype))
    return maths.add(unit.astype(dtype) * stddev, mean, name=name)


def truncated_normal(
    shape: SizesLike,
    mean: Operand = 0.0,
    stddev: Operand = 1.0,
    *,
    dtype: DTypeLike = FLOAT32,
    seed: int | None = None,
    graph: Builder | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws floats from a normal distribution, truncated at two standard deviations."""
    graph = graph or first_tensor(shape, mean, stddev).graph
    wide = FLOAT64 if as_dtype(dtype) == FLOAT64 else FLOAT32
    target = (_unit(_bits(graph, shape, seed, 0), wide) * 2 - 1) * math.erf(math.sqrt(2))
    # Newton's method inverts erf, from below: six steps reach float64's precision in this range.
    root = target
    for _ in range(6):
        root = root - (maths.erf(root) - target) * maths.exp(root * root) * (math.sqrt(math.pi) / 2)
    unit = maths.clip(root * math.sqrt(2), -2, 2)
    return maths.add(unit.astype(dtype) * stddev, mean, name=name)


def categorical(
    logits: Tensor,
    /,
    count: int | Tensor,
    *,
    dtype: DTypeLike = INT64,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws `count` class indices for each row, from the softmax of its logits."""
    draws = uniform(shape_of_draws(logits, count), dtype=FLOAT64, seed=seed)
    return maths.astype(chosen_classes(logits, draws), dtype, name=name)


def shape_of_draws(logits: Tensor, count: int | Tensor) -> Tensor:
    return concat([creation.shape(logits, dtype=INT64)[:-1], size_operand(logits.graph, [count])])


def chosen_classes(logits: Tensor, draws: Tensor) -> Tensor:
    """For each number in [0, 1), the class at which the running sum of chances passes it."""
    wide = logits.astype(FLOAT64)
    ends = cumulative_sum(maths.exp(wide - reductions.max(wide, -1, keepdims=True)), axis=-1)
    return searchsorted(ends[..., :-1], draws * ends[..., -1:], side="right")


def shuffle(x: Tensor, /, *, seed: int | None = None, name: str | None = None) -> Tensor:
    """Shuffles the rows of x."""
    keys = _bits(first_tensor(x).graph, [creation.shape(x, dtype=INT64)[0]], seed, 0)
    return take(x, argsort(keys), name=name)


def dropout(x: Tensor, rate: float, *, seed: int | None = None, name: str | None = None) -> Tensor:
    """Zeroes a fraction `rate` of the elements and scales up the others, in training mode only."""
    if not 0 <= rate < 1:
        raise GraphError(f"The rate of dropout must be at least 0 and below 1, not {rate}.")

    def thinned() -> list[Tensor]:
        kept = uniform(creation.shape(x, dtype=INT64), seed=seed) >= rate
        return [maths.where(kept, x / (1 - rate), 0)]

    return add_cond(x.graph.training, [thinned, lambda: [x]], name).outputs[0]


def _bits(graph: Builder, shape: SizesLike, seed: int | None, part: int) -> Tensor:
    # Edits can free a name, or lower the count of nodes, but hardly both in step.
    place = [len(graph.ir.nodes), *graph.ir.names.generated(RandomBits.name).encode()]
    source = [graph.ir.seed, *place] if seed is None else [seed % 2**64]
    stream = np.random.SeedSequence([*source, part]).generate_state(1, np.uint64)
    return apply(RandomBits(int(stream[0])), size_operand(graph, shape))


def _unit(bits: Tensor, dtype: DType) -> Tensor:
    """Uniform in [0, 1), with as many bits as the dtype holds exactly."""
    if kind_of(dtype) != "f":
        raise GraphError(f"Cannot draw {dtype} from this distribution. Use hr.random.integers.")
    count = significant_bits(dtype)
    whole = (bits // (1 << (64 - count))).astype(INT64 if dtype == FLOAT64 else INT32)
    return maths.multiply(whole.astype(dtype), math.ldexp(1, -count))


def _box_muller(graph: Builder, shape: SizesLike, seed: int | None, dtype: DType) -> Tensor:
    wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
    radius, angle = (_unit(_bits(graph, shape, seed, part), wide) for part in (0, 1))
    return maths.sqrt(maths.log(1 - radius) * -2) * maths.cos(angle * (2 * math.pi))
