"""Lowers reductions, argmax and softmax."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.backends.native.kernels.reduction import Position, Reduction, RowSoftmax
from headrace.backends.native.lowering.context import Context
from headrace.backends.native.lowering.registry import lowers
from headrace.graph.op import Checker
from headrace.graph.sizes import Dim, product
from headrace.graph.types import Dims
from headrace.ops.reductions import ArgExtreme, Reduce, Softmax
from headrace.ops.tensor import Tensor
from headrace.planning.plan import Step

_VECTORS = 4  # of columns in one task


def _around(dims: Dims, axes: Sequence[int]) -> tuple[Dim, Dim, Dim]:
    """The sizes as (outer, length, inner), where the axes are neighbours."""
    first, last = min(axes), max(axes) + 1
    return product(dims[:first]), product(dims[first:last]), product(dims[last:])


@lowers(Reduce)
def reduce(context: Context, step: Step, op: Reduce, x: Tensor) -> None:
    dims = x.type.known_dims
    axes = [axis for axis in op.reduced_axes(Checker(), len(dims)) if dims[axis] != 1]
    width = _VECTORS * context.target.vector_bytes // max(x.dtype.itemsize, 4)
    kernel = Reduction(Reduce(op.name, None), x.dtype, *_around(dims, axes), width)
    context.launch(kernel, context.pointer(x), context.allocate(step.outputs[0]))


@lowers(ArgExtreme)
def position(context: Context, step: Step, op: ArgExtreme, x: Tensor) -> None:
    dims = x.type.known_dims
    kernel = Position(op.name == "argmax", x.dtype, op.dtype, *_around(dims, [op.axis % len(dims)]))
    context.launch(kernel, context.pointer(x), context.allocate(step.outputs[0]))


@lowers(Softmax)
def softmax(context: Context, step: Step, op: Softmax, x: Tensor) -> None:
    *outer, length = x.type.known_dims
    kernel = RowSoftmax(x.dtype, product(outer), length)
    context.launch(kernel, context.pointer(x), context.allocate(step.outputs[0], [x]))
