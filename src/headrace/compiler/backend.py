"""The interface of a back end: its passes, its legality check, and the plans that it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from headrace.compiler.passes.expansions import Expansion
    from headrace.compiler.passes.fusion import FusionPass
    from headrace.compiler.passes.simplify import Simplifier
    from headrace.compiler.plan import Plan
    from headrace.compiler.rewriter import Region, Rule
    from headrace.concurrency.deadlines import Deadline
    from headrace.functional.tensor import Node


class Limits(NamedTuple):
    """What one run may use."""

    threads: int
    deadline: Deadline | None = None


class Reading(NamedTuple):
    """What one step did in one run, over all its calls."""

    nanoseconds: int
    calls: int
    flops: int
    bytes: int


class Executable(Protocol):
    def run(self, feeds: Sequence[Any], limits: Limits) -> list[Any]:
        """The plan's results, which belong to the caller. The feeds fit the plan's types.

        It is called from several threads at once.
        """


class Pipeline(NamedTuple):
    """The passes of an optimising back end, each kind in the order in which they are tried."""

    expansions: Sequence[Expansion]  # as each node is added, once its ranks are known
    regions: Sequence[Region]  # over the whole graph
    rules: Sequence[Rule]  # likewise, after those
    passes: Sequence[Callable[[Simplifier, Sequence[Node]], list[Node]]]  # over what is left
    fusions: Sequence[FusionPass]  # over the steps of each block


class Backend(Protocol):
    name: str

    @property
    def pipeline(self) -> Pipeline | None:
        """Without one, its plans are not optimised at all, and hold the user's own nodes."""

    def fallback_reason(self, node: Node) -> str | None:
        """Why this node is left to its NumPy kernel, if it is. Such a node is not fused."""

    def prepare(self, plan: Plan) -> Executable: ...
