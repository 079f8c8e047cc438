"""The native profile in terms of a graph's own nodes, of which one step may run several."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from headrace.debug.trial import Trial
from headrace.functional.tensor import Node
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.control.flow import Parameter
from headrace.runtime.profile import StepProfile
from headrace.viz.content import PRODUCTS
from headrace.viz.measurements import TimedStep

_PROFILED_RUNS = 5


def native_steps(
    trial: Trial, training: bool, threads: int | None, timeout: float | None
) -> list[TimedStep]:
    """A step's time goes to all of its products, or else to its last node.

    Steps whose time goes to the same nodes are joined.
    """
    for node in trial.graph.nodes:
        node.origin = None  # so that each has a label of its own
    labelled = {node.label: node for node in trial.graph.nodes}
    steps = trial.graph.profile(
        trial.feeds,
        list(trial.results.values()),
        training=training,
        threads=threads,
        timeout=timeout,
        runs=_PROFILED_RUNS,
    ).steps
    named = [[labelled[label] for label in step.nodes if label in labelled] for step in steps]
    unnamed = _working(trial).difference(*named)
    # Of the steps that name a node, the last runs it. The others prepare its inputs.
    homes = {node: place for place, nodes in enumerate(named) for node in nodes}
    joined: defaultdict[tuple[str, ...], list[TimedStep]] = defaultdict(list)
    for place, (step, nodes, ms) in enumerate(zip(steps, named, _own_times(steps), strict=True)):
        own = [node for node in nodes if homes[node] == place] or nodes
        if members := _with_absorbed(own, unnamed):
            charged = _names(x for x in members if isinstance(x.op, PRODUCTS)) or _names(own[-1:])
            joined[charged].append(TimedStep(ms, " + ".join(step.ops), _names(members), charged))
    return [
        TimedStep(
            sum(part.ms for part in parts),
            ", ".join(part.ops for part in parts),
            tuple(dict.fromkeys(name for part in parts for name in part.nodes)),
            charged,
        )
        for charged, parts in joined.items()
    ]


def _own_times(steps: Sequence[StepProfile]) -> list[float]:
    times, latest = [step.ms for step in steps], {}
    for place, step in enumerate(steps):
        latest[step.depth] = place
        if step.depth:
            times[latest[step.depth - 1]] -= step.ms
    return [max(ms, 0.0) for ms in times]


def _working(trial: Trial) -> set[Node]:
    """The nodes that compute on what is fed, rather than on constants or on sizes."""
    fed, working = {x.producer for x in trial.feeds}, set[Node]()
    for node in trial.graph.nodes:
        on_data = any(x in fed or x in working for x in dependencies(node))
        on_sizes = any(x.type.contents for x in node.outputs)
        if isinstance(node.op, Parameter) or (on_data and not on_sizes):
            working.add(node)
    return working - fed


def _with_absorbed(nodes: Sequence[Node], unnamed: set[Node]) -> list[Node]:
    """Adds the nodes that rewrites made part of these, and takes them out of `unnamed`.

    A rewrite names its result after the last node that it replaces, so the others lie before.
    """

    def absorbed(node: Node) -> list[Node]:
        return [x.producer for x in node.inputs if x.producer in unnamed]

    members = reachable(nodes, absorbed)
    unnamed.difference_update(members)
    return members


def _names(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)
