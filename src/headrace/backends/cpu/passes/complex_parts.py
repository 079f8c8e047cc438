"""Complex arithmetic on real and imaginary parts, since generated code holds no complex numbers.

Each expansion ends in `FromParts`, which the next one looks through. So between real inputs and
real results, as in a spectrogram, no complex tensor is left.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.passes.expansions import expands
from headrace.compiler.plan_ops import is_constant
from headrace.functional.array.manipulation import broadcast_to
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, complex_dtype, real_dtype
from headrace.ir.op import Checker, Op
from headrace.ir.types import Dims, TensorType
from headrace.ops.elementwise import functions
from headrace.ops.elementwise.family import Cast, Elementwise, Function
from headrace.ops.elementwise.formula import Lanes
from headrace.ops.indexing.gather import Gather, GatherNd
from headrace.ops.indexing.slice import Slice
from headrace.ops.linalg.fft import Fft, Ifft, Irfft, Rfft, Transform
from headrace.ops.operands import apply, apply_many
from headrace.ops.shape.broadcast import BroadcastTo, Tile
from headrace.ops.shape.concat import Concat
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.transpose import Transpose
from headrace.ops.shape.views import EnsureShape, ExpandDims, Reshape, Squeeze

if TYPE_CHECKING:
    from headrace.compiler.passes.simplify import Simplifier

_MAX_LENGTH = 24_576  # two copies of a signal lie in a thread's workspace
_MAX_RADIX = 512  # a pass takes this many products a term
_VIEWS = EnsureShape, ExpandDims, Reshape, Squeeze
_MOVES = *_VIEWS, BroadcastTo, Concat, Gather, GatherNd, Pad, Slice, Tile, Transpose


@immutable
class FromParts(Op):
    """A complex tensor from two real ones of its shape. Unlike `complex`, no pass moves it."""

    name = "from_parts"

    def infer(self, check: Checker, real: TensorType, imag: TensorType) -> TensorType:
        return TensorType(complex_dtype(real.dtype), real.dims)

    def evaluate(self, real: Array, imag: Array) -> Array:
        return functions.COMPLEX.evaluate(real, imag)


@immutable
class TransformOfParts(Op):
    """A Fourier transform of a known length, from the parts of its input to those of its result."""

    op: Transform
    length: int
    name = "transform_of_parts"

    @property
    def radices(self) -> tuple[int, ...]:
        """The factors of the length: fours, and then primes."""
        found, rest = [], self.length
        for factor in (4, *range(2, self.length + 1)):
            while rest % factor == 0:
                found.append(factor)
                rest //= factor
        return tuple(found)

    def infer(self, check: Checker, *parts: TensorType) -> tuple[TensorType, ...]:
        dims = *parts[0].known_dims[:-1], self.op.result_length(self.length)
        return (parts[0].with_dims(dims),) * (1 if isinstance(self.op, Irfft) else 2)

    def evaluate(self, *parts: Array) -> tuple[Array, ...]:
        x = FromParts().evaluate(*parts) if len(parts) == 2 else parts[0]
        y = self.op.evaluate(x, np.array(self.length, INT64))
        return (y,) if isinstance(self.op, Irfft) else (y.real.copy(), y.imag.copy())


@immutable
class Magnitude(Elementwise):
    """The absolute value of a complex number, from its parts, without overflow on the way."""

    name = "magnitude"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        return inputs[0].dtype

    def evaluate(self, real: Array, imag: Array) -> Array:
        return np.asarray(np.hypot(real, imag))

    def emit(self, real: Lanes, imag: Lanes) -> Lanes:
        if real.dtype == FLOAT64:
            return real.call("hypot", imag)
        a, b = real.cast(FLOAT64), imag.cast(FLOAT64)
        is_infinite = abs(real).equals(math.inf) | abs(imag).equals(math.inf)  # even beside NaN
        return is_infinite.select(real.like(math.inf), a.fma(a, b * b).call("sqrt").cast(FLOAT32))


def _parts(*tensors: Tensor) -> list[tuple[Tensor, ...]] | None:
    """Those of each complex tensor, if all are at hand. A real tensor stands for itself twice."""
    split = [x for x in tensors if isinstance(x.producer.op, FromParts)]
    if not split or any(
        x.dtype.kind == "c" and x not in split and not is_constant(x) for x in tensors
    ):
        return None

    def of(x: Tensor) -> tuple[Tensor, ...]:
        if x in split:
            return x.producer.inputs
        return (functions.REAL(x), functions.IMAG(x)) if x.dtype.kind == "c" else (x, x)

    return [of(x) for x in tensors]


def _joined(g: Simplifier, dims: Dims, *parts: Tensor) -> Tensor:
    whole = (x if x.type.dims == dims else broadcast_to(x, g.sizes(dims)) for x in parts)
    return apply(FromParts(), *whole)


@expands(*_MOVES)
def _move(g: Simplifier, op: Op, _: Dims, *inputs: Tensor) -> Tensor | None:
    if (parts := _parts(*inputs)) is None:
        return None
    return apply(FromParts(), *(apply(op, *each) for each in zip(*parts, strict=True)))


@expands(Cast)
def _cast(g: Simplifier, op: Cast, dims: Dims, x: Tensor) -> Tensor | None:
    dtype = real_dtype(op.dtype) if op.dtype.kind == "c" else op.dtype
    if x.dtype.kind in "biuf" and op.dtype.kind == "c":
        return _joined(g, dims, x.astype(dtype), g.constant(np.zeros((), dtype)))
    if not (parts := _parts(x)) or op.dtype.kind == "b":
        return None
    real, imag = (part.astype(dtype) for part in parts[0])
    return apply(FromParts(), real, imag) if op.dtype.kind == "c" else real


@expands(Function)
def _function(g: Simplifier, op: Function, dims: Dims, *inputs: Tensor) -> Tensor | None:
    if op is functions.COMPLEX and inputs[0].dtype in (FLOAT32, FLOAT64):
        return _joined(g, dims, *inputs)
    if (parts := _parts(*inputs)) is None:
        return None
    (a, b), (c, d) = parts[0], parts[-1]
    if op in (functions.ADD, functions.SUBTRACT, functions.NEGATIVE):
        return apply(FromParts(), *(apply(op, *each) for each in zip(*parts, strict=True)))
    if op is functions.MULTIPLY:
        return apply(FromParts(), a * c - b * d, a * d + b * c)
    if op is functions.ABS:
        return apply(Magnitude(), a, b)
    return {functions.REAL: a, functions.IMAG: b}.get(op)


@expands(Fft, Ifft, Rfft, Irfft)
def _transform(g: Simplifier, op: Transform, _: Dims, x: Tensor, length: Tensor) -> Tensor | None:
    known, parts = length.type.integers, [(x,)] if x.dtype in (FLOAT32, FLOAT64) else _parts(x)
    if not (known and parts and known[0] <= _MAX_LENGTH):
        return None
    if max((planned := TransformOfParts(op, known[0])).radices, default=1) > _MAX_RADIX:
        return None
    results = apply_many(planned, *parts[0])
    return results[0] if isinstance(op, Irfft) else apply(FromParts(), *results)


EXPANSIONS = _move, _cast, _function, _transform
