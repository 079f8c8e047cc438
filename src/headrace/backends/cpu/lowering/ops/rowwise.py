"""Lowers a chain of passes over rows."""

from __future__ import annotations

from headrace.backends.cpu.kernels.rowwise import RowOperand, RowPass, RowPasses
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import Fused
from headrace.backends.cpu.lowering.registry import lowers_step
from headrace.backends.cpu.passes.rowwise_fusion import RowChain
from headrace.compiler.fused_steps import LoopStep
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import product
from headrace.ops.reduce.reduction import Reduce


@lowers_step(RowChain)
def row_chain(context: Context, step: RowChain) -> None:
    rows, length = map(product, step.rows_and_columns(step.dims))
    assert isinstance(length, int)

    def table(x: Tensor) -> RowOperand:
        if isinstance(x.producer.op, Reduce) and x.producer in step.nodes:
            return RowOperand(x.dtype, 1, 0)
        height, width = map(product, step.rows_and_columns(x.type.known_dims))
        across = 1 if width == 1 else length
        return RowOperand(x.dtype, across if height == rows else 0, int(width != 1))

    formulas = [Fused(loop.nodes) for loop in step.passes]
    read = list(dict.fromkeys(x for fused in formulas for x in fused.inputs))
    inputs = [x for x in read if x.producer not in step.nodes]
    private = [x for x in read if x not in inputs and x not in step.outputs]
    tensors = [*inputs, *step.outputs, *private]

    def described(loop: LoopStep, fused: Fused) -> RowPass:
        made = [x for node in loop.nodes for x in node.outputs if x in tensors]
        totals = {x: op for x in made if isinstance(op := x.producer.op, Reduce)}
        results = [*(x for x in made if x not in totals), *totals]
        ops = tuple(Reduce(op.name, None) for op in totals.values())
        places = tuple(map(tensors.index, [*results, *fused.inputs]))
        return RowPass(fused.formula(results), ops, places, loop.dims != step.dims)

    def overwritable(x: Tensor) -> list[Tensor]:
        """What no later pass reads, nor another row. Equal sizes may still lie along other axes."""
        is_last = x.producer in step.passes[-1].nodes
        return [old for old in inputs if is_last and table(old).row == table(x).row]

    pointers = [context.pointer(x) for x in inputs]
    pointers += [context.allocate(x, overwritable(x)) for x in step.outputs]
    tables = tuple(map(table, tensors))
    shared, own = tables[: len(pointers)], tables[len(pointers) :]
    kernel = RowPasses(rows, length, shared, own, tuple(map(described, step.passes, formulas)))
    context.launch(kernel, *pointers)
