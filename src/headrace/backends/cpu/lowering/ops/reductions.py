"""Lowers reductions, argmax and softmax."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from headrace.backends.cpu.kernels.reduction import ArgReduce, Reduction, RowSoftmax, running_dtype
from headrace.backends.cpu.lowering.context import Context, byte_count
from headrace.backends.cpu.lowering.formulas import Fused
from headrace.backends.cpu.lowering.registry import lowers, lowers_step, runs_in_loops
from headrace.compiler.fused_steps import ReductionLoop, sections
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim, ceil_divide, evaluate, maximum, product
from headrace.ir.types import Dims, strides_of
from headrace.ops.reduce.reduction import ArgExtreme, Reduce
from headrace.ops.reduce.softmax import Softmax

_VECTORS = 4  # of columns in one task
_PART_ELEMENTS = 16_384
_FEWEST_ROWS = 64
_NOMINAL_SIZE = 16  # what an unknown size counts as


runs_in_loops(Reduce)


@lowers_step(ReductionLoop)
def reduction(context: Context, step: ReductionLoop) -> None:
    """One pass stores some values of a formula, and reduces others along the same axes."""
    stored = [x for x in step.outputs if not isinstance(x.producer.op, Reduce)]
    totals = {x: op for x in step.outputs if isinstance(op := x.producer.op, Reduce)}
    fused = Fused(step.nodes)

    def three_axes(own: Dims) -> Dims:
        return tuple(map(product, sections(own, len(step.dims), step.axes)))

    outer, length, inner = three_axes(step.dims)
    walked = outer, length, inner
    formula, ops = (
        fused.formula([*stored, *totals]),
        [Reduce(x.name, None) for x in totals.values()],
    )
    strides = tuple(_strides(three_axes(x.type.known_dims)) for x in fused.inputs)
    sources = [*map(context.pointer, fused.inputs)]
    targets = [context.allocate(x, fused.inputs) for x in stored]
    width = _width(context, formula.operands)
    share = _share(walked, width)
    parts = maximum(ceil_divide(length, share), 1) if share else 1
    kinds = zip(ops, (x.dtype for x in totals), strict=True)
    dtypes = tuple(running_dtype(op, dtype) if share else dtype for op, dtype in kinds)
    kernel = Reduction(formula, tuple(ops), *walked, strides, width, dtypes, share, parts)
    if not share:
        context.launch(kernel, *targets, *map(context.allocate, totals), *sources)
        return
    with ExitStack() as stack:
        counts = (outer * parts * inner * dtype.itemsize for dtype in dtypes)
        partial = [stack.enter_context(context.temporary(count)) for count in counts]
        context.launch(kernel, *targets, *partial, *sources)
        for x, op, dtype, pointer in zip(totals, ops, dtypes, partial, strict=True):
            combine = Reduce("sum", None) if op.name == "mean" else op
            last = Reduction.plain(combine, x.dtype, (outer, parts, inner), width, dtype)
            context.launch(last, context.allocate(x), pointer)


@contextmanager
def summed_parts(
    context: Context, output: Tensor, parts: Dim, overwritable: Sequence[Tensor] = ()
) -> Iterator[int]:
    """Where a kernel writes several tensors like `output`, which is then their sum."""
    if parts == 1:
        yield context.allocate(output, overwritable)
        return
    with context.temporary(parts * byte_count(output.type)) as partial:
        yield partial
        dims, width = (1, parts, output.type.count), _width(context, [output.dtype])
        kernel = Reduction.plain(Reduce("sum", None), output.dtype, dims, width, output.dtype)
        context.launch(kernel, context.allocate(output), partial)


def _width(context: Context, dtypes: Iterable[DType]) -> int:
    return _VECTORS * context.target.vector_bytes // max(4, *(dtype.itemsize for dtype in dtypes))


def _strides(dims: Dims) -> Dims:
    pairs = zip(dims, strides_of(dims), strict=True)
    return tuple(0 if size == 1 else stride for size, stride in pairs)


def _share(dims: Dims, width: int) -> int | None:
    """How much of the reduced axis a task takes, where few long ones would leave threads idle."""
    outer, length, inner = (evaluate(size, lambda _: _NOMINAL_SIZE) for size in dims)
    share = max(_PART_ELEMENTS // max(inner, 1), _FEWEST_ROWS)
    return share if outer * min(math.ceil(inner / width), 4) < 8 and length > 2 * share else None


@lowers(ArgExtreme)
def position(context: Context, step: Step, op: ArgExtreme, x: Tensor) -> None:
    dims = x.type.known_dims
    axis = op.axis % len(dims)
    around = map(product, sections(dims, len(dims), range(axis, axis + 1)))
    kernel = ArgReduce(op.name == "argmax", x.dtype, op.dtype, *around)
    context.launch(kernel, context.pointer(x), context.allocate(step.outputs[0]))


@lowers(Softmax)
def softmax(context: Context, step: Step, op: Softmax, x: Tensor) -> None:
    *outer, length = x.type.known_dims
    kernel = RowSoftmax(x.dtype, product(outer), length)
    context.launch(kernel, context.pointer(x), context.allocate(step.outputs[0], [x]))
