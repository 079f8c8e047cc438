"""Finds when each node runs, in a graph with Switch and Merge.

A Switch leaves one of its outputs absent, and a node with an absent input or control input does
not run. So each node has a guard: the outcomes of predicates under which it runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from headrace.errors import FormatError
from headrace.formats.common.limits import require_shallow
from headrace.formats.dataflow.definitions import Body, NodeDef, Ref
from headrace.ir.dtypes import BOOL, INT32
from headrace.ir.names import quoted

SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")

PRESENT = "Switch presence"  # true; as a stand-in, false
FIRST_PRESENT = "Merge choice"  # from values and their presences: (value, index, whether any is)


class Outcome(NamedTuple):
    predicate: Ref
    value: bool


Guard: TypeAlias = tuple[Outcome, ...]  # outermost first


def split_switches(body: Body) -> Body:
    """Makes each output of a Switch a node of its own, since the two never exist together."""
    switches = [node for node in body.nodes if node.op in SWITCHES]
    if not switches:
        return body
    if odd := [node.name for node in switches if len(node.inputs) != 2]:
        raise FormatError(f"the Switch {quoted(odd)} needs a value and a predicate.")
    sides = {Ref(node.name, i): Ref(f"{node.name}:{i}") for node in switches for i in (0, 1)}
    ends = {node.name: f"{node.name}:end" for node in switches}
    awaited = {*body.effects, *(name for node in body.nodes for name in node.controls)}
    read = (*body.results, *(ref for node in body.nodes for ref in node.inputs))
    if beyond := [str(ref) for ref in read if ref.node in ends and ref not in sides]:
        raise FormatError(f"{quoted(beyond)} is read, but a Switch has 2 outputs.")
    nodes = []
    for node in (node.rewired(sides, ends) for node in body.nodes):
        if node.op not in SWITCHES:
            nodes.append(node)
            continue
        nodes += [replace(node, name=f"{node.name}:{i}") for i in (0, 1)]
        if node.name in awaited:  # a control edge from a Switch belongs to neither side
            nodes.append(NodeDef(ends[node.name], "NoOp", controls=tuple(node.dependencies())))
    results = tuple(sides.get(ref, ref) for ref in body.results)
    effects = tuple(ends.get(name, name) for name in body.effects)
    return Body(tuple(nodes), body.arguments, results, effects)


class Guards:
    """The guard of each node. A Merge that is no pair of two sides is lowered on the way."""

    def __init__(self, nodes: Sequence[NodeDef]) -> None:
        self.of: dict[str, Guard] = {}
        self.pairs: dict[str, Outcome] = {}  # for a Merge of two sides, that of its first input
        self.nodes: list[NodeDef] = []
        self._by_name = {node.name: node for node in nodes}
        self._predicates = self._shared_predicates(nodes)
        for node in nodes:
            if node.op in MERGES:
                self._add_merge(node)
                continue
            guard = _joined(self.of.get(name, ()) for name in node.dependencies())
            if node.op in SWITCHES:
                outcome = Outcome(self._predicates[node.inputs[1]], node.name.endswith(":1"))
                guard = _joined([guard, (outcome,)])
            controls = tuple(name for name in node.controls if not self._is_pivot(name))
            self._add(replace(node, controls=controls), guard)

    def _add(self, node: NodeDef, guard: Guard) -> None:
        require_shallow(len(guard))
        self.nodes.append(node)
        self.of[node.name] = guard

    def _shared_predicates(self, nodes: Sequence[NodeDef]) -> dict[Ref, Ref]:
        """The switches of one `tf.cond` read its predicate both directly and through an alias."""
        used = {node.inputs[1]: node.inputs[1] for node in nodes if node.op in SWITCHES}
        pivoting = {n.inputs[0] for n in nodes if n.op in SWITCHES and n.inputs[0] == n.inputs[1]}
        computed_on = {ref for node in nodes if node.op not in SWITCHES for ref in node.inputs}
        for ref in used.keys() - pivoting - computed_on:
            alias = self._by_name.get(ref.node)
            if alias and alias.op == "Identity" and alias.inputs and alias.inputs[0] in used:
                used[ref] = alias.inputs[0]
        return used

    def _is_pivot(self, name: str) -> bool:
        """Whether a control edge from this node only ties its reader to one side."""
        node = self._by_name.get(name)
        if not node or node.op != "Identity" or node.controls or len(node.inputs) != 1:
            return False
        side = self._by_name.get(node.inputs[0].node)
        return bool(side and side.op in SWITCHES and not side.controls and len({*side.inputs}) == 1)

    def _add_merge(self, merge: NodeDef) -> None:
        if not merge.inputs:
            raise FormatError(f"the Merge '{merge.name}' has no inputs.")
        guards = [self.of.get(ref.node, ()) for ref in merge.inputs]
        columns = zip(*guards, strict=False)
        common = tuple(c[0] for c in itertools.takewhile(lambda c: len(set(c)) == 1, columns))
        match [guard[len(common) :] for guard in guards]:
            case [(first,), (second,)] if first.predicate == second.predicate:
                self.pairs[merge.name] = first
                self._add(merge, common)
                return
        flags = [Ref(f"{merge.name}:has{i}") for i in range(len(guards))]
        for flag, guard in zip(flags, guards, strict=True):
            self._add(NodeDef(flag.node, PRESENT), guard)
        choice = f"{merge.name}:choice"
        dtypes = {"Tout": (merge.attributes.get("T"), INT32, BOOL)}
        self._add(NodeDef(choice, FIRST_PRESENT, (*merge.inputs, *flags), (), dtypes), common)
        guard = common if common in guards else (*common, Outcome(Ref(choice, 2), True))
        self._add(replace(merge, inputs=(Ref(choice, 0), Ref(choice, 1))), guard)


def _joined(guards: Iterable[Guard]) -> Guard:
    return tuple(dict.fromkeys(itertools.chain(*sorted(guards, key=len, reverse=True))))
