"""TensorFlow's functions: those that files save as layers, and those that only a Lambda calls."""

from __future__ import annotations

import operator
from functools import reduce
from string import ascii_letters
from typing import Any

import numpy as np

from headrace.errors import MAX_PARTS, UnsupportedError
from headrace.formats.keras.lambdas.constants import has_tensor
from headrace.formats.tensorflow.ops.array.shapes import depth_to_space, space_to_depth
from headrace.functional import image, nn, random
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.einsum import einsum
from headrace.functional.array.indexing import gather_nd
from headrace.functional.array.manipulation import flip, reshape, size_operand, stack
from headrace.functional.array.matrices import eye
from headrace.functional.array.reductions import cumulative_sum
from headrace.functional.array.reordering import repeat, roll
from headrace.functional.custom_gradient import stop_gradient
from headrace.functional.image import colours
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT32, as_dtype
from headrace.layers.axes import positive, rank, size
from headrace.layers.operations import OPERATIONS, Operation
from headrace.layers.site import Site
from headrace.ops.operands import alike, as_axes, as_tensor, is_tensor

_ALIASES = {"mod": "floormod", "swish": "silu", "lrn": "local_response_normalization"}
_ALIASES |= {"truncated_normal": "random_truncated_normal"}


def may_be_version_1(site: Site) -> bool:
    """Keras calls itself 2.2.4 up to TensorFlow 2.1, and the separate 2.3 runs on both."""
    return site.dialect.multi_backend or not site.dialect.since(2, 3)


def tensor(site: Site, value: Any, dtype: Any = None) -> Tensor:
    """`tf.convert_to_tensor`: a list that holds tensors is stacked."""
    if isinstance(value, list | tuple) and has_tensor(value):
        value = stack([tensor(site, x) if has_tensor(x) else x for x in value])
    if is_tensor(value):
        return value if dtype is None else value.astype(as_dtype(dtype))
    own = value.dtype if isinstance(value, np.ndarray | np.generic) else None
    return as_tensor(site.graph, value, own if dtype is None else as_dtype(dtype))


def filled(site: Site, shape: Any, value: Any, dtype: Any = None) -> Tensor:
    return creation.full(size_operand(site.graph, shape), tensor(site, value, dtype))


def contracted(a: Tensor, b: Tensor, of_a: Any, of_b: Any, batch: int = 0) -> Tensor:
    """The sum of products over pairs of axes. The result has the batch, a's others and b's."""
    left = ascii_letters[: rank(a)]
    shared = dict(zip(positive(b, of_b), positive(a, of_a), strict=True))
    shared |= {axis: axis for axis in range(batch)}
    right = "".join(left[shared[i]] if i in shared else ascii_letters[~i] for i in range(rank(b)))
    kept = [x for i, x in enumerate(left + right) if i < batch or (x in left) != (x in right)]
    return einsum(f"{left},{right}->{''.join(kept)}", a, b)


def _tensordot(a: Tensor, b: Any, axes: Any) -> Tensor:
    a, b = alike(a, b)
    if isinstance(axes, int):
        if not 0 <= axes <= rank(a):
            raise UnsupportedError(f"there are no {axes} axes to sum over")
        axes = range(-axes, 0), range(axes)
    return contracted(a, b, *axes)


def _logsumexp(input_tensor: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    def shift(keepdims: bool) -> Tensor:
        most = reductions.max(input_tensor, axis, keepdims=keepdims)
        return stop_gradient(maths.where(maths.isfinite(most), most, 0))

    total = reductions.sum(maths.exp(input_tensor - shift(True)), axis, keepdims=keepdims)
    return maths.log(total) + shift(keepdims)


def _norm(tensor: Tensor, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None) -> Tensor:
    if ord != "euclidean" and (ord not in (1, 2) or len(as_axes(axis or 0)) > 1):
        raise UnsupportedError(f"the norm {ord!r} is not read")
    total = reductions.sum(
        abs(tensor) if ord == 1 else tensor * tensor, axis, keepdims=bool(keepdims)
    )
    return total if ord == 1 else maths.sqrt(total)


def _cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    if reverse:
        return flip(_cumsum(flip(x, axis=axis), axis, exclusive), axis=axis)
    sums = cumulative_sum(x, axis=axis, include_initial=exclusive)
    return sums[(slice(None),) * positive(x, axis)[0] + (slice(-1),)] if exclusive else sums


def _slice(input_: Tensor, begin: Any, size: Any) -> Tensor:
    if is_tensor(size):
        raise UnsupportedError("sizes in one tensor are not read")
    ends = [
        None if not is_tensor(n) and n == -1 else at + n for at, n in zip(begin, size, strict=True)
    ]
    return input_[tuple(map(slice, begin, ends))]


def _divide_no_nan(x: Any, y: Any) -> Tensor:
    x, y = alike(x, y)
    is_zero = maths.equal(y, 0)
    return maths.where(is_zero, 0, x / maths.where(is_zero, 1, y))


def _local_response_norm(
    input: Tensor, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    if not 0 <= depth_radius <= MAX_PARTS:
        raise UnsupportedError(f"the radius {depth_radius} is out of range")
    return nn.local_response_norm(input, radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


def _standardized(image: Tensor) -> Tensor:
    x, axes = _floats_only(image), (-3, -2, -1)
    count = reduce(operator.mul, (size(x, axis) for axis in axes))
    least = maths.rsqrt(count.astype(FLOAT32)) if is_tensor(count) else count**-0.5
    spread = maths.maximum(reductions.std(x, axes, keepdims=True), least)
    return (x - reductions.mean(x, axes, keepdims=True)) / spread


def _old_resize(images: Tensor, size: Any, method: Any = 0, align_corners: bool = False) -> Tensor:
    """That of TensorFlow 1, which does not count pixels from their centres."""
    method = {0: "bilinear", 1: "nearest", 2: "bicubic"}.get(method, method)
    if method not in ("bilinear", "nearest"):
        raise UnsupportedError(f"TensorFlow 1's method {method!r} is not read")
    x = images if method == "nearest" else images.astype(FLOAT32)
    alignment: Any = "align_corners" if align_corners else "asymmetric"
    return image.resize(x, size, method=method, alignment=alignment)


def _versioned(site: Site) -> dict[str, Operation]:
    """Those that TensorFlow 2 gave another meaning."""

    def require_version_2(what: str) -> None:
        if may_be_version_1(site):
            raise UnsupportedError(
                f"TensorFlow 1 and 2 differ in {what}, and the file does not say which ran it"
            )

    def resize(
        images: Tensor, size: Any, method: Any = "bilinear", *, antialias: bool = False
    ) -> Any:
        if site.dialect.multi_backend and not site.dialect.since(2, 3):
            return _old_resize(images, size, method)
        require_version_2("where they take pixels to lie")
        x = images if method == "nearest" else images.astype(FLOAT32)
        return image.resize(x, size, method=method, antialias=antialias)

    def where(condition: Tensor, x: Any, y: Any) -> Tensor:
        x, y = alike(x, y, graph=site.graph)
        if rank(condition) == 1 < rank(x):
            require_version_2("the axis along which a vector chooses")
        return maths.where(condition, x, y)

    def dropout(x: Tensor, share: Any = None, *, rate: Any = None, seed: Any = None) -> Tensor:
        if rate is None:
            require_version_2("whether the share is kept or dropped")
        rate = share if rate is None else rate
        return maths.where(random.uniform(creation.shape(x), seed=seed) >= rate, x / (1 - rate), 0)

    return {"image.resize": resize, "where": where, "dropout": dropout}


def tf_functions(site: Site) -> dict[str, Operation]:
    """By their names under `tf`, where those of `tf.math`, `tf.nn` and `tf.linalg` lie too."""
    graph = site.graph

    def normal(draw: Any) -> Operation:
        return lambda shape, mean=0.0, stddev=1.0, dtype="float32", seed=None: draw(
            shape, mean, stddev, dtype=dtype, seed=seed, graph=graph
        )

    def constant(value: Any, dtype: Any = None, shape: Any = None) -> Tensor:
        x = tensor(site, value, dtype)
        if shape is None:
            return x
        return filled(site, shape, x) if x.ndim == 0 else reshape(x, shape)

    def arange(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Tensor:
        bounds = (0, start, delta) if limit is None else (start, limit, delta)
        return tensor(site, creation.arange(*alike(*bounds, graph=graph)), dtype)

    def one_hot(
        indices: Tensor,
        depth: Any,
        on_value: Any = 1.0,
        off_value: Any = 0.0,
        axis: int = -1,
        dtype: Any = None,
    ) -> Tensor:
        return tensor(
            site, nn.one_hot(indices, depth, on=on_value, off=off_value, axis=axis), dtype
        )

    def old_resize(method: str) -> Operation:
        return lambda images, size, align_corners=False: _old_resize(
            images, size, method, align_corners
        )

    shared = {
        name.removeprefix("math.").removeprefix("nn.").removeprefix("linalg."): function
        for name, function in OPERATIONS.items()
        if not name.startswith(("keras.", "compat.", "__"))
    }
    table = shared | _versioned(site)
    table |= {
        "add_n": lambda inputs: reduce(maths.add, inputs),
        "atan2": lambda y, x: maths.atan2(y, x),
        "constant": constant,
        "convert_to_tensor": lambda value, dtype=None: tensor(site, value, dtype),
        "cumsum": _cumsum,
        "depth_to_space": lambda input, block_size, data_format="NHWC": depth_to_space(
            input, block_size=block_size, data_format=data_format
        ),
        "divide_no_nan": _divide_no_nan,
        "eye": lambda num_rows, num_columns=None, *, dtype="float32": eye(
            num_rows, num_columns, dtype=dtype, graph=graph
        ),
        "fill": lambda dims, value: filled(site, dims, value),
        "gather": lambda params, indices, validate_indices=None, axis=None, batch_dims=0: shared[
            "gather"
        ](params, indices, axis, batch_dims),
        "gather_nd": lambda params, indices: gather_nd(params, indices),
        "image.flip_left_right": lambda image: flip(image, axis=-2),
        "image.flip_up_down": lambda image: flip(image, axis=-3),
        "image.grayscale_to_rgb": lambda images: repeat(images, 3, axis=-1),
        "image.hsv_to_rgb": lambda images: colours.hsv_to_rgb(images),
        "image.per_image_standardization": _standardized,
        "image.resize_bilinear": old_resize("bilinear"),
        "image.resize_images": _old_resize,
        "image.resize_nearest_neighbor": old_resize("nearest"),
        "image.rgb_to_grayscale": lambda images: colours.rgb_to_grayscale(_floats_only(images)),
        "image.rgb_to_hsv": lambda images: colours.rgb_to_hsv(images),
        "local_response_normalization": _local_response_norm,
        "matrix_transpose": lambda a: a.mT,
        "moments": lambda x, axes, *, keepdims=False: (
            reductions.mean(x, axes, keepdims=keepdims),
            reductions.var(x, axes, keepdims=keepdims),
        ),
        "norm": _norm,
        "one_hot": one_hot,
        "ones": lambda shape, dtype="float32": filled(site, shape, 1, dtype),
        "random_normal": normal(random.normal),
        "random_truncated_normal": normal(random.truncated_normal),
        "random_uniform": lambda shape, minval=0.0, maxval=1.0, dtype="float32", seed=None: (
            random.uniform(shape, minval, maxval, dtype=dtype, seed=seed, graph=graph)
        ),
        "range": arange,
        "reduce_logsumexp": _logsumexp,
        "repeat": lambda input, repeats, axis=None: repeat(input, repeats, axis=axis),
        "roll": lambda input, shift, axis: roll(input, shift, axis=axis),
        "scalar_mul": lambda scalar, x: x * scalar,
        "slice": _slice,
        "space_to_depth": lambda input, block_size, data_format="NHWC": space_to_depth(
            input, block_size=block_size, data_format=data_format
        ),
        "split": lambda value, num_or_size_splits, axis=0: list(
            shared["split"](value, num_or_size_splits, axis)
        ),
        "tensordot": _tensordot,
        "to_float": lambda x: x.astype(FLOAT32),
        "to_int32": lambda x: x.astype(INT32),
        "zeros": lambda shape, dtype="float32": filled(site, shape, 0, dtype),
    }
    return table | {alias: table[name] for alias, name in _ALIASES.items()}


def _floats_only(images: Tensor) -> Tensor:
    if images.dtype.kind != "f":
        raise UnsupportedError("it is only read for images of floats")
    return images
