"""The kinds of fused step that any machine can run. A back end may add its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir.op import Checker
from headrace.ir.types import Dims
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.state.variables import Update


class WithPrologue(Step):
    """A node that a kernel applies as it loads an operand, the kernel's node, and an epilogue."""

    @property
    def anchor(self) -> Node:
        return self.nodes[1]

    @property
    def epilogue(self) -> tuple[Node, ...]:
        return self.nodes[2:]


class WithEpilogue(Step):
    """A matrix product, a convolution or a pooling, and the elementwise nodes that follow it."""

    @property
    def epilogue(self) -> tuple[Node, ...]:
        return self.nodes[1:]


@dataclass(eq=False)
class LoopStep(Step):
    """One pass over the elements of a shape."""

    dims: Dims


class ElementwiseLoop(LoopStep):
    """Elementwise nodes, whose values are stored or assigned to variables."""


@dataclass(eq=False)
class ReductionLoop(LoopStep):
    """Elementwise nodes and reductions, all of which combine the same neighbouring axes."""

    axes: range


def loop_over(nodes: Sequence[Node]) -> LoopStep:
    """The loop for nodes that walk the same elements."""
    dims = walked_dims(nodes[0])
    assert dims is not None
    for node in nodes:
        if isinstance(node.op, Reduce):
            reduced = node.op.reduced_axes(Checker(), len(dims))
            axes = [axis for axis in reduced if dims[axis] != 1]  # expansion left them neighbours
            return ReductionLoop(tuple(nodes), dims, range(min(axes), max(axes) + 1))
    return ElementwiseLoop(tuple(nodes), dims)


def operands_of(nodes: Sequence[Node]) -> tuple[Tensor, ...]:
    """What some nodes read from outside themselves."""
    return tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x.producer not in nodes))


def sections(dims: Dims, rank: int, span: range) -> tuple[Dims, Dims, Dims]:
    """The sizes before, within and after a span of axes, once broadcast to a rank."""
    whole = (1,) * (rank - len(dims)) + dims
    return whole[: span.start], whole[span.start : span.stop], whole[span.stop :]


def walked_dims(node: Node) -> Dims | None:
    """The sizes that a loop walks for this node, if it can be part of one."""
    if isinstance(node.op, Elementwise):
        return node.outputs[0].type.dims
    whole_update = isinstance(node.op, Update) and len(node.inputs) == 1
    return node.inputs[0].type.dims if whole_update or isinstance(node.op, Reduce) else None
