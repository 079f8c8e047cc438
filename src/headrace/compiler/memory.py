"""How much memory a plan's tensors need at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from headrace.compiler.plan import Body
from headrace.functional.tensor import Tensor
from headrace.ops.shape.views import View


def peak_bytes(body: Body, bytes_of: Callable[[Tensor], int]) -> int:
    """The most bytes that computed tensors hold at one step. Feeds and weights do not count."""
    storage: dict[Tensor, Tensor] = {}
    users: Counter[Tensor] = Counter()
    live = peak = 0
    for step in body.steps:
        for x in step.outputs if step.node.inputs else ():
            home = storage.get(step.node.inputs[0]) if isinstance(step.node.op, View) else x
            if home is not None:
                storage[x] = home
                users[home] += 1
                live += bytes_of(x) if home is x else 0
        inner = max((peak_bytes(nested, bytes_of) for nested in step.bodies), default=0)
        peak = max(peak, live + inner)
        for x in step.releases:
            if (home := storage.pop(x, None)) is not None:
                users[home] -= 1
                live -= 0 if users[home] else bytes_of(home)
    return peak
