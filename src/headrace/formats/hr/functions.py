"""Nodes whose code a file does not hold, and how `custom=` supplies it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from headrace._immutable import immutable_by_identity
from headrace.formats.common.custom import CustomError, call_custom
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.numpy_function import NumpyFunction
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import name_of
from headrace.ir.types import TensorType
from headrace.ops.foreign import NumpyCall, Opaque, declared_type


@immutable_by_identity
class MissingFunction(Opaque):
    """A call of a NumPy function as a file holds it: by name."""

    name = "numpy_function"
    has_effect = True


def missing_function(
    foreign_op: str, results: tuple[TensorType, ...], attributes: Mapping[str, Any]
) -> MissingFunction:
    reason = "it is a NumPy function, and a file holds no code"
    return MissingFunction(foreign_op, reason, results, attributes)


class FunctionNames:
    """A name for each NumPy function of a graph. Two of one name, such as lambdas, get numbers."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        ops = [node.op for node in nodes]
        self.functions: dict[str, NumpyFunction] = {}
        self._names: dict[tuple[str, int], str] = {}
        taken = {op.foreign_op for op in ops if isinstance(op, Opaque)}
        for op in ops:
            if isinstance(op, NumpyCall) and (op.label, id(op.function)) not in self._names:
                name = op.label if op.label not in taken else f"{op.label}_{len(taken)}"
                while name in taken:
                    name += "_"
                taken.add(name)
                self._names[op.label, id(op.function)] = name
                self.functions[name] = NumpyFunction(op.function, None, name)

    def without_code(self, op: NumpyCall) -> MissingFunction:
        results = tuple(declared_type(dtype, shape) for dtype, shape in op.results)
        name = self._names[op.label, id(op.function)]
        return missing_function(name, results, op.options)


def supplied(
    graph: Builder, function: Callable[..., Any], op: Opaque, name: str, inputs: Sequence[Tensor]
) -> tuple[Node, Sequence[Tensor]]:
    """Builds what stands for the node `name`. Gives a node and tensors that can take its names."""
    start, count = len(graph.ir.nodes), len(op.results)
    with graph.ir.names.under(f"{name}/"):
        results = _called(function, op, name, inputs)[:count]
        made = graph.ir.nodes[start:]
        if len(made) == 1 and made[0].block is graph.ir.block and list(made[0].outputs) == results:
            return made[0], results
        effects = [node for node in made if node.block is graph.ir.block and node.has_effect]
        with graph.control_dependencies([*effects, *results]):
            results = [identity(x) for x in results]
            return results[0].producer if results else graph.group([]), results


def _called(
    function: Callable[..., Any], op: Opaque, name: str, inputs: Sequence[Tensor]
) -> list[Tensor]:
    count = len(op.results)
    if not isinstance(op, MissingFunction):
        return call_custom(function, op.foreign_op, name, inputs, op.attributes, count)
    if isinstance(function, NumpyFunction):
        declared = function.outputs or [(type.dtype, type.shape) for type in op.results]
        function = NumpyFunction(function.function, declared, op.foreign_op)
    bound = functools.partial(function, **op.attributes)
    results = call_custom(bound, op.foreign_op, name, inputs, {}, count)
    for x, type in zip(results, op.results, strict=False):
        if x.dtype != type.dtype:
            raise CustomError(
                f"The custom function for {op.foreign_op}, at node '{name}', gave "
                f"{name_of(x.dtype)}, but the saved one gave {name_of(type.dtype)}."
            )
    return results
