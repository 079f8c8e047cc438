"""Ops that select elements by their values."""

from __future__ import annotations

import math

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.building import (
    as_sizes,
    cast,
    dims_of,
    element,
    reshaped,
    shape_of,
    size_of,
    squeezed,
    transposed,
    true_positions,
    unsqueezed,
    vector,
    where,
    widened,
    zeros,
)
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.ops.elementwise import isnan
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import FLOAT32, INT32, INT64, kind_of
from headrace.ir.op import Op
from headrace.ops.indexing.sort import SearchSorted, TopK, Unique
from headrace.ops.random import UINT64


@exports("searchsorted")
def searchsorted(net: Network, node: Node, op: SearchSorted, rows: Wire, values: Wire) -> Wire:
    """Counts the elements that come before each value."""
    if (rank := len(dims_of(node.inputs[0]))) > 1:
        rows = unsqueezed(rows, range(rank - 1, len(dims_of(node.inputs[1]))))
    rows, values = widened(rows), unsqueezed(widened(values), [-1])
    before = rows < values if op.side == "left" else rows <= values
    if kind_of(rows.dtype) == "f":
        before |= isnan(values) & ~isnan(rows) if op.side == "left" else isnan(values)
    return net.add("ReduceSum", cast(before, INT64), [-1], keepdims=0)


@exports("argwhere")
def argwhere(net: Network, node: Node, op: Op, x: Wire) -> Wire:
    if node.inputs[0].ndim == 0:
        return zeros(vector(net, [size_of(true_positions(unsqueezed(x, [0]))), 0]), INT64)
    return true_positions(x)


@exports("boolean_mask")
def boolean_mask(net: Network, node: Node, op: Op, x: Wire, mask: Wire) -> Wire:
    if node.inputs[1].ndim == 1:
        return net.add("Compress", x, mask, axis=0)
    return net.add("GatherND", unsqueezed(x, [0]), true_positions(unsqueezed(mask, [0])))


@exports("unique")
def unique(net: Network, node: Node, op: Unique, x: Wire) -> list[Wire]:
    wide = cast(x, INT64) if kind_of(x.dtype) in "biu" else widened(x)
    values, _, *rest = net.add_many("Unique", [wide], [wide, INT64, INT64, INT64], {"sorted": 0})
    return [cast(values, x.dtype), *(cast(y, op.dtype) for y in rest)]


def _largest(x: Wire, count: Wire) -> list[Wire]:
    return x.net.add_many("TopK", [x, as_sizes(count)], [x, INT64], {})


@exports("top_k")
def top_k(net: Network, node: Node, op: TopK, x: Wire, count: Wire) -> list[Wire]:
    if x.dtype == UINT64:  # runtimes sort only signed numbers, and this keeps the order
        places = _largest(cast(x + (1 << 63), INT64), count)[1]
        return [net.add("GatherElements", x, places, axis=-1), cast(places, op.dtype)]
    values, places = _largest(widened(x), count)
    return [cast(values, x.dtype), cast(places, op.dtype)]


def _survivors(boxes: Wire, scores: Wire, most: Wire, *thresholds: Wire) -> Wire:
    """Rows of (image, class, box), from scores of [images, classes, boxes]."""
    limits = (reshaped(cast(x, FLOAT32), [1]) for x in thresholds)
    operands = cast(boxes, FLOAT32), cast(scores, FLOAT32), as_sizes(most), *limits
    return boxes.net.add("NonMaxSuppression", *operands, dtype=INT64)


@exports("non_max_suppression")
def non_max_suppression(
    net: Network, node: Node, op: Op, boxes: Wire, scores: Wire, *settings: Wire
) -> list[Wire]:
    *limits, sigma = settings
    if not sigma.holds(0):
        raise UnsupportedError("ONNX has no soft suppression")
    rows = _survivors(unsqueezed(boxes, [0]), unsqueezed(scores, [0, 1]), *limits)
    kept = net.add("Gather", rows, 2, axis=1)
    return [cast(kept, INT32), net.add("Gather", scores, kept)]


@exports("suppression_by_class")
def suppression_by_class(
    net: Network, node: Node, op: Op, boxes: Wire, scores: Wire, most: Wire, *limits: Wire
) -> list[Wire]:
    """Each class is suppressed by itself, and the best of an image's survivors are taken."""
    if dims_of(node.inputs[0])[2] != 1:
        raise UnsupportedError("all classes must share their boxes")
    by_class = transposed(cast(scores, FLOAT32), [0, 2, 1])
    rows = _survivors(squeezed(boxes, [2]), by_class, *limits)
    lowest = net.constant(-math.inf, FLOAT32)
    blank = net.add("Expand", lowest, shape_of(by_class))
    kept = net.add("ScatterND", blank, rows, net.add("GatherND", by_class, rows))
    flat = net.add("Flatten", transposed(kept, [0, 2, 1]))
    room = vector(net, [0, 0, 0, element(as_sizes(most), 0)])
    best, places = _largest(net.add("Pad", flat, room, lowest), most)
    found, classes = best > lowest, size_of(scores, 2)
    counts = net.add("ReduceSum", cast(found, INT64), [1], keepdims=0)
    kinds = where(found, net.add("Mod", places, classes), 0)
    return [cast(x, INT32) for x in (where(found, places / classes, -1), kinds, counts)]
