"""A plan as a program for one target, before any code is compiled or linked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

import numpy as np

from headrace._garbage import uncollected
from headrace.backends.cpu.llvm.compiler import Routine, is_cached
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.lowering.bodies import lower_body
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.edges import collector, feeder
from headrace.backends.cpu.vm import instructions
from headrace.backends.cpu.vm.threads import SHARED_ROUTINES
from headrace.compiler.plan import Plan
from headrace.ops.state.storage import VariableStorage


class Lowered:
    @uncollected()
    def __init__(self, plan: Plan, target: Target, *, metered: bool = False) -> None:
        self.plan, self.target = plan, target
        self._lower((), metered)
        if self.context.overwritten:  # some readings of variables outlive an assignment
            self.context.program.clear()
            self._lower(self.context.overwritten, metered)
        results, program = plan.body.results, self.context.program
        repeats = Counter(results)
        self.collectors = [collector(self.context, x, repeated=repeats[x] > 1) for x in results]
        program.add(instructions.Finish())
        self.words = np.array(program.words(), np.int64)
        self.routines: dict[int, Routine] = {**program.kernels, **program.loops}  # by their slots

    def __del__(self) -> None:
        if hasattr(self, "context"):
            self.context.program.clear()

    def _lower(self, copied_variables: Container[VariableStorage], metered: bool) -> None:
        self.context = Context(self.target, self.plan, copied_variables, metered)
        self.feeders = [feeder(self.context, x) for x in self.plan.body.parameters]
        lower_body(self.context, self.plan.body)

    @property
    def all_routines(self) -> list[Routine]:
        return [*self.routines.values(), *SHARED_ROUTINES]

    def is_cached(self) -> bool:
        return is_cached(self.all_routines, self.target)
