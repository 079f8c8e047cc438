"""The native back end, as planning and the runtime see it."""

from __future__ import annotations

from headrace.backends.native.codegen.target import current_target
from headrace.backends.native.executable import NativeExecutable, Report
from headrace.backends.native.lowering import registry
from headrace.ops.tensor import Node
from headrace.planning.plan import Plan


class NativeBackend:
    name = "native"
    optimises = True

    def __init__(self, *, report: Report | None = None) -> None:
        self._report = report

    def fallback_reason(self, node: Node) -> str | None:
        return registry.fallback_reason(node)

    def prepare(self, plan: Plan) -> NativeExecutable:
        return NativeExecutable(plan, current_target(), self._report)
