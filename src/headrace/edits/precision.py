"""Changes dtypes: that of one source, or that of all floats."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from headrace.edits.attributes import mapped
from headrace.edits.rewiring import redirect, redirect_results
from headrace.edits.transaction import editing
from headrace.errors import GraphError, ShapeError
from headrace.functional.builder import Builder, Key, listed, unread_results
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT64, STRING, Array, DType, as_dtype, kind_of, name_of
from headrace.ir.stored_array import StoredArray
from headrace.ir.traversal import dependencies
from headrace.ops.elementwise.family import Cast
from headrace.ops.random import RandomBits
from headrace.ops.shape.bitcast import Bitcast
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.storage import frozen
from headrace.ops.state.variables import Variable


def set_dtype(
    graph: Builder, sources: Key | Iterable[Key], dtype: DTypeLike, *, cast: bool = False
) -> None:
    """Changes the dtype of placeholders, constants or variables.

    Args:
        graph: The graph to change, in place.
        sources: A tensor or its name, or a list of them.
        dtype: The new dtype.
        cast: Whether to insert a cast back to the old dtype, so that the rest of the graph is
            unchanged. By default the new dtype propagates to the tensors that are computed from the
            sources.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> y = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 2, name="head")
        >>> hr.edit.set_dtype(g, "x", "uint8", cast=True)
        >>> g["x"].dtype, y.dtype
        (dtype('uint8'), dtype('float32'))
    """
    target = as_dtype(dtype)
    tensors = dict.fromkeys(graph.ir.find(key, graph.ir.inputs) for key in listed(sources))
    for x in tensors:
        if not isinstance(x.producer.op, Placeholder | Constant | Variable):
            raise GraphError(f"'{x.name}' is computed, and no source. Cast it with hr.astype.")
    changing = [x for x in tensors if x.dtype != target]
    try:
        with editing(graph):
            if cast:
                redirect(graph.nodes, {x: _cast(graph, x, x.dtype) for x in changing})
            for x in changing:
                _convert(x.producer, target)
    except ShapeError as error:
        remedy = " Change the other sources with it, or pass cast=True."
        raise ShapeError(f"{error}{'' if cast else remedy}") from None


def set_precision(graph: Builder, dtype: DTypeLike) -> None:
    """Converts all of a graph's float inputs, weights and casts to one dtype.

    Random numbers, and shapes that are computed in floats, never get a narrower dtype than they
    had. They are cast where they meet other tensors. It is an error if a value would overflow, or a
    scalar such as an epsilon would round to zero.

    Args:
        graph: The graph to change, in place.
        dtype: "float16", "bfloat16", "float32" or "float64".

    Example:
        >>> g = hr.Graph(seed=0)
        >>> y = hr.layers.dense(g.placeholder("x", "float32", [None, 4]), 2, name="head")
        >>> hr.edit.set_precision(g, "float16")
        >>> y.dtype
        dtype('float16')
    """
    target = as_dtype(dtype)
    if kind_of(target) != "f" or target.itemsize > FLOAT64.itemsize:
        raise GraphError(
            f"A precision is float16, bfloat16, float32 or float64, not {name_of(target)}."
        )
    for node in graph.ir.nodes:
        if isinstance(node.op, Bitcast):
            _require_same_bits(node, target)
    with editing(graph):
        spared = _needing_range(graph, target)
        others = [node for node in graph.ir.nodes if node not in spared]
        for node in spared:
            shared = (x for x in node.inputs if _is_float(x) and x.producer not in spared)
            redirect([node], {x: _cast(graph, x, x.dtype) for x in shared})
        results = (x for node in spared for x in node.outputs if _is_float(x))
        leaving = {x for node in others for x in node.inputs}
        leaving.update(x for node in graph.ir.nodes for body in node.bodies for x in body.results)
        leaving.update(graph.outputs.values(), graph.ir.losses.values())
        if spared and graph.ir.outputs is None:
            graph.ir.outputs = unread_results(graph)
        casts = {x: _cast(graph, x, target) for x in results if x in leaving}
        redirect(others, casts)
        redirect_results(graph, casts)
        for node in others:
            if not (node.outputs and _holds_array(node)) or _is_float(node.outputs[0]):
                _convert(node, target, only_floats=True)


def _require_same_bits(bitcast: Node, target: DType) -> None:
    for x in (*bitcast.inputs, *bitcast.outputs):
        if _is_float(x) and x.dtype != target:
            raise GraphError(
                f"Node {bitcast.label} works on the bits of {x.dtype}, and not of {target}. "
                "Take the part before it with hr.edit.extract."
            )


def _is_float(x: Tensor) -> bool:
    return kind_of(x.dtype) == "f"


def _holds_array(node: Node) -> bool:
    return isinstance(node.op, Constant | Variable)


def _cast(graph: Builder, x: Tensor, dtype: DType) -> Tensor:
    with graph.ir.inside(x.producer.block):
        return graph.ir.apply(Cast(dtype), [x], graph.ir.names.generated(f"{x.name}/cast"))[0]


def _needing_range(graph: Builder, target: DType) -> dict[Node, None]:
    """The float steps on random bits or sizes alone, with their own constants.

    Such integers do not fit a narrow float: 24 random bits would overflow float16.
    """
    fixed: set[Node] = set()  # no fed value and no variable reaches them
    counting: set[Node] = set()
    spared: dict[Node, None] = {}
    for node in graph.ir.nodes:
        producers = {x.producer for x in node.inputs}
        if isinstance(node.op, RandomBits | ShapeOf):
            counting.add(node)
        elif node.bodies or not (
            producers <= fixed if producers else isinstance(node.op, Constant)
        ):
            continue
        elif not producers.isdisjoint(counting):
            counting.add(node)
            narrowed = (
                isinstance(node.op, Cast)
                and not _is_float(node.inputs[0])
                and _is_float(node.outputs[0])
                and node.op.dtype.itemsize > target.itemsize
            )
            if narrowed or any(_is_float(x) and x.producer in spared for x in node.inputs):
                spared[node] = None
        fixed.add(node)
    outside = {y for node in graph.ir.nodes if node not in spared for y in dependencies(node)}
    own = (x.producer for node in spared for x in node.inputs if x.producer not in outside)
    return spared | dict.fromkeys(node for node in own if isinstance(node.op, Constant))


def _convert(node: Node, target: DType, *, only_floats: bool = False) -> None:
    """Puts `target` in place of the dtypes that the node's op holds."""

    def change(item: Any) -> Any:
        if not isinstance(item, np.dtype) or item == target:
            return item
        return item if only_floats and kind_of(item) != "f" else target

    if not _holds_array(node):
        node.op = mapped(node.op, change)
    elif node.outputs[0].dtype == target:
        return
    elif isinstance(node.op, Variable) and node.op.storage.unset is not None:
        storage = node.op.storage
        storage.latest = StoredArray(np.broadcast_to(np.zeros((), target), storage.latest.shape))
    else:
        value = _converted(node.outputs[0], target)
        if isinstance(node.op, Variable):
            node.op.storage.replace(value)
        else:
            node.op = Constant(value)


def _converted(source: Tensor, target: DType) -> Array:
    """Floats may round. Nothing may overflow, and a scalar such as an epsilon may not vanish."""
    value = source.value
    if STRING in (value.dtype, target) or (kind_of(value.dtype) == "c" and target.kind != "c"):
        raise GraphError(f"'{source.name}' is {source.type}, and has no {name_of(target)} value.")
    with np.errstate(all="ignore"):
        result = value.astype(target)
        if kind_of(target) not in "fc":
            lost = result != value
        else:
            lost = np.isfinite(value) & ~np.isfinite(result)
            lost |= (value.size == 1) & (value != 0) & (result == 0)
    if lost.any():
        raise GraphError(
            f"'{source.name}' holds {value[lost].flat[0]!s}, which {name_of(target)} cannot. "
            "Choose a dtype of more range, or give it another value with g.set_value."
        )
    return frozen(result)
