"""Lowers the reading of a table. Its arrays are not copied, so they keep their index."""

from __future__ import annotations

from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.places import Borrowed, InPython, fits_memory, shape_binding
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.vm import instructions
from headrace.backends.cpu.vm.program import BorrowArray, HostCall
from headrace.compiler.plan import Step
from headrace.ops.state.tables import ReadTable


@lowers(ReadTable, any_values=True)
def read_table(context: Context, step: Step, op: ReadTable) -> None:
    program, sinks = context.program, []
    for x in step.outputs:
        slot = program.slot()
        sinks.append(BorrowArray(slot, shape_binding(program, x.type)))
        place = Borrowed((slot,), (), x.type.dims) if fits_memory(x.type) else InPython(slot)
        context.define(x, place)
    program.add(instructions.SideExit(), exit=HostCall(step.node.label, op, (), tuple(sinks)))
