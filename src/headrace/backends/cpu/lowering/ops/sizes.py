"""Lowers the ops between tensors and symbolic sizes, and the checks that a run must pass."""

from __future__ import annotations

from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.vm import instructions
from headrace.backends.cpu.vm.program import RaiseShapeError
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import BindSizes, Require, Sizes, Stored
from headrace.functional.tensor import Tensor
from headrace.ir.op import Checker
from headrace.ir.sizes import unknown
from headrace.ops.control.effects import Assert
from headrace.ops.control.flow import Parameter
from headrace.ops.sources import Constant, Placeholder


@lowers(Constant, Stored, Placeholder, Parameter, any_values=True)
def source(context: Context, step: Step, op: object) -> None:
    """A weight gets its place from the step that reads it, in the layout which that one needs."""


@lowers(Sizes)
def store_sizes(context: Context, step: Step, op: Sizes) -> None:
    target, program = context.allocate(step.outputs[0]), context.program
    for index, size in enumerate(op.type.contents or ()):
        assert size is not None
        program.add(instructions.Store(op.type.dtype), target, index, program.size(size))


@lowers(BindSizes)
def load_sizes(context: Context, step: Step, op: BindSizes, x: Tensor) -> None:
    (output,), program = step.outputs, context.program
    for index, size in enumerate(Checker().integers(output.type) or ()):
        if not program.is_bound(size):
            program.add(instructions.Load(x.dtype), program.bind(size), context.pointer(x), index)
    context.define(output, context.place(x))


@lowers(Require, any_values=True)
def require(context: Context, step: Step, op: Require) -> None:
    program, refuse = context.program, RaiseShapeError(step.node.label, op.op, op.types)
    for guard in op.guards:
        program.add(instructions.RequireZero(), program.size(guard), exit=refuse)


@lowers(Assert, any_values=True)
def assert_that(context: Context, step: Step, op: Assert, holds: Tensor, *_: Tensor) -> None:
    """Only a failure returns to Python, where the NumPy kernel words it."""
    program, truth = context.program, unknown()
    program.add(instructions.Load(holds.dtype), program.bind(truth), context.pointer(holds), 0)
    refuse = context.host_call(step)
    program.add(instructions.RequireZero(), program.size(1 - truth), exit=refuse)
