"""Lowers prefix scans, binary search and bitcasts."""

from __future__ import annotations

from headrace.backends.cpu.kernels.scan_search import BinarySearch, PrefixScan
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.registry import lowers
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.sizes import product
from headrace.ops.indexing.sort import SearchSorted
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.shape.bitcast import Bitcast


@lowers(Cumulative)
def cumulative(context: Context, step: Step, op: Cumulative, x: Tensor) -> None:
    dims = x.type.known_dims
    axis = op.axis % len(dims)
    kernel = PrefixScan(x.dtype, op, product(dims[:axis]), dims[axis], product(dims[axis + 1 :]))
    context.launch(kernel, context.pointer(x), context.allocate(step.outputs[0], [x]))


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
