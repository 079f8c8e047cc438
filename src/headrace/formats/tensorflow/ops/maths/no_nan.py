"""Products and quotients that are 0 where an operand is, with TensorFlow's gradients there."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.formats.tensorflow.ops.axes import sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import maths
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ops.operands import apply
from headrace.ops.shape.broadcast import SumTo


def with_gradients(
    y: Tensor, inputs: Sequence[Tensor], backward: Callable[[Tensor], Sequence[Tensor]]
) -> Tensor:
    """A custom gradient of inputs that were broadcast."""

    def summed(dy: Tensor) -> list[Tensor]:
        pairs = zip(backward(dy), inputs, strict=True)
        return [apply(SumTo(), gradient, sizes_of(x)) for gradient, x in pairs]

    return custom_gradient(y, inputs, summed)


def _quotient(a: Tensor, b: Tensor, vanishes: Tensor) -> Tensor:
    """Both operands are replaced, so that no gradient meets a division by zero."""
    return maths.where(vanishes, 0, a) / maths.where(vanishes, 1, b)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return maths.where(maths.equal(b, 0), 0, a * b)


@converts("DivNoNan")
def div_no_nan(a: Tensor, b: Tensor) -> Tensor:
    return _quotient(a, b, maths.equal(b, 0))


@converts("Xdivy")
def xdivy(a: Tensor, b: Tensor) -> Tensor:
    return _quotient(a, b, maths.equal(a, 0))


@converts("MulNoNan")
def mul_no_nan(a: Tensor, b: Tensor) -> Tensor:
    return with_gradients(_product(a, b), [a, b], lambda dy: [_product(dy, b), _product(a, dy)])


def _times_log(a: Tensor, b: Tensor, log: Tensor, of: Tensor) -> Tensor:
    return with_gradients(_product(log, a), [a, b], lambda dy: [dy * log, dy * xdivy(a, of)])


@converts("Xlogy")
def xlogy(a: Tensor, b: Tensor) -> Tensor:
    return _times_log(a, b, maths.log(b), b)


@converts("Xlog1py")
def xlog1py(a: Tensor, b: Tensor) -> Tensor:
    return _times_log(a, b, maths.log1p(b), b + 1)
