"""Saves a graph as an ONNX file."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from headrace.analysis.constants import constant_value
from headrace.errors import UnsupportedError, quoted
from headrace.formats.common.swapping import replace_files
from headrace.formats.common.writing import replace_file, saving
from headrace.formats.onnx.write.network import Body, Network, Wire
from headrace.formats.onnx.write.patterns import use_standard_ops
from headrace.formats.onnx.write.protos import model_of, serialised
from headrace.formats.onnx.write.translation import REFUSED, Problem, Translation
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.provenance import CLASSES_KEY
from headrace.ops.shape.views import Default, IfFed


def export(graph: Builder, path: Path) -> None:
    """Writes nothing unless all of the graph can be written. Its inputs must be placeholders."""
    data = path.with_name(f"{path.name}.data")
    inputs, outputs = (
        [(name, x.type) for name, x in edge.items()] for edge in (graph.inputs, graph.outputs)
    )
    try:
        model, arrays = model_of(_network_of(graph), inputs, outputs)
        if graph.classes:
            model.metadata_props.add(key=CLASSES_KEY, value=json.dumps(graph.classes))
        content, external = serialised(model, arrays, data.name)
    except UnsupportedError as error:
        raise UnsupportedError(f"Cannot save '{path}' as ONNX: {error}.") from None
    with saving(path):
        if external:
            replace_files({path: content, data: external})
        else:
            replace_file(path, content)


def _network_of(graph: Builder) -> Body:
    outputs = list(graph.outputs.values())
    if not outputs:
        raise UnsupportedError("the graph has no outputs. Set g.outputs")
    if len(set(graph.inputs.values())) < len(graph.inputs):
        raise UnsupportedError("two of its inputs are the same tensor")
    edges = [*graph.inputs.items(), *graph.outputs.items()]
    if names := [name for name, x in edges if x.dtype.kind == "c"]:
        raise UnsupportedError(
            f"runtimes take and give no complex numbers, as at {quoted(names, 2)}. "
            "Put the real and the imaginary part in their place"
        )
    net = Network()
    inputs = {
        x: Wire(net, x.dtype, is_list=bool(x.type.items), type=x.type)
        for x in graph.inputs.values()
    }
    net.body.inputs = list(inputs.values())
    translation = Translation(net, inputs, outputs)
    net.end([translation.result(x) for x in outputs])
    net.body.prune(set())
    refused = [step.attributes["problem"] for step in net.body.walk() if step.op == REFUSED]
    if refused or translation.effects:
        problems = [*refused, *translation.effects]
        raise UnsupportedError(_listed(problems, bool(graph.ir.metadata.states)))
    use_standard_ops(net.body)
    net.body.prune(set())
    for x, wire in inputs.items():  # only now, so that nothing is folded with it
        wire.array = constant_value(x.producer.inputs[0]) if _has_plain_default(x) else None
    return net.body


def _has_plain_default(x: Tensor) -> bool:
    """Whether feeding an input its default is the same as not feeding it."""
    is_asked = any(isinstance(reader.op, IfFed) for reader in x.readers)
    return isinstance(x.producer.op, Default) and not is_asked and not x.type.items


def _listed(problems: Iterable[Problem], has_states: bool) -> str:
    nodes: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for problem in problems:
        nodes[problem.kind, problem.reason][problem.node] = None
    listed = (f"{kind} at {quoted(names, 2)} ({why})" for (kind, why), names in nodes.items())
    remedy = "Leave these out with hr.edit.extract, or with --inputs and --outputs"
    if has_states and all(kind == "assign" for kind, _ in nodes):
        remedy = "Make its states inputs and outputs with hr.edit.expose_states, or --expose-states"
    return f"it cannot express {'; '.join(listed)}. {remedy}"
