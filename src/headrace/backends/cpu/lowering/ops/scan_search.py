"""Lowers running totals, scatters other than sums, binary search and bitcasts."""

from __future__ import annotations

from headrace.backends.cpu.kernels.gather_scatter import ScatterRows
from headrace.backends.cpu.kernels.scan_search import BinarySearch, PrefixScan
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.formulas import COMBINATIONS
from headrace.backends.cpu.lowering.ops.movement import unknown_depth
from headrace.backends.cpu.lowering.ownership import take_over
from headrace.backends.cpu.lowering.registry import lowers
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import product
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.indexing.sort import SearchSorted
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.shape.bitcast import Bitcast


@lowers(Cumulative)
def cumulative(context: Context, step: Step, op: Cumulative, x: Tensor) -> None:
    dims = x.type.known_dims
    axis = op.axis % len(dims)
    kernel = PrefixScan(op, x.dtype, product(dims[:axis]), dims[axis], product(dims[axis + 1 :]))
    context.launch(kernel, context.pointer(x), context.allocate(step.outputs[0], [x]))


@lowers(ScatterNd, unless=unknown_depth)
def scatter(
    context: Context, step: Step, op: ScatterNd, x: Tensor, indices: Tensor, rows: Tensor
) -> None:
    dims, (*places, depth) = x.type.known_dims, indices.type.known_dims
    assert isinstance(depth, int)
    table = 1, 1, dims[:depth], product(dims[depth:]), product(places)
    kernel = ScatterRows(x.dtype, indices.dtype, *table, False, COMBINATIONS.get(op.mode))
    pointers = *take_over(context, step, x).pointers, *map(context.pointer, (indices, rows))
    with context.fallback(step) as fallback:
        context.launch(kernel, *pointers, on_failure=fallback)


@lowers(SearchSorted)
def search(context: Context, step: Step, op: SearchSorted, rows: Tensor, values: Tensor) -> None:
    *batch, length = rows.type.known_dims
    count = product(values.type.known_dims[len(batch) :])
    kernel = BinarySearch(op.side == "right", rows.dtype, product(batch), length, count)
    pointers = context.pointer(rows), context.pointer(values), context.allocate(step.outputs[0])
    context.launch(kernel, *pointers)


@lowers(Bitcast)
def bitcast(context: Context, step: Step, op: Bitcast, x: Tensor) -> None:
    context.define(step.outputs[0], context.memory(x))
