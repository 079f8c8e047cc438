"""Reads a TFLite model into a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from headrace.analysis.constants import constant_value
from headrace.errors import Error, FormatError, UnsupportedError, quoted
from headrace.formats.common.choice import Choice
from headrace.formats.common.custom import Custom
from headrace.formats.dataflow import scope as dataflow
from headrace.formats.tensorflow.ops import CONVERTERS
from headrace.formats.tflite.container import Model, Signature, Subgraph
from headrace.formats.tflite.importer import Library, Scope
from headrace.formats.tflite.metadata import annotate
from headrace.formats.tflite.state import Resources, mark_as_state
from headrace.formats.tflite.tensors import TensorDef, Weights
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder, blank_like
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOATS
from headrace.ir.provenance import Provenance
from headrace.ir.types import TensorType
from headrace.ops.shape.views import behind_identities
from headrace.ops.sources import Placeholder
from headrace.ops.state.variables import Update, storage_of

_DEFAULT_SIGNATURE = "serving_default"


def import_model(graph: Builder, model: Model, choice: Choice, custom: Custom) -> Provenance:
    """Fills an empty graph, and sets its inputs and outputs."""
    signature = _chosen(model, choice)
    main = signature.subgraph
    model.require_bounded(main)
    borrowed = dataflow.Library("tensorflow", CONVERTERS, {})
    library = Library(model, custom, Weights(len(model.data)), Resources.of(model), borrowed)
    _initialise(graph, library, main)
    scope = Scope(graph, library, main)
    # Converters older than this flag give a tensor of unknown rank the shape of a scalar.
    tells_ranks = any(tensor.has_rank for tensor in main.tensors)
    with scope.entered():
        for tensor in dict.fromkeys(main.inputs):
            known = tensor.shape or tensor.has_rank or not tells_ranks
            dims = graph.ir.declared_dims(tensor.shape or ()) if known else None
            scope.add_source(tensor, Placeholder(TensorType(tensor.dtype, dims)))
        scope.add_operators()
        results = {x: _after(scope.value(x), scope.writes) for x in dict.fromkeys(main.outputs)}
    inputs = {tensor: scope.values[tensor] for tensor in main.inputs}
    graph.inputs = _keyed(inputs, signature.inputs)
    graph.outputs = _keyed(results, signature.outputs)
    _mark_variables(graph, library.resources)
    annotate(graph, model, inputs)
    return Provenance("TFLite model", Counter(operator.op for operator in model.operators()))


def _chosen(model: Model, choice: Choice) -> Signature:
    """By default "serving_default", or else that of the first subgraph, which LiteRT invokes."""
    signatures, first = model.signatures, model.subgraphs[0]
    if choice.tags is not None:
        raise FormatError("a TFLite model has no tags, so leave out `tags`.")
    if choice.signature is None:
        primary = (x for x in signatures.values() if x.subgraph is first)
        return signatures.get(_DEFAULT_SIGNATURE) or next(primary, Signature(first, {}, {}))
    if choice.signature not in signatures:
        held = f"only {quoted(signatures)}" if signatures else "none, so leave out `signature`"
        raise FormatError(f"it has no signature '{choice.signature}'. It has {held}.")
    return signatures[choice.signature]


def _keyed(tensors: Mapping[TensorDef, Tensor], keys: Mapping[str, TensorDef]) -> dict[str, Tensor]:
    """In the subgraph's order, by the signature's keys where it has them."""
    listed: dict[TensorDef, list[str]] = {}
    for key, tensor in keys.items():
        listed.setdefault(tensor, []).append(key)
    return {key: x for tensor, x in tensors.items() for key in listed.get(tensor, [x.name])}


def _after(x: Tensor, writes: Sequence[Node]) -> Tensor:
    """x, under its own name, in a run that also changes the resources, as each of LiteRT's does."""
    if not writes:
        return x
    graph, name = x.graph, x.name
    with graph.control_dependencies(writes), graph.ir.names.under(f"{name}/"):
        y = identity(x)
        if x.producer.inputs:
            graph.ir.names.rename_value(x, graph.ir.names.generated("value"))
            graph.ir.names.rename_value(y, name)
    if scaling := graph.ir.metadata.quantization.get(x):
        graph.ir.metadata.quantization[y] = scaling
    return y


def _initialise(graph: Builder, library: Library, main: Subgraph) -> None:
    """Runs the subgraphs of CALL_ONCE, so that no plan or saved file knows of them."""
    calls = (x.options for x in main.operators if x.op == "CALL_ONCE")
    for index in dict.fromkeys(options.get("init_subgraph_index", 0) for options in calls):
        scratch = blank_like(graph)
        scratch.ir.places = {}
        try:
            for write in Scope(scratch, library, main).call(index, ())[1]:
                _perform(write)
                if isinstance(write.op, Update):
                    for place in scratch.ir.places.get(behind_identities(write.inputs[0]), ()):
                        library.resources.places[write.op.storage] = place
        except FormatError:
            raise
        except Error as error:
            library.resources.refusal = f"the model's initialiser cannot be run: {error}"


def _perform(write: Node) -> None:
    values = [constant_value(x) for x in write.inputs]
    if write.bodies or any(value is None for value in values):
        raise UnsupportedError("it computes a value that is no constant.")
    write.op.evaluate(*values)


def _mark_variables(graph: Builder, resources: Resources) -> None:
    """A variable that the runs assign to is a state, and any other is a weight."""
    assigned = {node.op.storage for node in graph.ir.nodes if isinstance(node.op, Update)}
    for variable in resources.variables.values():
        if graph.ir.lookup(variable.name) is variable:
            if (storage := storage_of(variable)) in assigned:
                mark_as_state(graph, variable, storage.value)
            else:
                storage.trainable = variable.dtype.kind in FLOATS
                if place := resources.places.get(storage):
                    graph.ir.placed(variable, *place)
