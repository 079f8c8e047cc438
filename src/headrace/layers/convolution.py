"""Convolutions over one to three axes. The input's rank tells how many."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import GraphError, UnsupportedError
from headrace.functional import init, nn
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.layers.activations import Activation, activate
from headrace.layers.axes import from_channels_last, per_axis, size, to_channels_last
from headrace.layers.borders import conv_padding, for_correlation, plain_padding
from headrace.layers.core import channels, finished
from headrace.layers.registry import layer
from headrace.layers.site import Site


def in_all_ranks(*patterns: str) -> list[str]:
    """The names of the classes for one, two and three axes."""
    return [pattern.format(f"{count}D") for pattern in patterns for count in (1, 2, 3)]


@layer(*in_all_ranks("Conv{}", "Convolution{}"))
def conv(
    site: Site,
    x: Tensor,
    filters: int,
    kernel_size: PerAxis,
    *,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: PerAxis = 1,
    groups: int = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Tensor:
    """Applies a 1-D, 2-D or 3-D convolution, depending on the input's rank.

    Options such as `kernel_initializer` and `bias_regularizer` configure the two weights.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        filters: The number of output channels.
        kernel_size: The window's size, as one number or one for each spatial dimension.
        strides: The step between windows, in the same form.
        padding: "valid" for none, or "same". A 1-D convolution also accepts "causal".
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        dilation_rate: The spacing between the kernel's elements.
        groups: The number of groups that the input and output channels are split into.
        activation: The name of a Keras activation, such as "relu", or a function of a tensor.
        use_bias: Whether to add a bias.

    Returns:
        A tensor with `filters` channels, in the input's data format.

    Example:
        >>> images = hr.Graph().placeholder("images", "float32", [None, 28, 28, 1])
        >>> hr.layers.conv(images, 16, 3, strides=2, padding="same", activation="relu").shape
        (None, 14, 14, 16)
    """
    x = to_channels_last(x, data_format)
    window, gaps = _window(x, kernel_size, dilation_rate)
    depth = channels(x)
    if groups < 1 or filters % groups or (depth or 0) % groups:
        raise GraphError(f"{groups} groups do not divide {depth} channels and {filters} filters.")
    shape = [*window, depth and depth // groups, filters]
    steps = per_axis("strides", strides, x)
    y = nn.conv(
        x,
        for_correlation(site, site.weight("kernel", shape, init.glorot_uniform())),
        strides=steps,
        padding=conv_padding(site, padding, window, steps, gaps),
        dilations=gaps,
        groups=groups,
    )
    return _finished(site, y, use_bias, activation, data_format)


@layer(
    *in_all_ranks("Conv{}Transpose", "Convolution{}Transpose", "Deconv{}", "Deconvolution{}"),
    ignoring=["groups"],
)
def conv_transpose(
    site: Site,
    x: Tensor,
    filters: int,
    kernel_size: PerAxis,
    *,
    strides: PerAxis = 1,
    padding: str = "valid",
    output_padding: PerAxis | None = None,
    data_format: str = "channels_last",
    dilation_rate: PerAxis = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Tensor:
    """Applies a transposed convolution, which upsamples by `strides`.

    `output_padding` selects one of the output sizes that the strides allow. See `conv` for the
    other options.
    """
    x = to_channels_last(x, data_format)
    window, gaps = _window(x, kernel_size, dilation_rate)
    steps, border = per_axis("strides", strides, x), plain_padding(padding)
    extra = None if output_padding is None else per_axis("output_padding", output_padding, x)
    lengths, cuts = [], []
    for axis, step in enumerate(steps):
        extent = (window[axis] - 1) * gaps[axis] + 1
        if extra is None:
            last = step if border == "same" else max(extent, step)
        else:
            last = (extent % 2 if border == "same" else extent) + extra[axis]
        lengths.append((size(x, axis + 1) - 1) * step + last)
        unwanted = max(extent - last, 0)
        first = extent // 2 if site.dialect.theano and border == "same" else unwanted // 2
        cuts.append((first, max(unwanted - first, 0)))
    kernel = site.weight("kernel", [*window, filters, channels(x)], init.glorot_uniform())
    kernel = for_correlation(site, kernel)
    y = nn.conv_transpose(x, kernel, strides=steps, padding=cuts, dilations=gaps, size=lengths)
    return _finished(site, y, use_bias, activation, data_format)


@layer("DepthwiseConv1D", "DepthwiseConv2D", ignoring=["groups", "filters"])
def depthwise_conv(
    site: Site,
    x: Tensor,
    kernel_size: PerAxis,
    *,
    strides: PerAxis = 1,
    padding: str = "valid",
    depth_multiplier: int = 1,
    data_format: str = "channels_last",
    dilation_rate: PerAxis = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Tensor:
    """Convolves each channel separately, producing `depth_multiplier` channels from each."""
    x = to_channels_last(x, data_format)
    y = _depthwise(site, x, kernel_size, strides, padding, depth_multiplier, dilation_rate)
    return _finished(site, y, use_bias, activation, data_format)


@layer(
    "SeparableConv1D",
    "SeparableConv2D",
    "SeparableConvolution1D",
    "SeparableConvolution2D",
    ignoring=["groups"],
)
def separable_conv(
    site: Site,
    x: Tensor,
    filters: int,
    kernel_size: PerAxis,
    *,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: PerAxis = 1,
    depth_multiplier: int = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Tensor:
    """Applies a depthwise convolution, and then a pointwise convolution that mixes the channels."""
    x = to_channels_last(x, data_format)
    window, _ = _window(x, kernel_size, dilation_rate)
    if site.dialect.theano and padding == "same" and any(n % 2 == 0 for n in window):
        raise UnsupportedError("on Theano, an even kernel gave it another shape than it declared.")
    y = _depthwise(site, x, kernel_size, strides, padding, depth_multiplier, dilation_rate)
    shape = [*per_axis("kernel_size", 1, y), channels(y), filters]
    y = nn.conv(y, site.weight("pointwise_kernel", shape, init.glorot_uniform()))
    return _finished(site, y, use_bias, activation, data_format)


def _depthwise(
    site: Site,
    x: Tensor,
    kernel_size: PerAxis,
    strides: PerAxis,
    padding: str,
    multiplier: int,
    dilation_rate: PerAxis,
) -> Tensor:
    # Keras undoes Theano's flip for these kernels.
    if site.dialect.theano and not site.dialect.since(2, 2):
        raise UnsupportedError("before Keras 2.2, Theano read its kernel in another order.")
    window, gaps = _window(x, kernel_size, dilation_rate)
    steps = per_axis("strides", strides, x)
    return nn.depthwise_conv(
        x,
        site.weight("depthwise_kernel", [*window, channels(x), multiplier], init.glorot_uniform()),
        strides=steps,
        padding=conv_padding(site, padding, window, steps, gaps),
        dilations=gaps,
    )


def _window(
    x: Tensor, kernel_size: PerAxis, dilation_rate: PerAxis
) -> tuple[Sequence[int], Sequence[int]]:
    return per_axis("kernel_size", kernel_size, x), per_axis("dilation_rate", dilation_rate, x)


def _finished(
    site: Site, y: Tensor, use_bias: bool, activation: Activation, data_format: str
) -> Tensor:
    # The activation comes after the transpose: a softmax takes whichever axis is then the last.
    y = from_channels_last(finished(site, y, use_bias, None), data_format)
    return activate(site, y, activation)
