"""Lowers attention."""

from __future__ import annotations

from headrace.backends.cpu.kernels.attention import VECTORS, AttentionBlocks, Stage, Strides
from headrace.backends.cpu.kernels.formula import Formula, Result, Term
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.ops.elementwise import broadcast_strides
from headrace.backends.cpu.lowering.registry import lowers
from headrace.compiler.passes import attention
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import ceil_divide, minimum, product
from headrace.ir.types import Dims, strides_of

_MOST_TASKS = 64


def _transposed(x: Tensor, order: tuple[int, ...]) -> tuple[Dims, Dims]:
    dims = x.type.known_dims
    return tuple(dims[axis] for axis in order), tuple(strides_of(dims)[axis] for axis in order)


def _strides(dims: Dims, strides: Dims | None, target: Dims) -> Strides:
    *batch, row, column = broadcast_strides(dims, target, strides)
    return Strides(tuple(batch), row, column)


@lowers(attention.Attention)
def blocks(context: Context, step: Step, op: attention.Attention, *inputs: Tensor) -> None:
    (output,), (*batch, count, value_size) = step.outputs, op.sizes
    queries, keys, values = map(_transposed, inputs[:3], op.orders)
    written = _transposed(output, tuple(map(op.orders[3].index, range(len(op.sizes)))))
    key_size, length = queries[0][-1], values[0][-2]
    assert isinstance(key_size, int) and isinstance(value_size, int)

    def stage(planned: attention.Stage) -> Stage:
        operands = [inputs[place] for place in planned.operands]
        dtypes = (output.dtype, *(x.dtype for x in operands))
        terms = tuple(Term(*each) for each in planned.steps)
        strides = (_strides(x.type.known_dims, None, (*batch, count, length)) for x in operands)
        last = Result(len(dtypes) + len(terms) - 1 if terms else 0, output.dtype)
        return Stage(Formula(dtypes, terms, (last,)), tuple(strides))

    width = VECTORS * context.target.lanes(output.dtype)
    per_matrix = ceil_divide(count, width)
    tasks = minimum(in_all := product(batch) * per_matrix, _MOST_TASKS)
    kernel = AttentionBlocks(
        output.dtype,
        tuple(batch),
        count,
        length,
        key_size,
        value_size,
        _strides(*written, op.sizes),
        _strides(*queries, (*batch, count, key_size)),
        _strides(*keys, (*batch, key_size, length)),
        _strides(*values, (*batch, length, value_size)),
        op.scale,
        stage(op.before),
        stage(op.after),
        per_matrix,
        in_all,
        tasks,
    )
    pointers = [context.allocate(output), *map(context.pointer, inputs)]
    with context.temporary(tasks * length * width * output.dtype.itemsize) as scratch:
        context.launch(kernel, scratch, *pointers)
