"""Constants, ranges and random numbers."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.onnx.read.ops.operands import Ints, as_type, scalar, shape, widened
from headrace.formats.onnx.read.registry import Site, converts
from headrace.formats.onnx.read.tensors import dtype_of
from headrace.formats.onnx.read.values import Value, typed
from headrace.functional import random
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, ones_like
from headrace.functional.array.manipulation import broadcast_to, ensure_shape
from headrace.functional.control import cond
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, INTEGERS, STRING, Array
from headrace.ops.operands import SizesLike, apply
from headrace.ops.shape.sizes import Iota
from headrace.ops.sources import Constant
from headrace.ops.state.storage import frozen


@converts("Constant")
def constant(
    *,
    site: Site,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Value:
    if len(site.attributes) != 1:
        raise UnsupportedError(f"it must have one value, not {len(site.attributes)}.")
    (attribute,) = site.attributes.values()
    array = value if value is not None else sparse_value
    if array is not None:
        header = attribute.t if value is not None else attribute.sparse_tensor.values
        x = site.graph.ir.source(Constant(frozen(array)), None)
        place = site.scope.library.places.get(id(header))
        return typed(site.graph.ir.placed(x, place), header.data_type)
    if value_string is not None or value_strings is not None:
        texts = attribute.s if value_strings is None else list(attribute.strings)
        return site.graph.constant(np.array(texts, STRING))
    given: list[Any] = [value_int, value_ints, value_float, value_floats]
    place = next(place for place, numbers in enumerate(given) if numbers is not None)
    return site.graph.constant(np.array(given[place], INT64 if place < 2 else FLOAT32))


@converts("ConstantOfShape")
def filled(sizes: Tensor, *, site: Site, value: Array | None = None) -> Tensor:
    if value is not None:
        dtype_of(site.attributes["value"].t.data_type)  # refuses a narrow format
    element = np.float32(0) if value is None else value.reshape(())
    return broadcast_to(site.graph.constant(element), sizes)


@converts("Range")
def counted(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (scalar(x) for x in (start, limit, delta))
    step = checked(step, maths.not_equal(step, 0), "the step of a range is 0.")
    if first.dtype.kind in INTEGERS:
        return arange(first, last, step)
    if widened(first) is not first:
        first, last, step = (x.astype(dtype_of(stash_type)) for x in (first, last, step))
    # ONNX Runtime counts in float64, so that float32's 0.6 is just over three times its 0.2.
    count = maths.ceil((last - first).astype(FLOAT64) / step.astype(FLOAT64)).astype(INT64)
    return as_type(as_type(apply(Iota(), count), first) * step + first, start)


@converts("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = (apply(Iota(), size) for size in shape(ensure_shape(x, [None, None])))
    diagonal = maths.equal(rows[:, None] + k, columns)
    return diagonal.astype(x.dtype if dtype is None else dtype_of(dtype))


def _seed(seed: float | None) -> int | None:
    return None if seed is None else int.from_bytes(struct.pack("<d", seed), "little")


@converts("RandomUniform")
def uniform(
    *,
    site: Site,
    shape: SizesLike,
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    kind, graph = dtype_of(dtype), site.graph
    return random.uniform(shape, low, high, dtype=kind, seed=_seed(seed), graph=graph)


@converts("RandomUniformLike")
def uniform_like(
    x: Tensor, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    kind = dtype_of(dtype) if dtype else x.dtype
    return random.uniform(shape(x), low, high, dtype=kind, seed=_seed(seed))


@converts("RandomNormal")
def normal(
    *,
    site: Site,
    shape: SizesLike,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    kind, graph = dtype_of(dtype), site.graph
    return random.normal(shape, mean, scale, dtype=kind, seed=_seed(seed), graph=graph)


@converts("RandomNormalLike")
def normal_like(
    x: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    kind = dtype_of(dtype) if dtype else x.dtype
    return random.normal(shape(x), mean, scale, dtype=kind, seed=_seed(seed))


@converts("Bernoulli")
def bernoulli(chance: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    drawn = random.uniform(shape(chance), dtype=FLOAT64, seed=_seed(seed))
    return (drawn < chance.astype(FLOAT64)).astype(dtype_of(dtype) if dtype else chance.dtype)


@converts("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """The largest of the logits, each with Gumbel noise, is a draw from their distribution."""
    batch, classes = shape(ensure_shape(logits, [None, None]))
    drawn = random.uniform((batch, sample_size, classes), dtype=FLOAT64, seed=_seed(seed))
    noisy = logits[:, None].astype(FLOAT64) - maths.log(-maths.log(drawn))
    return reductions.argmax(noisy, -1, dtype=dtype_of(dtype))


@converts("Dropout", ignoring=["ratio"])
def inactive_dropout(x: Tensor, *, site: Site) -> list[Tensor]:
    """Before opset 10 the mask has the input's dtype."""
    boolean = site.scope.opsets[""] >= 10
    return [x, ones_like(x, dtype=BOOL if boolean else x.dtype)] if site.wants(1) else [x]


@converts("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training: Tensor | None = None,
    *,
    site: Site,
    seed: int | None = None,
) -> list[Tensor]:
    if training is None:
        return inactive_dropout(x, site=site)

    def thinned() -> tuple[Tensor, Tensor]:
        rate = site.graph.constant(0.5) if ratio is None else scalar(ratio).astype(FLOAT32)
        kept = random.uniform(shape(x), seed=seed) >= rate
        return maths.where(kept, x / as_type(1 - rate, x), 0), kept

    return list(cond(scalar(training), thinned, lambda: (x, ones_like(x, dtype=BOOL))))
