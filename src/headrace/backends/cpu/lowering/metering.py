"""Profiling: instructions around a step that add up its time and its work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.backends.cpu.vm.builder import ProgramBuilder
from headrace.backends.cpu.vm.instructions import Arithmetic, Clock
from headrace.backends.cpu.vm.memory import Frame
from headrace.compiler.backend import Reading
from headrace.compiler.cost import bytes_of, flops_of
from headrace.compiler.plan import Step
from headrace.compiler.plan_ops import ExitUnless

_WORDS = len(Reading._fields)


class Meters:
    """The slots of a `Reading` for each step."""

    def __init__(self) -> None:
        self._slots: dict[Step, int] = {}

    @contextmanager
    def around(self, program: ProgramBuilder, step: Step) -> Iterator[None]:
        if not step.is_work or isinstance(step.node.op, ExitUnless):  # it would jump past its meter
            yield
            return
        time = self._slots[step] = program.slot(*[0] * _WORDS)
        program.add(Clock(), time)
        yield
        program.add(Clock(), time)
        for slot, amount in enumerate((1, flops_of(step), bytes_of(step)), time + 1):
            if program.is_bound(amount):
                program.add(Arithmetic("add"), slot, slot, program.size(amount))

    def take(self, frame: Frame) -> dict[Step, Reading]:
        """The readings of a run. The meters start again from zero."""
        readings = {}
        for step, first in self._slots.items():
            readings[step] = Reading(*frame.slots[first : first + _WORDS])
            for slot in range(first, first + _WORDS):
                frame.slots[slot] = 0
        return readings
