"""What a compiled library takes and gives."""

from __future__ import annotations

from typing import NamedTuple

from headrace.compiler.plan import Plan
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import DType, as_dtype

# In the order of the header's enum.
DTYPES = tuple(
    as_dtype(name)
    for name in (
        *("bool", "float16", "float32", "float64"),
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    )
)


class Port(NamedTuple):
    """An input or an output of a library."""

    key: str  # in the feeds or the results
    name: str  # of its tensor, as errors give it
    dtype: DType
    shape: tuple[int | None, ...]
    type: str


class Signature(NamedTuple):
    """The plans of one request, with the ports of its feeds and its fetches."""

    name: str  # of the library, and the start of its symbols
    plans: tuple[Plan, ...]  # a run takes the first whose assumptions hold
    inputs: tuple[Port, ...]  # in the order of the request's feeds
    outputs: tuple[Port, ...]  # in the order of the request's fetches
    assumed: str  # the message for feeds that no plan's assumptions fit
    first_run: int  # the number of the first run, on which random ops depend

    @property
    def max_rank(self) -> int:
        return max(1, *(len(x.shape) for x in (*self.inputs, *self.outputs)))


def places_of(plan: Plan) -> list[tuple[int, int | None]]:
    """Where each fetch is among a plan's results, and any flag that says if its branch ran."""
    fetched = (x for x in plan.request.fetches if isinstance(x, Tensor))
    return [(plan.places[x], plan.taken.get(x)) for x in fetched]
