"""TensorFlow's functions, which Keras 2 saves as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.functional import image, nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.einsum import einsum
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    identity,
    pad,
    reshape,
    split,
    squeeze,
    stack,
    tile,
    unstack,
)
from headrace.functional.custom_gradient import stop_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from headrace.layers.activations import BY_NAME
from headrace.layers.axes import rank
from headrace.layers.normalization import unit_length
from headrace.layers.operations.shared import (
    BINARY,
    REDUCTIONS,
    UNARY,
    Operation,
    refuse,
    subscript,
    transposed,
)
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import Operand, alike, apply, first_tensor, is_tensor


def _true_divide(x: Operand, y: Operand) -> Tensor:
    """TensorFlow divides integers as floats that hold them exactly."""
    a, b = alike(x, y)
    if a.dtype.kind in "iu":
        a, b = (n.astype(FLOAT32 if a.dtype.itemsize < 4 else FLOAT64) for n in (a, b))
    return a / b


def _transpose(a: Tensor, perm: Sequence[int] | None = None, conjugate: bool = False) -> Tensor:
    refuse(conjugate=(conjugate and a.dtype.kind == "c") or None)
    return transposed(a, perm)


def _matmul(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    a, b = alike(a, b)
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def _gather(
    params: Operand, indices: Operand, axis: int | None = None, batch_dims: int = 0
) -> Tensor:
    graph = first_tensor(params, indices).graph
    operands = [x if is_tensor(x) else graph.constant(x) for x in (params, indices)]
    return apply(Gather(batch_dims if axis is None else axis, batch_dims), *operands)


def _bias_add(value: Tensor, bias: Operand, data_format: str | None = None) -> Tensor:
    value, bias = alike(value, bias)
    is_first = (data_format or "").startswith("NC")
    return value + (expand_dims(bias, range(1, rank(value) - 1)) if is_first else bias)


def _resize(
    images: Tensor,
    size: Any,
    method: Any = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Tensor:
    refuse(preserve_aspect_ratio=preserve_aspect_ratio or None)
    x = images if method == "nearest" else images.astype(FLOAT32)
    return image.resize(x, size, method=method, antialias=antialias)


def tf_operations() -> dict[str, Operation]:
    def unary(function: Operation) -> Operation:
        return lambda x: function(x)

    def binary(function: Operation) -> Operation:
        return lambda x, y: function(*alike(x, y))

    def reduction(function: Operation) -> Operation:
        return lambda input_tensor, axis=None, keepdims=False: function(
            input_tensor, axis, keepdims=keepdims
        )

    def position(function: Operation) -> Operation:
        return lambda input, axis=None, output_type=INT64: function(
            input, axis or 0, dtype=output_type
        )

    table: dict[str, Operation] = {
        **{f"math.{name}": unary(f) for name, (_, f) in UNARY.items()},
        **{f"math.{name}": binary(f) for name, (_, f) in BINARY.items()},
        **{f"math.reduce_{name}": reduction(f) for name, (_, f) in REDUCTIONS.items()},
        **{f"nn.{name}": BY_NAME[name] for name in ("relu", "relu6", "elu", "selu", "softsign")},
        "__operators__.add": binary(maths.add),
        "__operators__.eq": lambda self, other: maths.equal(self, other),
        "__operators__.getitem": lambda tensor, slice_spec: subscript(tensor, slice_spec),
        "__operators__.ne": lambda self, other: maths.not_equal(self, other),
        "broadcast_to": lambda input, shape: broadcast_to(input, shape),
        "cast": lambda x, dtype: x.astype(dtype),
        "clip_by_value": lambda t, clip_value_min, clip_value_max: maths.clip(
            t, clip_value_min, clip_value_max
        ),
        "concat": lambda values, axis: concat(values, axis=axis),
        "convert_to_tensor": lambda value, dtype=None: value.astype(dtype or value.dtype),
        "einsum": einsum,
        "expand_dims": lambda input, axis: expand_dims(input, axis),
        "gather": _gather,
        "identity": lambda input: identity(input),
        "image.resize": _resize,
        "linalg.matmul": _matmul,
        "math.argmax": position(reductions.argmax),
        "math.argmin": position(reductions.argmin),
        "math.divide": _true_divide,
        "math.l2_normalize": lambda x, axis=None, epsilon=1e-12: unit_length(x, axis, epsilon),
        "math.truediv": _true_divide,
        "nn.bias_add": _bias_add,
        "nn.gelu": lambda features, approximate=False: nn.gelu(features, approximate=approximate),
        "nn.leaky_relu": lambda features, alpha=0.2: nn.leaky_relu(features, alpha),
        "nn.log_softmax": lambda logits, axis=-1: nn.log_softmax(logits, _last(axis)),
        "nn.silu": lambda features, beta=1.0: features * nn.sigmoid(features * beta),
        "nn.softmax": lambda logits, axis=-1: nn.softmax(logits, _last(axis)),
        "ones_like": lambda input, dtype=None: creation.ones_like(input, dtype=dtype),
        "pad": lambda tensor, paddings, mode="constant", constant_values=0: pad(
            tensor, paddings, mode=mode.lower(), value=constant_values
        ),
        "reshape": lambda tensor, shape: reshape(tensor, shape),
        "reverse": lambda tensor, axis: flip(tensor, axis=axis),
        "shape": lambda input, out_type=None: creation.shape(input, dtype=out_type or INT32),
        "split": lambda value, num_or_size_splits, axis=0: split(
            value, num_or_size_splits, axis=axis
        ),
        "squeeze": lambda input, axis=None: squeeze(input, axis),
        "stack": lambda values, axis=0: stack(values, axis=axis),
        "stop_gradient": lambda input: stop_gradient(input),
        "tile": lambda input, multiples: tile(input, multiples),
        "transpose": _transpose,
        "unstack": lambda value, num=None, axis=0: unstack(value, axis=axis),
        "where": lambda condition, x, y: maths.where(condition, x, y),
        "zeros_like": lambda input, dtype=None: creation.zeros_like(input, dtype=dtype),
    }
    # These functions dispatch to their first versions, and so are saved under those names.
    for name in ("gather", "pad", "shape", "squeeze", "transpose"):
        table[f"compat.v1.{name}"] = table[name]
    return {**table, "compat.v1.floor_div": table["math.floordiv"]}


def _last(axis: int | None) -> int:
    return -1 if axis is None else axis
