"""Elementwise ops, casts, Fourier transforms and random numbers."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.tflite.ops.fused import activated
from headrace.formats.tflite.registry import Site, converts
from headrace.functional import nn
from headrace.functional.array import maths
from headrace.functional.tensor import Tensor

# TensorFlow's op for each one that means the same.
_FUSING = {"ADD": "AddV2", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}
_ON_REALS = {
    op: op.title().replace("_", "")
    for op in (
        *("ABS", "ADD_N", "ATAN2", "CEIL", "COMPLEX_ABS", "COS", "ELU", "EQUAL", "EXP", "FLOOR"),
        *("FLOOR_DIV", "FLOOR_MOD", "GREATER", "GREATER_EQUAL", "IMAG", "LESS", "LESS_EQUAL"),
        *("LOG", "LOG_SOFTMAX", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "NEG", "NOT_EQUAL"),
        *("POW", "REAL", "RELU", "RELU6", "ROUND", "RSQRT", "SIGN", "SIN", "SQRT", "SQUARE"),
        *("SQUARED_DIFFERENCE", "TANH"),
    )
} | {
    "LOGISTIC": "Sigmoid",
    "RFFT2D": "RFFT2D",
    "STABLEHLO_ADD": "AddV2",
    "STABLEHLO_MAXIMUM": "Maximum",
    "STABLEHLO_MINIMUM": "Minimum",
    "STABLEHLO_MULTIPLY": "Mul",
}
_ON_LEVELS = {
    "BITWISE_XOR": "BitwiseXor",
    "MAXIMUM": "Maximum",
    "MINIMUM": "Minimum",
    "RIGHT_SHIFT": "RightShift",
}


@converts(*_ON_REALS)
@converts(*_ON_LEVELS, levels=True)
def as_in_tensorflow(*inputs: Tensor, site: Site) -> Sequence[Tensor]:
    op = site.operator.op
    return site.tensorflow(_ON_REALS.get(op) or _ON_LEVELS[op], *inputs)


# The option picks one of two kernels for int16, which both round the sum.
@converts(*_FUSING, ignoring=["pot_scale_int16"])
def fusing(a: Tensor, b: Tensor, *, site: Site, fused_activation_function: str = "NONE") -> Tensor:
    (y,) = site.tensorflow(_FUSING[site.operator.op], a, b)
    return activated(y, fused_activation_function)


@converts("RELU_N1_TO_1", "RELU_0_TO_1")
def bounded(x: Tensor, *, site: Site) -> Tensor:
    return maths.clip(x, 0 if site.operator.op == "RELU_0_TO_1" else -1, 1)


@converts("PRELU")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return nn.leaky_relu(x, slope)


@converts("LEAKY_RELU")
def leaky_relu(x: Tensor, *, alpha: float = 0.0) -> Tensor:
    return nn.leaky_relu(x, alpha)


@converts("HARD_SWISH")
def hard_swish(x: Tensor) -> Tensor:
    return x * nn.relu6(x + 3) * (1 / 6)


@converts("GELU")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return nn.gelu(x, approximate=approximate)


@converts("QUANTIZE")
def quantise(x: Tensor) -> Tensor:
    require(x.dtype.kind == "f", f"an input of {x.type} without a scale")
    return x


@converts("DEQUANTIZE", levels=True)
def dequantise(x: Tensor, *, site: Site) -> Tensor:
    """It also widens float16 weights."""
    return x.astype(site.dtype()) if x.dtype.kind == "f" else site.real(x)


@converts("FAKE_QUANT")
def fake_quant(
    x: Tensor,
    *,
    site: Site,
    min: float = 0.0,
    max: float = 0.0,
    num_bits: int = 0,
    narrow_range: bool = False,
) -> Sequence[Tensor]:
    return site.tensorflow(
        "FakeQuantWithMinMaxArgs", x, min=min, max=max, num_bits=num_bits, narrow_range=narrow_range
    )


@converts("CAST", ignoring=["in_data_type", "out_data_type"], levels=True)
def cast(x: Tensor, *, site: Site) -> Sequence[Tensor]:
    require(not site.operator.outputs[0].bits, "a cast to fewer than 8 bits")
    return site.tensorflow("Cast", x, DstT=site.dtype())


@converts("BITCAST", levels=True)
def bitcast(x: Tensor, *, site: Site) -> Sequence[Tensor]:
    return site.tensorflow("Bitcast", x, type=site.dtype())


@converts("BUCKETIZE")
def bucketize(x: Tensor, *, site: Site, boundaries: tuple[float, ...] = ()) -> Sequence[Tensor]:
    return site.tensorflow("Bucketize", x, boundaries=boundaries)


@converts("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(shape: Tensor, *, site: Site, seed: int = 0, seed2: int = 0) -> Sequence[Tensor]:
    op = site.operator.op.title().replace("_", "")
    return site.tensorflow(op, shape, dtype=site.dtype(), seed=seed, seed2=seed2)


@converts("MULTINOMIAL")
def multinomial(
    logits: Tensor, count: Tensor, *, site: Site, seed: int = 0, seed2: int = 0
) -> Sequence[Tensor]:
    return site.tensorflow(
        "Multinomial", logits, count, output_dtype=site.dtype(), seed=seed, seed2=seed2
    )
