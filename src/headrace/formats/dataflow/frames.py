"""Raises frames of Enter, Merge, Switch, NextIteration and Exit into loops with bodies.

A loop becomes one node of the op `LOOP`, which takes the first state and then the outer tensors
that its body reads. The frame's own nodes remain, as identities that keep their names.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn, TypeAlias

from headrace.errors import FormatError
from headrace.formats.common.limits import require_shallow
from headrace.formats.dataflow.branches import raise_branches
from headrace.formats.dataflow.definitions import Body, NodeDef, Ref
from headrace.formats.dataflow.guards import MERGES, SWITCHES
from headrace.formats.dataflow.wiring import in_order
from headrace.ir.names import quoted

LOOP = "Enter/Exit loop"
ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")

Frame: TypeAlias = tuple[str, ...]  # the names of the frames around a node, outermost first


def raise_loops(body: Body) -> Body:
    """Takes a body whose switches are split. Its nodes come out in order."""
    nodes = {node.name: node for node in body.nodes}
    members = _members_of_frames(nodes)
    for frame in sorted(members.keys() - {()}, key=lambda frame: (-len(frame), frame)):
        members[frame[:-1]] += _Loop(frame[-1], members[frame], nodes).raised()
    for node in members[()]:
        if node.op in MERGES and _back_edge(node, nodes):
            raise FormatError(f"'{node.name}' merges the state of a loop, but lies in no frame.")
    order = in_order(members[()])
    _require_closed(order, body)
    return replace(body, nodes=tuple(order))


def _require_closed(order: Sequence[NodeDef], body: Body) -> None:
    outside = {*body.arguments, *(node.name for node in order)}
    if inner := [ref.node for ref in body.results if ref.node not in outside]:
        raise FormatError(f"the results {quoted(inner)} lie inside a loop.")


def _back_edge(merge: NodeDef, nodes: Mapping[str, NodeDef]) -> Ref | None:
    known = (ref for ref in merge.inputs if ref.node in nodes)
    return next((ref for ref in known if nodes[ref.node].op in NEXT_ITERATIONS), None)


def _forward(node: NodeDef, nodes: Mapping[str, NodeDef]) -> Iterator[str]:
    """What a node waits for in a loop's first iteration."""
    back = _back_edge(node, nodes) if node.op in MERGES else None
    return (name for name in node.dependencies() if back is None or name != back.node)


def _members_of_frames(nodes: Mapping[str, NodeDef]) -> defaultdict[Frame, list[NodeDef]]:
    """An Enter belongs to the frame around its own, and an Exit to the one that it leaves.

    A node may read from any frame around it, as TF.js drops the control edges of constants. So
    only all the Enters of a frame together tell where it lies: a gate stands for them.
    """
    if {node.op for node in nodes.values()}.isdisjoint((*ENTERS, *EXITS, "LoopCond")):
        return defaultdict(list, {(): list(nodes.values())})
    entering: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        if node.op in ENTERS:
            entering[_gate(node)] += node.dependencies()
    gates = [NodeDef(name, "", controls=tuple(needs)) for name, needs in entering.items()]

    def dependencies(node: NodeDef) -> Iterable[str]:
        return [_gate(node)] if node.op in ENTERS else _forward(node, nodes)

    members: defaultdict[Frame, list[NodeDef]] = defaultdict(list)
    delivers_to: dict[str, Frame] = {}
    for node in in_order([*nodes.values(), *gates], dependencies):
        sources = {name: delivers_to.get(name, ()) for name in dependencies(node)}
        frame = max(sources.values(), key=len, default=())
        if any(frame[: len(other)] != other for other in sources.values()):
            raise FormatError(f"'{node.name}' reads {quoted(sources)}, from different loops.")
        if not frame and node.op in (*EXITS, "LoopCond"):
            raise FormatError(f"'{node.name}' ({node.op}) lies in no frame: no Enter leads to it.")
        if node.name in nodes:
            members[frame].append(node)
        if node.op in ENTERS:
            frame = (*frame, _frame_name(node))
            require_shallow(len(frame))
        delivers_to[node.name] = frame[:-1] if node.op in EXITS else frame
    return members


def _frame_name(enter: NodeDef) -> str:
    return str(enter.attributes.get("frame_name", ""))


def _gate(enter: NodeDef) -> str:
    return f"{_frame_name(enter)}:frame"


class _Loop:
    """One frame, in which those within it are loops already."""

    def __init__(self, frame: str, members: list[NodeDef], nodes: Mapping[str, NodeDef]) -> None:
        self._frame, self._nodes = frame, nodes
        self._members = in_order(members, lambda node: _forward(node, nodes))
        self._own = {node.name for node in members}
        stem = frame.removesuffix("/while_context").replace(":", "_") or "while"
        self._name = f"{stem}:loop" if stem in nodes else stem
        self._merges = [node for node in members if node.op in MERGES and _back_edge(node, nodes)]
        self._places = {merge.name: place for place, merge in enumerate(self._merges)}
        tests = [node.name for node in members if node.op == "LoopCond"]
        if len(tests) != 1 or not self._merges:
            self._broken("it needs one LoopCond, and a Merge with a NextIteration", self._members)
        self._test = Ref(tests[0])

    def _broken(self, problem: str, nodes: Iterable[NodeDef]) -> NoReturn:
        names = dict.fromkeys(node.name.partition(":")[0] for node in nodes)
        raise FormatError(f"the frame '{self._frame}' is broken at {quoted(names)}: {problem}.")

    def raised(self) -> list[NodeDef]:
        """The loop's node, and the nodes that follow its last test."""
        first, following = zip(*map(self._edges, self._merges), strict=True)
        inside, after = self._divided()
        results = (self._test, *following)
        read = (*(ref for node in inside for ref in node.inputs), *results)
        state = [f"{merge.name}:state" for merge in self._merges]
        local = {*state, *(node.name for node in inside)}
        if ended := [node for node in after if node.op in (*NEXT_ITERATIONS, "LoopCond")]:
            self._broken("it gets a value only once the loop has ended", ended)
        outer = {ref: Ref(f"{ref}:outer") for ref in read if ref.node not in local}
        awaited = [name for node in inside for name in node.controls if name not in local]
        self._require_constant([*(ref.node for ref in outer), *awaited])
        closed = (
            replace(node, controls=tuple(name for name in node.controls if name in local))
            for node in inside
        )
        body = Body(
            nodes=tuple(node.rewired(outer, {}) for node in closed),
            arguments=(*state, *(ref.node for ref in outer.values())),
            results=tuple(outer.get(ref, ref) for ref in results),
        )
        attributes = {
            "body": raise_branches(body),
            "Tout": tuple(merge.attributes.get("T") for merge in self._merges),
        }
        return [NodeDef(self._name, LOOP, (*first, *outer), tuple(awaited), attributes), *after]

    def _edges(self, merge: NodeDef) -> tuple[Ref, Ref]:
        """Where a part of the state comes from, at first and later."""
        back = _back_edge(merge, self._nodes)
        entries = [ref for ref in merge.inputs if ref != back]
        if back is None or len(entries) != 1 or entries[0].node in self._own:
            self._broken("it must merge one Enter and one NextIteration", [merge])
        return entries[0], back

    def _require_constant(self, names: Iterable[str]) -> None:
        for node in filter(None, map(self._nodes.get, names)):
            entry = node.op in ENTERS and _frame_name(node) == self._frame
            if entry and not node.attributes.get("is_constant"):
                self._broken("an Enter that is not constant must lead only to a Merge", [node])

    def _divided(self) -> tuple[list[NodeDef], list[NodeDef]]:
        """The nodes of an iteration, and those that the false side of the test leads to."""
        inside: list[NodeDef] = []
        after: dict[str, NodeDef] = {}
        for node in self._members:
            if node.name in self._places:
                state = Ref(f"{node.name}:state")
                inside.append(NodeDef(node.name, "Identity", (state,), node.controls))
            elif node.op in SWITCHES and node.inputs[1] == self._test:
                data = node.inputs[0]
                if node.name.endswith(":0") and data.node in self._places:
                    last = Ref(self._name, self._places[data.node])
                    after[node.name] = NodeDef(node.name, "Identity", (last,))
                elif node.name.endswith(":0") and data.node not in self._own:
                    after[node.name] = NodeDef(node.name, "Identity", (data,), (self._name,))
                else:
                    inside.append(NodeDef(node.name, "Identity", (data,), node.controls))
            elif node.op in EXITS or any(name in after for name in node.dependencies()):
                needs = [name for name in node.dependencies() if name in self._own]
                if not needs or not all(name in after for name in needs):
                    self._broken("only a Switch of the loop's state may lead out of it", [node])
                left = node.op in EXITS  # and must not seem to leave the next frame too
                after[node.name] = replace(node, op="Identity") if left else node
            else:
                inside.append(node)
        return inside, list(after.values())
