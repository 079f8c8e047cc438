"""The assembler of a program: it hands out slots, and collects instructions and side exits."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from headrace.backends.cpu.kernels.kernel import WORKSPACE_BYTES, Kernel, KernelRoutine
from headrace.backends.cpu.llvm.compiler import Routine
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.vm import instructions as op
from headrace.backends.cpu.vm.compiled_loop import CompiledLoop, Line
from headrace.backends.cpu.vm.program import (
    CheckInterrupts,
    Exit,
    GrowBuffer,
    Program,
    RaiseError,
    Result,
    Sink,
    WeightSlot,
)
from headrace.compiler.weights import Weight
from headrace.ir import sizes
from headrace.ir.sizes import Atom, Dim, Size
from headrace.ops.state.storage import VariableStorage

_POLLED_CYCLES = 100_000  # shorter kernels are not followed by a poll
_ITERATION_CYCLES = 30
_MAX_COMPILED_LINES = 400  # a longer loop would take long to compile, and gain little


class Label:
    """The target of a jump, which may be placed later."""

    position = -1


class ProgramBuilder:
    """A program under construction."""

    def __init__(self) -> None:
        self.launched: list[Kernel] = []
        self._first_values = [0] * len(op.RESERVED_SLOTS)
        self._first_values[op.SLICE] = op.LONGEST_SLICE
        self._kernels: dict[int, KernelRoutine] = {}  # by the slot of their address
        self._weights: dict[Weight, WeightSlot] = {}
        self._exits: dict[int, tuple[Exit, int]] = {}  # with the position of the next line
        self._resumes: dict[Exit, int] = {}  # of the fallbacks, which skip some lines
        self._loops: dict[int, CompiledLoop] = {}  # by the slot of theirs
        self.node_label = ""  # for errors of the instructions being added
        self.assigns = False  # whether those instructions write a variable
        self._lines: list[tuple[int, op.Instruction, Sequence[int | Label]]] = []
        self._end = 0
        self._constants: dict[int, int] = {}
        self._kernel_slots: dict[str, int] = {}
        self._unknowns: dict[Atom, int] = {}
        self._computed: dict[Atom | Size, int] = {}
        self.threads = sizes.unknown("threads")  # of a run
        self._unknowns.update(dict.fromkeys(sizes.atoms_in([self.threads]), op.THREADS))

    def finish(
        self,
        target: Target,
        feeds: tuple[Sink, ...],
        results: tuple[Result, ...],
        variables: tuple[tuple[int, VariableStorage], ...],
        assigned: frozenset[VariableStorage],
    ) -> Program:
        self.add(op.Finish())
        lines = self._resolved(0)
        words = [word for line in lines for word in (op.OPCODES[line.instruction], *line.operands)]
        exits = {at: (x, self._resumes.get(x, after)) for at, (x, after) in self._exits.items()}
        routines: dict[int, Routine] = {**self._kernels, **self._loops}
        code = np.array(words, np.int64), tuple(self._first_values), routines
        state = tuple(self._weights.values()), variables, assigned
        return Program(target, *code, exits, self._unknowns, feeds, results, *state)

    @property
    def weights(self) -> Iterable[Weight]:
        return self._weights.keys()

    def weight(self, weight: Weight) -> int:
        """The slot that points to a weight."""
        if weight not in self._weights:
            self._weights[weight] = WeightSlot(self.slot(), weight, self.node_label)
        return self._weights[weight].slot

    def slot(self, *first_values: int) -> int:
        """The first of some new, neighbouring slots."""
        self._first_values += first_values or (0,)
        return len(self._first_values) - max(len(first_values), 1)

    def add(
        self, instruction: op.Instruction, *operands: int | Label, exit: Exit | None = None
    ) -> int:
        position, self._end = self._end, self._end + 1 + len(operands)
        self._lines.append((position, instruction, operands))
        if exit:
            self._exits[position] = exit, self._end
        return position

    def place(self, label: Label) -> Label:
        label.position = self._end
        return label

    @contextmanager
    def skipped_by(self, exit: Exit) -> Iterator[None]:
        """A side exit that does the work of the lines added inside, and resumes after them."""
        with self.nested():
            yield
        self._resumes[exit] = self._end

    @contextmanager
    def loop(self, end: Label) -> Iterator[None]:
        """Repeats the lines added inside, until one jumps to `end`."""
        head, first, compiled = self.place(Label()), len(self._lines), self.slot()
        self.poll(_ITERATION_CYCLES)
        entry = self.add(op.Enter(), compiled)
        yield
        self.add(op.Jump(), head)
        self.place(end)
        lines = tuple(self._resolved(first))
        # An outer loop, or one that calls Python, spends little of its time in the driver.
        hands_over = sum(isinstance(line.instruction, op.Enter | op.SideExit) for line in lines) > 1
        if not hands_over and len(lines) <= _MAX_COMPILED_LINES:
            used = {operand for line in lines for operand in line.operands}
            constants = tuple((slot, n) for n, slot in self._constants.items() if slot in used)
            kernels = tuple(item for item in self._kernels.items() if item[0] in used)
            self._loops[compiled] = CompiledLoop(lines, entry, constants, kernels)

    def _resolved(self, first: int) -> Iterator[Line]:
        for position, instruction, operands in self._lines[first:]:
            numbers = tuple(x.position if isinstance(x, Label) else x for x in operands)
            yield Line(position, instruction, numbers)

    def launch(
        self, kernel: Kernel, pointers: Sequence[int], on_failure: Exit | None = None
    ) -> None:
        self.launched.append(kernel)
        if kernel.uses_workspace:
            self.reserve(op.WORKSPACE, WORKSPACE_BYTES)
        routine, passed = KernelRoutine.of(kernel)
        if (key := repr(routine)) not in self._kernel_slots:
            self._kernel_slots[key] = self.slot()
            self._kernels[self._kernel_slots[key]] = routine
        arguments = [*pointers, *map(self.size, passed)]
        tasks, cycles = self.size(sizes.product(kernel.grid)), self.size(kernel.cycles)
        if self.assigns:  # it counts as too short to slice, so no run stops with half a variable
            cycles = self.size(sizes.minimum(kernel.cycles, op.SHORTEST_SLICE))
        head = self._kernel_slots[key], tasks, cycles, len(arguments)
        self.add(op.Launch(), *head, *arguments, exit=on_failure)
        if not isinstance(kernel.cycles, int) or kernel.cycles > _POLLED_CYCLES:
            self.poll(0)

    def poll(self, cycles: int) -> None:
        self.add(op.Poll(), cycles, exit=CheckInterrupts())

    def reserve(self, buffer: int, count: Dim, *, keep: bool = False) -> None:
        slot = self.size(count)
        self.add(op.Reserve(), buffer, slot, exit=GrowBuffer(self.node_label, buffer, slot, keep))

    def passed(self, size: Dim) -> Dim:
        """The same size as one that kernels take as an argument, and do not compile in."""
        if not isinstance(size, int):
            return size
        unknown = sizes.unknown("passed")
        self._unknowns.update(dict.fromkeys(sizes.atoms_in([unknown]), self.size(size)))
        return unknown

    def is_bound(self, size: Dim) -> bool:
        """Whether all unknowns of a size have slots."""
        return all(atom.function or atom in self._unknowns for atom in sizes.atoms_in([size]))

    def bind(self, size: Dim) -> int:
        """The slot that is to hold an unknown."""
        atom = sizes.as_atom(size)
        assert atom and not atom.function
        return self._unknowns.setdefault(atom, self.slot())

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Sizes that are computed inside a body are not at hand after it."""
        count = len(self._computed)
        yield
        while len(self._computed) > count:
            self._computed.popitem()

    def size(self, size: Dim) -> int:
        """A slot that holds a size from here on. Adds the instructions that compute it."""
        if isinstance(size, int):
            clamped = max(min(size, 2**63 - 1), -(2**63))
            if clamped not in self._constants:
                self._constants[clamped] = self.slot(clamped)
            return self._constants[clamped]
        if size not in self._computed:
            for atom in sizes.atoms_in([size], self._computed.__contains__):
                self._computed[atom] = (
                    self._function(atom) if atom.function else self._unknowns[atom]
                )
            terms = [self._term(atoms, factor) for atoms, factor in size.terms.items()]
            self._computed[size] = functools.reduce(self.sum, terms)
        return self._computed[size]

    def sum(self, left: int, right: int) -> int:
        return self._arithmetic(op.Arithmetic("add"), left, right)

    def _term(self, atoms: Sequence[Atom], factor: int) -> int:
        factors = [self._computed[atom] for atom in atoms]
        factors += [self.size(factor)] if factor != 1 or not atoms else []
        return functools.reduce(functools.partial(self._arithmetic, op.Arithmetic("mul")), factors)

    def _function(self, atom: Atom) -> int:
        if atom.function == "broadcast":
            result, *others = atom.arguments
            for size in others:  # an empty axis wins over one of size 1
                result = sizes.if_negative(size - 1, 0, sizes.if_negative(1 - size, size, result))
            return self.size(result)
        arguments = [self.size(size) for size in atom.arguments]
        if atom.function == "if_negative":
            return self._arithmetic(op.IfNegative(), *arguments)
        return self._arithmetic(op.Arithmetic(atom.function), *arguments)

    def _arithmetic(self, instruction: op.Instruction, *arguments: int) -> int:
        overflow = RaiseError(f"Node {self.node_label}: its sizes are too large to compute.")
        self.add(instruction, result := self.slot(), *arguments, exit=overflow)
        return result
