"""The one generated function that walks the instructions of any plan."""

from __future__ import annotations

from headrace._immutable import immutable
from headrace.backends.cpu.llvm.code import Code
from headrace.backends.cpu.llvm.values import Index
from headrace.backends.cpu.vm import instructions
from headrace.ir.dtypes import INT64

MAX_ARGUMENTS = 2048  # of a kernel: far above 32 fused nodes with a stride for each of 32 axes


@immutable
class Driver:
    """The dispatch loop, from a frame's slots to the position of a side exit, or FINISHED."""

    arity = 1

    def write(self, code: Code) -> None:
        machine = _Interpreter(code)
        cases = [code.label() for _ in instructions.INSTRUCTIONS]
        code.resume_at(machine.dispatch)
        code.switch(machine.program[machine.position.value], cases)
        for instruction, case in zip(instructions.INSTRUCTIONS, cases, strict=True):
            code.resume_at(case)
            count = instruction.operand_count
            instruction.write(machine, *map(machine.operand, range(count)))
            if not code.has_left:
                machine.jump(machine.position.value + 1 + count)


class _Interpreter:
    def __init__(self, code: Code) -> None:
        self.code = code
        self._slots = code.pointer(code.arguments[0])
        self.program = code.pointer(self.get(instructions.PROGRAM))
        self.position = code.variable(self.get(instructions.POSITION))
        self.dispatch = code.label()
        self._arguments = code.scratch(INT64, MAX_ARGUMENTS)

    def operand(self, index: Index) -> Index:
        return self.program[self.position.value + 1 + index]

    def get(self, slot: Index) -> Index:
        return self._slots[slot]

    def set(self, slot: Index, value: Index) -> None:
        self._slots[slot] = value

    def jump(self, position: Index) -> None:
        self.position.value = position
        self.code.goto(self.dispatch)

    def side_exit(self) -> None:
        self.code.give(self.position.value)

    def run_kernel(self) -> None:
        count = self.operand(3)
        for index in self.code.range(0, count):
            self._arguments[index] = self.get(self.operand(4 + index))
        instructions.call_kernel(self, self._arguments.address)
        self.jump(self.position.value + 5 + count)

    def enter_loop(self, compiled: Index) -> None:
        with self.code.when(self.get(compiled) > 0):
            self.jump(self.code.call(self.get(compiled), self.code.arguments[0]))
