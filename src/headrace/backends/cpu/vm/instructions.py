"""The instructions that a plan is lowered to. Their operands are the numbers of slots.

Each is written once, against `Machine`. The driver uses that to interpret them, and an inner loop
to become straight code. An instruction that cannot finish takes a side exit to the host.
"""

from __future__ import annotations

from typing import Any, Protocol, cast

from headrace import _system
from headrace._immutable import immutable
from headrace.backends.cpu.llvm.code import Code
from headrace.backends.cpu.llvm.values import Index, Value, llvm_type
from headrace.backends.cpu.vm.memory import BYTE
from headrace.ir.dtypes import BOOL, INT32, INT64, DType, as_dtype
from headrace.ops.elementwise.functions import FLOOR_DIVIDE

# The first slots of every frame. The workspace is a buffer, and so takes two.
RESERVED_SLOTS = range(10)
PROGRAM, POSITION, THREADS, BUDGET, SLICE, NEXT_TASK, FORK_JOIN, POOL, WORKSPACE, _ = RESERVED_SLOTS

# The cycles that a thread works between returns to Python. Each return must win the GIL back, so
# they are only as frequent as Ctrl-C needs, until a timeout is near.
SHORTEST_SLICE, LONGEST_SLICE = 10_000_000, 300_000_000

FINISHED = -1
_PARALLEL_CYCLES = 30_000  # a shorter kernel is done before another thread has its data
_FAR = 1 << 61  # loaded integers are clamped to it, so that adding a size cannot overflow


class Machine(Protocol):
    """What an instruction is written against: the driver, or the compiler of a loop."""

    code: Code

    def operand(self, index: Index) -> Index:
        """A word of the current instruction."""

    def get(self, slot: Index) -> Index: ...
    def set(self, slot: Index, value: Index) -> None: ...
    def jump(self, position: Index) -> None: ...

    def side_exit(self) -> None:
        """Hands the current instruction over, unfinished."""

    def run_kernel(self) -> None:
        """The rest of a `Launch`."""

    def enter_loop(self, compiled: Index) -> None:
        """An `Enter`."""


@immutable
class Instruction:
    def write(self, *args: Any, **kwargs: Any) -> None:
        """Takes the machine and the operands."""
        raise NotImplementedError

    @property
    def operand_count(self) -> int:
        return self.write.__code__.co_argcount - 2


def _exit_if(m: Machine, condition: Value | bool) -> None:
    with m.code.when(condition, rarely=True):
        m.side_exit()


@immutable
class Arithmetic(Instruction):
    """An operation on sizes and addresses, with a side exit if it overflows."""

    name: str

    def write(self, m: Machine, target: Index, left: Index, right: Index) -> None:
        a, b = m.code.value(m.get(left)), m.code.value(m.get(right))
        if self.name == "maximum":
            result = a.maximum(b)
        elif self.name == "floor_divide":
            result = cast(Value, FLOOR_DIVIDE.emit(a, b))
        else:
            result, overflowed = m.code.checked(self.name, a, b)
            _exit_if(m, overflowed)
        m.set(target, result)


@immutable
class IfNegative(Instruction):
    def write(self, m: Machine, target: Index, test: Index, then: Index, otherwise: Index) -> None:
        sign, a, b = (m.code.value(m.get(slot)) for slot in (test, then, otherwise))
        m.set(target, (sign < 0).select(a, b))


@immutable
class Assign(Instruction):
    def write(self, m: Machine, target: Index, source: Index) -> None:
        m.set(target, m.get(source))


@immutable
class Load(Instruction):
    dtype: DType

    def write(self, m: Machine, target: Index, address: Index, element: Index) -> None:
        value = m.code.pointer(m.get(address), self.dtype)[element]
        if self.dtype.itemsize == 8:
            value = value.minimum(_FAR).cast(INT64).maximum(-_FAR)
        m.set(target, value.cast(INT64))


@immutable
class Store(Instruction):
    dtype: DType

    def write(self, m: Machine, address: Index, element: Index, source: Index) -> None:
        m.code.pointer(m.get(address), self.dtype)[element] = m.get(source)


@immutable
class CopyBytes(Instruction):
    def write(self, m: Machine, target: Index, source: Index, count: Index) -> None:
        into, out_of = (m.code.pointer(m.get(slot), BYTE) for slot in (target, source))
        into.copy_from(out_of, m.get(count))


@immutable
class ClearBytes(Instruction):
    def write(self, m: Machine, target: Index, count: Index) -> None:
        m.code.pointer(m.get(target), BYTE).clear(m.get(count))


@immutable
class Reserve(Instruction):
    """Takes a side exit if a buffer is too small."""

    def write(self, m: Machine, buffer: Index, count: Index) -> None:
        _exit_if(m, m.get(buffer + 1) < m.get(count))


@immutable
class Swap(Instruction):
    """Exchanges two buffers, which is how a value moves without being copied."""

    def write(self, m: Machine, first: Index, second: Index) -> None:
        for word in (0, 1):
            a, b = m.get(first + word), m.get(second + word)
            m.set(first + word, b)
            m.set(second + word, a)


@immutable
class RequireZero(Instruction):
    def write(self, m: Machine, slot: Index) -> None:
        _exit_if(m, ~m.code.value(m.get(slot)).equals(0))


@immutable
class Launch(Instruction):
    """Runs a kernel, with a side exit if it fails. `count` more operands follow: its arguments."""

    def write(self, m: Machine, kernel: Index, tasks: Index, cycles: Index, count: Index) -> None:
        m.set(BUDGET, m.get(BUDGET) - m.get(cycles))
        m.run_kernel()


def call_kernel(m: Machine, arguments: Value) -> None:
    """Calls the kernel of the current `Launch`, on several threads if it is worth it.

    A long kernel runs a slice of its tasks at a time. In between, it takes a side exit with
    NEXT_TASK set, and goes on from there when it is resumed.
    """
    code = m.code
    kernel, tasks, cycles = (code.value(m.get(m.operand(index))) for index in range(3))
    threads, status = tasks.minimum(m.get(THREADS)), code.variable(0)
    begin, end = code.variable(0), code.variable(tasks)
    with code.when(cycles > SHORTEST_SLICE, rarely=True):
        rounds = tasks // (cycles // m.get(SLICE) + 1) + 1  # in which each thread takes a task
        begin.value = m.get(NEXT_TASK)
        end.value = tasks.minimum(begin.value + rounds * threads)
        m.set(NEXT_TASK, 0)
    shared = (threads > 1) & (cycles >= _PARALLEL_CYCLES)
    with code.when(shared):
        job = kernel, arguments, begin.value, end.value, threads, m.get(WORKSPACE)
        status.value = code.call(m.get(FORK_JOIN), m.get(POOL), *job)
    with code.when(~shared):
        status.value = code.call(kernel, arguments, begin.value, end.value, m.get(WORKSPACE))
    _exit_if(m, status.value > 0)
    with code.when(end.value < tasks, rarely=True):
        m.set(NEXT_TASK, end.value)
        m.side_exit()


@immutable
class Jump(Instruction):
    def write(self, m: Machine, position: Index) -> None:
        m.jump(position)


@immutable
class JumpIfEqual(Instruction):
    def write(self, m: Machine, position: Index, left: Index, right: Index) -> None:
        with m.code.when(m.code.value(m.get(left)).equals(m.get(right))):
            m.jump(position)


@immutable
class Poll(Instruction):
    """Takes a side exit once the budget of cycles is spent, for Ctrl-C and the timeout."""

    def write(self, m: Machine, cycles: Index) -> None:
        m.set(BUDGET, left := m.get(BUDGET) - cycles)
        _exit_if(m, left < 0)


@immutable
class Clock(Instruction):
    """Sets a slot to the time less itself. So a pair of these adds the nanoseconds between them."""

    def write(self, m: Machine, slot: Index) -> None:
        m.set(slot, _nanoseconds(m.code) - m.get(slot))


def _nanoseconds(code: Code) -> Value:
    now, status = code.scratch(INT64, 2), llvm_type(INT32)
    if (clock := _system.runtime_for(code.target.triple).clock_id) is not None:
        code.call_named("clock_gettime", status, [code.constant(clock, INT32).ir, now.address.ir])
        return now[0] * 10**9 + now[1]
    code.call_named("QueryPerformanceCounter", status, [now.address.ir])
    code.call_named("QueryPerformanceFrequency", status, [(now + 1).address.ir])
    ticks, rate = now[0], now[1]
    seconds = ticks // rate  # apart from the rest, or the product would overflow
    return seconds * 10**9 + (ticks - seconds * rate) * 10**9 // rate


@immutable
class Enter(Instruction):
    """Starts an iteration in the loop's own code, if it has any."""

    def write(self, m: Machine, compiled: Index) -> None:
        m.enter_loop(compiled)


@immutable
class SideExit(Instruction):
    """An unconditional side exit, for work that the host does."""

    def write(self, m: Machine) -> None:
        m.side_exit()


@immutable
class Finish(Instruction):
    def write(self, m: Machine) -> None:
        m.code.give(FINISHED)


_INTEGERS = [BOOL, *(as_dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))]

INSTRUCTIONS: tuple[Instruction, ...] = (
    *(Arithmetic(name) for name in ("add", "mul", "floor_divide", "maximum")),
    *map(Load, _INTEGERS),
    *map(Store, _INTEGERS),
    *(kind() for kind in (IfNegative, Assign, CopyBytes, ClearBytes, Reserve, Swap, RequireZero)),
    *(kind() for kind in (Launch, Jump, JumpIfEqual, Poll, Clock, Enter, SideExit, Finish)),
)
OPCODES = {instruction: opcode for opcode, instruction in enumerate(INSTRUCTIONS)}
