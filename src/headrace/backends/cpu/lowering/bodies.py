"""Lowers a body step by step, with the branches and loops in it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import nullcontext

from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.ownership import hand_over
from headrace.backends.cpu.lowering.places import InMemory, Place
from headrace.backends.cpu.lowering.registry import lower_native, lowers
from headrace.backends.cpu.passes.quantised import IntegerConv, IntegerMatMul
from headrace.backends.cpu.vm import instructions
from headrace.backends.cpu.vm.builder import Label
from headrace.backends.cpu.vm.program import LoadCondition
from headrace.compiler.plan import Body, Step
from headrace.compiler.plan_ops import ExitUnless
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.control.flow import Cond, Loop
from headrace.ops.state.variables import Update

_INTEGER_PRODUCTS = IntegerMatMul, IntegerConv


def lower_body(context: Context, body: Body, given: Collection[Tensor] = ()) -> None:
    """`given` are outer tensors that nothing reads after this body, so that it may reuse them."""
    last_reader = {x: step for step in body.steps for x in step.inputs if x in given}
    for step in body.steps:
        spent = [x for x in step.inputs if last_reader.get(x) is step and x not in body.results]
        releases = (*step.releases, *spent)
        context.dying, context.program.node_label = frozenset(releases), step.node.label
        # The layout of integer weights depends on the instructions that multiply them.
        context.lower_for_layout(any(isinstance(x.op, _INTEGER_PRODUCTS) for x in step.nodes))
        with context.meters.around(context.program, step) if context.meters else nullcontext():
            if step.fallback:
                _lower_on_host(context, step)
            else:
                lower_native(context, step)
        context.release(releases)
        context.program.assigns = False


def _lower_on_host(context: Context, step: Step) -> None:
    op = step.node.op
    if isinstance(op, Update) and op.storage in context.variables:
        context.overwrite(op.storage)
    for x in step.outputs:
        context.settle(x, context.blank_place(x.type))
    context.program.add(instructions.SideExit(), exit=context.host_call(step))


def _single_value(context: Context, step: Step, x: Tensor) -> int:
    """A slot with the one element of a condition."""
    slot, place, node = context.program.slot(), context.place(x), step.node
    if isinstance(place, InMemory):
        context.program.add(instructions.Load(x.dtype), slot, place.pointers[0], 0)
    else:
        load = LoadCondition(node.label, node.op, context.source(x), slot)
        context.program.add(instructions.SideExit(), exit=load)
    return slot


def _blank_places(context: Context, tensors: Sequence[Tensor]) -> list[tuple[Place, TensorType]]:
    return [(context.blank_place(x.type), x.type) for x in tensors]


def _open_sizes(context: Context, tensors: Sequence[Tensor]) -> set[Dim]:
    """The unknowns that first appear in these tensors."""
    return {n for x in tensors for n in x.type.dims or () if not context.program.is_bound(n)}


def _local_results(body: Body, step: Step) -> set[Tensor]:
    return {x for x in body.results if x not in step.inputs}


@lowers(Cond, any_values=True)
def cond(context: Context, step: Step, op: Cond, choice: Tensor) -> None:
    program, dying = context.program, context.dying.intersection(step.inputs)
    chosen = _single_value(context, step, choice)
    targets, open_sizes = _blank_places(context, step.outputs), _open_sizes(context, step.outputs)
    *labels, end = (Label() for _ in step.bodies)
    for index, label in enumerate(labels):
        value = 1 if choice.dtype.kind == "b" else index
        program.add(instructions.JumpIfEqual(), label, chosen, program.size(value))
    # The last body comes first, since it runs if no jump is taken.
    for body, label in zip((step.bodies[-1], *step.bodies[:-1]), (Label(), *labels), strict=True):
        program.place(label)
        with context.alternative():
            lower_body(context, body, dying)
            hand_over(
                context, body.results, targets, open_sizes, _local_results(body, step) | dying
            )
        program.add(instructions.Jump(), end)
    program.place(end)
    for x, (place, _) in zip(step.outputs, targets, strict=True):
        context.settle(x, place)


@lowers(Loop, any_values=True)
def loop(context: Context, step: Step, op: Loop, *first: Tensor) -> None:
    (body,), program = step.bodies, context.program
    captured = {x for inner in body.steps for x in inner.inputs}.union(body.results)
    targets, open_sizes = (
        _blank_places(context, body.parameters),
        _open_sizes(context, body.parameters),
    )
    # In a fixed order: it decides which buffers are taken next, and so the key of the loop's code.
    spent = dict.fromkeys(x for x in first if x in context.dying and x not in captured)
    hand_over(context, first, targets, open_sizes, spent)
    context.release(spent)

    context.loop_ends.append(Label())
    with program.loop(context.loop_ends[-1]), context.alternative():
        for x, (place, _) in zip(body.parameters, targets, strict=True):
            context.settle(x, place)
        lower_body(context, body)
        hand_over(context, body.results, targets, open_sizes, _local_results(body, step))
    context.loop_ends.pop()

    for x, parameter, (place, _) in zip(step.outputs, body.parameters, targets, strict=True):
        context.settle(x, place)
        for outer, inner in zip(x.type.dims or (), parameter.type.dims or (), strict=True):
            if inner in open_sizes:
                program.add(instructions.Assign(), program.bind(outer), program.size(inner))


@lowers(ExitUnless, any_values=True)
def exit_unless(context: Context, step: Step, op: ExitUnless, going: Tensor, *_: Tensor) -> None:
    test, false = _single_value(context, step, going), context.program.size(0)
    context.program.add(instructions.JumpIfEqual(), context.loop_ends[-1], test, false)
