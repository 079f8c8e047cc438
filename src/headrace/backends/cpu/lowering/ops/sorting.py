"""Lowers top-k, and with it sorting. Of three kernels, the one that suits the sizes has tasks."""

from __future__ import annotations

from headrace.backends.cpu.kernels import sorting
from headrace.backends.cpu.kernels.selection import HeapTopK
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.registry import lowers
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64
from headrace.ir.sizes import Dim, ceil_divide, if_negative, minimum, product
from headrace.ops.indexing.sort import TopK

_HEAP_SHARE = 32  # a heap is faster if it keeps at most one element in so many
_MOST_IN_HEAP = 4096  # a larger one misses the cache
_LONE_NETWORK_LENGTH = 256  # for one row; each further one fills a lane that was idle
_COST_OF_POSITIONS = 4  # for the network, which must carry them along
_TASKS_A_THREAD = 4


@lowers(TopK)
def top_k(context: Context, step: Step, op: TopK, x: Tensor, k: Tensor) -> None:
    *outer, length = x.type.known_dims
    rows, kept = product(outer), step.outputs[0].type.known_dims[-1]
    pointers = context.pointer(x), *map(context.allocate, step.outputs)
    gives_positions = step.outputs[1] not in context.dying

    def sizes(wanted: Dim) -> tuple[Dim, Dim, Dim]:
        return wanted * rows, length, kept

    most = minimum(length // _HEAP_SHARE + 1, _MOST_IN_HEAP)
    by_heap = 0 if kept == length else if_negative(most - kept, 0, 1)
    limit = sorting.NETWORK_LENGTH // (_COST_OF_POSITIONS if gives_positions else 1)
    longest = minimum(rows * _LONE_NETWORK_LENGTH, limit)
    by_network = (1 - by_heap) * if_negative(longest - length, 0, 1)
    by_radix = 1 - by_heap - by_network
    if by_heap != 0:
        context.launch(HeapTopK(x.dtype, op.dtype, *sizes(by_heap)), *pointers)
    if by_network != 0:
        lanes = min(map(context.target.lanes, (x.dtype, FLOAT32)))
        tasks = by_network * ceil_divide(rows, lanes)
        network = sorting.NetworkSort(x.dtype, op.dtype, *sizes(by_network), gives_positions, tasks)
        context.launch(network, *pointers)
    if by_radix != 0:
        tasks = by_radix * minimum(rows, _TASKS_A_THREAD * context.program.threads)
        radix = sorting.RadixSort(x.dtype, op.dtype, *sizes(by_radix), gives_positions, tasks)
        with (
            context.temporary(2 * tasks * length * x.dtype.itemsize) as keys,
            context.temporary(2 * tasks * length * INT64.itemsize * gives_positions) as places,
        ):
            context.launch(radix, *pointers, keys, places)
