"""The entry to lowering: a plan in, and a program out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping

from headrace._garbage import uncollected
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.lowering.bodies import lower_body
from headrace.backends.cpu.lowering.context import Context, byte_count
from headrace.backends.cpu.lowering.metering import Meters
from headrace.backends.cpu.lowering.places import InMemory, fits_memory, shape_binding, sink_of
from headrace.backends.cpu.lowering.tied_tables import packed_tables
from headrace.backends.cpu.vm.program import BorrowArray, Program, Result, Sink, StageArray
from headrace.compiler.plan import Plan
from headrace.compiler.weights import Weight
from headrace.functional.tensor import Tensor
from headrace.ir.stored_array import noting_reads
from headrace.ops.state.storage import VariableStorage

_COPIED_BYTES = 1 << 14  # copying this much is cheaper than asking NumPy for an address


@uncollected()
def lower(plan: Plan, target: Target, meters: Meters | None = None) -> Program:
    """With `meters`, the program also times each step."""

    def attempt(
        copied_variables: Container[VariableStorage], panels: Mapping[Weight, Weight]
    ) -> tuple[Context, tuple[Sink, ...]]:
        context = Context(target, plan, copied_variables, panels, meters)
        feeds = tuple(_feed(context, x) for x in plan.body.parameters)
        with noting_reads(plan.inspected):
            lower_body(context, plan.body)
        return context, feeds

    context, feeds = attempt((), {})
    panels = packed_tables(context.program.weights)
    # Some readings of variables outlive an assignment, or an embedding turns out to be tied.
    if context.overwritten or not context.gathered.isdisjoint(panels):
        context, feeds = attempt(context.overwritten, panels)
    repeats = Counter(plan.body.results)
    results = tuple(_result(context, x, repeated=repeats[x] > 1) for x in plan.body.results)
    variables = tuple((place.pointers[0], x) for x, place in context.variables.items())
    return context.program.finish(target, feeds, results, variables, plan.assigned)


def _feed(context: Context, x: Tensor) -> Sink:
    program, type = context.program, x.type
    if type.items or not fits_memory(type):
        context.settle(x, context.blank_place(type))
        return sink_of(program, context.place(x), type)
    slot, count = program.slot(), byte_count(type)
    context.define(x, InMemory((slot,)))
    if isinstance(count, int) and 0 < count <= _COPIED_BYTES:
        return StageArray(slot, type.dtype)
    return BorrowArray(slot, shape_binding(program, type))


def _result(context: Context, x: Tensor, *, repeated: bool) -> Result:
    label = context.program.node_label = x.producer.label
    source, place = context.source(x), context.place(x)
    if x.type.items or not isinstance(place, InMemory) or not place.is_sole_user or repeated:
        return Result(label, source, None)
    return Result(label, source, context.program.size(byte_count(x.type)))
