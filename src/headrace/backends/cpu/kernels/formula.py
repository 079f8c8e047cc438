"""Fused elementwise nodes as a description, and as what a kernel applies before it stores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Literal, NamedTuple, cast

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.shuffles import abreast
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir.dtypes import DType
from headrace.ops.elementwise.family import Elementwise
from headrace.ops.elementwise.functions import ADD


class Number(NamedTuple):
    """A scalar constant in a formula."""

    value: float
    dtype: DType


class Term(NamedTuple):
    """An op on numbers and on earlier values, which count the inputs first and then the terms."""

    op: Elementwise
    arguments: tuple[int | Number, ...]


class Result(NamedTuple):
    """An output of a formula."""

    value: int  # counted as a term's arguments are
    dtype: DType


@immutable
class Formula:
    """A fused elementwise computation, in SSA form."""

    inputs: tuple[DType, ...]
    terms: tuple[Term, ...]
    results: tuple[Result, ...]

    @staticmethod
    def copy(dtype: DType) -> Formula:
        return Formula((dtype,), (), (Result(0, dtype),))

    @staticmethod
    def binary(op: Elementwise, dtype: DType) -> Formula:
        return Formula((dtype, dtype), (Term(op, (0, 1)),), (Result(2, dtype),))

    @property
    def operands(self) -> tuple[DType, ...]:
        """The dtypes of the results, and then of the inputs."""
        return (*(result.dtype for result in self.results), *self.inputs)

    @property
    def cycles(self) -> int:
        """Roughly, for one vector."""
        return 1 + sum(_COSTS.get(term.op.name, 1) for term in self.terms)

    def inlined(self, arguments: Sequence[int], first: int) -> tuple[list[Term], int]:
        """Its terms and its one result within another formula, where they count from `first`."""
        values = [*arguments, *range(first, first + len(self.terms))]
        terms = [
            Term(op, tuple(values[x] if isinstance(x, int) else x for x in own))
            for op, own in self.terms
        ]
        return terms, values[self.results[0].value]

    def apply(self, code: Code, inputs: Sequence[Value], lanes: int) -> list[Value]:
        values = [value.splat(lanes) for value in inputs]
        for op, arguments in self.terms:
            operands = (
                values[x] if isinstance(x, int) else code.constant(x.value, x.dtype, lanes)
                for x in arguments
            )
            values.append(cast(Value, op.emit(*operands)))
        return [values[result.value] for result in self.results]


_MAX_UNROLLED_CYCLES = 10
_VECTOR_FUNCTIONS = ["exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf"]
_LIBRARY_CALLS = ["sin", "cos", "tan", "asin", "acos", "atan", "atan2", "pow", "erfc", "fmod"]
_LIBRARY_CALLS += ["sinh", "cosh", "asinh", "acosh", "atanh"]
_COSTS = dict.fromkeys(_VECTOR_FUNCTIONS, 12) | dict.fromkeys(_LIBRARY_CALLS, 200)


@immutable
class Epilogue:
    """A formula whose first input is a kernel's sum. `reads` says how each other one is found."""

    formula: Formula
    reads: tuple[Literal["scalar", "channel", "element"], ...]

    @property
    def operands(self) -> tuple[DType, ...]:
        """The dtypes of its pointers: the output, then the other inputs."""
        return (self.formula.results[0].dtype, *self.formula.inputs[1:])

    def after_adding_by_channel(self) -> Epilogue:
        """With one more input, which is first added to the sums."""
        inputs, count = self.formula.inputs, len(self.formula.inputs)
        terms, value = self.formula.inlined([count + 1, *range(1, count)], count + 2)
        terms.insert(0, Term(ADD, (0, count)))
        result = Result(value, self.formula.results[0].dtype)
        formula = Formula((*inputs, inputs[0]), tuple(terms), (result,))
        return Epilogue(formula, (*self.reads, "channel"))

    def then(self, last: Formula) -> Epilogue:
        """With a formula of one input applied to its result."""
        own = self.formula
        terms, value = last.inlined([own.results[0].value], len(own.inputs) + len(own.terms))
        result = Result(value, last.results[0].dtype)
        return Epilogue(Formula(own.inputs, (*own.terms, *terms), (result,)), self.reads)

    def moved(self, pointers: Sequence[Pointer], offset: Index) -> list[Pointer]:
        """Its pointers for the part of the output that starts at `offset`."""
        pairs = zip(pointers, ("element", *self.reads), strict=True)
        return [pointer + offset if read == "element" else pointer for pointer, read in pairs]

    def store_tile(
        self,
        code: Code,
        pointers: Sequence[Pointer],
        sums: Sequence[Sequence[Value]],
        corner: Index,
        stride: Index,
        channel: Index,
        count: Index | None = None,
    ) -> None:
        """Finishes rows of vectors, or the first `count`. They lie `stride` apart from `corner`."""
        count = len(sums) if count is None else count
        output, *others = pointers
        is_long = self.formula.cycles > _MAX_UNROLLED_CYCLES and len(sums) > 1
        if output.dtype.itemsize <= 2 < sums[0][0].dtype.itemsize:
            sums = [*map(_in_pairs, sums)]
        offsets = [sum(vector.lanes for vector in sums[0][:i]) for i in range(len(sums[0]))]
        # What all rows share is loaded first, since LLVM must assume that a store changes it.
        shared = [
            self._shared(others, channel + offset, vector.lanes)
            for offset, vector in zip(offsets, sums[0], strict=True)
        ]

        def store_row(row: Index, vectors: Sequence[Value]) -> None:
            places = [corner + row * stride + offset for offset in offsets]

            def inputs(i: int) -> list[Value]:
                lanes, pairs = vectors[i].lanes, zip(others, shared[i], strict=True)
                read = ((x + places[i]).load(lanes) if y is None else y for x, y in pairs)
                return [vectors[i], *(x.splat(lanes) for x in read)]

            def finished(*values: Value) -> Value:
                return self.formula.apply(code, values, values[0].lanes)[0]

            indices = range(len(vectors))
            results: Iterable[Value] = (finished(*inputs(i)) for i in indices)
            if is_long and len({x.lanes for x in vectors}) == 1 < vectors[0].lanes:
                results = abreast(finished, *zip(*map(inputs, indices), strict=True))
            for place, result in zip(places, results, strict=True):
                (output + place).store(result)

        if not is_long:
            for row, vectors in enumerate(sums):
                with code.when(count > row) if isinstance(count, Value) and row else nullcontext():
                    store_row(row, vectors)
            return
        # A long formula needs the registers that the sums are in, and is written only once.
        width = sum(vector.lanes for vector in sums[0])
        parked = code.scratch(self.formula.inputs[0], len(sums) * width)
        for row, vectors in enumerate(sums):
            for offset, vector in zip(offsets, vectors, strict=True):
                (parked + row * width + offset).store(vector)
        for each in code.range(0, count):
            pairs = zip(offsets, sums[0], strict=True)
            store_row(each, [(parked + each * width + at).load(x.lanes) for at, x in pairs])

    def _shared(
        self, pointers: Sequence[Pointer], channel: Index, lanes: int
    ) -> list[Value | None]:
        def load(x: Pointer, read: str) -> Value | None:
            if read == "channel":
                return (x + channel).load(lanes)
            return x.load() if read == "scalar" else None

        return list(map(load, pointers, self.reads))


def _in_pairs(vectors: Sequence[Value]) -> list[Value]:
    """Joins whole neighbours, since an instruction narrows two vectors as cheaply as one."""
    paired: list[Value] = []
    for vector in vectors:
        if paired and paired[-1].lanes == vector.lanes == vectors[0].lanes > 1:
            paired[-1] = paired[-1].merged(vector, list(range(2 * vector.lanes)))
        else:
            paired.append(vector)
    return paired
