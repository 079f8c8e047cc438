"""Reductions and products."""

from __future__ import annotations

from headrace.formats.onnx.write.building import cast, squeezed, widened
from headrace.formats.onnx.write.layouts import Layout
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.quantised import integer_product
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import BOOL, FLOAT32, INT64
from headrace.ir.op import Op
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.reduce.reduction import ArgExtreme, Reduce


@exports("sum", "mean", "prod", "max", "min", "any", "all")
def reduce(net: Network, node: Node, op: Reduce, x: Wire) -> Wire:
    if op.axes == ():
        return x
    at = Layout.of([x], node.inputs)
    if op.axes is None or not (op.keepdims or at.are_spatial(op.axes)):
        at = Layout()
    axes = op.axes and sorted(map(at.axis, op.axes))
    wide = widened(at.entered(x, node.inputs[0]))
    if op.name == "mean" and at.rank and axes == [*range(2, at.rank)] and x.dtype == FLOAT32:
        result = squeezed(net.add("GlobalAveragePool", wide), [] if op.keepdims else axes)
    else:
        kind = {"any": "max", "all": "min"}.get(op.name, op.name)
        result = net.add(f"Reduce{kind.title()}", wide, axes, keepdims=int(op.keepdims))
    result = result > 0 if x.dtype == BOOL else cast(result, x.dtype)
    return at.changed_by(0 if op.keepdims else -len(axes or ())).left(result)


@exports("argmax", "argmin")
def position(net: Network, node: Node, op: ArgExtreme, x: Wire) -> Wire:
    kind = "ArgMax" if op.name == "argmax" else "ArgMin"
    found = net.add(kind, widened(x), dtype=INT64, axis=op.axis, keepdims=int(op.keepdims))
    return cast(found, op.dtype)


@exports("cumulative")
def cumulative(net: Network, node: Node, op: Cumulative, x: Wire) -> Wire:
    kind, opset = ("CumSum", 0) if op.total == "sum" else ("CumProd", 26)
    exclusive, reverse = int(op.exclusive), int(op.reverse)
    totals = net.add(kind, widened(x), op.axis, opset=opset, exclusive=exclusive, reverse=reverse)
    return cast(totals, x.dtype)


@exports("softmax")
def softmax(net: Network, node: Node, op: Op, x: Wire) -> Wire:
    return cast(net.add("Softmax", widened(x), axis=-1), x.dtype)


@exports("matmul")
def matmul(net: Network, node: Node, op: Op, a: Wire, b: Wire, *zeros: Wire) -> Wire:
    if zeros:
        return integer_product("MatMulInteger", a, b, *zeros)
    return cast(net.add("MatMul", widened(a), widened(b)), a.dtype)
