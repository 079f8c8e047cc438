"""Makes a program stand alone, by adding instructions for what Python would do around it.

A prologue binds and checks the inputs' sizes. Each side exit that would have an op word an error
goes on instead to a few instructions that compute its numbers, and ends in a `Failure`.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from headrace._immutable import immutable_by_identity as record
from headrace.backends.cpu.aot.signature import Port, Signature, places_of
from headrace.backends.cpu.kernels.gather_scatter import FindBadIndex
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.lowering.lower import lower
from headrace.backends.cpu.vm import instructions as op, program as records
from headrace.backends.cpu.vm.builder import Label, ProgramBuilder
from headrace.backends.cpu.vm.compiled_loop import Line
from headrace.backends.cpu.vm.program import (
    DenseValue,
    Exit,
    HeldValue,
    HostCall,
    Program,
    Slots,
    Source,
)
from headrace.compiler.plan import Plan
from headrace.errors import format_dims
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, STRING, Array, name_of
from headrace.ir.fitting import sizes_differ, wrong_shape
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims, TensorType, strides_of
from headrace.ops.control.effects import Assert
from headrace.ops.indexing.gather import Gather, GatherNd, index_outside

Text: TypeAlias = tuple[str | int, ...]  # words, and the slots whose values stand between them


@record
class Failure(Exit):
    """A side exit that ends the run with a status, as the header names it, and a message."""

    status: str
    text: Text


class Output(NamedTuple):
    """The slots from which the host collects an output."""

    pointer: int
    is_own: bool  # whether it may take its buffer along
    taken: int | None  # points to the flag that says if its branch ran
    shape: Slots


class Standalone(NamedTuple):
    """A program whose side exits only grow a buffer, poll, or fail."""

    program: Program
    start: int
    shapes: Slots  # where the sizes of each input are put, in a row
    outputs: tuple[Output, ...]


def standalone(signature: Signature, plan: Plan, target: Target) -> Standalone:
    added = _Appendix(program := lower(plan, target))
    start = added.place(Label()).position
    shapes, outputs = added.prologue(signature, plan), added.outputs(plan)
    added.add(op.Jump(), 0)
    exits = {at: added.served(*entry) for at, entry in program.exits.items()}
    return Standalone(added.joined(exits), start, shapes, outputs)


def lines_of(program: Program) -> Iterator[Line]:
    words, position = program.words.tolist(), 0
    while position < len(words):
        instruction = op.INSTRUCTIONS[words[position]]
        end = position + 1 + instruction.operand_count
        end += words[end - 1] if isinstance(instruction, op.Launch) else 0
        yield Line(position, instruction, tuple(words[position + 1 : end]))
        position = end


class _Appendix(ProgramBuilder):
    """Instructions that follow those of a finished program, and use its slots."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program, self._end = program, len(program.words)
        self._first_values, self._unknowns = list(program.first_values), dict(program.unknowns)
        self._weight_in = {x.slot: x.weight for x in program.weights}
        self._mark = secrets.token_hex(16)  # around a slot in a message; no name can hold it

    def joined(self, exits: dict[int, tuple[Exit, int]]) -> Program:
        old = self._program
        new = self.finish(old.target, old.feeds, old.results, old.variables, old.assigned)
        return replace(
            old,
            words=np.concatenate([old.words, new.words]),
            first_values=new.first_values,
            routines={**old.routines, **new.routines},
            exits={**exits, **new.exits},
        )

    def prologue(self, signature: Signature, plan: Plan) -> Slots:
        """Gives the first of the slots in which each input's shape arrives."""
        firsts = tuple(self.slot(*[0] * len(x.shape)) for x in signature.inputs)
        origins: dict[Dim, Port] = {}
        for port, first, x in zip(signature.inputs, firsts, plan.body.parameters, strict=False):
            shape = self._sizes_in(range(first, first + len(port.shape)))
            for size, actual in zip(x.type.known_dims, shape, strict=True):
                if not isinstance(size, int) and size not in origins:
                    origins[size] = port
                    self.add(op.Assign(), self.bind(size), self.size(actual))
                    continue
                if size in origins:
                    shown = self._shown([size, actual])
                    error = sizes_differ(size, origins[size], shown[0], port, shown[1])
                else:
                    error = wrong_shape(port, self._shown(shape))
                self._require(actual - size, "BAD_INPUT", error.args[0])
        status = "BAD_INPUT" if plan is signature.plans[-1] else "NEXT_PLAN"
        for guard in plan.assumptions.guards:
            self._require(guard, status, signature.assumed)
        return firsts

    def _require(self, guard: Dim, status: str, message: str) -> None:
        self.add(op.RequireZero(), self.size(guard), exit=self._failure(status, message))

    def outputs(self, plan: Plan) -> tuple[Output, ...]:
        results, types = self._program.results, [x.type for x in plan.body.results]
        outputs, places = [], places_of(plan)
        for place, flag in places:
            source, type = results[place].source, types[place]
            if isinstance(source, DenseValue):
                shape = source.dims
            else:
                shape = tuple(map(self.size, type.known_dims))
            is_own = results[place].own_bytes is not None and places.count((place, flag)) == 1
            taken = None if flag is None else _pointer(results[flag].source)
            outputs.append(Output(_pointer(source), is_own, taken, shape))
        return tuple(outputs)

    def served(self, exit: Exit, resume: int) -> tuple[Exit, int]:
        """What takes the place of a side exit, and where the program then goes on."""
        if not isinstance(exit, HostCall | records.RaiseShapeError):
            return exit, resume
        position, self.node_label = self.place(Label()).position, exit.label
        with self.nested():
            if isinstance(exit, HostCall):
                status, problem = "RUN_FAILED", self._refused_values(exit)
            else:
                types = ", ".join(map(self._shown_type, exit.types))
                status, problem = (
                    "BAD_SHAPES",
                    f"it cannot take {types}. Check the shapes of the feeds.",
                )
            self.add(op.SideExit(), exit=self._failure(status, f"Node {exit.label}: {problem}"))
        return records.CheckInterrupts(), position

    def _refused_values(self, call: HostCall) -> str:
        match call.op:
            case Assert(message):
                words = (x.item().decode(errors="replace") for x in self._strings(call.inputs[1:]))
                return " ".join([message, *words])
            case Gather() | GatherNd():
                return self._bad_index(call.op, *call.inputs)
        return (
            "it cannot take its values, such as an index that is out of range. "
            "Run the model in headrace with these feeds for the details."
        )

    def _bad_index(self, gather: Gather | GatherNd, table: Source, indices: Source) -> str:
        limits, type = self._type_of(table).known_dims, self._type_of(indices)
        dims, from_end = type.known_dims, isinstance(gather, Gather) and gather.from_end
        if isinstance(gather, Gather):
            limits, count = (limits[gather.axis],), type.count
        else:
            depth = self._first_values[self.size(dims[-1])]  # a constant
            limits, count = limits[:depth], sizes.product(dims[:-1])
        self.reserve(found := self.slot(0, 0), 3 * INT64.itemsize)
        self.launch(FindBadIndex(type.dtype, limits, count, from_end), [_pointer(indices), found])
        flat, index, limit = sizes.unknown(), sizes.unknown(signed=True), sizes.unknown()
        for word, size in enumerate((flat, index, limit)):
            self.add(op.Load(INT64), self.bind(size), found, word)
        outer = [0, *(flat // stride for stride in strides_of(dims))]
        place = [outer[axis + 1] - outer[axis] * size for axis, size in enumerate(dims)]
        shown, *bounds = self._shown([index, limit, -limit if from_end else 0, limit - 1])
        return index_outside(shown, self._shown(place), *bounds)

    def _strings(self, sources: Iterable[Source]) -> Iterator[Array]:
        for source in sources:
            if isinstance(source, HeldValue) and source.is_weight:
                value = self._weight_in[source.slot].computed()
                yield from [value] * (value.dtype == STRING and value.ndim == 0)

    def _type_of(self, source: Source) -> TensorType:
        if isinstance(source, DenseValue):
            return TensorType(source.dtype, self._sizes_in(source.dims))
        return TensorType.of(self._weight_in[_pointer(source)].computed())

    def _sizes_in(self, slots: Iterable[int]) -> Dims:
        """An unknown for the value of each slot."""
        dims = []
        for slot in slots:
            dims.append(size := sizes.unknown())
            self._unknowns.update(dict.fromkeys(sizes.atoms_in([size]), slot))
        return tuple(dims)

    def _shown(self, dims: Iterable[Dim]) -> list[str]:
        """What stands for each size in a message."""
        mark = self._mark
        return [str(n) if isinstance(n, int) else f"{mark}{self.size(n)}{mark}" for n in dims]

    def _shown_type(self, type: TensorType) -> str:
        if type.dims is None:
            return str(type)
        text = name_of(type.dtype) + format_dims(self._shown(type.dims))
        values = [n for n in type.contents or () if n is not None]
        is_known = values and len(values) == type.static_count
        return f"{text} of {format_dims(self._shown(values))}" if is_known else text

    def _failure(self, status: str, message: str) -> Failure:
        parts = enumerate(message.split(self._mark))
        return Failure(status, tuple(int(x) if index % 2 else x for index, x in parts))


def _pointer(source: Source) -> int:
    """That of an array in memory, or of a weight."""
    assert isinstance(source, DenseValue | HeldValue)
    return source.pointer if isinstance(source, DenseValue) else source.slot
