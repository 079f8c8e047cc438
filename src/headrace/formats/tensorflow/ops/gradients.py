"""The backward ops of networks and images, which graphs for training or saliency hold.

Most are the gradient of their forward op's converter, and take the same attributes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from headrace.autodiff.pullback import pullback
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops import nn
from headrace.formats.tensorflow.ops.array.shapes import from_format, in_format
from headrace.formats.tensorflow.ops.media import images
from headrace.formats.tensorflow.registry import REGISTERED, converts
from headrace.functional import nn as activations
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import concat, ensure_shape, reshape
from headrace.functional.nn.activations import SELU_ALPHA, SELU_SCALE
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, DType
from headrace.ops.image.resize import Method
from headrace.ops.indexing.gather import Gather, ScatterAdd
from headrace.ops.operands import apply, rank_of

Forward = Callable[..., Tensor]


def _reverses(forward: str, *ops: str) -> Callable[[Forward], Forward]:
    """Registers `rule(forward, *inputs)`, where `forward` has the node's attributes already."""
    converter = REGISTERED[forward]

    def register(rule: Forward) -> Forward:
        def convert(*inputs: Tensor, site: Site, **attributes: Any) -> Tensor:
            own = {"site": site} if "site" in converter.keywords else {}
            forward = functools.partial(checked_call, converter.function, **own, **attributes)
            return checked_call(rule, forward, *inputs)

        backward = replace(converter, function=convert)
        backward.keywords = converter.keywords | {"site"}
        REGISTERED.update(dict.fromkeys(ops, backward))
        return rule

    return register


def _by(x: Tensor, build: Forward, dy: Tensor) -> Tensor:
    return pullback(build, [x], dy)[0]


def _zeros(sizes: Tensor, like: Tensor) -> Tensor:
    """Stands for an input on whose values the gradient does not depend."""
    return creation.full(sizes, 0, dtype=like.dtype)


@_reverses("Conv2D", "Conv2DBackpropFilter", "Conv3DBackpropFilterV2")
@_reverses("Conv2D", "DepthwiseConv2dNativeBackpropFilter")
def conv_backward_filter_from_sizes(conv: Forward, x: Tensor, sizes: Tensor, dy: Tensor) -> Tensor:
    return conv_backward_filter(conv, x, _zeros(sizes, dy), dy)


@_reverses("Conv2D", "Conv2DBackpropFilterV2", "Conv3DBackpropFilter")
@_reverses("Dilation2D", "Dilation2DBackpropFilter")
def conv_backward_filter(conv: Forward, x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
    return _by(filter, lambda w: conv(x, w), dy)


@_reverses("Conv2D", "DepthwiseConv2dNativeBackpropInput")
def conv_backward_data_from_sizes(
    conv: Forward, sizes: Tensor, filter: Tensor, dy: Tensor
) -> Tensor:
    return conv_backward_data(conv, _zeros(sizes, dy), filter, dy)


@_reverses("Conv2D", "Conv2DBackpropInputV2", "Conv3DBackpropInput")
@_reverses("Dilation2D", "Dilation2DBackpropInput")
def conv_backward_data(conv: Forward, x: Tensor, filter: Tensor, dy: Tensor) -> Tensor:
    return _by(x, lambda x: conv(x, filter), dy)


@_reverses("AvgPool", "AvgPoolGrad", "AvgPool3DGrad")
def avg_pool_grad(pool: Forward, sizes: Tensor, dy: Tensor) -> Tensor:
    return _by(_zeros(sizes, dy), pool, dy)


@_reverses("MaxPool", "MaxPoolGrad", "MaxPool3DGrad")
@_reverses("MaxPoolV2", "MaxPoolGradV2")
def max_pool_grad(pool: Forward, x: Tensor, y: Tensor, dy: Tensor, *window: Tensor) -> Tensor:
    return _by(x, lambda x: pool(x, *window), dy)


@_reverses("MaxPool", "MaxPoolGradGrad", "MaxPool3DGradGrad")
@_reverses("MaxPoolV2", "MaxPoolGradGradV2")
def max_pool_grad_grad(pool: Forward, x: Tensor, y: Tensor, ddx: Tensor, *window: Tensor) -> Tensor:
    return _by(creation.zeros_like(y), lambda dy: max_pool_grad(pool, x, y, dy, *window), ddx)


def _flat_places(x: Tensor, places: Tensor, across_batch: bool) -> Tensor:
    return places if across_batch else places.astype(INT64) + nn.example_starts(x)


@converts("MaxPoolGradWithArgmax", ignoring=["ksize", "strides", "padding"])
def argmax_pool_grad(
    x: Tensor, dy: Tensor, places: Tensor, *, include_batch_in_index: bool = False
) -> Tensor:
    places = _flat_places(x, places, include_batch_in_index)
    flat = apply(ScatterAdd(0, 0, False), reshape(creation.zeros_like(x), [-1]), places, dy)
    return reshape(flat, creation.shape(x))


@converts("MaxPoolGradGradWithArgmax", ignoring=["ksize", "strides", "padding"])
def argmax_pool_grad_grad(
    x: Tensor, ddx: Tensor, places: Tensor, *, include_batch_in_index: bool = False
) -> Tensor:
    return apply(Gather(0), reshape(ddx, [-1]), _flat_places(x, places, include_batch_in_index))


@_reverses("LRN", "LRNGrad")
def lrn_grad(normalise: Forward, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _by(x, normalise, dy)


@converts("BiasAddGrad")
def bias_add_grad(dy: Tensor, *, data_format: str = "NHWC") -> Tensor:
    if data_format == "NCHW":
        return reductions.sum(dy, [0, *range(2, rank_of(dy, "a bias in NCHW"))])
    return reductions.sum(reshape(dy, (-1, creation.shape(dy)[-1])), 0)


_NORM_GRADIENTS = ("x_backprop", "scale_backprop", "offset_backprop")


@converts(
    *("FusedBatchNormGrad", "FusedBatchNormGradV2"),
    outputs=(*_NORM_GRADIENTS, "reserve_space_3", "reserve_space_4"),
)
@converts("FusedBatchNormGradV3", outputs=(*_NORM_GRADIENTS, "reserve_space_4", "reserve_space_5"))
def fused_batch_norm_grad(
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    *scratch: Tensor,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Sequence[Tensor]:
    axes, dtype = range(len(data_format) - 1), x.dtype
    dy, x = (from_format(part.astype(scale.dtype), data_format) for part in (dy, x))
    inverse = maths.rsqrt(variance + epsilon)
    unit, kept = (x - mean) * inverse, dy
    if is_training:  # x also moves the statistics
        kept = dy - reductions.mean(dy, axes) - unit * reductions.mean(dy * unit, axes)
    dx = in_format((kept * (scale * inverse)).astype(dtype), data_format)
    return dx, reductions.sum(dy * unit, axes), reductions.sum(dy, axes), scale[:0], scale[:0]


@_reverses("ResizeBilinear", "ResizeBicubicGrad", "ResizeBilinearGrad")
def resize_grad(resize: Forward, dy: Tensor, x: Tensor) -> Tensor:
    return _by(x, lambda x: resize(x, creation.shape(dy)[1:3]), dy)


@_reverses("ResizeNearestNeighbor", "ResizeNearestNeighborGrad")
def nearest_grad(resize: Forward, dy: Tensor, size: Tensor) -> Tensor:
    sizes = creation.shape(ensure_shape(dy, [None] * 4))
    x = _zeros(concat([sizes[:1], ensure_shape(size, [2]), sizes[3:]]), dy)
    return resize_grad(resize, dy, x)


@_reverses("ScaleAndTranslate", "ScaleAndTranslateGrad")
def scale_and_translate_grad(resize: Forward, dy: Tensor, x: Tensor, *motion: Tensor) -> Tensor:
    return resize_grad(lambda x, size: resize(x, size, *motion), dy, x)


@converts("CropAndResizeGradImage")
def crop_backward_image(
    dy: Tensor,
    boxes: Tensor,
    owners: Tensor,
    sizes: Tensor,
    *,
    T: DType,
    method: Method = "bilinear",
) -> Tensor:
    size = creation.shape(dy)[1:3]
    x = creation.full(sizes, 0, dtype=FLOAT32)
    dx = _by(x, lambda x: images.crop_and_resize(x, boxes, owners, size, method=method), dy)
    return dx.astype(T)


@_reverses("CropAndResize", "CropAndResizeGradBoxes")
def crop_backward_boxes(
    crop: Forward, dy: Tensor, x: Tensor, boxes: Tensor, owners: Tensor
) -> Tensor:
    return _by(boxes, lambda boxes: crop(x, boxes, owners, creation.shape(dy)[1:3]), dy)


@converts("ReluGrad", "Relu6Grad", "SoftplusGrad", "SoftsignGrad")
def activation_grad(dy: Tensor, x: Tensor, *, site: Site) -> Tensor:
    return _by(x, getattr(activations, site.node.op.removesuffix("Grad").lower()), dy)


@converts("LeakyReluGrad")
def leaky_relu_grad(dy: Tensor, x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return maths.where(x > 0, dy, dy * alpha)


@converts("EluGrad")
def elu_grad(dy: Tensor, y: Tensor) -> Tensor:
    return dy * maths.where(y < 0, y + 1, 1)


@converts("SeluGrad")
def selu_grad(dy: Tensor, y: Tensor) -> Tensor:
    scale = SELU_SCALE
    return dy * maths.where(y < 0, y + scale * SELU_ALPHA, scale)


@converts("SigmoidGrad")
def sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    return dy * y * (1 - y)


@converts("TanhGrad")
def tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    return dy * (1 - y * y)
