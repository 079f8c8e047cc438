"""Lowers the reading of a table. Its arrays are not copied, so they keep their index."""

from __future__ import annotations

from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.places import Borrowed, InPython, fits_memory, size_setter
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.vm import instructions
from headrace.backends.cpu.vm.memory import Frame
from headrace.backends.host import run_node
from headrace.compiler.plan import Step
from headrace.ops.state.tables import ReadTable


@lowers(ReadTable, any_values=True)
def read_table(context: Context, step: Step, op: ReadTable) -> None:
    program = context.program
    slots = [program.slot() for _ in step.outputs]
    setters = [size_setter(program, x.type) for x in step.outputs]
    for x, slot in zip(step.outputs, slots, strict=True):
        context.define(
            x, Borrowed((slot,), (), x.type.dims) if fits_memory(x.type) else InPython(slot)
        )

    def read(frame: Frame) -> None:
        for slot, set_sizes, array in zip(slots, setters, run_node(step.node, ()), strict=True):
            set_sizes(frame, array)
            frame.held[slot], frame.slots[slot] = array, array.ctypes.data

    program.add(instructions.SideExit(), on_leave=read)
