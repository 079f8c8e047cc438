"""The functions of `keras.backend`, and those of Keras 3's `keras.ops` and `keras.random`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from headrace.errors import UnsupportedError
from headrace.formats.keras.lambdas.tf_functions import contracted, filled, tensor
from headrace.functional import nn
from headrace.functional.array import maths
from headrace.functional.array.manipulation import expand_dims, pad, reshape
from headrace.functional.array.reordering import take_along_axis
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, name_of
from headrace.layers.axes import over, rank, repeated, sizes
from headrace.layers.operations import OPERATIONS, Operation
from headrace.layers.registry import LAYERS
from headrace.layers.site import Site
from headrace.ops.operands import alike

EPSILON = 1e-7

_AS_IN_TENSORFLOW = """abs cast cos equal exp greater greater_equal less less_equal log maximum
minimum not_equal round shape sigmoid sign sin softplus softsign square tanh"""
_REDUCTIONS = "all any logsumexp max mean min prod std sum"


def _dot(x: Tensor, y: Any) -> Tensor:
    x, y = alike(x, y)
    return x @ y if rank(y) <= 2 else contracted(x, y, -1, -2)


def _batch_dot(site: Site, x: Tensor, y: Tensor, axes: Any) -> Tensor:
    if axes is None:
        axes = rank(x) - 1, max(rank(y) - 2, 1)
    if max(rank(x), rank(y)) > 3 and not site.dialect.since(2, 3):
        raise UnsupportedError("versions of Keras 2.2 differ in batch_dot beyond three axes")
    of_x, of_y = (axes, axes) if isinstance(axes, int) else axes
    product = contracted(x, y, of_x, of_y, batch=1)
    return expand_dims(product, 1) if rank(product) == 1 else product


def _switch(condition: Tensor, then_expression: Any, else_expression: Any) -> Tensor:
    a, b = alike(then_expression, else_expression, graph=condition.graph)
    return maths.where(over(condition.astype(BOOL), a), a, b)


def backend_functions(site: Site, tf: Mapping[str, Operation]) -> dict[str, Operation]:
    def reduction(name: str) -> Operation:
        def reduced(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
            counts = x.dtype == BOOL and name in ("mean", "std", "variance")
            return tf[f"reduce_{name}"](x.astype(FLOAT32) if counts else x, axis, keepdims)

        return reduced

    def normal(name: str) -> Operation:
        return lambda shape, mean=0.0, stddev=1.0, dtype=None, seed=None: tf[name](
            shape, mean, stddev, dtype or FLOAT32, seed
        )

    def relu(
        x: Tensor, alpha: float = 0.0, max_value: Any = None, threshold: float = 0.0, **new: float
    ) -> Any:
        options = {"negative_slope": alpha, "max_value": max_value, "threshold": threshold} | new
        return LAYERS["ReLU"].function(site, x, **options)

    def resize_images(
        x: Tensor,
        height_factor: int,
        width_factor: int,
        data_format: str,
        interpolation: str = "nearest",
    ) -> Any:
        options = {"data_format": data_format, "interpolation": interpolation}
        return LAYERS["UpSampling2D"].function(site, x, (height_factor, width_factor), **options)

    def in_train_phase(x: Any, alt: Any, training: Any = None) -> Any:
        if training is not None:
            return x if training else alt
        return site.by_mode(lambda: tensor(site, x), lambda: tensor(site, alt))

    def clip(x: Tensor, min_value: Any, max_value: Any) -> Tensor:
        if isinstance(min_value, int | float) and isinstance(max_value, int | float):
            max_value = max(min_value, max_value)
        return maths.clip(x, min_value, max_value)

    least = EPSILON if site.dialect.theano else 1e-12
    return {
        **{name: tf[name] for name in _AS_IN_TENSORFLOW.split()},
        **{name: reduction(name) for name in _REDUCTIONS.split()},
        "arange": lambda start, stop=None, step=1, dtype="int32": tf["range"](
            start, stop, step, dtype
        ),
        "argmax": lambda x, axis=-1: tf["argmax"](x, axis),
        "argmin": lambda x, axis=-1: tf["argmin"](x, axis),
        "batch_dot": lambda x, y, axes=None: _batch_dot(site, x, y, axes),
        "batch_flatten": lambda x: LAYERS["Flatten"].function(site, x),
        "cast_to_floatx": lambda x: x.astype(FLOAT32),
        "clip": clip,
        "concatenate": lambda tensors, axis=-1: tf["concat"](tensors, axis),
        "constant": lambda value, dtype=None, shape=None: tf["constant"](
            value, dtype or FLOAT32, shape
        ),
        "cumsum": lambda x, axis=0: tf["cumsum"](x, axis),
        "dot": _dot,
        "dropout": lambda x, level, *, seed=None: tf["dropout"](x, rate=level, seed=seed),
        "dtype": lambda x: name_of(x.dtype),
        "elu": lambda x, alpha=1.0: nn.elu(x, alpha),
        "epsilon": lambda: EPSILON,
        "expand_dims": lambda x, axis=-1: expand_dims(x, axis),
        "eye": lambda size, dtype=None: tf["eye"](size, dtype=dtype or FLOAT32),
        "flatten": lambda x: reshape(x, [-1]),
        "floatx": lambda: "float32",
        "gather": lambda reference, indices: tf["gather"](reference, indices),
        "hard_sigmoid": lambda x: maths.clip(x * 0.2 + 0.5, 0, 1),
        "in_train_phase": in_train_phase,
        "int_shape": lambda x: tuple(sizes(x)),
        "l2_normalize": lambda x, axis=None: tf["l2_normalize"](x, axis, least),
        "ndim": rank,
        "one_hot": lambda indices, num_classes: nn.one_hot(indices, num_classes),
        "ones": lambda shape, dtype=None: filled(site, shape, 1, dtype or FLOAT32),
        "ones_like": lambda x, dtype=None: tf["ones_like"](x, dtype),
        "permute_dimensions": lambda x, pattern: tf["transpose"](x, pattern),
        "pow": lambda x, a: tf["pow"](x, a),
        "random_normal": normal("random_normal"),
        "random_uniform": lambda shape, minval=0.0, maxval=1.0, dtype=None, seed=None: tf[
            "random_uniform"
        ](shape, minval, maxval, dtype or FLOAT32, seed),
        "relu": relu,
        "repeat": lambda x, n: repeated(expand_dims(x, 1), n, 1),
        "repeat_elements": lambda x, rep, axis: repeated(x, rep, axis),
        "reshape": lambda x, shape: reshape(x, shape),
        "resize_images": resize_images,
        "reverse": lambda x, axes: tf["reverse"](x, axes),
        "softmax": lambda x, axis=-1: nn.softmax(x, axis),
        "spatial_2d_padding": lambda x, padding=((1, 1), (1, 1)), data_format=None: LAYERS[
            "ZeroPadding2D"
        ].function(site, x, padding, data_format=data_format or "channels_last"),
        "sqrt": lambda x: maths.sqrt(maths.maximum(x, 0)),
        "squeeze": lambda x, axis: tf["squeeze"](x, axis),
        "stack": lambda x, axis=0: tf["stack"](x, axis),
        "stop_gradient": lambda variables: tf["stop_gradient"](variables),
        "switch": _switch,
        "temporal_padding": lambda x, padding=(1, 1): pad(x, [(0, 0), padding, (0, 0)]),
        "tile": lambda x, n: tf["tile"](x, [n] if isinstance(n, int) else n),
        "transpose": lambda x: x.T,
        "truncated_normal": normal("truncated_normal"),
        "var": reduction("variance"),
        "zeros": lambda shape, dtype=None: filled(site, shape, 0, dtype or FLOAT32),
        "zeros_like": lambda x, dtype=None: tf["zeros_like"](x, dtype),
    }


def keras3_functions(
    site: Site, tf: Mapping[str, Operation], backend: Mapping[str, Operation]
) -> dict[str, Operation]:
    """By their names under `keras`. Most are those that Keras 3 saves as layers."""
    saved = {
        re.sub("(?<=[a-z])(?=[A-Z])", "_", name.removeprefix("keras.ops.")).lower(): function
        for name, function in OPERATIONS.items()
        if name.startswith("keras.ops.")
    }
    ops: dict[str, Operation] = saved | {
        **{name: backend[name] for name in ("dot", "logsumexp", "ndim", "ones", "zeros")},
        "arange": lambda start, stop=None, step=1, dtype=None: tf["range"](
            start, stop, step, dtype
        ),
        "convert_to_tensor": lambda x, dtype=None: tensor(site, x, dtype),
        "cumsum": lambda x, axis=None: tf["cumsum"](
            reshape(x, [-1]) if axis is None else x, axis or 0
        ),
        "einsum": lambda subscripts, *operands: saved["einsum"](*operands, subscripts=subscripts),
        "one_hot": lambda x, num_classes, axis=-1: nn.one_hot(x, num_classes, axis=axis),
        "pad": lambda x, pad_width, mode="constant", constant_values=None: saved["pad"](
            x, constant_values, pad_width=pad_width, mode=mode
        ),
        "roll": lambda x, shift, axis=None: tf["roll"](x, shift, axis),
        "shape": lambda x: tuple(sizes(x)),
        "swish": saved["silu"],
        "take_along_axis": lambda x, indices, axis: take_along_axis(x, indices, axis=axis),
        "tensordot": lambda x1, x2, axes=2: tf["tensordot"](x1, x2, axes),
    }
    return {
        **{f"ops.{name}": function for name, function in ops.items()},
        "config.epsilon": backend["epsilon"],
        "config.floatx": backend["floatx"],
        "random.normal": backend["random_normal"],
        "random.truncated_normal": backend["truncated_normal"],
        "random.uniform": backend["random_uniform"],
    }
