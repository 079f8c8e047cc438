"""Activation functions, composed of elementwise ops and softmax."""

from __future__ import annotations

import math

from headrace.functional.array import maths, reductions
from headrace.functional.tensor import Tensor
from headrace.ops.operands import Operand, apply
from headrace.ops.reduce.softmax import Softmax

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(x: Tensor, *, name: str | None = None) -> Tensor:
    """Computes `max(x, 0)`."""
    return maths.maximum(0, x, name=name)  # in this order, the gradient at 0 is 0


def relu6(x: Tensor, *, name: str | None = None) -> Tensor:
    """Computes `min(max(x, 0), 6)`."""
    return maths.minimum(6, relu(x), name=name)


def leaky_relu(x: Tensor, slope: Operand = 0.2, *, name: str | None = None) -> Tensor:
    """Returns x where it is positive, and `slope * x` elsewhere. A variable slope gives PReLU."""
    return maths.where(x > 0, x, x * slope, name=name)


def elu(x: Tensor, alpha: float = 1.0, *, name: str | None = None) -> Tensor:
    """Returns x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return maths.where(x > 0, x, maths.expm1(maths.minimum(x, 0)) * alpha, name=name)


def selu(x: Tensor, *, name: str | None = None) -> Tensor:
    """Computes the scaled exponential linear unit, about `1.0507 * elu(x, 1.6733)`."""
    # Not `elu`: at 0, TensorFlow gives the gradient of the linear side.
    curved = maths.expm1(maths.minimum(x, 0)) * SELU_ALPHA
    return maths.multiply(maths.where(x < 0, curved, x), SELU_SCALE, name=name)


def silu(x: Tensor, *, name: str | None = None) -> Tensor:
    """Computes `x * sigmoid(x)`, which is also called swish."""
    return maths.multiply(x, maths.sigmoid(x), name=name)


def gelu(x: Tensor, *, approximate: bool = False, name: str | None = None) -> Tensor:
    """Computes the Gaussian error linear unit. `approximate` selects the form that uses tanh."""
    if approximate:
        step = maths.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = maths.erf(x * math.sqrt(0.5))
    return maths.multiply(x * 0.5, step + 1, name=name)


def hard_sigmoid(x: Tensor, slope: float = 0.2) -> Tensor:
    return maths.clip(x * slope + 0.5, 0, 1)


def softplus(x: Tensor, *, name: str | None = None) -> Tensor:
    """Computes `log(1 + exp(x))` without overflow."""
    # Not -abs(x), whose gradient at 0 would cancel that of the whole.
    return maths.add(relu(x), maths.log1p(maths.exp(maths.where(x > 0, -x, x))), name=name)


def softsign(x: Tensor, *, name: str | None = None) -> Tensor:
    """Computes `x / (1 + abs(x))`."""
    return maths.divide(x, abs(x) + 1, name=name)


def softmax(x: Tensor, axis: int = -1, *, name: str | None = None) -> Tensor:
    """Converts logits to probabilities that sum to 1 along an axis."""
    if axis == -1 or axis + 1 == x.ndim:
        return apply(Softmax(), x, name=name)
    powers = maths.exp(x - reductions.max(x, axis, keepdims=True))
    return maths.divide(powers, reductions.sum(powers, axis, keepdims=True), name=name)


def log_softmax(x: Tensor, axis: int = -1, *, name: str | None = None) -> Tensor:
    """Computes the logarithm of `softmax` in a numerically stable way."""
    shifted = x - reductions.max(x, axis, keepdims=True)
    total = reductions.sum(maths.exp(shifted), axis, keepdims=True)
    return maths.subtract(shifted, maths.log(total), name=name)
