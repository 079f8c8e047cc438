"""Convolution, pooling and normalisation, and the fused ops that optimisers make of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.array.shapes import (
    from_format,
    in_format,
    is_channels_first,
    mirror_pad,
)
from headrace.formats.tensorflow.ops.axes import sizes_of
from headrace.formats.tensorflow.ops.maths.no_nan import with_gradients
from headrace.formats.tensorflow.ops.maths.products import mat_mul
from headrace.formats.tensorflow.registry import converts
from headrace.functional import nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import broadcast_to, ensure_shape, expand_dims, reshape
from headrace.functional.nn.windows import PaddingLike
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, DType
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply, rank_of

Ints: TypeAlias = tuple[int, ...]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Elu": nn.elu,
    "GeluApproximate": lambda x: nn.gelu(x, approximate=True),
    "GeluExact": nn.gelu,
    "Relu": nn.relu,
    "Relu6": nn.relu6,
    "Sigmoid": nn.sigmoid,
    "Tanh": nn.tanh,
}


def _spatial(values: Sequence[int], data_format: str, neutral: int = 1) -> Ints:
    """Of one value for each axis, those of the space. No values at all are neutral ones."""
    batch, *rest = values or [neutral] * len(data_format)
    channels = rest.pop(0 if is_channels_first(data_format) else -1)
    require(batch == channels == neutral, "a window that moves over the batch or the channels")
    return tuple(rest)


def _padding(padding: str, explicit: Ints, data_format: str) -> PaddingLike:
    if padding != "EXPLICIT":
        require(padding in ("SAME", "VALID"), f"the padding '{padding}'")
        return "same" if padding == "SAME" else "valid"
    before, after = (_spatial(explicit[side::2], data_format, 0) for side in (0, 1))
    return list(zip(before, after, strict=True))


def _format(site: Site, data_format: str | None) -> str:
    return data_format or ("NDHWC" if "3D" in site.node.op else "NHWC")


def _ranked(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else ensure_shape(x, [None] * rank)


@converts("Conv2D", "Conv3D", "DepthwiseConv2d", "DepthwiseConv2dNative")
@converts("_FusedConv2D", "_FusedDepthwiseConv2dNative", "FusedDepthwiseConv2dNative")
def conv(
    x: Tensor,
    filter: Tensor,
    *extras: Tensor,
    site: Site,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str | None = None,
    filter_format: str = "HWIO",
    dilations: Ints = (),
    fused_ops: tuple[str, ...] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Tensor:
    require(filter_format == "HWIO", f"the filter format '{filter_format}'")
    layout = _format(site, data_format)
    x, filter = from_format(_ranked(x, len(layout)), layout), _ranked(filter, len(layout))
    steps, gaps = _spatial(strides, layout), _spatial(dilations, layout)
    widths = _padding(padding, explicit_paddings, layout)
    if "Depthwise" in site.node.op:
        y = nn.depthwise_conv(x, filter, strides=steps, padding=widths, dilations=gaps)
    else:
        channels, each = x.type.known_dims[-1], filter.type.known_dims[-2]
        groups = channels // each if isinstance(channels, int) and isinstance(each, int) else 1
        y = nn.conv(x, filter, strides=steps, padding=widths, dilations=gaps, groups=groups or 1)
    require(layout[1] != "C" or {"Add", "Prelu"}.isdisjoint(fused_ops), "this fusion in NCHW")
    return in_format(_fused(y, fused_ops, extras, epsilon, leakyrelu_alpha), layout)


@converts("Conv1D")
def conv_1d(
    x: Tensor,
    filter: Tensor,
    *,
    stride: int,
    padding: str,
    data_format: str = "NWC",
    dilation: int = 1,
) -> Tensor:
    """An op of TF.js only."""
    require(data_format.upper() == "NWC", f"the data format '{data_format}'")
    widths = _padding(padding, (), "NHWC")
    return nn.conv(_ranked(x, 3), filter, strides=stride, padding=widths, dilations=dilation)


@converts("FusedPadConv2D")
def pad_conv(
    x: Tensor, widths: Tensor, filter: Tensor, *, site: Site, mode: str, strides: Ints, padding: str
) -> Tensor:
    padded = mirror_pad(x, widths, mode=mode)
    return conv(padded, filter, site=site, strides=strides, padding=padding)


@converts("FusedResizeAndPadConv2D")
def resize_pad_conv(
    x: Tensor,
    size: Tensor,
    *rest: Tensor,
    site: Site,
    mode: str,
    strides: Ints,
    padding: str,
    resize_align_corners: bool = False,
) -> Tensor:
    from headrace.functional import image  # most networks need none of its ops

    x = image.resize(x, size, alignment="align_corners" if resize_align_corners else "asymmetric")
    return checked_call(pad_conv, x, *rest, site=site, mode=mode, strides=strides, padding=padding)


@converts("_FusedMatMul")
def fused_mat_mul(
    a: Tensor,
    b: Tensor,
    *extras: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: tuple[str, ...] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Tensor:
    product = mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _fused(product, fused_ops, extras, epsilon, leakyrelu_alpha)


def _fused(
    y: Tensor, ops: Sequence[str], extras: Sequence[Tensor], epsilon: float, slope: float
) -> Tensor:
    """Applies each op in turn, with the extra inputs that it takes."""
    unused = list(extras)
    for op in ops:
        if op in ("BiasAdd", "Add"):
            y += unused.pop(0)
        elif op in ("Prelu", "LeakyRelu"):
            y = nn.leaky_relu(y, unused.pop(0) if op == "Prelu" else slope)
        elif op == "FusedBatchNorm":
            scale, offset, mean, variance, *unused = unused
            y = nn.batch_norm(y, mean, variance, scale=scale, offset=offset, epsilon=epsilon)
        else:
            require(op in _ACTIVATIONS, f"the fused op '{op}'")
            y = _ACTIVATIONS[op](y)
    require(not unused, "an input that no fused op takes")
    return y


@converts("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(
    sizes: Tensor,
    filter: Tensor,
    x: Tensor,
    *,
    site: Site,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str | None = None,
    dilations: Ints = (),
) -> Tensor:
    layout = _format(site, data_format)
    rank = len(layout)
    whole = sizes.type.static_count != rank - 2  # else the sizes are only those of the space
    first = (2 if is_channels_first(layout) else 1) * whole
    x, filter = from_format(_ranked(x, rank), layout), _ranked(filter, rank)
    stated = (sizes.type.contents or [None] * rank)[1 if first == 2 else -1] if whole else None
    each = filter.type.known_dims[-2]
    groups = stated // each if isinstance(stated, int) and isinstance(each, int) and each else 1
    y = nn.conv_transpose(
        x,
        filter,
        strides=_spatial(strides, layout),
        padding=_padding(padding, explicit_paddings, layout),
        dilations=_spatial(dilations, layout),
        groups=groups,
        size=[sizes[first + i] for i in range(rank - 2)],
    )
    # If only a run tells of groups, it finds too few channels here, which the reshape refuses.
    return reshape(in_format(y, layout), sizes) if whole else in_format(y, layout)


@converts("Dilation2D")
def dilation(x: Tensor, filter: Tensor, *, strides: Ints, rates: Ints, padding: str) -> Tensor:
    steps, gaps = _spatial(strides, "NHWC"), _spatial(rates, "NHWC")
    widths = _padding(padding, (), "NHWC")
    return nn.dilate(_ranked(x, 4), filter, strides=steps, padding=widths, dilations=gaps)


@converts("ExtractImagePatches", "ExtractVolumePatches")
def patches(x: Tensor, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()) -> Tensor:
    layout = "NHWC" if len(ksizes) == 4 else "NDHWC"
    window, steps, gaps = (_spatial(values, layout) for values in (ksizes, strides, rates))
    widths = _padding(padding, (), layout)
    return nn.extract_patches(x, window, strides=steps, padding=widths, dilations=gaps)


@converts("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(
    x: Tensor,
    *,
    site: Site,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str | None = None,
) -> Tensor:
    layout = _format(site, data_format)
    pooled = (nn.max_pool if site.node.op.startswith("Max") else nn.avg_pool)(
        from_format(x, layout),
        _spatial(ksize, layout),
        strides=_spatial(strides, layout),
        padding=_padding(padding, explicit_paddings, layout),
    )
    return in_format(pooled, layout)


@converts("MaxPoolV2")
def max_pool_v2(
    x: Tensor,
    ksize: Tensor,
    strides: Tensor,
    *,
    site: Site,
    padding: str,
    data_format: str = "NHWC",
) -> Tensor:
    window, steps = site.integers(ksize), site.integers(strides)
    return pool(x, site=site, ksize=window, strides=steps, padding=padding, data_format=data_format)


@converts("MaxPoolWithArgmax", outputs=["output", "argmax"])
def max_pool_with_argmax(
    x: Tensor,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = INT64,
    include_batch_in_index: bool = False,
) -> Sequence[Tensor]:
    x, window, steps = _ranked(x, 4), _spatial(ksize, "NHWC"), _spatial(strides, "NHWC")
    widths = _padding(padding, (), "NHWC")
    largest, places = nn.max_pool_with_argmax(x, window, strides=steps, padding=widths)
    if include_batch_in_index:
        places += example_starts(x)
    return largest, places.astype(Targmax)


def example_starts(x: Tensor) -> Tensor:
    """Where each example of a batch of images starts among all its elements."""
    sizes = creation.shape(x, dtype=INT64)
    return (creation.arange(sizes[0]) * reductions.prod(sizes[1:]))[:, None, None, None]


@converts("BiasAdd", "BiasAddV1")
def bias_add(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    if is_channels_first(data_format):
        bias = expand_dims(bias, range(1, rank_of(x, "a bias in NCHW") - 1))
    return x + bias


_BATCH_NORM_OUTPUTS = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2")


@converts("FusedBatchNorm", "FusedBatchNormV2", outputs=_BATCH_NORM_OUTPUTS)
@converts("FusedBatchNormV3", outputs=(*_BATCH_NORM_OUTPUTS, "reserve_space_3"))
def fused_batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    site: Site,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Sequence[Tensor]:
    wide = from_format(x if x.dtype == scale.dtype else x.astype(scale.dtype), data_format)
    running = [mean, variance]
    if is_training:
        axes = range(len(data_format) - 1)
        mean, variance = reductions.mean(wide, axes), reductions.var(wide, axes)
        count = reductions.prod(creation.shape(wide, dtype=INT64)[:-1]).astype(wide.dtype)
        batch = [mean, variance * (count / maths.maximum(count - 1, 1))]
        share = exponential_avg_factor
        pairs = zip(running, batch, strict=True)
        running = batch if share == 1 else [old * (1 - share) + new * share for old, new in pairs]
    y = nn.batch_norm(wide, mean, variance, scale=scale, offset=offset, epsilon=epsilon)
    y = in_format(y if y.dtype == x.dtype else y.astype(x.dtype), data_format)
    scratch = [site.graph.constant(0, scale.dtype)] if site.node.op.endswith("V3") else []
    return [y, *running, mean, variance, *scratch]


@converts("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    offset: Tensor,
    scale: Tensor,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Tensor:
    factor = scale if scale_after_normalization else 1
    return nn.batch_norm(x, mean, variance, scale=factor, offset=offset, epsilon=variance_epsilon)


@converts("LRN")
def local_response_normalisation(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    return nn.local_response_norm(x, radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


@converts("Softmax")
def softmax(x: Tensor) -> Tensor:
    return nn.softmax(x)


@converts("LogSoftmax")
def log_softmax(x: Tensor) -> Tensor:
    return nn.log_softmax(x)


@converts("SoftmaxCrossEntropyWithLogits", outputs=["loss", "backprop"])
def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Sequence[Tensor]:
    """Its second result is TensorFlow's gradient, even for labels that do not add up to 1."""
    logs = nn.log_softmax(logits)
    loss, backprop = -reductions.sum(labels * logs, -1), maths.exp(logs) - labels

    def backward(dy: Tensor) -> list[Tensor]:
        return [dy[..., None] * backprop, dy[..., None] * -broadcast_to(logs, sizes_of(backprop))]

    return with_gradients(loss, [logits, labels], backward), backprop


@converts("SparseSoftmaxCrossEntropyWithLogits", outputs=["loss", "backprop"])
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Sequence[Tensor]:
    logs = nn.log_softmax(_ranked(logits, 2))
    hits = nn.one_hot(labels, creation.shape(logs, dtype=INT64)[1]).astype(logs.dtype)
    return -apply(Gather(1, batch_dims=1), logs, _ranked(labels, 1)), maths.exp(logs) - hits
