"""Raises Switch and Merge into branches with bodies.

Nodes under one predicate that are read only through Merges of its two sides become a `COND`.

All others run in a `GUARDED` node, a branch with one side, which gives stand-ins when it is not
taken. What reads those is guarded in turn, or is a Merge that knows which inputs are present.
So no value is ever absent in a run, and fetching a tensor whose branch was not taken is an error.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from headrace.errors import FormatError
from headrace.formats.dataflow.definitions import Body, NodeDef, Ref
from headrace.formats.dataflow.guards import (
    FIRST_PRESENT,
    MERGES,
    PRESENT,
    SWITCHES,
    Guards,
    Outcome,
)
from headrace.formats.dataflow.wiring import in_order
from headrace.ir.names import quoted

COND = "Switch/Merge branch"
GUARDED = "Switch branch"


def raise_branches(body: Body) -> Body:
    """Takes a body whose switches are split, and whose nodes are in order."""
    if not any(node.op in (*SWITCHES, *MERGES) for node in body.nodes):
        return body
    guards = Guards(body.nodes)
    needed = (*(ref.node for ref in body.results), *body.effects)
    if absent := [name for name in needed if guards.of.get(name)]:
        raise FormatError(f"a Switch can leave {quoted(absent)} without the value that is needed.")
    return replace(body, nodes=_Level(guards, guards.nodes, body.results, 0).nested().nodes)


@dataclass(eq=False)
class _Step:
    """Nodes that become one: a `COND`, a `GUARDED` if `lone`, or a plain node that stays."""

    names: list[str]
    lone: bool = False
    exports: dict[Ref, Ref] = field(default_factory=dict)  # what others read of it, and as what


class _Level:
    """Nodes that share the first `depth` outcomes of their guards, to be nested by the next."""

    def __init__(
        self, guards: Guards, nodes: Sequence[NodeDef], results: Sequence[Ref], depth: int
    ) -> None:
        self._guards, self._results, self._depth = guards, tuple(results), depth
        self._nodes = {node.name: node for node in nodes}
        self._merges = {name for name in self._nodes if self._closes_a_branch(name)}

    def nested(self) -> Body:
        try:
            steps = self._steps(self._closed_clusters())
        except FormatError:  # a branch reads from an earlier one, and also from what that gave
            steps = self._steps([])
        self._export(steps)
        nodes = [node for step in steps for node in self._built(step)]
        return Body(tuple(nodes), results=self._results)

    def _outcome(self, name: str) -> Outcome | None:
        """The side on which a node of this level lies, if it lies on any."""
        guard = self._guards.of[name] if name in self._nodes else ()
        return guard[self._depth] if len(guard) > self._depth else None

    def _closes_a_branch(self, name: str) -> bool:
        return name in self._guards.pairs and not self._outcome(name)

    def _predicates(self, name: str) -> Iterator[Ref]:
        """Those that the branches around a node, or the one that it closes, will read."""
        yield from (outcome.predicate for outcome in self._guards.of[name][self._depth :])
        if name in self._guards.pairs:
            yield self._guards.pairs[name].predicate

    def _needs(self, name: str) -> list[str]:
        return [*self._nodes[name].dependencies(), *(ref.node for ref in self._predicates(name))]

    def _closed_clusters(self) -> list[list[str]]:
        """The connected nodes under one predicate, with their Merges, where no other reads them."""
        links: defaultdict[str, list[str]] = defaultdict(list)
        leaking = {ref.node for ref in self._results if self._outcome(ref.node)}
        for name, node in self._nodes.items():
            merged = {ref.node for ref in node.inputs} if name in self._merges else ()
            for other in filter(self._outcome, self._needs(name)):
                joins = other in merged and other not in node.controls
                if joins or self._outcome(other) == self._outcome(name):
                    links[name].append(other)
                    links[other].append(name)
                else:
                    leaking.add(other)
        leader: dict[str, str] = {}
        clusters: defaultdict[str, list[str]] = defaultdict(list)
        for name in self._nodes:
            if name in self._merges or self._outcome(name):
                pending = [name]
                while pending:
                    if (member := pending.pop()) not in leader:
                        leader[member] = name
                        pending += links[member]
                clusters[leader[name]].append(name)
        return [cluster for cluster in clusters.values() if leaking.isdisjoint(cluster)]

    def _steps(self, clusters: list[list[str]]) -> list[_Step]:
        """All nodes, in an order in which each cluster is one step. Raises if there is none."""
        home = {name: cluster[-1] for cluster in clusters for name in cluster}
        self._free_constants(home)
        members: defaultdict[str, list[str]] = defaultdict(list)
        for name in self._nodes:
            members[home.get(name, name)].append(name)

        def needs(node: NodeDef) -> Iterator[str]:
            for other in itertools.chain(*map(self._needs, members[node.name])):
                # A cluster that reads its own Merge waits for itself.
                if home.get(other) != node.name or other in self._merges:
                    yield home.get(other, other)

        def lone_side(node: NodeDef) -> Outcome | None:
            if node.name in home:
                return None
            if node.op == "Const" and not node.controls:  # a stand-in would hide its value
                self._guards.of[node.name] = ()
            return self._outcome(node.name)

        order = in_order((node for node in self._nodes.values() if node.name in members), needs)
        steps = []
        for side, nodes in itertools.groupby(order, lone_side):
            names = [node.name for node in nodes]
            steps += [_Step(names, lone=True)] if side else [_Step(members[n]) for n in names]
        return steps

    def _free_constants(self, clustered: Container[str]) -> None:
        """Hands a lone constant's control edges to its readers, so that no stand-in hides it."""
        nodes = self._nodes.values()
        staying = {ref.node for ref in self._results}
        staying |= {name for node in nodes for name in node.controls}
        merges = (node for node in nodes if node.op in (*MERGES, FIRST_PRESENT))
        staying |= {ref.node for node in merges for ref in node.inputs}
        read = {ref.node for node in nodes for ref in node.inputs} - staying
        handed = {
            name: node.controls
            for name, node in self._nodes.items()
            if node.op == "Const" and name in read and name not in clustered and self._outcome(name)
        }
        for name, node in self._nodes.items():
            inherited = (other for ref in node.inputs for other in handed.get(ref.node, ()))
            controls = () if name in handed else dict.fromkeys((*node.controls, *inherited))
            self._nodes[name] = replace(node, controls=tuple(controls))

    def _export(self, steps: list[_Step]) -> None:
        """Leads each edge that leaves a lone step through a result of that step."""
        home = {name: step for step in steps if step.lone for name in step.names}
        if not home:
            return

        def passed(ref: Ref, reader: _Step | None) -> Ref:
            source = home.get(ref.node)
            if source is None or source is reader:
                return ref
            return source.exports.setdefault(ref, Ref(f"{ref}:out{self._depth}"))

        def awaited(name: str, reader: _Step | None) -> str:
            if home.get(name, reader) is reader:
                return name
            token = f"{name}:done{self._depth}"
            if token not in home:
                self._nodes[token] = NodeDef(token, PRESENT, controls=(name,))
                self._guards.of[token], home[token] = self._guards.of[name], home[name]
                home[name].names.append(token)
            return passed(Ref(token), reader).node

        guards, pairs = self._guards.of, self._guards.pairs
        for name, node in list(self._nodes.items()):
            reader = home.get(name)
            inputs = {ref: passed(ref, reader) for ref in (*node.inputs, *self._predicates(name))}
            self._nodes[name] = node.rewired(inputs, {n: awaited(n, reader) for n in node.controls})
            guards[name] = tuple(Outcome(inputs.get(p, p), side) for p, side in guards[name])
            if name in pairs:
                pairs[name] = pairs[name]._replace(predicate=inputs[pairs[name].predicate])
        self._results = tuple(passed(ref, None) for ref in self._results)

    def _built(self, step: _Step) -> list[NodeDef]:
        merges = [self._nodes[name] for name in step.names if name in self._merges]
        side = self._outcome(step.names[0])
        if merges:
            return self._cond(step, self._guards.pairs[merges[0].name].predicate, merges)
        if side is None:
            return [self._nodes[name] for name in step.names]
        name = f"{step.names[0]}:branch{self._depth}"
        body = self._side(step, side.value, list(step.exports))
        attributes = {"body": body, "taken_if": side.value, "Tout": (None,) * len(step.exports)}
        outside = enumerate(step.exports.values())
        return [
            NodeDef(name, GUARDED, (side.predicate,), (), attributes),
            *(NodeDef(ref.node, "Identity", (Ref(name, place),)) for place, ref in outside),
        ]

    def _cond(self, step: _Step, predicate: Ref, merges: list[NodeDef]) -> list[NodeDef]:
        """The branch gives the merged values, and then the index of each among its Merge's."""
        name, sides = f"{merges[0].name}:branch", []
        for value in (True, False):
            places = [int(self._guards.pairs[merge.name].value != value) for merge in merges]
            chosen = list(zip(merges, places, strict=True))
            body = self._side(step, value, [merge.inputs[place] for merge, place in chosen])
            indices = [
                NodeDef(f"{merge.name}:index", "Const", attributes={"value": np.array(i, np.int32)})
                for merge, i in chosen
            ]
            results = (*body.results, *(Ref(index.name) for index in indices))
            sides.append(Body((*body.nodes, *indices), results=results))
        dtypes = (*(merge.attributes.get("T") for merge in merges), *[np.dtype("i4")] * len(merges))
        return [
            NodeDef(name, COND, (predicate,), (), {"sides": tuple(sides), "Tout": dtypes}),
            *(
                replace(merge, inputs=(Ref(name, place), Ref(name, len(merges) + place)))
                for place, merge in enumerate(merges)
            ),
        ]

    def _side(self, step: _Step, value: bool, results: list[Ref]) -> Body:
        names = [n for n in step.names if (side := self._outcome(n)) and side.value == value]
        nodes = [self._nodes[name] for name in names]
        return _Level(self._guards, nodes, results, self._depth + 1).nested()
