"""Imports a GraphDef: runs its initialiser, builds its nodes and sets its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.formats.common.custom import Custom
from headrace.formats.dataflow.definitions import Body, GraphDef, NodeDef, Ref
from headrace.formats.dataflow.scope import Built, Library, built_body, convert_alone
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.gradient_override import is_overridden, overridden
from headrace.formats.tensorflow.graphdef import require_bounded
from headrace.formats.tensorflow.initialising import initialised
from headrace.formats.tensorflow.input_dtypes import input_dtype
from headrace.formats.tensorflow.ops import CONVERTERS, output_arguments
from headrace.formats.tensorflow.variables import link_variables
from headrace.functional.builder import Builder, blank_like
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType
from headrace.ir.nodes import Node
from headrace.ops.deferred import Converted
from headrace.ops.sources import Constant, Placeholder
from headrace.ops.state.variables import Variable

_XLA = (
    "it holds a program for XLA, as a model from JAX does. If Keras exported it, load the model's "
    ".keras file instead"
)


class _Library(Library):
    def output_arguments(self, node: NodeDef) -> Sequence[str] | None:
        return output_arguments(node)

    def input_dtype(self, node: NodeDef, place: int) -> DType | None:
        return input_dtype(node, place)

    def refusal(self, node: NodeDef) -> str | None:
        return _XLA if node.op == "XlaCallModule" else super().refusal(node)

    def linked(self, body: Body) -> Body:
        return link_variables(body)

    def with_gradient(self, site: Site, inputs: Sequence[Tensor], built: Built) -> Built:
        outputs = built.outputs if isinstance(built, Node) else built
        if outputs and is_overridden(site.node):
            return overridden(site.scope, site.node, inputs, outputs)
        return built


def convert_deferred(op: str, attributes: Mapping[str, Any], inputs: Sequence[Tensor]) -> Converted:
    return convert_alone(_Library("tensorflow", CONVERTERS, {}), op, attributes, inputs)


def import_graph(graph: Builder, definition: GraphDef, custom: Custom) -> None:
    """Fills an empty graph, and sets its inputs and outputs."""
    for main in (definition.nodes, definition.initialiser.nodes):
        require_bounded(main, definition.functions)
    library = _Library(
        "tensorflow", CONVERTERS, custom, definition.functions, definition.read_asset
    )
    filled = initialised(
        definition.nodes,
        definition.initialiser,
        lambda body: built_body(blank_like(graph), library, body),
    )
    built_body(graph, library, Body(filled, results=tuple(definition.outputs.values())))
    values = graph.ir.names.values
    graph.ir.names.aliases = {name[:-2]: x for name, x in values.items() if name.endswith(":0")}
    graph.inputs = _inputs(graph, definition)
    declared = {key: str(ref) for key, ref in definition.outputs.items()}
    graph.outputs = declared or _unread(graph, definition)


def _inputs(graph: Builder, definition: GraphDef) -> dict[str, Tensor]:
    refs = definition.inputs or {
        f"{node.name}:0": Ref(node.name) for node in definition.nodes if _is_placeholder(node)
    }
    # A signature outlives the inputs that an optimiser dropped or froze.
    kept = {key: graph[str(ref)] for key, ref in refs.items() if str(ref) in graph}
    return {key: x for key, x in kept.items() if not isinstance(x.producer.op, Constant)}


def _is_placeholder(node: NodeDef) -> bool:
    return node.op in ("Placeholder", "PlaceholderV2")


def _unread(graph: Builder, definition: GraphDef) -> dict[str, Tensor]:
    """The results that nothing in the file needs, outside its loops and branches."""
    needed = {name for node in definition.nodes for name in node.dependencies()}
    ends: dict[str, list[tuple[int, Tensor]]] = {
        node.name: [] for node in definition.nodes if node.name not in needed
    }
    for x in graph.tensors:
        name, _, index = x.name.rpartition(":")
        source = isinstance(x.producer.op, Constant | Placeholder | Variable)
        if name in ends and x.producer.block is graph.ir.root and not source:
            ends[name].append((int(index), x))
    return {x.name: x for outputs in ends.values() for _, x in sorted(outputs)}
