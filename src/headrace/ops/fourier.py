"""The Fourier transform that audio models start with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from headrace.graph.dtypes import FLOAT64, FLOATS, Array, complex_dtype
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType


@dataclass(frozen=True)
class Rfft(Op):
    """Of real values along the last axis, which is cut or padded with zeros to a given length."""

    name = "rfft"
    no_gradient = "complex numbers have none"
    size_operands = (1,)

    def infer(self, check: Checker, x: TensorType, length: TensorType) -> TensorType:
        check.kind(x, FLOATS)
        lengths = check.integers(length) or check.unknowns(1)
        check.equal(len(lengths), 1, lambda: f"the length must be one number, not {length}.")
        check.at_least(lengths[0], 1, lambda: "the length must be positive.")
        if x.dims is None:
            return TensorType(complex_dtype(x.dtype), None)
        check.axis(-1, len(x.dims))
        (count,) = check.not_negative(lengths)
        return TensorType(complex_dtype(x.dtype), (*x.dims[:-1], count // 2 + 1))

    def evaluate(self, x: Array, length: Array) -> Array:
        return np.fft.rfft(x.astype(FLOAT64), length.item()).astype(complex_dtype(x.dtype))
