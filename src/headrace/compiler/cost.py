"""The arithmetic and the memory traffic that a step stands for, whichever kernel runs it."""

from __future__ import annotations

from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.sizes import Dim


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
