"""A plan as a linked program, and the Python side of running it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.backends.cpu.llvm.compiler import Library
from headrace.backends.cpu.lowered import Lowered
from headrace.backends.cpu.vm import instructions
from headrace.backends.cpu.vm.instructions import (
    BUDGET,
    FINISHED,
    LONGEST_SLICE,
    NEXT_TASK,
    POSITION,
    SHORTEST_SLICE,
    SLICE,
    THREADS,
)
from headrace.backends.cpu.vm.memory import Frame, aligned_copy
from headrace.backends.cpu.vm.threads import MAX_THREADS, pool_for
from headrace.compiler.backend import Limits, Reading
from headrace.compiler.plan import Step
from headrace.ops.state.deadlines import Deadline, uncounted
from headrace.ops.state.locks import Lock
from headrace.ops.state.storage import VariableStorage

Report: TypeAlias = Callable[[Mapping[Step, Reading]], None]

_CYCLES_PER_SECOND = 1e8  # far fewer than a core does, since the costs of kernels are rough
_MAX_KEPT_BYTES = 1 << 28  # a frame with more scratch memory is freed after its call


class NativeExecutable:
    _report: Callable[[Frame], None] | None = None

    def __init__(self, lowered: Lowered, report: Report | None = None) -> None:
        """`report` gets the readings of each run of a metered program."""
        plan, context, routines = lowered.plan, lowered.context, lowered.routines
        self._feeders, self._collectors = lowered.feeders, lowered.collectors
        if report and (meters := context.meters):
            self._report = lambda frame: report(meters.take(frame))
        self._program = program = context.program
        self._pool = pool_for(lowered.target)
        self._library = Library(routines.values(), lowered.target)
        self._lowered = lowered  # the program lasts as long as this
        first = program.first_values
        first[instructions.PROGRAM] = lowered.words.ctypes.data
        first[instructions.FORK_JOIN] = self._pool.fork_join
        first[instructions.POOL] = self._pool.address
        for slot, routine in routines.items():
            first[slot] = self._library.address(routine)
        self._frames: list[Frame] = []
        self._read = frozenset(
            storage for weight in program.weights.values() for storage in weight.storages
        )
        self._assigned = plan.assigned
        self._variables = [
            (place.pointers[0], storage) for storage, place in context.variables.items()
        ]

    def run(self, feeds: Sequence[Any], limits: Limits) -> list[Any]:
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = Frame(self._program.first_values)
        for feed, value in zip(self._feeders, feeds, strict=True):
            feed(frame, value)
        if self._assigned:
            with Lock(self._read, self._assigned, limits.deadline, in_place=True) as lock:
                if frame.changes != VariableStorage.changes and self._is_outdated(frame):
                    self._point_to_weights(frame, limits.deadline)
                if self._read:
                    lock.end_reading()
                self._point_to_variables(frame)
                results = self._drive(frame, limits)
        else:
            if frame.changes != VariableStorage.changes and self._is_outdated(frame):
                with Lock(self._read, deadline=limits.deadline):
                    self._point_to_weights(frame, limits.deadline)
            results = self._drive(frame, limits)
        if self._report:
            self._report(frame)
        # After an exception the frame is not kept, so no later call meets its state.
        frame.held.clear()
        if frame.buffer_bytes <= _MAX_KEPT_BYTES:
            self._frames.append(frame)
        return results

    def _drive(self, frame: Frame, limits: Limits) -> list[Any]:
        threads, deadline = limits
        if threads > self._pool.threads:
            self._pool.grow(threads := min(threads, MAX_THREADS))
        slots, drive = frame.slots, self._pool.drive
        slots[POSITION], slots[THREADS], slots[BUDGET] = 0, threads, LONGEST_SLICE
        if deadline:
            slots[BUDGET] = slots[SLICE] = _slice_before(deadline)
        if (position := drive(frame.address)) != FINISHED:
            with np.errstate(all="ignore"):  # too slow to enter for each step, or for a tiny run
                while position != FINISHED:
                    if deadline:
                        slots[SLICE] = _slice_before(deadline)
                    if not slots[NEXT_TASK]:
                        position = self._take_over(frame, position)
                    slots[POSITION], slots[BUDGET] = position, slots[SLICE]
                    position = drive(frame.address)
        if deadline:
            slots[SLICE] = LONGEST_SLICE
        return [collect(frame) for collect in self._collectors]

    def _is_outdated(self, frame: Frame) -> bool:
        frame.changes = VariableStorage.changes
        return frame.weights_version != sum(storage.version for storage in self._read)

    def _point_to_weights(self, frame: Frame, deadline: Deadline | None) -> None:
        """Their variables must be locked."""
        frame.weights_version = sum(storage.version for storage in self._read)
        with uncounted(deadline):
            frame.weights = self._program.weight_arrays()
        for slot, array in frame.weights.items():
            frame.slots[slot] = array.ctypes.data

    def _point_to_variables(self, frame: Frame) -> None:
        for slot, storage in self._variables:
            if (array := storage.writable(aligned_copy)) is not frame.variables.get(slot):
                frame.variables[slot], frame.slots[slot] = array, array.ctypes.data

    def _take_over(self, frame: Frame, position: int) -> int:
        """Does what an instruction left for, and gives the position to go on from."""
        handler, following = self._program.handlers[position]
        resumed = handler(frame)
        return following if resumed is None else resumed


def _slice_before(deadline: Deadline) -> int:
    """The cycles until the deadline is next looked at. Raises if the run must stop."""
    cycles = deadline.check() * _CYCLES_PER_SECOND
    return LONGEST_SLICE if cycles > LONGEST_SLICE else max(int(cycles), SHORTEST_SLICE)
