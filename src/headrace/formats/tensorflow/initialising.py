"""Runs a model's initialiser, once, in a graph of its own. The model keeps what that leaves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol, cast

from headrace.errors import MAX_INITIALISER_SECONDS, FeedError, FormatError, RunError, Timeout
from headrace.formats.dataflow.definitions import REFUSAL, Body, NodeDef
from headrace.formats.dataflow.wiring import Nodes, needed_by
from headrace.formats.tensorflow.variables import STORED, VARIABLES, Stored, stored_in
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.foreign import Opaque
from headrace.ops.state.variables import Variable


class _Runs(Protocol):
    """The graph that `hr.load` gives a reader to fill, whose class lies above the readers."""

    def run(
        self, feeds: object, fetches: list[Node], *, backend: str, timeout: float
    ) -> object: ...


def initialised(
    nodes: Sequence[NodeDef], initialiser: Body, build: Callable[[Body], Builder]
) -> tuple[NodeDef, ...]:
    """The model's nodes after the initialiser. `build` gives graphs that share tables by name.

    What a step would fill that headrace cannot run is refused, so only a run that needs it fails.
    """
    own = {node.name: node for node in map(with_shared_name, initialiser.nodes)}
    steps = _steps(initialiser.effects, own)
    if not steps:
        return tuple(nodes)
    graph = build(replace(initialiser, nodes=tuple(own.values())))
    changes: dict[Hashable, dict[str, object]] = {}
    refusals = {step: _refusal(graph.node(step)) for step in steps}
    try:
        wanted = [graph.node(step) for step in steps if not refusals[step]]
        cast(_Runs, graph).run({}, wanted, backend="numpy", timeout=MAX_INITIALISER_SECONDS)
    except (FeedError, RunError, Timeout) as error:
        raise FormatError(f"its initialiser failed: {error}") from None
    for node in own.values():
        op = graph.node(node.name).op if node.op in VARIABLES else None
        if isinstance(op, Variable) and op.storage.version:
            before = stored_in(node)
            stored = Stored(op.storage.value, bool(before and before.trainable))
            changes[_identity(node)] = {STORED: stored}
    for step in filter(refusals.get, steps):
        for node in filter(_holds_state, needed_by([step], own)):
            changes[_identity(node)] = {REFUSAL: refusals[step]}
    return tuple(
        replace(node, attributes={**node.attributes, **changes.get(_identity(node), {})})
        if _holds_state(node)
        else node
        for node in map(with_shared_name, nodes)
    )


def is_table(node: NodeDef) -> bool:
    return "HashTable" in node.op


def _holds_state(node: NodeDef) -> bool:
    return node.op in VARIABLES or is_table(node)


def with_shared_name(node: NodeDef) -> NodeDef:
    """A table that another graph can refer to."""
    if not is_table(node) or node.attributes.get("shared_name"):
        return node
    return replace(node, attributes={**node.attributes, "shared_name": node.name})


def _identity(node: NodeDef) -> Hashable:
    return str(node.attributes["shared_name"]) if is_table(node) else (node.name,)


def _steps(roots: Iterable[str], nodes: Nodes) -> list[str]:
    """The nodes that do the work, behind those that only group them."""
    seen, pending = set(roots), list(roots)
    steps = []
    while pending:
        node = nodes.get(name := pending.pop())
        if node is None:
            raise FormatError(f"its initialiser needs '{name}', which is not in the graph.")
        if node.op in ("NoOp", "Identity"):
            pending += (found := set(node.dependencies()) - seen)
            seen |= found
        elif node.op != "Const":
            steps.append(name)
    return sorted(steps)


def _refusal(step: Node) -> str | None:
    for node in reachable([step], dependencies):
        if isinstance(node.op, Opaque):
            reason = f": {node.op.reason}" if node.op.reason else ", which is not supported."
            return f"its initialiser needs {node.op.foreign_op} at '{node.name}'{reason}"
    return None
