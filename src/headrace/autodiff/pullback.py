"""The VJP of a few nodes by themselves, as other frameworks' backward ops need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.autodiff.activity import Activity
from headrace.autodiff.sweep import Totals
from headrace.functional.array.manipulation import identity
from headrace.functional.tensor import Tensor


def pullback(
    build: Callable[..., Tensor], inputs: Sequence[Tensor], cotangent: Tensor
) -> list[Tensor]:
    """The gradient of each input, from that of `build(*inputs)`, which holds no control flow.

    Unlike `hr.grad`, it takes no longer for all that comes before those nodes.
    """
    graph = cotangent.graph
    own = [identity(x) for x in inputs]
    start = len(graph.ir.nodes)
    y = build(*own)
    activity = Activity([y], own, within=set(graph.ir.nodes[start:]))
    activity.require_gradients()
    totals = Totals(activity)
    totals.add(y, cotangent)
    for node in reversed(activity.nodes):
        totals.through(node)
    return [totals.finished(x) for x in own]
