"""The compiler of innermost loops: their instructions in a row, with small kernels inlined.

It only speeds the driver up. Wherever it cannot go on, it gives that position back, and the driver
interprets from there until the next iteration.
"""

from __future__ import annotations

from typing import NamedTuple

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import KernelRoutine
from headrace.backends.cpu.llvm.code import Code, Variable
from headrace.backends.cpu.llvm.values import Index
from headrace.backends.cpu.vm.instructions import WORKSPACE, Instruction, Swap, call_kernel
from headrace.ir.dtypes import INT64

_INLINE_CYCLES = 200  # above this, a call costs little beside the kernel
_HELD_SLOTS = 12  # about as many as there are integer registers


class Line(NamedTuple):
    """An instruction with its operands, at a position in the program."""

    position: int
    instruction: Instruction
    operands: tuple[int, ...]


@immutable
class CompiledLoop:
    """A loop as one routine, from a frame's slots to the position at which the driver goes on."""

    lines: tuple[Line, ...]
    entry: int
    constants: tuple[tuple[int, int], ...]  # slots that never change, with their values
    kernels: tuple[tuple[int, KernelRoutine], ...]  # by the slot of their address
    arity = 1

    def write(self, code: Code) -> None:
        machine = _Compiler(code, self)
        machine.jump(self.entry)
        for machine.line in self.lines:
            _, instruction, operands = machine.line
            code.resume_at(machine.labels[machine.line.position])
            instruction.write(machine, *operands[: instruction.operand_count])


class _Compiler:
    line: Line

    def __init__(self, code: Code, loop: CompiledLoop) -> None:
        self.code = code
        self.labels = {line.position: code.label() for line in loop.lines}
        self._slots = code.pointer(code.arguments[0])
        self._constants: dict[Index, int] = dict(loop.constants)
        self._kernels = dict(loop.kernels)
        # Swapped addresses would pass through memory in each iteration, which takes far longer.
        swaps = (line.operands for line in loop.lines if isinstance(line.instruction, Swap))
        swapped = sorted({slot + word for pair in swaps for slot in pair for word in (0, 1)})
        self._held: dict[Index, Variable] = {
            slot: code.variable(self._slots[slot]) for slot in swapped[:_HELD_SLOTS]
        }
        code.on_failure = self.side_exit

    def operand(self, index: Index) -> Index:
        assert isinstance(index, int)
        return self.line.operands[index]

    def get(self, slot: Index) -> Index:
        if slot in self._held:
            return self._held[slot].value
        return self._constants[slot] if slot in self._constants else self._slots[slot]

    def set(self, slot: Index, value: Index) -> None:
        self._slots[slot] = value
        if slot in self._held:
            self._held[slot].value = value

    def jump(self, position: Index) -> None:
        if isinstance(position, int) and position in self.labels:
            self.code.goto(self.labels[position])
        else:
            self.code.give(position)

    def side_exit(self) -> None:
        self.code.give(self.line.position)

    def run_kernel(self) -> None:
        kernel, tasks, cycles, _, *slots = self.line.operands
        arguments = [self.get(slot) for slot in slots]
        if self._constants.get(cycles, _INLINE_CYCLES) < _INLINE_CYCLES:
            routine = self._kernels[kernel]
            routine.write_tasks(self.code, arguments, 0, self.get(tasks), self.get(WORKSPACE))
            return
        gathered = self.code.scratch(INT64, len(arguments))
        for index, argument in enumerate(arguments):
            gathered[index] = argument
        call_kernel(self, gathered.address)

    def enter_loop(self, compiled: Index) -> None:
        """The iteration is in the loop's own code already."""
