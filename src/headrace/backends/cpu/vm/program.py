"""A program being assembled: instructions, slots, and what Python does when one leaves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from headrace.backends.cpu.kernels.kernel import WORKSPACE_BYTES, Kernel, KernelRoutine
from headrace.backends.cpu.vm import instructions as op
from headrace.backends.cpu.vm.compiled_loop import CompiledLoop, Line
from headrace.backends.cpu.vm.memory import Frame
from headrace.compiler.weights import Weight
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import Array
from headrace.ir.sizes import Atom, Dim, Size

# Takes over from an instruction that left, and gives the position to go on from; None is the next.
Handler: TypeAlias = Callable[[Frame], "int | None"]

_POLLED_CYCLES = 100_000  # shorter kernels are not followed by a poll
_ITERATION_CYCLES = 30
_MAX_COMPILED_LINES = 400  # a longer loop would take long to compile, and gain little


class Label:
    position = -1


class Program:
    def __init__(self) -> None:
        self.first_values = [0] * len(op.RESERVED_SLOTS)
        self.first_values[op.SLICE] = op.LONGEST_SLICE
        self.kernels: dict[int, KernelRoutine] = {}  # by the slot of their address
        self.weights: dict[int, Weight] = {}  # by the slot of theirs
        self.weight_readers: dict[Weight, str] = {}  # the label of the first node to read each
        self.handlers: dict[int, tuple[Handler, int]] = {}  # with the position of the next line
        self.loops: dict[int, CompiledLoop] = {}  # by the slot of theirs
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

    def weight_arrays(self) -> dict[int, Array]:
        arrays = {}
        for slot, weight in self.weights.items():
            try:
                arrays[slot] = weight.array()
            except MemoryError as error:
                label = self.weight_readers[weight]
                raise RunError(f"Node {label}: out of memory, for a constant. {error}") from None
        return arrays

    def clear(self) -> None:
        """Lets go of the weights, and of the handlers, which refer back to the program."""
        self.weights.clear()
        self.weight_readers.clear()
        self.handlers.clear()

    def slot(self, *first_values: int) -> int:
        """The first of some new, neighbouring slots."""
        self.first_values += first_values or (0,)
        return len(self.first_values) - max(len(first_values), 1)

    def add(
        self, instruction: op.Instruction, *operands: int | Label, on_leave: Handler | None = None
    ) -> int:
        position, self._end = self._end, self._end + 1 + len(operands)
        self._lines.append((position, instruction, operands))
        if on_leave:
            self.handlers[position] = on_leave, self._end
        return position

    def place(self, label: Label) -> Label:
        label.position = self._end
        return label

    def words(self) -> list[int]:
        lines = self._resolved(0)
        return [word for line in lines for word in (op.OPCODES[line.instruction], *line.operands)]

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
            kernels = tuple(item for item in self.kernels.items() if item[0] in used)
            self.loops[compiled] = CompiledLoop(lines, entry, constants, kernels)

    def _resolved(self, first: int) -> Iterator[Line]:
        for position, instruction, operands in self._lines[first:]:
            numbers = tuple(x.position if isinstance(x, Label) else x for x in operands)
            yield Line(position, instruction, numbers)

    def launch(
        self, kernel: Kernel, pointers: Sequence[int], on_failure: Handler | None = None
    ) -> None:
        if kernel.uses_workspace:
            self.reserve(op.WORKSPACE, WORKSPACE_BYTES)
        routine, passed = KernelRoutine.of(kernel)
        if (key := repr(routine)) not in self._kernel_slots:
            self._kernel_slots[key] = self.slot()
            self.kernels[self._kernel_slots[key]] = routine
        arguments = [*pointers, *map(self.size, passed)]
        tasks, cycles = self.size(sizes.product(kernel.grid)), self.size(kernel.cycles)
        if self.assigns:  # it counts as too short to slice, so no run stops with half a variable
            cycles = self.size(sizes.minimum(kernel.cycles, op.SHORTEST_SLICE))
        head = self._kernel_slots[key], tasks, cycles, len(arguments)
        self.add(op.Launch(), *head, *arguments, on_leave=on_failure)
        if not isinstance(kernel.cycles, int) or kernel.cycles > _POLLED_CYCLES:
            self.poll(0)

    def poll(self, cycles: int) -> None:
        self.add(op.Poll(), cycles, on_leave=lambda frame: None)

    def reserve(self, buffer: int, count: Dim, *, keep: bool = False) -> None:
        slot, label = self.size(count), self.node_label

        def grow(frame: Frame) -> None:
            try:
                frame.reserve(buffer, frame.slots[slot], keep=keep)
            except (MemoryError, ValueError):
                raise RunError(
                    f"Node {label}: out of memory, for a result of {frame.slots[slot]:,} bytes."
                ) from None

        self.add(op.Reserve(), buffer, slot, on_leave=grow)

    def is_bound(self, size: Dim) -> bool:
        """Whether all unknowns of a size have slots."""
        return all(atom.function or atom in self._unknowns for atom in sizes.atoms_in([size]))

    def bind(self, size: Dim) -> int:
        """The slot that is to hold an unknown."""
        atom = sizes.as_atom(size)
        assert atom and not atom.function
        return self._unknowns.setdefault(atom, self.slot())

    def value_of(self, frame: Frame, atom: Atom) -> int:
        return frame.slots[self._unknowns[atom]]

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
        result, label = self.slot(), self.node_label

        def overflow(frame: Frame) -> None:
            raise RunError(f"Node {label}: its sizes are too large to compute.")

        self.add(instruction, result, *arguments, on_leave=overflow)
        return result
