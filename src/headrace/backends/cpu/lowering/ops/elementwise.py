"""Lowers an elementwise loop: a formula, whose values are stored or assigned."""

from __future__ import annotations

from headrace.backends.cpu.kernels.elementwise import Map
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import Fused, passable_numbers
from headrace.backends.cpu.lowering.ops.state import define_as_variable
from headrace.backends.cpu.lowering.registry import lowers_step, runs_in_loops
from headrace.compiler.fused_steps import ElementwiseLoop
from headrace.ir import sizes
from headrace.ir.types import Dims, TensorType, strides_of
from headrace.ops.elementwise.family import Elementwise

_MAX_VARIANTS = 3


def _without_formula(op: Elementwise, *inputs: TensorType) -> str | None:
    return None if op.has_formula(inputs[0].dtype) else f"it has no formula for {inputs[0].dtype}"


runs_in_loops(Elementwise, unless=_without_formula)


@lowers_step(ElementwiseLoop)
def elementwise(context: Context, step: ElementwiseLoop) -> None:
    fused, dims = _fused(context, step), step.dims
    stored = [x for x in step.outputs if isinstance(x.producer.op, Elementwise)]
    aligned = [x for x in fused.inputs if x.type.dims == dims]
    sources = [*map(context.pointer, fused.inputs)]
    sources += [context.variables[op.storage].pointers[0] for op, _ in fused.combining]
    targets = [context.allocate(x, fused.inputs) for x in stored]
    targets += [context.overwrite(op.storage, aligned) for op, _ in fused.updates]

    shapes = [dims] * len(targets) + [x.type.known_dims for x in fused.inputs]
    strides = [broadcast_strides(own, dims) for own in shapes + [dims] * len(fused.combining)]
    formula = fused.formula([*stored, *(node.outputs[0] for _, node in fused.updates)])
    context.launch(Map.over(formula, dims, strides), *targets, *sources)
    for op, node in fused.updates:
        if node.outputs[0] in step.outputs:
            define_as_variable(context, node.outputs[0], op.storage)


def _fused(context: Context, step: ElementwiseLoop) -> Fused:
    """Numbers are compiled in, until many loops differ only in them. The rest share a kernel."""
    special = Fused(step.nodes)
    if not (numbers := passable_numbers(step.nodes)):
        return special
    general = Fused(step.nodes, numbers)
    variants = context.variants[general.formula(step.outputs)]
    if len(variants) < _MAX_VARIANTS:
        variants.add(special.formula(step.outputs))
    return special if special.formula(step.outputs) in variants else general


def broadcast_strides(dims: Dims, target: Dims, strides: Dims | None = None) -> Dims:
    """The strides that read a tensor as if it had the `target` sizes."""
    missing = len(target) - len(dims)
    own = zip(dims, target[missing:], strides_of(dims) if strides is None else strides, strict=True)
    return (0,) * missing + tuple(
        stride if size == wanted else sizes.if_negative(size - 2, 0, stride)
        for size, wanted, stride in own
    )
