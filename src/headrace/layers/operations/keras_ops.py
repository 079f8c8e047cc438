"""The operations of `keras.ops`, which Keras 3 saves as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.functional import nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.einsum import einsum
from headrace.functional.array.indexing import along, take
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    pad,
    permute_dims,
    reshape,
    split,
    squeeze,
    stack,
    tile,
    unstack,
)
from headrace.functional.array.matrices import matmul
from headrace.functional.custom_gradient import stop_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, INT32, as_dtype, kind_of
from headrace.layers.activations import BY_NAME
from headrace.layers.axes import positive, rank, repeated
from headrace.layers.images import resizing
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
from headrace.ops.operands import Axes, Operand, alike, is_tensor


def _promoted(*operands: Operand) -> list[Tensor]:
    """Keras 3's operands in one dtype: that of the widest tensor of the highest kind."""
    dtypes = [x.dtype for x in operands if is_tensor(x)]
    dtype = max(dtypes, key=lambda dtype: ("buifc".find(kind_of(dtype)), dtype.itemsize))
    plain = {np.asarray(x).dtype.kind for x in operands if not is_tensor(x)}
    if "f" in plain and kind_of(dtype) in "bui":
        dtype = FLOAT32
    elif "i" in plain and dtype == BOOL:
        dtype = INT32
    return alike(*(x.astype(dtype) if is_tensor(x) and x.dtype != dtype else x for x in operands))


def _floats(x: Tensor) -> Tensor:
    return x.astype(FLOAT32) if kind_of(x.dtype) in "bui" else x


def _flat_unless(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (reshape(x, [-1]), 0) if axis is None else (x, axis)


def _take(x: Tensor, indices: Operand, axis: int | None = None) -> Tensor:
    x, axis = _flat_unless(x, axis)
    return take(x, indices, axis=axis)


def _repeat(x: Tensor, repeats: object, axis: int | None = None) -> Tensor:
    if not isinstance(repeats, int):
        raise UnsupportedError("a count of repeats for each element is not supported.")
    x, axis = _flat_unless(x, axis)
    return repeated(x, repeats, axis)


def _split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> Sequence[Tensor]:
    if isinstance(indices_or_sections, int):
        return split(x, indices_or_sections, axis=axis)
    (axis,) = positive(x, axis)
    bounds = zip([None, *indices_or_sections], [*indices_or_sections, None], strict=True)
    return tuple(x[along(axis, slice(start, stop))] for start, stop in bounds)


def _concatenate(xs: Sequence[Operand], axis: int = 0) -> Tensor:
    return concat(_promoted(*xs), axis=axis)


def _stack(x: Sequence[Operand], axis: int = 0) -> Tensor:
    return stack(_promoted(*x), axis=axis)


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    return maths.round(x * 10.0**decimals) / 10.0**decimals if decimals else maths.round(x)


def _swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    (first,), (second,) = positive(x, axis1), positive(x, axis2)
    return permute_dims(x, [{first: second, second: first}.get(i, i) for i in range(rank(x))])


def _tile(x: Tensor, repeats: int | Sequence[int]) -> Tensor:
    counts = [repeats] if isinstance(repeats, int) else list(repeats)
    x = expand_dims(x, range(max(len(counts) - rank(x), 0)))
    return tile(x, [1] * (rank(x) - len(counts)) + counts)


def _pad(
    x: Tensor, constant_values: Operand | None = None, *, pad_width: Any, mode: Any = "constant"
) -> Tensor:
    return pad(x, np.broadcast_to(pad_width, (rank(x), 2)), mode=mode, value=constant_values)


def _normalize(x: Tensor, axis: Axes = -1, order: int = 2, epsilon: float | None = None) -> Tensor:
    refuse(order=None if order == 2 else order)
    return unit_length(x, axis, (1e-7 if epsilon is None else epsilon) ** 2)


def _resize(
    images: Tensor,
    size: Sequence[int],
    interpolation: str = "bilinear",
    data_format: str | None = None,
    fill_mode: str = "constant",
    **options: Any,
) -> Tensor:
    order = data_format or "channels_last"
    y: Tensor = resizing(images, *size, interpolation=interpolation, data_format=order, **options)
    return y


def keras_operations() -> dict[str, Operation]:
    def unary(function: Operation) -> Operation:
        return lambda x: function(x)

    def binary(function: Operation) -> Operation:
        return lambda x1, x2: function(*_promoted(x1, x2))

    def reduction(function: Operation) -> Operation:
        def reduced(
            x: Tensor, axis: Axes | None = None, keepdims: bool = False, **options: object
        ) -> Any:
            refuse(**options)
            if function in (reductions.mean, reductions.std, reductions.var):
                x = _floats(x)
            elif function is reductions.sum and x.dtype == BOOL:
                x = x.astype(INT32)
            return function(x, axis, keepdims=keepdims)

        return reduced

    def position(function: Operation) -> Operation:
        return lambda x, axis=None, keepdims=False: function(
            x, axis, keepdims=bool(keepdims), dtype=INT32
        )

    def divide(x1: Operand, x2: Operand) -> Tensor:
        return maths.divide(*map(_floats, _promoted(x1, x2)))

    table: dict[str, Operation] = {
        name: adapted(function)
        for adapted, listed in ((unary, UNARY), (binary, BINARY), (reduction, REDUCTIONS))
        for names, function in listed.values()
        for name in names.split()
    }
    for name in ("hard_sigmoid", "hard_silu", "hard_tanh", "mish", "relu6", "selu", "silu"):
        table[name.title().replace("_", "")] = unary(BY_NAME[name])
    table |= {
        "Argmax": position(reductions.argmax),
        "Argmin": position(reductions.argmin),
        "BroadcastTo": lambda x, shape: broadcast_to(x, shape),
        "Cast": lambda x, dtype: x.astype(as_dtype(dtype)),
        "Clip": lambda x, x_min=None, x_max=None: maths.clip(x, x_min, x_max),
        "Concatenate": _concatenate,
        "ConvertToTensor": lambda x, dtype=None, sparse=None, ragged=None: x.astype(
            dtype or x.dtype
        ),
        "Divide": divide,
        "Einsum": lambda *operands, subscripts: einsum(subscripts, *_promoted(*operands)),
        "Elu": lambda x, alpha=1.0: nn.elu(x, alpha),
        "ExpandDims": lambda x, axis: expand_dims(x, axis),
        "Flip": lambda x, axis=None: flip(x, axis=axis),
        "Gelu": lambda x, approximate=True: nn.gelu(x, approximate=approximate),
        "GetItem": subscript,
        "LeakyRelu": lambda x, negative_slope=0.2: nn.leaky_relu(x, negative_slope),
        "LogSoftmax": lambda x, axis=-1: nn.log_softmax(x, axis),
        "Matmul": binary(matmul),
        "Moveaxis": lambda x, source, destination: moveaxis(x, source, destination),
        "Normalize": _normalize,
        "OnesLike": lambda x, dtype=None: creation.ones_like(x, dtype=dtype),
        "Pad": _pad,
        "Relu": unary(nn.relu),
        "Repeat": _repeat,
        "Reshape": lambda x, newshape: reshape(x, newshape),
        "Resize": _resize,
        "Round": _round,
        "Softmax": lambda x, axis=-1: nn.softmax(x, axis),
        "Softsign": unary(nn.softsign),
        "Split": _split,
        "Squeeze": lambda x, axis=None: squeeze(x, axis),
        "Stack": _stack,
        "StopGradient": lambda variable: stop_gradient(variable),
        "Swapaxes": _swapaxes,
        "Take": _take,
        "Tile": _tile,
        "Transpose": transposed,
        "TrueDivide": divide,
        "Unstack": lambda x, num=None, axis=0: unstack(x, axis=axis),
        "Where": lambda condition, x1, x2: maths.where(
            condition.astype(BOOL),
            *(_promoted(x1, x2) if is_tensor(x1) or is_tensor(x2) else (x1, x2)),
        ),
        "ZerosLike": lambda x, dtype=None: creation.zeros_like(x, dtype=dtype),
    }
    return {f"keras.ops.{name}": function for name, function in table.items()}
