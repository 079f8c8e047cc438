"""TensorFlow's own ops, which a file holds as Flex ops, and MediaPipe's custom ops."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.errors import FormatError, UnsupportedError
from headrace.formats.common.registry import require
from headrace.formats.dataflow.definitions import NodeDef
from headrace.formats.tflite.flexbuffer import read_flexbuffer
from headrace.formats.tflite.ops.fused import activated
from headrace.formats.tflite.ops.products import padding_of, ranked, transposed
from headrace.formats.tflite.registry import Site, converts
from headrace.functional import nn
from headrace.functional.array import creation, maths
from headrace.functional.array.indexing import scatter_nd
from headrace.functional.array.manipulation import permute_dims, reshape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64

FLEX = "Flex*"

_WINDOW = ("padding", "stride_w", "stride_h", "filter_width", "filter_height", "activation")
_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}


def named_options(data: bytes) -> Mapping[str, Any]:
    """Those of a FlexBuffer's map, in which most custom ops keep theirs."""
    options = read_flexbuffer(data) if data else {}
    if not isinstance(options, dict):
        raise UnsupportedError("its options are no FlexBuffer's map.")
    return {
        name: x.decode(errors="surrogateescape") if isinstance(x, bytes) else x
        for name, x in options.items()
    }


def _node_options(data: bytes) -> Mapping[str, Any]:
    """A Flex op's options are its name and its NodeDef."""
    from headrace.formats.tensorflow import graphdef  # protobuf takes long to import

    match read_flexbuffer(data):
        case (bytes(), bytes(raw)) if message := graphdef.parse_binary(raw, "NodeDef"):
            try:
                return {"node": graphdef.read_node(message, function="", legacy=False)}
            except FormatError as error:
                raise UnsupportedError(str(error)) from None
    raise UnsupportedError("its options hold no node of TensorFlow.")


@converts(FLEX, custom=_node_options, levels=True)
def flex(*inputs: Tensor, site: Site, node: NodeDef) -> Sequence[Tensor]:
    op, attributes = site.operator.op.removeprefix("Flex"), dict(node.attributes)
    if op not in site.scope.library.tensorflow.converters:
        raise UnsupportedError(f"the TensorFlow op {op} is not supported.")
    require(op not in ("VarHandleOp", "VariableV2"), "a variable that TensorFlow holds")
    if "HashTable" in op:
        site.scope.library.resources.require_initialised()
    pairs = zip(inputs, site.operator.inputs, strict=False)
    handles = [x for x, tensor in pairs if tensor and tensor.type == "resource"]
    with site.graph.control_dependencies(w for x in handles for w in site.scope.writes_to(x)):
        return site.tensorflow(op, *inputs, **attributes)


@converts("AudioSpectrogram", "Mfcc", custom=named_options)
def audio(*inputs: Tensor, site: Site, **options: Any) -> Sequence[Tensor]:
    """TensorFlow's two ops of these names, with the sample rate as a scalar."""
    samples, *rate = inputs
    return site.tensorflow(site.operator.op, samples, *(reshape(x, []) for x in rate), **options)


def _window_options(data: bytes) -> Mapping[str, Any]:
    """MediaPipe stores a C struct of int32. What follows these fields is the kernel's scratch."""
    count = min(len(data) // 4, len(_WINDOW))
    options: dict[str, Any] = dict(
        zip(_WINDOW, struct.unpack_from(f"<{count}i", data), strict=False)
    )
    for name, words in (("padding", _PADDINGS), ("activation", _ACTIVATIONS)):
        if name in options:
            options[name] = words.get(options[name], f"code {options[name]}")
    return options


def _transpose_options(data: bytes) -> Mapping[str, Any]:
    return _window_options(data[:12])


@converts("Convolution2DTransposeBias", custom=_transpose_options)
def transpose_conv_bias(
    x: Tensor, filter: Tensor, bias: Tensor, *, padding: str, stride_w: int, stride_h: int
) -> Tensor:
    """With "same" padding, its output has the size that MediaPipe's kernel gives it."""
    x, strides = ranked(x, 4), (stride_h, stride_w)
    require(min(strides) > 0, "a stride below 1")
    given, window = (creation.shape(z, dtype=INT64) for z in (x, filter))

    def size(axis: int, stride: int) -> Tensor:
        cut = maths.maximum(window[axis] - (given[axis] - 1) % stride - 1, 0)
        return (given[axis] - 1) * stride + window[axis] - cut * (padding == "SAME")

    return transposed(x, filter, strides, padding, [size(1, stride_h), size(2, stride_w)]) + bias


@converts("MaxPoolingWithArgmax2D", custom=_window_options)
def max_pool_with_argmax(
    x: Tensor,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    filter_width: int,
    filter_height: int,
    activation: str = "NONE",
) -> Sequence[Tensor]:
    """The second result is the place within the window, as a float to which 0.1 is added."""
    x, window, strides = ranked(x, 4), (filter_height, filter_width), (stride_h, stride_w)
    largest, places = nn.max_pool_with_argmax(
        x, window, strides=strides, padding=padding_of(padding)
    )
    given, pooled = (creation.shape(z, dtype=INT64) for z in (x, largest))

    def within(axis: int, position: Tensor) -> Tensor:
        stride, count = strides[axis - 1], pooled[axis]
        before = maths.maximum((count - 1) * stride + window[axis - 1] - given[axis], 0) // 2
        starts = creation.arange(count) * stride - before
        return position - reshape(starts, [-1, *[1] * (3 - axis)])

    pixel = places // given[3]
    place = within(1, pixel // given[2]) * filter_width + within(2, pixel % given[2])
    return activated(largest, activation), place.astype(x.dtype) + 0.1


@converts("MaxUnpooling2D", ignoring=["activation"], custom=_window_options)
def max_unpool(
    x: Tensor,
    places: Tensor,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    filter_width: int,
    filter_height: int,
) -> Tensor:
    """Each value at its place in a window of zeros.

    MediaPipe's places are floats that count within the window. TFLite's own op of this name has
    integers, which count through an example's elements.
    """
    x, window = ranked(x, 4), (filter_height, filter_width)
    require(window == (stride_h, stride_w), "unpooling with other strides than its window")
    require(min(window) > 0 and padding_of(padding), "an empty window")
    batch, height, width, depth = creation.shape(x, dtype=INT64)
    sizes = [batch, height * filter_height, width * filter_width, depth]
    if places.dtype.kind != "f":
        each = sizes[1] * sizes[2] * depth
        flat = places.astype(INT64) + reshape(creation.arange(batch) * each, [-1, 1, 1, 1])
        blank = creation.full([batch * each], 0, dtype=x.dtype)
        return reshape(scatter_nd(blank, flat[..., None], x), sizes)
    slots = creation.arange(x.graph.constant(filter_height * filter_width, INT64))[:, None]
    spread = maths.where(maths.equal(places.astype(INT64)[..., None, :], slots), x[..., None, :], 0)
    tiles = reshape(spread, (batch, height, width, filter_height, filter_width * depth))
    return reshape(permute_dims(tiles, [0, 1, 3, 2, 4]), sizes)
