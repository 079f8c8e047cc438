"""Fourier transforms along the last axis. Each takes x and the length of the signal."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import FLOAT64, FLOATS, Array, DType, complex_dtype, real_dtype
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType


class Transform(Op):
    """A Fourier transform. x is cut, or padded with zeros, to what the length needs."""

    no_vjp = "complex numbers have none"
    size_operands = (1,)
    accepts = "c"
    batch_axes = slice(-1)
    batch_rule_is_exact = True

    def result_dtype(self, dtype: DType) -> DType:
        return dtype

    def result_length(self, length: Dim) -> Dim:
        return length

    def infer(self, check: Checker, x: TensorType, length: TensorType) -> TensorType:
        check.kind(x, self.accepts)
        lengths = check.integers(length) or check.unknowns(1)
        check.equal(len(lengths), 1, lambda: f"the length must be one number, not {length}.")
        check.at_least(lengths[0], 1, lambda: "the length must be positive.")
        if x.dims is None:
            return TensorType(self.result_dtype(x.dtype), None)
        check.axis(-1, len(x.dims))
        (count,) = check.not_negative(lengths)
        return TensorType(self.result_dtype(x.dtype), (*x.dims[:-1], self.result_length(count)))

    def evaluate(self, x: Array, length: Array) -> Array:
        wide = x.astype(complex_dtype(FLOAT64) if x.dtype.kind == "c" else FLOAT64)
        result = getattr(np.fft, self.name)(wide, length.item())
        return np.asarray(result, self.result_dtype(x.dtype))


@immutable
class Fft(Transform):
    name = "fft"


@immutable
class Ifft(Transform):
    name = "ifft"


@immutable
class Rfft(Transform):
    """The FFT of a real signal: the half of its spectrum that tells the rest."""

    name = "rfft"
    accepts = FLOATS

    def result_dtype(self, dtype: DType) -> DType:
        return complex_dtype(dtype)

    def result_length(self, length: Dim) -> Dim:
        return length // 2 + 1


@immutable
class Irfft(Transform):
    name = "irfft"

    def result_dtype(self, dtype: DType) -> DType:
        return real_dtype(dtype)
