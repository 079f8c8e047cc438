"""A program linked with its machine code, ready to be called from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.backends.cpu.llvm.compiler import Library, Routine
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
from headrace.backends.cpu.vm.interpreter import HostInterpreter, collect
from headrace.backends.cpu.vm.memory import Frame, aligned_copy
from headrace.backends.cpu.vm.program import Program
from headrace.backends.cpu.vm.threads import MAX_THREADS, SHARED_ROUTINES, pool_for
from headrace.compiler.backend import Limits
from headrace.compiler.weights import arrays_of
from headrace.concurrency.deadlines import Deadline, uncounted
from headrace.concurrency.locks import Lock
from headrace.errors import RunError
from headrace.ops.state.storage import VariableStorage, outdate

CYCLES_PER_SECOND = 1e8  # far fewer than a core does, since the costs of kernels are rough
MAX_KEPT_BYTES = 1 << 28  # a frame with more scratch memory is freed after its call


def routines_for(program: Program) -> list[Routine]:
    """All code that a run needs: the program's own, the driver and the thread pool."""
    return [*program.routines.values(), *SHARED_ROUTINES]


class NativeExecutable:
    """Runs a program: it locks the variables, calls the driver and serves its side exits."""

    def __init__(self, program: Program, report: Callable[[Frame], None] | None = None) -> None:
        """`report` sees the frame after each run."""
        self.program, self._report, self._host = program, report, HostInterpreter(program)
        self._pool = pool_for(program.target)
        self._library = Library(program.routines.values(), program.target)
        self._first_values = first = list(program.first_values)
        first[instructions.PROGRAM] = program.words.ctypes.data
        first[instructions.FORK_JOIN] = self._pool.fork_join
        first[instructions.POOL] = self._pool.address
        for slot, routine in program.routines.items():
            first[slot] = self._library.address(routine)
        self._written = [storage for _, storage in program.variables]
        self._frames: list[Frame] = []
        self._read = frozenset(storage for x in program.weights for storage in x.weight.storages)

    def run(self, feeds: Sequence[Any], limits: Limits) -> list[Any]:
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = Frame(self._first_values)
        for index, sink in enumerate(self.program.feeds):
            self._host.write(frame, sink, feeds[index])
        if assigned := self.program.assigned:
            with Lock(self._read, assigned, limits.deadline, in_place=True) as lock:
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
        # A program that assigns is a training step, which would fault all pages in again at once.
        if frame.buffer_bytes <= MAX_KEPT_BYTES or assigned:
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
                        position = self._host.side_exit(frame, position)
                    slots[POSITION], slots[BUDGET] = position, slots[SLICE]
                    position = drive(frame.address)
        if deadline:
            slots[SLICE] = LONGEST_SLICE
        results = []
        for result in self.program.results:  # a comprehension would cost a tiny run 3%
            results.append(collect(frame, result))
        return results

    def _is_outdated(self, frame: Frame) -> bool:
        frame.changes = VariableStorage.changes
        return frame.weights_version != sum(storage.version for storage in self._read)

    def _point_to_weights(self, frame: Frame, deadline: Deadline | None) -> None:
        """Their variables must be locked."""
        frame.weights_version = sum(storage.version for storage in self._read)
        arrays = arrays_of([x.weight for x in self.program.weights])
        with uncounted(deadline):
            for x in self.program.weights:
                try:
                    array = frame.weights[x.slot] = next(arrays)
                except MemoryError as error:
                    message = f"Node {x.label}: out of memory, for a constant. {error}"
                    raise RunError(message) from None
                frame.slots[x.slot] = array.ctypes.data

    def _point_to_variables(self, frame: Frame) -> None:
        if frame.ownership is not (ownership := VariableStorage.ownership):
            for slot, storage in self.program.variables:
                if (array := storage.writable(aligned_copy)) is not frame.variables.get(slot):
                    frame.variables[slot], frame.slots[slot] = array, array.ctypes.data
            frame.ownership = ownership
        outdate(self._written)


def _slice_before(deadline: Deadline) -> int:
    """The cycles until the deadline is next looked at. Raises if the run must stop."""
    cycles = deadline.check() * CYCLES_PER_SECOND
    return LONGEST_SLICE if cycles > LONGEST_SLICE else max(int(cycles), SHORTEST_SLICE)
