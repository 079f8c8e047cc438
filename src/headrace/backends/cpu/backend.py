"""The native back end, as planning and the runtime see it."""

from __future__ import annotations

from headrace.backends.cpu.executable import NativeExecutable, Report
from headrace.backends.cpu.llvm.target import current_target, warmed_targets
from headrace.backends.cpu.lowered import Lowered
from headrace.backends.cpu.lowering import registry
from headrace.compiler.plan import Plan
from headrace.functional.tensor import Node


class NativeBackend:
    name = "native"
    optimises = True

    def __init__(self, *, report: Report | None = None) -> None:
        self._report = report

    def fallback_reason(self, node: Node) -> str | None:
        return registry.fallback_reason(node)

    def prepare(self, plan: Plan) -> NativeExecutable:
        return NativeExecutable(self._lowered(plan), self._report)

    def _lowered(self, plan: Plan) -> Lowered:
        """For a target that this plan's code was warmed for, or else for this very CPU."""
        metered = self._report is not None
        for target in warmed_targets():
            lowered = Lowered(plan, target, metered=metered)
            if lowered.is_cached():
                return lowered
        return Lowered(plan, current_target(), metered=metered)
