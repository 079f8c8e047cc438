"""Sources, and the ops that move elements without looking at them."""

from __future__ import annotations

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.building import (
    as_scalar,
    as_sizes,
    cast,
    count_up,
    dims_of,
    element,
    joined,
    part,
    places_in,
    reshaped,
    shape_of,
    size_of,
    squeezed,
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
from headrace.ir.dtypes import FLOAT64, INT64, STRING
from headrace.ir.op import Op
from headrace.ops.indexing.slice import FAR
from headrace.ops.random import UINT64, RandomBits
from headrace.ops.shape import views
from headrace.ops.shape.bitcast import Bitcast
from headrace.ops.shape.concat import Concat, Stack
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.split import Split, Unstack
from headrace.ops.shape.transpose import Transpose


@exports("identity", "default", "if_fed", "ensure_shape", "stop_gradient")
@exports("custom_gradient", "refused_gradient")
@exports("renew", "regularize")
def unchanged(net: Network, node: Node, op: Op, x: Wire) -> Wire:
    return x


@exports("assert", "group")
def nothing(net: Network, node: Node, op: Op, *inputs: Wire) -> list[Wire]:
    return []


@exports("training")
def training(net: Network, node: Node, op: Op) -> Wire:
    return net.constant(False)


@exports("random_bits")
def random_bits(net: Network, node: Node, op: RandomBits, sizes: Wire) -> Wire:
    """Two draws of 32 bits, from the runtime's own generator."""
    both = zeros(joined(net, [[2], as_sizes(sizes)]), FLOAT64)
    seed = float((op.stream + len(net.body.steps)) % (1 << 24))  # a loop's test is written twice
    drawn = net.add("RandomUniformLike", both, high=2.0**32, seed=seed)
    low, high = (cast(net.add("Gather", drawn, half), UINT64) for half in (0, 1))
    return high * np.array(1 << 32, UINT64) + low


@exports("shape")
def shape(net: Network, node: Node, op: Op, x: Wire) -> Wire:
    return cast(shape_of(x), node.outputs[0].dtype)


@exports("iota")
def iota(net: Network, node: Node, op: Op, count: Wire) -> Wire:
    return cast(count_up(widened(as_scalar(count))), count.dtype)


@exports("reshape")
def reshape(net: Network, node: Node, op: Op, x: Wire, sizes: Wire) -> Wire:
    before, after = node.inputs[0].type.dims, node.outputs[0].type.dims
    if after is not None and before == after:
        return x
    earlier = step.operands[0] if (step := x.made_by("Reshape")) else x
    if after is not None and earlier.type and earlier.type.dims == after:
        return earlier
    if before and (step := x.made_by("Transpose")):
        moved = [
            axis for axis, size in zip(step.attributes["perm"], before, strict=True) if size != 1
        ]
        if moved == sorted(moved):
            x, before = step.operands[0], None
    if after is None:
        return reshaped(x, as_sizes(sizes))
    stated = [size if isinstance(size, int) else -1 for size in after]
    if stated.count(-1) <= (0 not in stated):
        return reshaped(x, stated)
    if before and 0 not in stated:  # a 0 copies the input's size on that axis
        staying = {i for i, size in enumerate(after[: len(before)]) if size == before[i]}
        copied = [0 if size < 0 and i in staying else size for i, size in enumerate(stated)]
        if -1 not in copied:
            return net.add("Reshape", x, copied)
    return reshaped(x, as_sizes(sizes))


@exports("expand_dims")
def expand_dims(net: Network, node: Node, op: views.ExpandDims, x: Wire) -> Wire:
    before = Layout.of([x], node.inputs)
    after = before.changed_by(len(op.axes))
    if not after.are_spatial(op.axes):
        return unsqueezed(x, op.axes)
    return after.left(unsqueezed(before.entered(x, node.inputs[0]), [*map(after.axis, op.axes)]))


@exports("squeeze")
def squeeze(net: Network, node: Node, op: views.Squeeze, x: Wire) -> Wire:
    if op.axes is None:
        return net.add("Squeeze", x)
    before = Layout.of([x], node.inputs)
    if not before.are_spatial(op.axes):
        return squeezed(x, op.axes)
    fewer = squeezed(before.entered(x, node.inputs[0]), [*map(before.axis, op.axes)])
    return before.changed_by(-len(op.axes)).left(fewer)


@exports("transpose")
def transpose(net: Network, node: Node, op: Transpose, x: Wire) -> Wire:
    return transposed(x, op.order)


@exports("matrix_transpose")
def matrix_transpose(net: Network, node: Node, op: Op, x: Wire) -> Wire:
    *batch, rows, columns = range(len(dims_of(node.inputs[0])))
    return transposed(x, [*batch, columns, rows])


@exports("broadcast_to")
def broadcast_to(net: Network, node: Node, op: Op, x: Wire, sizes: Wire) -> Wire:
    dims = node.inputs[0].type.dims
    if dims is not None and dims == node.outputs[0].type.dims:
        return x
    return cast(net.add("Expand", _movable(x), as_sizes(sizes)), x.dtype)


@exports("sum_to")
def sum_to(net: Network, node: Node, op: Op, x: Wire, sizes: Wire) -> Wire:
    """Each axis is cut in two: the part that is summed and the part that is kept."""
    dims, sizes = dims_of(node.inputs[0]), as_sizes(sizes)
    if dims == node.outputs[0].type.dims:
        return x
    kept = part(joined(net, [[1] * len(dims), sizes]), -len(dims))
    summed = where(kept.equals(1), shape_of(x), 1)
    pairs = joined(net, [unsqueezed(y, [1]) for y in (summed, kept)], 1)
    cut = reshaped(widened(x), reshaped(pairs, [-1]))
    return reshaped(cast(net.add("ReduceSum", cut, range(0, 2 * len(dims), 2)), x.dtype), sizes)


def _movable(x: Wire) -> Wire:
    """Runtimes repeat and pad only some of the 16-bit types."""
    return widened(x) if x.dtype.itemsize == 2 else x


@exports("tile")
def tile(net: Network, node: Node, op: Op, x: Wire, repeats: Wire) -> Wire:
    return cast(net.add("Tile", _movable(x), as_sizes(repeats)), x.dtype)


@exports("pad")
def pad(net: Network, node: Node, op: Pad, x: Wire, widths: Wire, fill: Wire) -> Wire:
    if node.inputs[0].ndim == 0:
        return x
    at = Layout.of([x], node.inputs[:1])
    x, sides = at.entered(x, node.inputs[0]), transposed(cast(widths, INT64), [1, 0])
    if at.rank:
        order = sorted(range(at.rank), key=at.axis)
        sides = (
            net.add("Gather", sides, order, axis=1)
            if sides.array is None
            else net.constant(sides.array[:, order])
        )
    flat = reshaped(sides, [-1])
    if op.mode == "symmetric":
        return at.left(_mirrored(x, flat, len(dims_of(node.inputs[0]))))
    if x.dtype == STRING:  # runtimes pad only numbers, so the positions are padded
        places = net.add("Pad", places_in(x), flat, -1, mode=op.mode)
        strings = joined(net, [reshaped(x, [-1]), reshaped(fill, [1])])
        return at.left(net.add("Gather", strings, places))
    padded = net.add("Pad", _movable(x), flat, _movable(fill), mode=op.mode)
    return at.left(cast(padded, x.dtype))


def _mirrored(x: Wire, widths: Wire, rank: int) -> Wire:
    for axis in range(rank):
        before, after = element(widths, axis), element(widths, rank + axis)
        if not (before.holds(0) and after.holds(0)):
            ends = part(x, 0, before, axis), part(x, size_of(x, axis) - after, axis=axis)
            head, tail = (x.net.add("Slice", y, [-1], [-FAR], [axis], [-1]) for y in ends)
            x = joined(x.net, [head, x, tail], axis)
    return x


@exports("concat")
def concat(net: Network, node: Node, op: Concat, *parts: Wire) -> Wire:
    at = Layout.of(parts, node.inputs)
    return at.left(joined(net, [*map(at.entered, parts, node.inputs)], at.axis(op.axis)))


@exports("stack")
def stack(net: Network, node: Node, op: Stack, *parts: Wire) -> Wire:
    return joined(net, [unsqueezed(x, [op.axis]) for x in parts], op.axis)


@exports("split")
def split(net: Network, node: Node, op: Split, x: Wire, *given: Wire) -> list[Wire]:
    at = Layout.of([x], node.inputs[:1])
    x, axis = at.entered(x, node.inputs[0]), at.axis(op.axis)
    stated = [y.shape and y.shape[op.axis] for y in node.outputs]
    if None not in stated:
        lengths = net.constant(stated, INT64)
    elif given:
        lengths = as_sizes(given[0])
        rest = size_of(x, axis) - net.add("ReduceSum", lengths) - 1
        lengths = where(lengths < 0, rest, lengths)
    else:
        lengths = vector(net, [size_of(x, axis) / op.count] * op.count)
    parts = net.add_many("Split", [x, lengths], [x.dtype] * op.count, {"axis": axis})
    return [at.left(y) for y in parts]


@exports("unstack")
def unstack(net: Network, node: Node, op: Unstack, x: Wire) -> list[Wire]:
    return [net.add("Gather", x, index, axis=op.axis) for index in range(op.count)]


@exports("bitcast")
def bitcast(net: Network, node: Node, op: Bitcast, x: Wire) -> Wire:
    if op.dtype.itemsize != x.dtype.itemsize:
        raise UnsupportedError("the dtypes must be equally wide")
    if {op.dtype.kind, x.dtype.kind} <= set("iu"):
        return cast(x, op.dtype)
    return net.add("BitCast", x, dtype=op.dtype, opset=26, to=np_dtype_to_tensor_dtype(op.dtype))
