"""Refuses a plan that needs Python, and says how to leave those steps out."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable

from headrace.backends.cpu.aot.signature import DTYPES
from headrace.backends.cpu.lowering.places import fits_memory
from headrace.compiler.cut import live_part
from headrace.compiler.plan import Plan, Request, Step
from headrace.compiler.plan_ops import ExitUnless
from headrace.errors import UnsupportedError
from headrace.functional.tensor import Node, Tensor
from headrace.ir.traversal import reachable
from headrace.ops.control.flow import Cond
from headrace.ops.state.tables import ReadTable


def can_be_port(x: Tensor) -> bool:
    return x.dtype in DTYPES and not x.type.items


def require_ports(tensors: Iterable[Tensor], option: str) -> None:
    for x in tensors:
        if not can_be_port(x):
            raise UnsupportedError(
                f"'{x.name}' is {x.type}, but a package takes and gives only arrays of bools, "
                f"integers and NumPy's floats. Choose another tensor with {option}."
            )


def require_standalone(plan: Plan) -> None:
    steps = {step: reason for step in plan.body.walk() if (reason := _need_for_python(step))}
    if not steps:
        return
    outline = _Outline(plan.request)
    found = (plan.originals.get(x.node) or outline.by_label.get(x.node.label) for x in steps)
    labels: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for step, reason in steps.items():
        labels[reason][step.node.label] = None
    lines = [f"At {', '.join(nodes)}: {reason}." for reason, nodes in labels.items()]
    advice = outline.advice({_outermost(node) for node in found if node})
    raise UnsupportedError(
        "\n".join(["A package cannot hold steps that need Python.", *lines, advice])
    )


def _need_for_python(step: Step) -> str | None:
    node = step.node
    if step.fallback:
        return step.fallback
    if isinstance(node.op, ReadTable):
        return "it reads a lookup table"
    if isinstance(node.op, Cond | ExitUnless) and not fits_memory(node.inputs[0].type):
        return "the rank of its condition is known only in the run"
    for x in step.outputs if step.bodies else ():
        if not fits_memory(x.type):
            return f"it passes on a {x.type}, which generated code cannot hold"
    return None


def _outermost(node: Node) -> Node:
    while node.block.owner:
        node = node.block.owner
    return node


class _Outline:
    """The nodes that a request needs, with each branch and loop as one."""

    def __init__(self, request: Request) -> None:
        self._request, live = request, live_part(request)
        self.by_label = {node.label: node for node in live.nodes}
        self._reads: defaultdict[Node, dict[Tensor, None]] = defaultdict(dict)
        self._readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
        self._parts: defaultdict[str, list[Node]] = defaultdict(list)  # of a file's op or layer
        for node in live.nodes:
            if (whole := _outermost(node)) is node and not set(node.outputs) & set(request.feeds):
                self._parts[node.label].append(node)
            for x in (*node.inputs, *(x for body in node.bodies for x in body.results)):
                if x in live and _outermost(x.producer) is not whole:
                    self._reads[whole][x] = None
                    self._readers[x].append(whole)

    def advice(self, nodes: Collection[Node]) -> str:
        """The tensors after all these nodes, and those before them all, as options.

        A file's op or layer is left out whole, since a user cannot make the tensors within it.
        """
        feeds, fetches = self._request.feeds, self._request.fetches
        nodes = [*nodes, *(part for node in nodes for part in self._parts[node.label])]
        later = set(reachable(nodes, lambda node: self._readers_of(node.outputs)))
        between = later.intersection(reachable(nodes, self._producers))
        # With the nodes that only pass their strings or lists on.
        core = reachable(between, self._bound_to)
        inside = set(core)
        after = [x for n in core for x in n.outputs if not inside.issuperset(self._readers[x])]
        fed = set(reachable(self._readers_of(feeds), lambda node: self._readers_of(node.outputs)))
        before = [x for x in fetches if isinstance(x, Tensor) and can_be_port(x)]
        before += [x for node in core for x in self._reads[node] if x.producer in fed]
        before = [x for x in before if can_be_port(x) and _outermost(x.producer) not in later]
        ways = []
        if after and inside.isdisjoint(x.producer for x in fetches if isinstance(x, Tensor)):
            ways.append(f"start after them with {_options('--input', after)}")
        if before:
            ways.append(f"end before them with {_options('--fetch', before)}")
        if not ways:
            return "Choose outputs that do not need them with --fetch."
        return f"A package can {' or '.join(ways)}"

    def _bound_to(self, node: Node) -> list[Node]:
        readers = self._readers_of(x for x in node.outputs if not can_be_port(x))
        return [*readers, *(part for reader in readers for part in self._parts[reader.label])]

    def _readers_of(self, tensors: Iterable[Tensor]) -> list[Node]:
        return [node for x in tensors for node in self._readers[x]]

    def _producers(self, node: Node) -> list[Node]:
        return [x.producer for x in self._reads[node] if x not in self._request.feeds]


def _options(option: str, tensors: Iterable[Tensor]) -> str:
    return " ".join(f"{option} {shlex.quote(x.name)}" for x in dict.fromkeys(tensors))
