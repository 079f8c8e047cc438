"""The plain operations that Keras saves as layers, each as a function over tensors.

Keras 2 names a function of TensorFlow's. Keras 3 names a class of its own, which is filed here
under "keras.ops.". Parameters are named as each of them has it, for they may come as keywords.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.errors import UnsupportedError
from headrace.functional import image, nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.einsum import einsum
from headrace.functional.array.indexing import along, take
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    identity,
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
from headrace.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, as_dtype, kind_of
from headrace.layers.activations import BY_NAME
from headrace.layers.axes import positive, rank, repeated
from headrace.layers.images import resizing
from headrace.layers.normalization import unit_length
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import Axes, Operand, alike, apply, first_tensor, is_tensor

Operation: TypeAlias = Callable[..., Any]

# The next three tables go by TensorFlow's name, and hold Keras 3's and the function.
_UNARY: dict[str, tuple[str, Operation]] = {
    "abs": ("Absolute Abs", maths.abs),
    "acos": ("Arccos", maths.acos),
    "acosh": ("Arccosh", maths.acosh),
    "asin": ("Arcsin", maths.asin),
    "asinh": ("Arcsinh", maths.asinh),
    "atan": ("Arctan", maths.atan),
    "atanh": ("Arctanh", maths.atanh),
    "ceil": ("Ceil", maths.ceil),
    "cos": ("Cos", maths.cos),
    "cosh": ("Cosh", maths.cosh),
    "erf": ("Erf", maths.erf),
    "exp": ("Exp", maths.exp),
    "expm1": ("Expm1", maths.expm1),
    "floor": ("Floor", maths.floor),
    "is_finite": ("Isfinite", maths.isfinite),
    "is_inf": ("Isinf", maths.isinf),
    "is_nan": ("Isnan", maths.isnan),
    "log": ("Log", maths.log),
    "log1p": ("Log1p", maths.log1p),
    "log_sigmoid": ("LogSigmoid", BY_NAME["log_sigmoid"]),
    "logical_not": ("LogicalNot", lambda x: ~x.astype(BOOL)),
    "negative": ("Negative", maths.negative),
    "reciprocal": ("Reciprocal", maths.reciprocal),
    "round": ("", maths.round),
    "rsqrt": ("Rsqrt", maths.rsqrt),
    "sigmoid": ("Sigmoid", maths.sigmoid),
    "sign": ("Sign", maths.sign),
    "sin": ("Sin", maths.sin),
    "sinh": ("Sinh", maths.sinh),
    "softplus": ("Softplus", nn.softplus),
    "sqrt": ("Sqrt", maths.sqrt),
    "square": ("Square", maths.square),
    "tan": ("Tan", maths.tan),
    "tanh": ("Tanh", maths.tanh),
}

_BINARY: dict[str, tuple[str, Operation]] = {
    "add": ("Add", maths.add),
    "equal": ("Equal", maths.equal),
    "floordiv": ("FloorDivide", maths.floor_divide),
    "floormod": ("Mod", maths.remainder),
    "greater": ("Greater", maths.greater),
    "greater_equal": ("GreaterEqual", maths.greater_equal),
    "less": ("Less", maths.less),
    "less_equal": ("LessEqual", maths.less_equal),
    "logical_and": ("LogicalAnd", lambda a, b: a.astype(BOOL) & b.astype(BOOL)),
    "logical_or": ("LogicalOr", lambda a, b: a.astype(BOOL) | b.astype(BOOL)),
    "logical_xor": ("LogicalXor", lambda a, b: a.astype(BOOL) ^ b.astype(BOOL)),
    "maximum": ("Maximum", maths.maximum),
    "minimum": ("Minimum", maths.minimum),
    "multiply": ("Multiply", maths.multiply),
    "not_equal": ("NotEqual", maths.not_equal),
    "pow": ("Power", maths.pow),
    "squared_difference": ("", lambda a, b: maths.square(a - b)),
    "subtract": ("Subtract", maths.subtract),
}

_REDUCTIONS: dict[str, tuple[str, Operation]] = {
    "all": ("All", lambda x, *axis, **options: reductions.all(x.astype(BOOL), *axis, **options)),
    "any": ("Any", lambda x, *axis, **options: reductions.any(x.astype(BOOL), *axis, **options)),
    "max": ("Max Amax", reductions.max),
    "mean": ("Mean", reductions.mean),
    "min": ("Min Amin", reductions.min),
    "prod": ("Prod", reductions.prod),
    "std": ("Std", reductions.std),
    "sum": ("Sum", reductions.sum),
    "variance": ("Var", reductions.var),
}


def _refuse(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise UnsupportedError(f"{name}={value} is not supported.")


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


def _true_divide(x: Operand, y: Operand) -> Tensor:
    """TensorFlow divides integers as floats that hold them exactly."""
    a, b = alike(x, y)
    if a.dtype.kind in "iu":
        a, b = (n.astype(FLOAT32 if a.dtype.itemsize < 4 else FLOAT64) for n in (a, b))
    return a / b


def _subscript(x: Tensor, key: object) -> Tensor:
    def item(given: object) -> object:
        if isinstance(given, Mapping):
            return slice(given.get("start"), given.get("stop"), given.get("step"))
        if isinstance(given, list | tuple | np.ndarray) or (is_tensor(given) and given.ndim):
            raise UnsupportedError("indexing by an array is not supported.")
        return given

    return x[tuple(map(item, key if isinstance(key, list | tuple) else [key]))]


def _transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return x.T if axes is None else permute_dims(x, axes)


def _tf_transpose(a: Tensor, perm: Sequence[int] | None = None, conjugate: bool = False) -> Tensor:
    _refuse(conjugate=(conjugate and a.dtype.kind == "c") or None)
    return _transpose(a, perm)


def _tf_matmul(
    a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    a, b = alike(a, b)
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def _tf_gather(
    params: Operand, indices: Operand, axis: int | None = None, batch_dims: int = 0
) -> Tensor:
    graph = first_tensor(params, indices).graph
    operands = [x if is_tensor(x) else graph.constant(x) for x in (params, indices)]
    return apply(Gather(batch_dims if axis is None else axis, batch_dims), *operands)


def _tf_bias_add(value: Tensor, bias: Operand, data_format: str | None = None) -> Tensor:
    value, bias = alike(value, bias)
    is_first = (data_format or "").startswith("NC")
    return value + (expand_dims(bias, range(1, rank(value) - 1)) if is_first else bias)


def _tf_resize(
    images: Tensor,
    size: Any,
    method: Any = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Tensor:
    _refuse(preserve_aspect_ratio=preserve_aspect_ratio or None)
    x = images if method == "nearest" else images.astype(FLOAT32)
    return image.resize(x, size, method=method, antialias=antialias)


def _tf_operations() -> dict[str, Operation]:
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
        **{f"math.{name}": unary(f) for name, (_, f) in _UNARY.items()},
        **{f"math.{name}": binary(f) for name, (_, f) in _BINARY.items()},
        **{f"math.reduce_{name}": reduction(f) for name, (_, f) in _REDUCTIONS.items()},
        **{f"nn.{name}": BY_NAME[name] for name in ("relu", "relu6", "elu", "selu", "softsign")},
        "__operators__.add": binary(maths.add),
        "__operators__.eq": lambda self, other: maths.equal(self, other),
        "__operators__.getitem": lambda tensor, slice_spec: _subscript(tensor, slice_spec),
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
        "gather": _tf_gather,
        "identity": lambda input: identity(input),
        "image.resize": _tf_resize,
        "linalg.matmul": _tf_matmul,
        "math.argmax": position(reductions.argmax),
        "math.argmin": position(reductions.argmin),
        "math.divide": _true_divide,
        "math.l2_normalize": lambda x, axis=None, epsilon=1e-12: unit_length(x, axis, epsilon),
        "math.truediv": _true_divide,
        "nn.bias_add": _tf_bias_add,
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
        "transpose": _tf_transpose,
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
    _refuse(order=None if order == 2 else order)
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
            _refuse(**options)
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
        for adapted, listed in ((unary, _UNARY), (binary, _BINARY), (reduction, _REDUCTIONS))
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
        "Concatenate": lambda xs, axis=0: concat(_promoted(*xs), axis=axis),
        "ConvertToTensor": lambda x, dtype=None, sparse=None, ragged=None: x.astype(
            dtype or x.dtype
        ),
        "Divide": divide,
        "Einsum": lambda *operands, subscripts: einsum(subscripts, *_promoted(*operands)),
        "Elu": lambda x, alpha=1.0: nn.elu(x, alpha),
        "ExpandDims": lambda x, axis: expand_dims(x, axis),
        "Flip": lambda x, axis=None: flip(x, axis=axis),
        "Gelu": lambda x, approximate=True: nn.gelu(x, approximate=approximate),
        "GetItem": _subscript,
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
        "Round": lambda x, decimals=0: (
            maths.round(x * 10.0**decimals) / 10.0**decimals if decimals else maths.round(x)
        ),
        "Softmax": lambda x, axis=-1: nn.softmax(x, axis),
        "Softsign": unary(nn.softsign),
        "Split": _split,
        "Squeeze": lambda x, axis=None: squeeze(x, axis),
        "Stack": lambda x, axis=0: stack(_promoted(*x), axis=axis),
        "StopGradient": lambda variable: stop_gradient(variable),
        "Swapaxes": _swapaxes,
        "Take": _take,
        "Tile": _tile,
        "Transpose": _transpose,
        "TrueDivide": divide,
        "Unstack": lambda x, num=None, axis=0: unstack(x, axis=axis),
        "Where": lambda condition, x1, x2: maths.where(
            condition.astype(BOOL),
            *(_promoted(x1, x2) if is_tensor(x1) or is_tensor(x2) else (x1, x2)),
        ),
        "ZerosLike": lambda x, dtype=None: creation.zeros_like(x, dtype=dtype),
    }
    return {f"keras.ops.{name}": function for name, function in table.items()}


OPERATIONS: dict[str, Operation] = {**_tf_operations(), **keras_operations()}
