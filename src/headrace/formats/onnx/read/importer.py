"""Turns ONNX nodes into those of a graph, under the names that the file gives them."""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from google.protobuf.message import DecodeError, Message

from headrace.errors import FormatError, UnsupportedError
from headrace.formats.common.custom import Custom, call_custom, plain_attributes
from headrace.formats.common.deferring import deferred_op, if_it_can_wait
from headrace.formats.common.names import reserved
from headrace.formats.common.opaque import Attempt
from headrace.formats.common.signatures import misfit
from headrace.formats.onnx.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
)
from headrace.formats.onnx.read import halves, standard
from headrace.formats.onnx.read.bodies import all_nodes, in_order, names_read, source_names
from headrace.formats.onnx.read.packed import kept_packed
from headrace.formats.onnx.read.readers import Readers
from headrace.formats.onnx.read.registry import Site
from headrace.formats.onnx.read.schemas import Schema
from headrace.formats.onnx.read.tensors import TensorStore, read_tensor
from headrace.formats.onnx.read.values import (
    Value,
    declared_type,
    plain,
    tensor_of,
    typed,
    with_tensor,
)
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, Array, DType
from headrace.ir.types import TensorType
from headrace.ops.deferred import Converted
from headrace.ops.foreign import Opaque
from headrace.ops.sources import Constant
from headrace.ops.state.storage import frozen


@dataclass(frozen=True)
class Library:
    """What all parts of a model share."""

    functions: Mapping[tuple[str, str, str], FunctionProto]  # by domain, name and overload
    custom: Custom
    store: TensorStore
    places: Mapping[int, int] = field(default_factory=dict)  # of tensors, by their messages' ids


@dataclass(frozen=True)
class Scope:
    """One building of a graph or of a function. A body within it sees its values."""

    graph: Builder
    library: Library
    opsets: Mapping[str, int]
    prefix: str = ""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # of a function's call
    callers: tuple[str, ...] = ()
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    names: Mapping[str, str] = field(default_factory=dict)  # in the graph, for those in the file
    declared: Mapping[str, TypeProto] = field(default_factory=dict)

    def build(self, body: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """The outputs of a branch, or of the body of a loop."""
        if len(inputs) != len(body.input):
            raise UnsupportedError(f"its body takes {len(body.input)} inputs, not {len(inputs)}.")
        with self.entered(body) as inner:
            start = len(self.graph.ir.nodes)
            for declared, x in zip(body.input, inputs, strict=True):
                inner.define([declared.name], [x], start)
            inner.add_content(body)
            return [inner.value(output.name) for output in body.output]

    @contextlib.contextmanager
    def entered(self, body: GraphProto) -> Iterator[Scope]:
        declared = {info.name: info.type for info in (*body.value_info, *body.output)}
        with reserved(
            self.graph, self.prefix, _names_given(body.node, source_names(body))
        ) as names:
            yield replace(self, values=self.values.new_child(), names=names, declared=declared)

    def add_content(self, body: GraphProto) -> None:
        """Adds the initialisers and the nodes."""
        for tensor in body.initializer:
            self._add_initialiser(tensor, read_tensor(tensor, self.library.store))
        for sparse in body.sparse_initializer:
            self._add_initialiser(sparse.values, read_tensor(sparse, self.library.store))
        self.add_nodes(body.node)

    def add_nodes(self, nodes: Sequence[NodeProto]) -> None:
        readers = Readers(nodes, self.opsets, self._known_dtype)
        for node in in_order(nodes):
            self._add(node, readers)

    def converted_alone(self, node: NodeProto) -> Converted:
        """The outputs that a node names, without names of their own."""
        site = Site(self.graph, self, node, self._attributes(node))
        if (outputs := self._meaning(site, self._inputs(node))) is None:
            raise UnsupportedError("this op is not supported.")
        pairs = zip(node.output, _complete(node, outputs), strict=False)
        return Converted([plain(x) for name, x in pairs if name and x is not None], site.baked)

    def _add_initialiser(self, header: TensorProto, array: Array) -> None:
        start, x = len(self.graph.ir.nodes), kept_packed(self.graph, array, header.data_type)
        if x is None:
            x = self.graph.ir.source(Constant(frozen(array)), None)
            self.graph.ir.placed(x, self.library.places.get(id(header)))
        self.define([header.name], [typed(x, header.data_type)], start)

    def value(self, name: str) -> Value:
        value = self.values.get(name)
        if value is None:
            raise FormatError(f"'{name}' is read, but no node, input or initialiser gives it.")
        return value

    def define(self, names: Sequence[str], values: Sequence[Value | None], start: int) -> None:
        """Names the values. One that is older than node `start`, or is shared, gets a copy."""
        graph = self.graph
        unclaimed = {x for node in graph.ir.nodes[start:] for x in node.outputs}
        for name, value in zip(names, values, strict=False):
            if not name or value is None:
                continue
            if name in self.values.maps[0]:
                raise FormatError(f"the name '{name}' is given twice.")
            x = tensor_of(value)
            x = x if x in unclaimed and (len(names) == 1 or not x.readers) else identity(x)
            unclaimed.discard(x)
            graph.ir.names.rename_value(x, self.names[name])
            self.values[name] = with_tensor(value, x)

    def _add(self, node: NodeProto, readers: Readers) -> None:
        graph, site = self.graph, Site(self.graph, self, node, self._attributes(node))
        inputs = self._inputs(node)
        name = self.prefix + (node.name or next(filter(None, node.output), node.op_type))
        start = len(graph.ir.nodes)
        with graph.ir.converting(f"'{name}' ({node.op_type})"), graph.ir.names.under(f"{name}/"):
            self.define(node.output, self._converted(site, inputs, readers), start)
        given = (self.values.get(output) for output in node.output)
        producers = dict.fromkeys(tensor_of(x).producer for x in given if x is not None)
        for producer in producers:
            producer.baked += tuple(site.baked)
        if producers and node.name and graph.ir.names.is_free(name):
            graph.ir.names.rename_node(next(iter(producers)), name)

    def _inputs(self, node: NodeProto) -> list[Value | None]:
        inputs = [self._input(name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs

    def _input(self, name: str) -> Value | None:
        """None where the node leaves it out, or the call of this function did."""
        return None if not name or self.values.get(name, ...) is None else self.value(name)

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        return {
            a.name: self.arguments[a.ref_attr_name] if a.ref_attr_name else a
            for a in node.attribute
            if not a.ref_attr_name or a.ref_attr_name in self.arguments
        }

    def _converted(
        self, site: Site, inputs: Sequence[Value | None], readers: Readers
    ) -> Sequence[Value | None]:
        graph, node = self.graph, site.node
        op = f"{standard.domain_of(node.domain)}.{node.op_type}".lstrip(".")
        if function := self.library.custom.get(op) or self.library.custom.get(node.op_type):
            name, options = node.name or node.output[0], plain_attributes(site.options(), Message)
            operands = [x if x is None else tensor_of(x) for x in inputs]
            return call_custom(function, op, name, operands, options, len(node.output))
        with Attempt(graph) as attempt:
            if (outputs := self._meaning(site, inputs)) is not None:
                return _complete(node, outputs)
        site.baked.clear()
        outer = sorted(names_read(node).difference(node.input))
        read = [tensor_of(x) for x in (*inputs, *map(self._input, outer)) if x is not None]
        usual = read[0].dtype if read else FLOAT32
        types = tuple(
            self._declared_type(name) or TensorType(readers.dtype_for(name, usual), None)
            for name in node.output
        )
        if attempt.reason and (outputs := self._deferred(site, inputs, types, attempt.reason)):
            return outputs
        options = plain_attributes(site.options(), Message)
        return graph.ir.add(Opaque(op, attempt.reason, types, options), read).outputs

    def _deferred(
        self, site: Site, inputs: Sequence[Value | None], types: Sequence[TensorType], reason: str
    ) -> list[Value | None] | None:
        """The outputs of a node that waits for its inputs' ranks, or None if it cannot."""
        node = NodeProto()
        node.CopyFrom(site.node)
        del node.attribute[:]
        for name, attribute in site.attributes.items():
            node.attribute.append(attribute)
            node.attribute[-1].name = name
        for place, name in enumerate(node.input):
            node.input[place] = name if place < len(inputs) and inputs[place] is not None else ""
        operands = [self._input(name) for name in _operand_names(node)]
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if len(tensors) < len(operands):
            return None
        named = tuple(type for name, type in zip(node.output, types, strict=True) if name)
        attributes = {"node": node.SerializeToString(), "opsets": dict(self.opsets)}
        op = deferred_op("onnx", node.op_type, attributes, named, convert_deferred)
        if not (waiting := if_it_can_wait(op, tensors, reason)):
            return None
        outputs = iter(self.graph.ir.add(waiting, tensors).outputs)
        return [next(outputs) if name else None for name in node.output]

    def _declared_type(self, name: str) -> TensorType | None:
        with contextlib.suppress(KeyError, UnsupportedError):
            return declared_type(self.declared[name])
        return None

    def _known_dtype(self, name: str) -> DType | None:
        if (value := self.values.get(name)) is not None:
            return tensor_of(value).dtype
        type = self._declared_type(name)
        return type.dtype if type else None

    def _meaning(self, site: Site, inputs: Sequence[Value | None]) -> Sequence[Value | None] | None:
        """The node's outputs, or None if nothing is known of its op."""
        node = site.node
        key = standard.domain_of(node.domain), node.op_type, node.overload
        function = self.library.functions.get(key)
        if function is None and (schema := standard.schema_of(node, self.opsets)):
            _require_schema(site, schema, len(inputs))
            if converter := standard.converter_for(schema):
                return halves.in_float32(schema, functools.partial(converter, site), inputs)
            function = standard.definition_of(schema, site, inputs)
        elif function is not None:
            _require_declared(site, function)
        else:
            from headrace.formats.onnx.read.contrib.domain import contrib_outputs

            return contrib_outputs(site, key[0], inputs)
        return None if function is None else self._call(function, site, inputs)

    def _call(
        self, function: FunctionProto, site: Site, inputs: Sequence[Value | None]
    ) -> list[Value | None]:
        """Builds a function here. Its inner tensors are named `call/inner`."""
        label = f"{function.domain}.{function.name}:{function.overload}"
        if label in self.callers:
            raise UnsupportedError(f"the function '{function.name}' calls itself.")
        if len(inputs) > len(function.input):
            raise UnsupportedError(f"it takes {len(function.input)} inputs, not {len(inputs)}.")
        given: dict[str, Value | None] = dict.fromkeys(function.input)
        given.update(zip(function.input, inputs, strict=False))
        scope = Scope(
            self.graph,
            self.library,
            {**self.opsets, **standard.opsets_of(function.opset_import)},
            self.graph.ir.names.prefix,
            {**{default.name: default for default in function.attribute_proto}, **site.attributes},
            (*self.callers, label),
            ChainMap(given),
            declared={info.name: info.type for info in function.value_info},
        )
        with reserved(self.graph, scope.prefix, _names_given(function.node)) as names:
            replace(scope, names=names).add_nodes(function.node)
        return [given.get(name) for name in function.output]


def convert_deferred(op: str, attributes: Mapping[str, Any], inputs: Sequence[Tensor]) -> Converted:
    """Converts a node from its message. The inputs are what it and its bodies read."""
    try:
        node = NodeProto.FromString(attributes["node"])
        opsets = {str(domain): int(version) for domain, version in attributes["opsets"].items()}
    except (AttributeError, DecodeError, TypeError):
        raise UnsupportedError("its attributes hold no ONNX node.") from None
    graph, given = inputs[0].graph, dict(zip(_operand_names(node), inputs, strict=True))
    values: ChainMap[str, Value | None] = ChainMap({}, dict(given))
    scope = Scope(
        graph, Library({}, {}, TensorStore()), opsets, graph.ir.names.prefix, values=values
    )
    return scope.converted_alone(node)


def _complete(node: NodeProto, outputs: Sequence[Value | None]) -> Sequence[Value | None]:
    for index, name in enumerate(node.output):
        if name and (index >= len(outputs) or outputs[index] is None):
            raise UnsupportedError(f"its output '{name}' is not supported.")
    return outputs


def _operand_names(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), *sorted(names_read(node).difference(node.input))]


def _names_given(nodes: Iterable[NodeProto], sources: Iterable[str] = ()) -> list[str]:
    return [*sources, *(name for node in nodes for name in node.output)]


def _require_schema(site: Site, schema: Schema, inputs: int) -> None:
    """One converter serves several ops and versions, and must not take what another one has."""
    version = f"version {schema.since_version}"
    for name in site.attributes.keys() - schema.attributes.keys():
        raise UnsupportedError(f"{version} has no attribute '{name}'.")
    for name, attribute in site.attributes.items():
        if attribute.type != (wanted := schema.attributes[name]):
            raise misfit(f"'{name}' must be of the type {attribute.AttributeType.Name(wanted)}")
    if inputs > schema.max_input:
        raise UnsupportedError(f"{version} takes at most {schema.max_input} inputs, not {inputs}.")
    if any(site.node.output[schema.max_output :]):
        raise UnsupportedError(f"{version} has at most {schema.max_output} outputs.")


def _require_declared(site: Site, function: FunctionProto) -> None:
    """Some exporters leave out the list, so an attribute that the body refers to counts too."""
    known = {*function.attribute, *(default.name for default in function.attribute_proto)}
    if unknown := site.attributes.keys() - known:
        unknown -= {a.ref_attr_name for node in all_nodes(function.node) for a in node.attribute}
    if unknown:
        raise UnsupportedError(f"its function has no attribute '{min(unknown)}'.")
