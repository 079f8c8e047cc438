"""What a plan costs in arithmetic, memory traffic and peak memory, whichever kernels run it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from headrace.compiler.plan import Body, Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.sizes import Dim
from headrace.ops.shape.views import View


def flops_of(step: Step) -> Dim:
    return sum(map(_flops, step.nodes))


def bytes_of(step: Step) -> Dim:
    """The least traffic: each operand read once, and each result written once."""
    op, moved = step.node.op, (*step.inputs, *step.outputs)
    if step.bodies or op.reads == "nothing":
        return 0
    if op.reads == "picked":
        moved = (*step.outputs, *step.inputs[1:], *step.outputs)
    return sum(_count(x) * x.dtype.itemsize for x in moved)


def _flops(node: Node) -> Dim:
    if not node.outputs or any(x.type.dims is None for x in (*node.inputs, *node.outputs)):
        return 0
    return node.op.flops(node.outputs[0].type, *(x.type for x in node.inputs))


def _count(x: Tensor) -> Dim:
    return 0 if x.type.items or x.type.dims is None else sizes.product(x.type.dims)


def peak_bytes(body: Body, size_of: Callable[[Tensor], int]) -> int:
    """The most bytes that computed tensors hold at one step. Feeds and weights do not count."""
    storage: dict[Tensor, Tensor] = {}
    users: Counter[Tensor] = Counter()
    live = peak = 0
    for step in body.steps:
        for x in step.outputs if step.node.inputs else ():
            home = storage.get(step.node.inputs[0]) if isinstance(step.node.op, View) else x
            if home is not None:
                storage[x] = home
                users[home] += 1
                live += size_of(x) if home is x else 0
        inner = max((peak_bytes(nested, size_of) for nested in step.bodies), default=0)
        peak = max(peak, live + inner)
        for x in step.releases:
            if (home := storage.pop(x, None)) is not None:
                users[home] -= 1
                live -= 0 if users[home] else size_of(home)
    return peak
