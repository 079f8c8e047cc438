"""Constant evaluation: the values that are known while a graph is built."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

import numpy as np

from headrace.errors import Error
from headrace.ir.dtypes import Array
from headrace.ir.op import Op, infer
from headrace.ir.traversal import reachable
from headrace.ir.types import TensorType
from headrace.ops.foreign import Opaque
from headrace.ops.random import RandomBits
from headrace.ops.shape.broadcast import BroadcastTo
from headrace.ops.shape.sizes import ShapeOf
from headrace.ops.shape.views import Default, Identity
from headrace.ops.sources import Constant, Training

if TYPE_CHECKING:
    from headrace.functional.tensor import Node, Tensor

_MOST_GROWTH = 1 << 22  # elements beyond those that the constants hold


def outputs_of(op: Op, arrays: Iterable[object]) -> tuple[Array, ...]:
    """Runs an op's NumPy kernel."""
    result = op.evaluate(*arrays)
    return result if isinstance(result, tuple) else (result,)


def constant_value(tensor: Tensor) -> Array | None:
    """The value of a tensor that constants and known shapes decide, if nothing is fed."""
    if tensor.type.integers is not None:
        return _from_contents(tensor)
    return value_in_run(tensor, (), None)


def quantization_of(tensor: Tensor) -> tuple[Array, Array] | None:
    """The scale and the zero point that the graph states for a tensor, if they are constants."""
    if (stated := tensor.graph.ir.metadata.quantization.get(tensor)) is None:
        return None
    scale, zero = map(constant_value, stated)
    return None if scale is None or zero is None else (scale, zero)


def value_in_run(tensor: Tensor, fed: Container[Tensor], training: bool | None) -> Array | None:
    """The same for one kind of run. With `training` given, unfed defaults count as constant."""

    def decided(node: Node) -> bool:
        op = node.op
        if isinstance(op, Training | Default):
            return training is not None
        if isinstance(op, ShapeOf):
            return node.outputs[0].type.integers is not None
        pure = not (node.has_effect or node.bodies or isinstance(op, Opaque | RandomBits))
        return isinstance(op, Constant) or (pure and bool(node.inputs))

    nodes, pending = {tensor.producer}, [tensor]
    while pending:  # not `reachable`: this must stop at the first node that is not constant
        node = (value := pending.pop()).producer
        if value in fed or not decided(node):
            return None
        for operand in _operands(node):
            if operand.producer not in nodes or operand in fed:
                nodes.add(operand.producer)
                pending.append(operand)
    values: dict[Tensor, Array] = {}
    stored = (node.op.value for node in nodes if isinstance(node.op, Constant))
    most = _MOST_GROWTH + sum(array.size for array in stored if array.flags.forc)
    for node in sorted(nodes, key=lambda node: node.position):
        try:
            if _elements_touched(node, values) > most:
                return None
            values.update(zip(node.outputs, _results(node, values, training), strict=True))
        except (Error, ValueError):  # the run will report it, if it gets here
            return None
    return values[tensor]


def sources_of_constant(tensor: Tensor) -> tuple[Tensor, ...]:
    """The tensors on which `constant_value` relies: feeding one would make it wrong."""
    nodes = reachable([tensor.producer], lambda node: (x.producer for x in _operands(node)))
    return tuple(output for node in nodes for output in node.outputs)


def _elements_touched(node: Node, values: dict[Tensor, Array]) -> int:
    """Those of its largest operand or result. A few bytes of a file can ask for billions."""
    if isinstance(node.op, Constant | ShapeOf | Identity | BroadcastTo):
        return 0
    types = [x.type if x.type.items else TensorType.of(values[x]) for x in node.inputs]
    return max((x.static_count or 0 for x in (*types, *infer(node.op, types)[0])), default=0)


def _operands(node: Node) -> tuple[Tensor, ...]:
    return () if isinstance(node.op, ShapeOf) else node.inputs


def _results(node: Node, values: dict[Tensor, Array], training: bool | None) -> tuple[Array, ...]:
    if isinstance(node.op, Training):
        return (np.array(training),)
    if isinstance(node.op, ShapeOf):
        return (_from_contents(node.outputs[0]),)
    with np.errstate(all="ignore"):
        return outputs_of(node.op, (values[x] for x in node.inputs))


def _from_contents(tensor: Tensor) -> Array:
    return np.array(tensor.type.integers, tensor.dtype).reshape(
        [n or 0 for n in tensor.shape or ()]
    )
