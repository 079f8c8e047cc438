"""Standalone programs as the tables that c/runtime.c reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from headrace.backends.cpu import executable
from headrace.backends.cpu.aot.c_text import array, braced, literal
from headrace.backends.cpu.aot.signature import DTYPES, Port, Signature
from headrace.backends.cpu.aot.standalone import Failure, Standalone, Text, lines_of
from headrace.backends.cpu.aot.weights_file import WeightsFile
from headrace.backends.cpu.kernels.kernel import WORKSPACE_BYTES
from headrace.backends.cpu.llvm.compiler import symbol
from headrace.backends.cpu.llvm.target import ISA_CAPS, X86_CPUS
from headrace.backends.cpu.vm import instructions as op, memory, program as records, threads
from headrace.backends.cpu.vm.compiled_loop import Line
from headrace.errors import printable

_SHOW = "\1"  # which no printable text holds
_SHARED_CONSTANTS = {
    op: "PROGRAM POSITION THREADS BUDGET SLICE NEXT_TASK FORK_JOIN POOL FINISHED "
    "SHORTEST_SLICE LONGEST_SLICE",
    executable: "CYCLES_PER_SECOND MAX_KEPT_BYTES",
    memory: "ALIGNMENT HANDED_OVER_BYTES",
    threads: "MAX_THREADS RECORD WORKER_COUNT RELEASE LOCK ACQUIRE WORKER_WORKSPACE",
}


def tables(
    signature: Signature, programs: Mapping[str, Sequence[Standalone]], weights: WeightsFile
) -> str:
    """The text of tables.h, for programs by their CPU level. It stores their weights too."""
    writer = _Writer(signature, weights)
    entries = [writer.program(cpu, each) for cpu in programs for each in programs[cpu]]
    constants = {x: getattr(m, x) for m, names in _SHARED_CONSTANTS.items() for x in names.split()}
    constants["WORKSPACE_BYTES"], constants["FIRST_RUN"] = WORKSPACE_BYTES, signature.first_run
    constants["VARIABLE_COUNT"] = len(next(iter(programs.values()))[0].program.variables)
    constants["PLAN_COUNT"] = len(signature.plans)
    demands = (printable(f"The feed for '{x.name}' must be {x.type}") for x in signature.inputs)
    caps = (braced(literal(isa), _level(cpu)) for isa, cpu in ISA_CAPS.items())
    info = f"{signature.name}_info"
    return "".join(
        [
            *(f"#define {name} ({value})\n" for name, value in constants.items()),
            "static const char texts[] =\n",
            *(literal(text + "\0") + "\n" for text in writer.texts),
            '"";\n',
            array(info, "input_infos", [*map(_info, signature.inputs), braced()]),
            array(info, "output_infos", map(_info, signature.outputs)),
            array("char *const", "input_demands", [*map(literal, demands), 0]),
            array("char *const", "level_names", map(literal, reversed(X86_CPUS))),
            array("struct { const char *name; int level; }", "isa_caps", caps),
            *writer.definitions,
            array("Program", "programs", entries),
        ]
    )


def _level(cpu: str) -> int:
    """As c/linux.h counts them."""
    return len(X86_CPUS) - X86_CPUS.index(cpu) if cpu in X86_CPUS else 1


def _info(port: Port) -> str:
    shape = braced(*(-1 if size is None else size for size in port.shape))
    return braced(literal(port.key), DTYPES.index(port.dtype), len(port.shape), shape)


def _word(number: int) -> str:
    return "INT64_MIN" if number == -(2**63) else str(number)


class _Writer:
    def __init__(self, signature: Signature, weights: WeightsFile) -> None:
        self._signature, self._weights = signature, weights
        self.definitions: list[str] = []
        self.texts: dict[str, int] = {}  # with their offsets
        self._text_bytes = 0

    def program(self, cpu: str, standalone: Standalone) -> str:
        """Defines a program's arrays, and gives its entry."""
        program, start, shapes, outputs = standalone
        target, ports = program.target, self._signature.outputs
        self.definitions += [
            f"routine {symbol(x, target)};\n" for x in executable.routines_for(program)
        ]
        pointers = [x.pointer for x in program.feeds if not isinstance(x, records.CopyValue)]
        routines = (braced(slot, symbol(x, target)) for slot, x in program.routines.items())
        variables = (
            braced(slot, self._weights.add(x.value), x.latest.nbytes)
            for slot, x in program.variables
        )
        results = (
            braced(x.pointer, port.dtype.itemsize, int(x.is_own), x.taken or 0, braced(*x.shape))
            for x, port in zip(outputs, ports, strict=True)
        )
        exits = (self._exit(at, *program.exits[at]) for at in sorted(program.exits))
        return braced(
            literal(cpu),
            _level(cpu),
            *(symbol(routine, target) for routine in threads.SHARED_ROUTINES),
            start,
            pointers[-1] if len(pointers) > len(shapes) else 0,
            len(program.first_values),
            len(program.exits),
            self._array("word", program.words.tolist()),
            self._array("word", map(_word, program.first_values)),
            self._array("word", _buffers(program)),
            self._array("Routine", routines),
            self._array("Weight", self._stored_weights(standalone)),
            self._array("Variable", variables),
            self._array("Input", map(braced, pointers, shapes)),
            self._array("Output", results),
            self._array("Exit", exits),
        )

    def _array(self, type: str, items: Iterable[object]) -> str:
        name, end = f"table_{len(self.definitions)}", 0 if type == "word" else braced()
        self.definitions.append(array(type, name, [*items, end]))
        return name

    def _stored_weights(self, standalone: Standalone) -> Iterator[str]:
        """Not those that only a NumPy kernel would read, to word an error."""
        read = {slot for line in lines_of(standalone.program) for slot in _slots_of(line)}
        read.update(slot for x in standalone.outputs for slot in (x.pointer, x.taken or 0))
        for x in standalone.program.weights:
            if x.slot in read:
                yield braced(x.slot, self._weights.add_weight(x.weight))

    def _exit(self, position: int, exit: records.Exit, resume: int) -> str:
        kind, buffer, count, status = "FAIL", 0, 0, "RUN_FAILED"
        text: Text = ()
        match exit:
            case records.GrowBuffer(label, buffer, count, keep):
                kind = "GROW_KEEPING" if keep else "GROW"
                text = f"Node {label}: out of memory, for a result of ", count, " bytes."
            case records.RaiseError(message):
                text = (message,)
            case Failure():
                status, text = exit.status, exit.text
            case _:
                assert isinstance(exit, records.CheckInterrupts)
                kind = "RESUME"
        status = f"{self._signature.name.upper()}_{status}"
        return braced(position, resume, kind, buffer, count, status, self._text(text))

    def _text(self, parts: Text) -> int:
        text = "".join(printable(x) if isinstance(x, str) else f"{_SHOW}{x}{_SHOW}" for x in parts)
        if text not in self.texts:
            self.texts[text] = self._text_bytes
            self._text_bytes += len(text.encode()) + 1
        return self.texts[text]


def _slots_of(line: Line) -> tuple[int, ...]:
    """The operands that are the numbers of slots."""
    _, instruction, operands = line
    numbers = {op.Launch: 3, op.Load: 2, op.Store: 1, op.Jump: 0, op.JumpIfEqual: 0, op.Poll: 0}
    return tuple(x for i, x in enumerate(operands) if i != numbers.get(type(instruction)))


def _buffers(program: records.Program) -> list[int]:
    """The first slots of all buffers."""
    slots: set[int] = set()
    for _, instruction, operands in lines_of(program):
        if isinstance(instruction, op.Reserve | op.Swap):
            slots.update(operands if isinstance(instruction, op.Swap) else operands[:1])
    return sorted(slots)
