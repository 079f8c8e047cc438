"""Which kernels each step of a plan launches, for `explain`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.backends.cpu.backend import lowered
from headrace.backends.cpu.lowering.metering import Meters
from headrace.backends.cpu.vm.builder import ProgramBuilder
from headrace.compiler.plan import Plan, Step


class _Launches(Meters):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[Step, tuple[str, ...]] = {}

    @contextmanager
    def around(self, program: ProgramBuilder, step: Step) -> Iterator[None]:
        earlier = len(program.launched)
        yield
        own = () if step.bodies else program.launched[earlier:]
        self.kernels[step] = tuple(dict.fromkeys(kernel.summary for kernel in own))


def kernels_of(plan: Plan) -> dict[Step, tuple[str, ...]]:
    """The summary of each step's kernels, as a run has them. Nothing is compiled or packed."""
    lowered(plan, launches := _Launches())
    return launches.kernels
