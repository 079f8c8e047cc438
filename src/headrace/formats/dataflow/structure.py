"""Checks a body's edges, and brings it into the form that the importer walks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from headrace.errors import MAX_OUTPUTS, FormatError
from headrace.formats.dataflow.branches import raise_branches
from headrace.formats.dataflow.definitions import Body, NodeDef, Ref
from headrace.formats.dataflow.frames import raise_loops
from headrace.formats.dataflow.guards import split_switches
from headrace.ir.names import quoted

# The attribute that lists the output arguments read from an op whose own list we lack.
READ_ARGUMENTS = "_read_arguments"


def resolved(body: Body, output_arguments: Callable[[NodeDef], Sequence[str] | None]) -> Body:
    """The body with every edge checked, and leading to a node's output by its plain index.

    `output_arguments` names a node's outputs, or gives None for an op that is not known.
    """
    require_names(body)
    _require_edges(body)
    known = {node.name: output_arguments(node) for node in body.nodes}
    read: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for ref in (*body.results, *(ref for node in body.nodes for ref in node.inputs)):
        if ref.argument and known.get(ref.node, ()) is None:
            read[ref.node] |= Counter({ref.argument: ref.output + 1})
    guessed = {name: tuple(sorted(counts.elements())) for name, counts in read.items()}

    def plain(ref: Ref) -> Ref:
        arguments = known.get(ref.node) or guessed.get(ref.node)
        if not ref.argument or not arguments:
            return Ref(ref.node, ref.output)
        if ref.argument not in arguments:
            raise FormatError(f"the node '{ref.node}' has no output named '{ref.argument}'.")
        return Ref(ref.node, arguments.index(ref.argument) + ref.output)

    nodes = [
        replace(
            node,
            inputs=tuple(map(plain, node.inputs)),
            attributes={**node.attributes, READ_ARGUMENTS: guessed.get(node.name, ())},
        )
        for node in body.nodes
    ]
    return replace(body, nodes=tuple(nodes), results=tuple(map(plain, body.results)))


def structured(body: Body) -> Body:
    """A resolved body with its nodes in order, and its loops and branches as single nodes."""
    return raise_branches(raise_loops(split_switches(body)))


def require_names(body: Body) -> None:
    counts = Counter((*body.arguments, *(node.name for node in body.nodes)))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise FormatError(f"more than one node is named {quoted(repeated)}.")
    for node in body.nodes:
        if not node.name or ":" in node.name or not node.op:
            raise FormatError(
                f"the node '{node.name}' ({node.op}) needs an op, and a name without a colon."
            )


def _require_edges(body: Body) -> None:
    names = {*body.arguments, *(node.name for node in body.nodes)}
    readers = [(f"the node '{node.name}'", node.inputs, node.controls) for node in body.nodes]
    for reader, refs, controls in (*readers, ("a result", body.results, body.effects)):
        for ref in (*refs, *map(Ref, controls)):
            if ref.node not in names:
                raise FormatError(f"{reader} needs '{ref.node}', which is not in the graph.")
            if ref.output >= MAX_OUTPUTS:
                raise FormatError(f"{reader} needs '{ref}', but no node has so many outputs.")
