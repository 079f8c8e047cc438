"""Products that are fused with an activation, and the GELUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.formats.common.registry import chosen, require
from headrace.formats.common.signatures import checked_call
from headrace.formats.onnx.read.contrib.domain import converts_contrib
from headrace.formats.onnx.read.ops import arithmetic
from headrace.formats.onnx.read.ops.convolution import conv
from headrace.functional import nn
from headrace.functional.array import maths
from headrace.functional.array.manipulation import moveaxis
from headrace.functional.tensor import Tensor

# Each with the names of its parameters, in the order in which FusedConv lists them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (arithmetic.clip_by_attributes, ("min", "max")),
    "Elu": (arithmetic.elu, ("alpha",)),
    "HardSigmoid": (arithmetic.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (lambda x: x * arithmetic.hard_sigmoid(x, alpha=1 / 6), ()),
    "LeakyRelu": (arithmetic.leaky_relu, ("alpha",)),
    "Relu": (nn.relu, ()),
    "Selu": (arithmetic.selu, ("alpha", "gamma")),
    "Sigmoid": (maths.sigmoid, ()),
    "Softplus": (nn.softplus, ()),
    "Softsign": (nn.softsign, ()),
    "Tanh": (maths.tanh, ()),
    "ThresholdedRelu": (arithmetic.thresholded_relu, ("alpha",)),
}


@converts_contrib("FusedConv")
def fused_conv(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    activate, names = chosen(_ACTIVATIONS, activation, "activation")
    given = list(activation_params)
    require(len(given) == len(names), f"'{activation}' with the activation_params {given}")
    y = checked_call(conv, x, filter, bias, **window)
    return activate(y if residual is None else y + residual, **dict(zip(names, given, strict=True)))


@converts_contrib("FusedGemm")
def fused_gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, activation: str = "", **options: Any
) -> Tensor:
    activate, names = chosen(_ACTIVATIONS, activation, "activation")
    own = {n: options.pop(f"activation_{n}") for n in names if f"activation_{n}" in options}
    return activate(checked_call(arithmetic.gemm, a, b, c, **options), **own)


@converts_contrib("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    product = _transposed(a, transBatchA, transA) @ _transposed(b, transBatchB, transB)
    return product if alpha == 1 else product * alpha


def _transposed(x: Tensor, batch: int, matrix: int) -> Tensor:
    """With `batch`, the matrices' rows are the first axis of x."""
    x = moveaxis(x, 0, -2) if batch else x
    return x.mT if matrix and x.ndim != 1 else x


@converts_contrib("Gelu")
def gelu(x: Tensor) -> Tensor:
    return nn.gelu(x)


@converts_contrib("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return nn.gelu(x + bias)


@converts_contrib("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return nn.gelu(x if bias is None else x + bias, approximate=True)


@converts_contrib("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * maths.sigmoid(x if alpha == 1 else x * alpha)
