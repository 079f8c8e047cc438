"""The native back end, as planning and the runtime see it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from headrace.backends.cpu.executable import NativeExecutable, routines_for
from headrace.backends.cpu.llvm.compiler import is_cached
from headrace.backends.cpu.llvm.target import current_target, warmed_targets
from headrace.backends.cpu.lowering import registry
from headrace.backends.cpu.lowering.lower import lower
from headrace.backends.cpu.lowering.metering import Meters
from headrace.backends.cpu.passes.pipeline import PIPELINE
from headrace.backends.cpu.vm.program import Program
from headrace.compiler.backend import Reading
from headrace.compiler.plan import Plan, Step
from headrace.functional.tensor import Node


class NativeBackend:
    name = "native"
    pipeline = PIPELINE

    def __init__(self, *, report: Callable[[Mapping[Step, Reading]], None] | None = None) -> None:
        self._report = report

    def fallback_reason(self, node: Node) -> str | None:
        return registry.fallback_reason(node)

    def prepare(self, plan: Plan) -> NativeExecutable:
        if (report := self._report) is None:
            return NativeExecutable(lowered(plan))
        meters = Meters()
        return NativeExecutable(lowered(plan, meters), lambda frame: report(meters.take(frame)))


def lowered(plan: Plan, meters: Meters | None = None) -> Program:
    """For a target that this plan's code was warmed for, or else for this very CPU."""
    for target in warmed_targets():
        if is_cached(routines_for(program := lower(plan, target)), target):
            return program if meters is None else lower(plan, target, meters)
    return lower(plan, current_target(), meters)
