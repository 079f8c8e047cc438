"""Slices, gathers and scatters."""

from __future__ import annotations

from headrace.formats.onnx.write.building import (
    as_sizes,
    cast,
    count_up,
    dims_of,
    element,
    part,
    places_in,
    reshaped,
    shape_of,
    size_of,
    transposed,
    unsqueezed,
    vector,
    where,
    widened,
    zeros,
)
from headrace.formats.onnx.write.layouts import Layout
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import INT32, INT64
from headrace.ir.op import Op
from headrace.ops.indexing.gather import Gather, ScatterAdd
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.indexing.slice import FAR, PICK, Slice, SliceAdd

_REDUCTIONS = {"multiply": "mul", "minimum": "min", "maximum": "max"}


@exports("slice")
def slice_(net: Network, node: Node, op: Slice, x: Wire, starts: Wire, stops: Wire) -> Wire:
    at = Layout() if PICK in op.steps else Layout.of([x], node.inputs[:1])
    turned = Slice(tuple(map(at.axis, op.axes)), op.steps)
    return at.left(_sliced(turned, at.entered(x, node.inputs[0]), starts, stops))


def _sliced(op: Slice, x: Wire, starts: Wire, stops: Wire) -> Wire:
    net, cuts, picks = x.net, [], {}
    for i, (axis, step) in enumerate(zip(op.axes, op.steps, strict=True)):
        start, stop = element(as_sizes(starts), i), element(as_sizes(stops), i)
        if step == PICK:
            picks[axis] = start
        elif not (step == 1 and (start.holds(0) or start.holds(-FAR)) and stop.holds(FAR)):
            if step < 0 and (start.array is None or start.array < -1):
                # From before the first element, ONNX would take that one, and Python takes none.
                stop = where(start + size_of(x, axis) < 0, FAR, stop)
            cuts.append((start, stop, axis, step))
    if cuts:
        x = net.add("Slice", x, *(vector(net, column) for column in zip(*cuts, strict=True)))
    for axis in sorted(picks, key=abs, reverse=True):  # so that the others keep their numbers
        x = net.add("Gather", x, picks[axis], axis=axis)
    return x


@exports("gather")
def gather(net: Network, node: Node, op: Gather, x: Wire, indices: Wire) -> Wire:
    at = Layout.of([x], node.inputs[:1])
    if at.rank and node.inputs[1].ndim == 1 and not op.batch_dims:
        turned = Gather(at.axis(op.axis))
        return at.left(_gathered(node, turned, at.entered(x, node.inputs[0]), indices))
    return _gathered(node, op, x, indices)


def _gathered(node: Node, op: Gather, x: Wire, indices: Wire) -> Wire:
    if not op.batch_dims:
        wide = indices if indices.dtype == INT32 else cast(indices, INT64)
        return x.net.add("Gather", x, wide, axis=op.axis)
    rank, shared = len(dims_of(node.inputs[0])), op.batch_dims
    axis, own = op.axis % rank, len(dims_of(node.inputs[1])) - shared
    front = transposed(x, [*range(shared), axis, *range(shared, axis), *range(axis + 1, rank)])
    rows = unsqueezed(cast(indices, INT64), [-1])
    picked = x.net.add("GatherND", front, rows, batch_dims=shared)
    between, rest = range(shared + own, axis + own), range(axis + own, rank + own - 1)
    return transposed(picked, [*range(shared), *between, *range(shared, shared + own), *rest])


@exports("gather_nd")
def gather_nd(net: Network, node: Node, op: Op, x: Wire, indices: Wire) -> Wire:
    return net.add("GatherND", x, cast(indices, INT64))


def _combined(x: Wire, places: Wire, values: Wire, reduction: str) -> Wire:
    """Element by element: ONNX Runtime's ScatterND lets threads race for a repeated index."""
    flat = [reshaped(y, [-1]) for y in (widened(x), places, widened(values))]
    result = x.net.add("ScatterElements", *flat, reduction=reduction)
    return reshaped(cast(result, x.dtype), shape_of(x))


@exports("slice_add")
def slice_add(net: Network, node: Node, op: SliceAdd, x: Wire, added: Wire, *bounds: Wire) -> Wire:
    return _combined(x, _sliced(op.slice, places_in(x), *bounds), added, "add")


@exports("scatter_add")
def scatter_add(
    net: Network, node: Node, op: ScatterAdd, x: Wire, indices: Wire, rows: Wire
) -> Wire:
    return _combined(x, _gathered(node, op.gather, places_in(x), indices), rows, "add")


@exports("scatter_nd", "scatter_add_nd")
def scatter_nd(net: Network, node: Node, op: Op, x: Wire, indices: Wire, rows: Wire) -> Wire:
    mode = op.mode if isinstance(op, ScatterNd) else "add"
    if mode == "assign":
        return net.add("ScatterND", x, cast(indices, INT64), rows)
    places = gather_nd(net, node, op, places_in(x), indices)
    return _combined(x, places, rows, _REDUCTIONS.get(mode, mode))


@exports("row_ids")
def row_ids(net: Network, node: Node, op: Op, splits: Wire, count: Wire) -> Wire:
    """The number of rows that end at or before each value."""
    ends, count = part(cast(splits, INT64), 1), as_sizes(count)
    marks = _combined(zeros(count + 1, INT64), ends, zeros(shape_of(ends), INT64) + 1, "add")
    return net.add("Gather", net.add("CumSum", marks, 0), count_up(element(count, 0)))
