"""Turns a subgraph's operators into nodes, under the names that the file gives their tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace.analysis.constants import constant_value
from headrace.errors import FormatError, UnsupportedError
from headrace.formats.common.custom import Custom, call_custom
from headrace.formats.common.opaque import Attempt
from headrace.formats.dataflow import scope as dataflow
from headrace.formats.tflite.container import Model, Operator, Subgraph
from headrace.formats.tflite.ops import converter_for
from headrace.formats.tflite.ops.custom import named_options
from headrace.formats.tflite.registry import Scaling, Site
from headrace.formats.tflite.state import Resources, add_state, writes_among
from headrace.formats.tflite.tensors import TensorDef, Weights
from headrace.functional.array.manipulation import ensure_shape, identity
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.metadata import Quantization
from headrace.ir.op import Op
from headrace.ir.types import TensorType
from headrace.ops.foreign import Opaque
from headrace.ops.shape.views import behind_identities
from headrace.ops.sources import Constant
from headrace.ops.state.storage import frozen
from headrace.ops.state.variables import Update

_PARTS = ("scale", "zero_point")


@dataclass(frozen=True)
class Library:
    """What all subgraphs of a model share."""

    model: Model
    custom: Custom
    weights: Weights
    resources: Resources
    tensorflow: dataflow.Library


@dataclass
class Scope:
    """One building of a subgraph."""

    graph: Builder
    library: Library
    subgraph: Subgraph
    callers: tuple[Subgraph, ...] = ()
    values: dict[TensorDef, Tensor] = field(default_factory=dict)
    names: dict[TensorDef, str] = field(default_factory=dict)  # in the graph
    writes: list[Node] = field(default_factory=list)  # to resources, so far

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Keeps the tensors' names free. Of several with one name, the first has it."""
        names, subgraph = self.graph.ir.names, self.subgraph
        tensors = (*subgraph.inputs, *subgraph.outputs, *subgraph.tensors)
        firsts = {tensor.name: tensor for tensor in reversed(tensors)}
        with names.under(""):
            for tensor in dict.fromkeys((*reversed(firsts.values()), *tensors)):
                self.names[tensor] = names.generated(tensor.name)
                names.reserved.add(self.names[tensor])
        try:
            yield
        finally:
            names.reserved.difference_update(self.names.values())

    def call(self, index: int, arguments: Sequence[Tensor]) -> tuple[list[Tensor], list[Node]]:
        """Builds another subgraph here. Gives its outputs, and its writes to resources."""
        callee, callers = self.library.model.subgraph(index), (*self.callers, self.subgraph)
        if callee in callers:
            raise UnsupportedError(f"the subgraph {index} calls itself.")
        if len(arguments) != len(callee.inputs):
            raise UnsupportedError(
                f"it passes {len(arguments)} inputs to a subgraph of {len(callee.inputs)}."
            )
        inner = Scope(self.graph, self.library, callee, callers)
        with inner.entered():
            for tensor, x in zip(callee.inputs, arguments, strict=True):
                inner.add_argument(tensor, x)
            inner.add_operators()
            for op in (node.op for node in inner.writes if isinstance(node.op, Opaque)):
                problem = op.reason or "it is not supported."
                raise UnsupportedError(f"its subgraph needs {op.foreign_op}: {problem}")
            return list(map(inner.value, callee.outputs)), inner.writes

    def add_operators(self) -> None:
        for operator in self.subgraph.operators:
            self._add(operator)

    def add_source(self, tensor: TensorDef, op: Op) -> Tensor:
        scaling, ir = self._scaling_of(tensor), self.graph.ir
        with ir.names.under(""):
            self.values[tensor] = x = ir.source(op, self.names[tensor])
        if scaling:
            ir.metadata.quantization[x] = scaling
        return x

    def add_argument(self, tensor: TensorDef, x: Tensor) -> None:
        self._define(tensor, identity(x), self._scaling_of(tensor))

    def _define(self, tensor: TensorDef, x: Tensor, scaling: Scaling | None) -> None:
        if tensor in self.values:
            raise FormatError(f"the TFLite file is damaged: it sets '{tensor.name}' twice.")
        self.values[tensor] = x
        self.graph.ir.names.rename_value(x, self.names[tensor])
        if scaling:
            self.graph.ir.metadata.quantization[x] = scaling

    def _scaling_of(self, tensor: TensorDef, moved: Scaling | None = None) -> Scaling | None:
        """Its scale and zero point as constants: new ones, or those of what it was `moved` from."""
        if tensor.affine is None:
            return None
        ir, parts = self.graph.ir, []
        for part, value, shared in zip(_PARTS, tensor.affine, moved or (None, None), strict=True):
            with ir.names.under(""):
                name = ir.names.generated(f"{self.names[tensor]}/{part}")
                x = ir.source(Constant(frozen(value)), name) if shared is None else shared
            parts.append(ir.placed(x, (tensor.number, part), np.ravel))
        return Quantization(*parts)

    def _targets(self, operator: Operator) -> list[Scaling | None]:
        """Rows of a quantised table share its scale, so that the two cannot come apart."""
        if operator.op == "GATHER" and operator.inputs and (table := operator.inputs[0]):
            rows = [x for x in operator.outputs if x.has_scaling_of(table)]
            if table.data is not None and len(rows) == len(operator.outputs):
                moved = self.graph.ir.metadata.quantization.get(self.value(table))
                return [self._scaling_of(tensor, moved) for tensor in rows]
        return list(map(self._scaling_of, operator.outputs))

    def value(self, tensor: TensorDef) -> Tensor:
        """One that no operator has given is a source, which is added when it is first read."""
        if tensor in self.values:
            return self.values[tensor]
        op: Op
        weights = self.library.weights
        if tensor.refusal:
            op = Opaque("tensor", tensor.refusal, (self._declared(tensor),))
        elif tensor.data is not None:
            x = self.add_source(tensor, Constant(frozen(weights.value_of(tensor))))
            return self.graph.ir.placed(x, (tensor.number, "values"), np.ravel)
        elif tensor.is_variable:
            return add_state(self, tensor, weights.zeros(tensor))
        elif 0 in tensor.sizes:
            op = Constant(frozen(weights.zeros(tensor)))
        else:
            reason = f"'{tensor.name}' is read, but no operator, input or buffer gives it."
            op = Opaque("tensor", reason, (self._declared(tensor),))
        return self.add_source(tensor, op)

    def writes_to(self, handle: Tensor) -> list[Node]:
        """The nodes so far that may have changed a resource. A read of it must wait for them."""
        held = vars(behind_identities(handle).producer.op).values()
        return [
            node
            for node in self.writes
            if not isinstance(node.op, Update) or any(node.op.storage is x for x in held)
        ]

    def _label(self, operator: Operator) -> str:
        """Operators have no names, so each goes by that of its first output."""
        return self.names[operator.outputs[0]] if operator.outputs else operator.op.lower()

    def _add(self, operator: Operator) -> None:
        ir, name = self.graph.ir, self._label(operator)
        inputs = [None if tensor is None else self.value(tensor) for tensor in operator.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        site = Site(self.graph, self, operator, self._targets(operator))
        start = len(ir.nodes)
        with ir.converting(f"'{name}' ({operator.op})"), ir.names.under(f"{name}/"):
            outputs = self._converted(site, inputs)
            unclaimed = {x for node in ir.nodes[start:] for x in node.outputs}
            for tensor, x, scaling in zip(operator.outputs, outputs, site.targets, strict=False):
                # LiteRT dequantises a constant only once, so that gives a state's first value.
                is_first = tensor.is_variable and operator.op == "DEQUANTIZE"
                if is_first and (first := constant_value(x)) is not None:
                    add_state(self, tensor, first)
                    continue
                if x.ndim is None and tensor.shape and not tensor.is_handle:
                    x = ensure_shape(x, [None] * len(tensor.shape))
                elif x not in unclaimed or x.readers:
                    x = identity(x)
                unclaimed.discard(x)
                x.producer.baked += tuple(site.baked)
                self._define(tensor, x, scaling)
        if not any(tensor and tensor.is_variable for tensor in operator.inputs):
            self.writes += writes_among(ir.nodes[start:], ir.block)

    def _converted(self, site: Site, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        operator = site.operator
        if function := self.library.custom.get(operator.op):
            name, count = self._label(operator), len(operator.outputs)
            return call_custom(function, operator.op, name, inputs, _options(operator), count)
        touched = filter(None, (*operator.inputs, *operator.outputs))
        reason = next((tensor.refusal for tensor in touched if tensor.refusal), None)
        if not reason and (converter := converter_for(operator)):
            with Attempt(self.graph) as attempt:
                return _of_declared_dtypes(operator, converter(site, inputs))
            reason = attempt.reason
            site.baked.clear()
        types = tuple(map(self._declared, operator.outputs))
        op = Opaque(operator.op, reason, types, _options(operator))
        node = self.graph.ir.add(op, [x for x in inputs if x is not None])
        # No run may leave out an effect, which is all that an op without outputs is there for.
        if not operator.outputs or (operator.callees() and self.library.resources.contents):
            self.writes.append(node)
        return node.outputs

    def _declared(self, tensor: TensorDef) -> TensorType:
        shape = tensor.shape if tensor.shape or tensor.has_rank else None
        dims = None if shape is None or tensor.is_handle else self.graph.ir.declared_dims(shape)
        return TensorType(tensor.dtype, dims)


def _options(operator: Operator) -> Mapping[str, Any]:
    """For the user's function. Custom options that are no FlexBuffer's map are given as bytes."""
    if not operator.custom_options:
        return operator.options
    with contextlib.suppress(UnsupportedError):
        return named_options(operator.custom_options)
    return {"custom_options": operator.custom_options}


def _of_declared_dtypes(operator: Operator, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    for tensor, x in zip(operator.outputs, outputs, strict=True):
        if x.dtype != tensor.dtype and not tensor.is_handle:
            raise UnsupportedError(f"it gives {x.type}, but '{tensor.name}' is {tensor.type}.")
    return outputs
