"""Lowers fused elementwise nodes, by themselves or as the end of another kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from headrace.backends.native.kernels.formula import Epilogue, Formula, Number, Term
from headrace.backends.native.kernels.mapping import Map
from headrace.backends.native.lowering.context import Context
from headrace.backends.native.lowering.registry import lowers
from headrace.graph import sizes
from headrace.graph.types import Dims, TensorType, strides_of
from headrace.ops.elementwise import Elementwise
from headrace.ops.sources import Constant
from headrace.ops.tensor import Node, Tensor
from headrace.planning.fusion import operands_of
from headrace.planning.plan import Step


def _without_formula(op: Elementwise, *inputs: TensorType) -> str | None:
    return None if op.has_formula(inputs[0].dtype) else f"it has no formula for {inputs[0].dtype}"


@lowers(Elementwise, unless=_without_formula)
def elementwise(context: Context, step: Step, *_: object) -> None:
    (output,) = step.outputs
    formula, inputs = _formula(step.nodes, ())
    dims = output.type.known_dims
    strides = [strides_of(dims), *(broadcast_strides(x.type.known_dims, dims) for x in inputs)]
    pointers = [context.pointer(x) for x in inputs]
    context.launch(Map.over(formula, dims, strides), context.allocate(output, inputs), *pointers)


def epilogue_of(context: Context, step: Step) -> tuple[Epilogue, list[int]]:
    """What follows a step's first node, and its pointers. Allocates the step's output."""
    head, *rest = step.nodes
    formula, (_, *inputs) = _formula(rest, head.outputs)
    (output,) = step.outputs

    def read(x: Tensor) -> Literal["scalar", "channel", "element"]:
        if x.type.count == 1:
            return "scalar"
        return "element" if x.type.dims == output.type.dims else "channel"

    pointers = [context.pointer(x) for x in inputs]
    result = context.allocate(output, [x for x in inputs if x not in head.inputs])
    return Epilogue(formula, tuple(map(read, inputs))), [result, *pointers]


def _formula(nodes: Sequence[Node], first: Sequence[Tensor]) -> tuple[Formula, list[Tensor]]:
    """The nodes as a formula, and its inputs: `first`, and then all else but single numbers."""
    inputs = [*first, *(x for x in operands_of(nodes) if x not in first and _number(x) is None)]
    values = [*inputs, *(node.outputs[0] for node in nodes)]
    terms = []
    for node in nodes:
        assert isinstance(node.op, Elementwise)
        terms.append(Term(node.op, tuple(_number(x) or values.index(x) for x in node.inputs)))
    return Formula(tuple(x.dtype for x in inputs), tuple(terms), values[-1].dtype), inputs


def _number(x: Tensor) -> Number | None:
    op = x.producer.op
    if isinstance(op, Constant) and op.value.size == 1:
        return Number(op.value.item(), x.dtype)
    return None


def broadcast_strides(dims: Dims, target: Dims, strides: Dims | None = None) -> Dims:
    """The strides that read a tensor as if it had the `target` sizes."""
    missing = len(target) - len(dims)
    own = zip(dims, target[missing:], strides_of(dims) if strides is None else strides, strict=True)
    return (0,) * missing + tuple(
        stride if size == wanted else sizes.if_negative(size - 2, 0, stride)
        for size, wanted, stride in own
    )
