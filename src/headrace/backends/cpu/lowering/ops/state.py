"""Lowers the ops on variables and tables, which are read where they lie and written in place."""

from __future__ import annotations

from headrace.backends.cpu.kernels.gather_scatter import ScatterRows
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import COMBINATIONS
from headrace.backends.cpu.lowering.ownership import copied
from headrace.backends.cpu.lowering.places import Borrowed, InPython, fits_memory, shape_binding
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.vm import instructions
from headrace.backends.cpu.vm.program import BorrowArray, HostCall
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import product
from headrace.ir.types import TensorType
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.tables import ReadTable
from headrace.ops.state.variables import Read, Update


@lowers(ReadTable, any_values=True)
def read_table(context: Context, step: Step, op: ReadTable) -> None:
    """The table's arrays are not copied, so they keep their index."""
    program, sinks = context.program, []
    for x in step.outputs:
        slot = program.slot()
        sinks.append(BorrowArray(slot, shape_binding(program, x.type)))
        place = Borrowed((slot,), (), x.type.dims) if fits_memory(x.type) else InPython(slot)
        context.define(x, place)
    program.add(instructions.SideExit(), exit=HostCall(step.node.label, op, (), tuple(sinks)))


def _unless_set(op: Read | Update, *inputs: TensorType) -> str | None:
    if op.storage.unset is not None:
        return "the variable had no value when the plan was made"
    if (
        len(inputs) > 1
        and inputs[0].dims == ()
        and op.storage.latest.ndim + (inputs[1].rank or 0) > 1
    ):
        return "it spreads one number over rows"
    return None


@lowers(Read, unless=_unless_set)
def read(context: Context, step: Step, op: Read) -> None:
    define_as_variable(context, step.outputs[0], op.storage)


def define_as_variable(context: Context, x: Tensor, storage: VariableStorage) -> None:
    """x is what the variable holds now."""
    if storage in context.copied_variables:
        context.settle(x, copied(context, context.variables[storage], x.type))
    else:
        context.define(x, context.variables[storage])


@lowers(Update, unless=_unless_set)
def update_rows(context: Context, step: Step, op: Update, rows: Tensor, indices: Tensor) -> None:
    """An update of some rows. That of a whole variable is part of an elementwise loop."""
    (output,) = step.outputs
    refuse = HostCall(step.node.label, op, tuple(map(context.source, step.node.inputs)))
    length, *inner = output.type.known_dims
    pointers = context.overwrite(op.storage), context.pointer(indices), context.pointer(rows)
    # The first launch moves nothing, so that a bad index is found before any row has changed.
    for outer in (0, 1):
        shape = 1, outer, (length,), product(inner), indices.type.count
        kernel = ScatterRows(rows.dtype, indices.dtype, *shape, False, COMBINATIONS.get(op.mode))
        context.launch(kernel, *pointers, on_failure=refuse)
    define_as_variable(context, output, op.storage)
