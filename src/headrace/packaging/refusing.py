"""Refuses a plan that needs Python, and says how to leave those steps out."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

from headrace.analysis.liveness import Liveness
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


def require_standalone(plan: Plan) -> None:
    live = live_part(request := plan.request)
    by_label = {node.label: node for node in live.nodes}
    groups: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for step in plan.body.walk():
        if reason := _need_for_python(step):
            node = plan.originals.get(step.node) or by_label.get(step.node.label)
            advice = _advice(_outermost(node), request, live) if node else ""
            groups[advice][f"Node {step.node.label}: {reason}."] = None
    if groups:
        lines = [line for advice, nodes in groups.items() for line in (*nodes, advice) if line]
        raise UnsupportedError("\n".join(["A package cannot hold steps that need Python.", *lines]))


def require_ports(tensors: Iterable[Tensor], option: str) -> None:
    for x in tensors:
        if not can_be_port(x):
            raise UnsupportedError(
                f"'{x.name}' is {x.type}, but a package takes and gives only arrays of bools, "
                f"integers and NumPy's floats. Choose another tensor with {option}."
            )


def _need_for_python(step: Step) -> str | None:
    if step.fallback:
        return step.fallback
    if isinstance(step.node.op, ReadTable):
        return "it reads a lookup table"
    passed = (x for body in step.bodies for x in body.results) if step.bodies else ()
    for x in (*passed, *(step.outputs if step.bodies else ())):
        if not fits_memory(x.type):
            return f"it passes on a value of {x.type}, which generated code cannot hold"
    if isinstance(step.node.op, Cond | ExitUnless) and not fits_memory(step.node.inputs[0].type):
        return "the rank of its condition is known only in the run"
    return None


def _outermost(node: Node) -> Node:
    while node.block.owner:
        node = node.block.owner
    return node


def _advice(node: Node, request: Request, live: Liveness) -> str:
    """The nearest tensors on either side of a node at which a package can start or end."""

    def given(node: Node) -> list[Tensor]:
        return [x for x in node.outputs if x in live]

    def read(node: Node) -> list[Tensor]:
        return [x for x in node.inputs if x in request.feeds or not _is_stored(x)]

    def readers(node: Node) -> Iterator[Node]:
        return (_outermost(r) for x in given(node) if not can_be_port(x) for r in x.readers)

    def producers(node: Node) -> Iterator[Node]:
        return (x.producer for x in read(node) if not can_be_port(x) and x not in request.feeds)

    after = [x for n in reachable([node], readers) for x in given(n)]
    before = [x for n in reachable([node], producers) for x in read(n)]
    ways = []
    # Nothing is gained by starting at an output, or by ending at an input.
    for verb, option, tensors, ends in (
        ("start after", "--input", after, request.fetches),
        ("end before", "--fetch", before, request.feeds),
    ):
        ports = dict.fromkeys(x for x in tensors if can_be_port(x) and x not in ends)
        if ports and all(can_be_port(x) for x in tensors if x in ends):
            options = " ".join(f"{option} {shlex.quote(x.name)}" for x in ports)
            ways.append(f"{verb} that with {options}")
    if not ways:
        return "Choose outputs that do not need that with --fetch."
    return f"A package can {', or '.join(ways)}"


def _is_stored(x: Tensor) -> bool:
    return not x.producer.inputs and not x.producer.bodies
