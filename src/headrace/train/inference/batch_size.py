"""The default batch size: large where that changes no result, and takes little memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.analysis.batch import Batch, has_separate_rows
from headrace.analysis.liveness import Liveness
from headrace.compiler.cut import Cut, live_part
from headrace.compiler.plan import Request
from headrace.errors import Error
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import STRING
from headrace.ops.control.effects import Assert

_MOST_ROWS = 8192  # beyond which a run's own cost no longer shows
_MOST_BYTES = 1 << 25  # of all a batch's tensors together
_STRING_BYTES = 256  # a guess, as a type does not tell


def fast_size(feeds: Sequence[Tensor], fetches: Sequence[Tensor], usual: int) -> int:
    """`usual`, unless each row is shown to get its own results, from tensors of known sizes."""
    batch = Batch(sizes.unknown())
    rowed = [x for x in feeds if x.ndim != 0]
    if not rowed or any(not x.shape or x.shape[0] or None in x.shape[1:] for x in rowed):
        return usual
    types = {x: x.type.with_dims([batch.size, *x.type.known_dims[1:]]) for x in rowed}
    request = Request(tuple(feeds), tuple(x.ndim for x in feeds), tuple(fetches), False)
    try:
        cut = Cut(request, live_part(request), Builder(), types)
    except Error:  # the run will say what is wrong
        return usual
    results = [cut.copies[x] for x in fetches]
    live = Liveness(results)
    has_state = any(x.op.has_effect and not isinstance(x.op, Assert) for x in live.nodes)
    if has_state or cut.run_number is not None or not has_separate_rows(live, batch):
        return usual
    if any(batch.axis_of(x) != 0 for x in results):
        return usual
    tensors = (x for node in live.nodes for x in node.outputs if batch.axis_of(x) is not None)
    rows = min(_MOST_ROWS, _MOST_BYTES / max(1, sum(_row_bytes(x, batch) for x in tensors)))
    return usual if rows < 2 * usual else 1 << int(math.log2(rows))


def _row_bytes(x: Tensor, batch: Batch) -> float:
    count = sizes.exact_quotient(math.prod(x.type.dims), batch.size) if x.type.dims else None
    if x.type.items or not isinstance(count, int):
        return math.inf
    return count * (_STRING_BYTES if x.dtype == STRING else x.dtype.itemsize)
