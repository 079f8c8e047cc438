"""Opens the calls in which TensorFlow 2 restores and initialises, to look as TensorFlow 1 does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from headrace.errors import FormatError
from headrace.formats.dataflow.definitions import Body, NodeDef, Ref
from headrace.formats.dataflow.structure import resolved
from headrace.formats.dataflow.wiring import Nodes, needed_by
from headrace.formats.tensorflow.gradient_lookup import CALLS
from headrace.formats.tensorflow.graphdef import FunctionLibrary, require_bounded
from headrace.formats.tensorflow.ops import output_arguments


def inline_calls(roots: Iterable[str], nodes: Nodes, library: FunctionLibrary) -> None:
    """Replaces each call that the roots need by its function's nodes, as `call/inner`."""
    require_bounded(needed := list(needed_by(roots, nodes)), library)
    pending: list[tuple[NodeDef, tuple[str, ...]]] = [(node, ()) for node in needed]
    while pending:
        call, callers = pending.pop()
        name = call.attributes.get("f") if call.op in CALLS else call.op
        if not isinstance(name, str) or name not in library:
            continue
        if name in callers:
            raise FormatError(f"the function '{name}' calls itself.")
        for node in list(_opened(call, resolved(library[name], output_arguments), nodes)):
            nodes[node.name] = node
            pending.append((node, (*callers, name)))


def _opened(call: NodeDef, body: Body, nodes: Nodes) -> Iterator[NodeDef]:
    if len(call.inputs) != len(body.arguments):
        raise FormatError(
            f"'{call.name}' passes {len(call.inputs)} arguments "
            f"to a function of {len(body.arguments)}."
        )
    arguments = dict(zip(body.arguments, call.inputs, strict=True))
    prefix = f"{call.name}/"
    while any(prefix + node.name in nodes for node in body.nodes):
        prefix += "_"

    def moved(ref: Ref) -> Ref:
        return arguments.get(ref.node) or Ref(prefix + ref.node, ref.output)

    def awaited(names: Iterable[str]) -> tuple[str, ...]:
        return (*call.controls, *(moved(Ref(name)).node for name in names))

    for node in body.nodes:
        inputs, controls = tuple(map(moved, node.inputs)), awaited(node.controls)
        yield replace(node, name=prefix + node.name, inputs=inputs, controls=controls)
    results = tuple(map(moved, body.results))
    yield NodeDef(call.name, "IdentityN" if results else "NoOp", results, awaited(body.effects))
