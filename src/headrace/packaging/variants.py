"""The further plans of a model whose code depends on the sizes of its inputs.

A graph makes such a plan when a run first needs it. A package must hold them all from the start.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.compiler.assumptions import Shapes
from headrace.compiler.plan import Plan
from headrace.errors import Error
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims

_MOST_ATTEMPTS = 24
_SIZES = range(1, 4097)  # those that are tried


def plans_for_all_sizes(
    plan_for: Callable[[Shapes], Plan], dims: Sequence[Dims], example: Shapes
) -> tuple[list[Plan], bool]:
    """The example's plan and others, and whether they serve each size that was tried.

    Each open size is varied by itself. `dims` are the inputs' sizes.
    """
    plans = [first := plan_for(example)]
    if not first.assumptions or first.assigned:  # another plan might take a variable as constant
        return plans, not first.assumptions

    def varied(size: Dim, value: int) -> Shapes:
        pairs = (zip(*each, strict=True) for each in zip(dims, example, strict=True))
        return tuple(tuple(value if own == size else n for own, n in x) for x in pairs)

    attempts, serves_all = 0, True
    for size in dict.fromkeys(n for x in dims for n in x if not isinstance(n, int)):
        least = 0
        for value in _SIZES:
            shapes = varied(size, value)
            if value < least or any(x.assumptions.hold_for(shapes) for x in plans):
                continue
            if (attempts := attempts + 1) > _MOST_ATTEMPTS:
                return plans, False
            try:
                plan = plan_for(shapes)
            except Error:  # the model does not take these sizes, or needs Python for them
                serves_all, least = False, value * 2
                continue
            if value > 1 and not plan.assumptions.hold_for(varied(size, value + 1)):
                serves_all = False  # each value would need a plan
                break
            if plan.assigned or _ranks(plan) != _ranks(first) or plan.feeds != first.feeds:
                serves_all = False
                break
            plans.append(plan)
    return plans, serves_all


def _ranks(plan: Plan) -> list[int | None]:
    return [plan.body.results[place].ndim for place in plan.places.values()]
