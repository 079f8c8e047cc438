"""Convolutions, pools and resizing. ONNX has their channels first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.building import (
    as_sizes,
    cast,
    count_up,
    dims_of,
    element,
    joined,
    maximum,
    minimum,
    part,
    reshaped,
    shape_of,
    size_of,
    transposed,
    vector,
    widened,
    zeros,
)
from headrace.formats.onnx.write.layouts import Layout, channels_first, channels_last
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.quantised import integer_product, single_zero
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, kind_of
from headrace.ir.op import Checker
from headrace.ir.sizes import Dim
from headrace.ops.conv.convolution import Conv, ConvBackwardData, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.image.resize import Resize
from headrace.ops.reduce.reduction import Reduce


def _numbers(sizes: Sequence[Dim]) -> list[int] | None:
    known = [size for size in sizes if isinstance(size, int)]
    return known if len(known) == len(sizes) else None


def _stated_widths(sliding: WindowAttributes, x: Tensor, window: Sequence[int]) -> list[int] | None:
    """All widths before and then all after, unless they depend on a run's sizes."""
    space = Checker().rank(x.type, sliding.rank + 2)[1:-1]
    before, after = zip(*sliding.widths(space, window), strict=True)
    return _numbers(before + after)


def _widths(sliding: WindowAttributes, sizes: Wire, window: Sequence[int]) -> tuple[Wire, Wire]:
    """The widths before and after, for the sizes that the space has in a run."""
    if sliding.padding != "same":
        before, after = zip(*sliding.padding, strict=True)
        return sizes.net.wire(before), sizes.net.wire(after)
    extents: Any = sliding.extents(window)
    total = maximum((sizes - 1) / sliding.strides * sliding.strides + extents - sizes, 0)
    return total / 2, total - total / 2


def _padded(x: Wire, before: Wire, after: Wire, fill: Wire | float = 0) -> Wire:
    widths = joined(x.net, [[0, 0], before, [0, 0], after])
    return x.net.add("Pad", x, widths, x.net.wire(fill, x.dtype))


def _moves(sliding: WindowAttributes, window: Sequence[int]) -> dict[str, Any]:
    moves = {"kernel_shape": list(window), "strides": list(sliding.strides)}
    return moves | ({"dilations": list(sliding.dilations)} if max(sliding.dilations) > 1 else {})


def _padding(sliding: WindowAttributes, x: Tensor, window: Sequence[int]) -> dict[str, Any] | None:
    """The padding as an attribute. Runtimes work out "same" only for plain, touching windows."""
    if (widths := _stated_widths(sliding, x, window)) is not None:
        return {"pads": widths}
    touching = all(size >= stride for size, stride in zip(window, sliding.strides, strict=True))
    return {"auto_pad": "SAME_UPPER"} if touching and max(sliding.dilations) == 1 else None


def _filter(op: Conv | DepthwiseConv, x: Wire, tensor: Tensor) -> tuple[Wire, list[int], int]:
    """The filter as [outputs, channels / groups, *window], its window, and the groups."""
    if (sizes := _numbers(dims_of(tensor))) is None:
        raise UnsupportedError("the shape of its filter must be known")
    *window, inputs, outputs = sizes
    x = x if isinstance(op, Conv) else reshaped(x, [*window, 1, inputs * outputs])
    turned = transposed(x, [len(window) + 1, len(window), *range(len(window))])
    return turned, window, op.groups if isinstance(op, Conv) else inputs


@exports("conv", "depthwise_conv")
def conv(
    net: Network, node: Node, op: Conv | DepthwiseConv, x: Wire, filter: Wire, *zeros: Wire
) -> Wire:
    if kind_of(x.dtype) != "f" and not zeros:
        raise UnsupportedError("ONNX convolves only floats")
    weights, window, groups = _filter(op, filter, node.inputs[1])
    rank = len(window) + 2
    first = channels_first(x, rank) if zeros else widened(channels_first(x, rank))
    if (padding := _padding(op.sliding, node.inputs[0], window)) is None:
        before, after = _widths(op.sliding, part(shape_of(first), 2), window)
        first = _padded(first, before, after, *zeros[:1])
    options = {"group": groups, **_moves(op.sliding, window), **(padding or {})}
    if not zeros:
        result = cast(net.add("Conv", first, widened(weights), **options), x.dtype)
        return channels_last(result, rank)
    x_zero, zero = zeros
    zero = (
        single_zero(zero)
        or _filter(op, net.add("Expand", zero, shape_of(filter)), node.inputs[1])[0]
    )
    return channels_last(
        integer_product("ConvInteger", first, weights, x_zero, zero, **options), rank
    )


@exports("conv_by_input")
def conv_backward_data(
    net: Network, node: Node, op: ConvBackwardData, dy: Wire, filter: Wire, sizes: Wire
) -> Wire:
    """All that the windows reach, cut or padded to the sizes of the input."""
    weights, window, groups = _filter(op.forward, filter, node.inputs[1])
    first = widened(channels_first(dy, len(window) + 2))
    reach = net.add(
        "ConvTranspose", first, widened(weights), group=groups, **_moves(op.sliding, window)
    )
    space = part(as_sizes(sizes), 1, -1)
    before, _ = _widths(op.sliding, space, window)
    result = _padded(reach, 0 - before, space + before - part(shape_of(reach), 2))
    return channels_last(cast(result, dy.dtype), len(window) + 2)


@exports("max_pool", "avg_pool")
def pool(net: Network, node: Node, op: Pool, x: Wire) -> Wire:
    rank, moves = len(op.window) + 2, _moves(op.sliding, op.window)
    first = channels_first(x, rank)
    first = widened(first) if kind_of(x.dtype) == "f" else cast(first, FLOAT64)

    def pooled(y: Wire, **padding: Any) -> Wire:
        if op.name == "max_pool":
            return net.add("MaxPool", y, **moves, **padding)
        return net.add("AveragePool", y, opset=19 * ("dilations" in moves), **moves, **padding)

    padding = _padding(op.sliding, node.inputs[0], op.window)
    pairs = zip((padding or {}).get("pads", ()), op.window * 2, strict=False)
    if padding and all(width < size for width, size in pairs):
        return channels_last(cast(pooled(first, **padding), x.dtype), rank)
    widths = _widths(op.sliding, part(shape_of(first), 2), op.window)
    if op.name == "max_pool":
        result = pooled(_padded(first, *widths, Reduce("max", None).neutral(x.dtype)))
    else:
        ones = zeros(shape_of(first), first.dtype) + 1
        result = pooled(_padded(first, *widths)) / pooled(_padded(ones, *widths))
    return channels_last(cast(result, x.dtype), rank)


@exports("resize")
def resize(net: Network, node: Node, op: Resize, x: Wire, size: Wire) -> Wire:
    size = as_sizes(size)
    if op.method == "nearest" and not _repeats_pixels(node, op):
        at = Layout.of([x], node.inputs[:1])
        x = at.entered(x, node.inputs[0])
        for i, axis in enumerate(map(at.axis, (1, 2))):
            x = net.add("Gather", x, _nearest(op, size_of(x, axis), element(size, i)), axis=axis)
        return at.left(x)
    first = widened(channels_first(x, 4))
    options = {"mode": "linear", "coordinate_transformation_mode": op.alignment}
    if op.method == "nearest":
        options = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    sizes = joined(net, [vector(net, [size_of(first, 0), size_of(first, 1)]), size])
    if node.block.owner or node.inputs[1].shape != (2,):
        # ONNX refuses sizes whose length it cannot infer, and in a body it sees no outer constant.
        sizes = net.add("Gather", reshaped(sizes, [-1]), [0, 1, 2, 3])
    attributes: dict[str, Any] = options
    return channels_last(
        cast(net.add("Resize", first, None, None, sizes, **attributes), x.dtype), 4
    )


def _repeats_pixels(node: Node, op: Resize) -> bool:
    """Whether the sizes grow by powers of two, so that no runtime can round another way."""
    old, new = (Checker().rank(x.type, 4)[1:3] for x in (node.inputs[0], node.outputs[0]))
    doubles = (any(b == a * (1 << n) for n in range(8)) for a, b in zip(old, new, strict=True))
    return op.alignment != "align_corners" and node.inputs[0].dtype == FLOAT32 and all(doubles)


def _nearest(op: Resize, old: Wire, new: Wire) -> Wire:
    """The source of each pixel, by the same float32 arithmetic as ours."""
    corners = cast(new > 1, INT64) * int(op.alignment == "align_corners")
    scale = cast(old - corners, FLOAT32) / cast(new - corners, FLOAT32)
    before, after = op.shifts
    return minimum(cast((cast(count_up(new), FLOAT32) + before) * scale + after, INT64), old - 1)
