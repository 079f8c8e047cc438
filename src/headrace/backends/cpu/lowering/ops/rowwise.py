"""Lowers a chain of passes over rows."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.backends.cpu.kernels.rowwise import RowOperand, RowPass, RowPasses
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import Fused
from headrace.compiler.passes.multi_output_fusion import walked_dims
from headrace.compiler.passes.rowwise_fusion import rows_and_columns
from headrace.compiler.plan import Step
from headrace.functional.tensor import Node, Tensor
from headrace.ir.sizes import product
from headrace.ops.reduce.reduction import Reduce


def lower_rows(context: Context, step: Step, passes: Sequence[Sequence[Node]]) -> None:
    whole = walked_dims(step.nodes[0]) or ()
    rows, length = map(product, rows_and_columns(whole, step.nodes))
    assert isinstance(length, int)

    def table(x: Tensor) -> RowOperand:
        if isinstance(x.producer.op, Reduce) and x.producer in step.nodes:
            return RowOperand(x.dtype, 1, 0)
        height, width = map(product, rows_and_columns(x.type.known_dims, step.nodes))
        across = 1 if width == 1 else length
        return RowOperand(x.dtype, across if height == rows else 0, int(width != 1))

    formulas = [Fused(nodes) for nodes in passes]
    read = list(dict.fromkeys(x for fused in formulas for x in fused.inputs))
    inputs = [x for x in read if x.producer not in step.nodes]
    private = [x for x in read if x not in inputs and x not in step.outputs]
    tensors = [*inputs, *step.outputs, *private]

    def described(nodes: Sequence[Node], fused: Fused) -> RowPass:
        made = [x for node in nodes for x in node.outputs if x in tensors]
        totals = {x: op for x in made if isinstance(op := x.producer.op, Reduce)}
        results = [*(x for x in made if x not in totals), *totals]
        ops = tuple(Reduce(op.name, None) for op in totals.values())
        places = tuple(map(tensors.index, [*results, *fused.inputs]))
        return RowPass(fused.formula(results), ops, places, walked_dims(nodes[0]) != whole)

    def overwritable(x: Tensor) -> list[Tensor]:
        """What no later pass reads, nor another row. Equal sizes may still lie along other axes."""
        is_last = x.producer in passes[-1]
        return [old for old in inputs if is_last and table(old).row == table(x).row]

    pointers = [context.pointer(x) for x in inputs]
    pointers += [context.allocate(x, overwritable(x)) for x in step.outputs]
    tables = tuple(map(table, tensors))
    shared, own = tables[: len(pointers)], tables[len(pointers) :]
    kernel = RowPasses(rows, length, shared, own, tuple(map(described, passes, formulas)))
    context.launch(kernel, *pointers)
