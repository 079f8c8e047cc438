"""Reads an ONNX model into a graph."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping

from headrace.errors import FormatError, GraphError
from headrace.formats.common.custom import Custom
from headrace.formats.common.limits import require_bounded_calls, require_few_nodes
from headrace.formats.onnx.messages import FunctionProto, ModelProto, NodeProto
from headrace.formats.onnx.read.bodies import all_nodes, source_names
from headrace.formats.onnx.read.importer import Library, Scope
from headrace.formats.onnx.read.standard import domain_of, opsets_of
from headrace.formats.onnx.read.tensors import TensorStore, tensors_in
from headrace.formats.onnx.read.values import Maybe, Value, new_input, tensor_of
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.control import stand_in
from headrace.functional.tensor import Tensor
from headrace.ir.provenance import CLASSES_KEY, Provenance
from headrace.ops.control.flow import add_cond

_Key = tuple[str, str, str]  # of a function: its domain, name and overload


def import_model(
    graph: Builder, model: ModelProto, store: TensorStore, custom: Custom
) -> Provenance:
    """Fills an empty graph, and sets its inputs and outputs."""
    main, opsets = model.graph, opsets_of(model.opset_import)
    if not opsets or not main.output:
        lacking = "outputs" if opsets else "opset"
        raise FormatError(f"the ONNX model states no {lacking}, so it is cut off or damaged.")
    functions = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}
    _require_bounded(model, functions)
    if not all(isinstance(name, str) for name in _names_in(model)):
        raise FormatError("a name in the ONNX model is not UTF-8, so the file is damaged.")
    # An input that has an initialiser is that constant, and can be fed like any tensor.
    initialised = set(source_names(main)[len(main.input) :])
    inputs = [declared for declared in main.input if declared.name not in initialised]
    held = [] if graph.ir.places is None else tensors_in(model)
    library = Library(functions, custom, store, {id(x): place for place, x in enumerate(held)})
    with Scope(graph, library, opsets).entered(main) as scope:
        for declared in inputs:
            start = len(graph.ir.nodes)
            scope.define([declared.name], [new_input(graph, declared.type)], start)
        scope.add_content(main)
    graph.inputs = {x.name: tensor_of(scope.value(x.name)) for x in inputs}
    graph.outputs = {x.name: _result(scope.value(x.name)) for x in main.output}
    graph.ir.metadata.loose_sizes = True
    for entry in model.metadata_props:
        if entry.key == CLASSES_KEY:
            with contextlib.suppress(ValueError, GraphError, RecursionError):  # no run needs them
                graph.classes = json.loads(entry.value)
    return Provenance("ONNX model", Counter(node.op_type for node in _nodes_in(model)))


def _require_bounded(model: ModelProto, functions: Mapping[_Key, FunctionProto]) -> None:
    def content_of(key: _Key | None) -> tuple[int, list[_Key]]:
        own = (model.graph if key is None else functions[key]).node
        require_few_nodes(len(own))
        keys = [(domain_of(x.domain), x.op_type, x.overload) for x in all_nodes(own)]
        return len(keys), [callee for callee in keys if callee in functions]

    require_bounded_calls(None, content_of)


def _nodes_in(model: ModelProto) -> Iterator[NodeProto]:
    return all_nodes([*model.graph.node, *(node for f in model.functions for node in f.node)])


def _names_in(model: ModelProto) -> Iterator[object]:
    """Protobuf gives bytes for text that it cannot decode."""
    yield from source_names(model.graph)
    yield from (opset.domain for opset in model.opset_import)
    for node in _nodes_in(model):
        yield from (node.name, node.domain, node.op_type, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)


def _result(value: Value) -> Tensor:
    """An optional becomes a tensor inside a branch, which gives None where it is empty."""
    if not isinstance(value, Maybe):
        return tensor_of(value)
    x = value.tensor
    with x.graph.ir.names.under(f"{x.name}/"):
        branches = [lambda: [identity(x)], lambda: [stand_in(x.graph, x.type)]]
        return add_cond(value.present, branches).bodies[0].results[0]
