"""`hr.fft`: Fourier transforms along one axis. `n` is the length of the signal, as in NumPy."""

from __future__ import annotations

from typing import Protocol

from headrace.functional.array import creation
from headrace.functional.array.manipulation import identity, size_operand
from headrace.functional.array.reordering import along_last
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, complex_dtype, kind_of
from headrace.ops.linalg.fft import Fft, Ifft, Irfft, Rfft, Transform
from headrace.ops.operands import apply

__all__ = ["fft", "ifft", "irfft", "rfft"]
__dir__ = __all__.copy


class AlongAxis(Protocol):
    def __call__(
        self,
        x: Tensor,
        /,
        *,
        n: int | Tensor | None = None,
        axis: int = -1,
        name: str | None = None,
    ) -> Tensor: ...


def _along_axis(op: Transform, summary: str) -> AlongAxis:
    def function(
        x: Tensor, /, *, n: int | Tensor | None = None, axis: int = -1, name: str | None = None
    ) -> Tensor:
        if n is None:
            size = creation.shape(x, dtype=INT64)[axis]
            n = 2 * (size - 1) if isinstance(op, Irfft) else size
        if op.accepts == "c" and kind_of(x.dtype) == "f":
            x = x.astype(complex_dtype(x.dtype))
        length = size_operand(x.graph, [n])
        return identity(along_last(x, axis, lambda rows: apply(op, rows, length)), name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = summary
    return function


fft = _along_axis(Fft(), "Computes the discrete Fourier transform along an axis.")
ifft = _along_axis(Ifft(), "Computes the inverse discrete Fourier transform along an axis.")
rfft = _along_axis(Rfft(), "Computes the first `n // 2 + 1` Fourier terms of a real signal.")
irfft = _along_axis(Irfft(), "Computes the inverse of `rfft`, a real signal of length `n`.")
