"""What the attention kernels share: the description of their operands, and access to those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from headrace.backends.cpu.kernels.formula import Formula
from headrace.backends.cpu.kernels.kernel import Scope
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value, smaller
from headrace.ir.dtypes import DType
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims


class Strides(NamedTuple):
    """The strides of a batch of groups of matrices."""

    batch: Dims
    head: Dim  # within a group
    row: Dim
    column: Dim


class Stage(NamedTuple):
    """An elementwise stage of attention, over the scores and operands of [queries, keys]."""

    formula: Formula
    strides: tuple[Strides, ...]

    @property
    def operands(self) -> tuple[DType, ...]:
        return self.formula.inputs[1:]


class Problem(NamedTuple):
    """A batch of attentions. In each, a `group` of heads shares the keys and the values."""

    dtype: DType
    batch: Dims
    group: int
    query_count: Dim
    key_count: Dim
    key_size: int
    value_size: int
    output: Strides
    queries: Strides
    keys: Strides  # a row for each key
    values: Strides
    scale: float  # of the queries
    before: Stage  # the softmax
    after: Stage


class Line(NamedTuple):
    """A row or a column of a matrix, in generated code."""

    start: Pointer
    step: Index

    @property
    def is_dense(self) -> bool:
        return isinstance(self.step, int) and self.step == 1

    @property
    def is_uniform(self) -> bool:
        return isinstance(self.step, int) and self.step == 0

    def load(self, at: Index, lanes: int) -> Value:
        if self.is_dense:
            return (self.start + at).load(lanes)
        return Value.packed([self.start[(at + i) * self.step] for i in range(lanes)])

    def store(self, at: Index, vector: Value) -> None:
        for i, part in enumerate([vector] if self.is_dense else vector.scalars()):
            (self.start + (at + i) * self.step).store(part)

    def clamped(self, code: Code, at: Index, lanes: int, count: Index) -> Value:
        """A vector of a line of `count` elements. Lanes past the end repeat the last."""
        if self.is_uniform:
            return self.start.load().splat(lanes)
        vector = code.variable(code.constant(0, self.start.dtype, lanes))
        is_whole = (code.value(at) + lanes <= count) & code.value(self.step).equals(1)
        with code.when(is_whole):
            vector.value = (self.start + at).load(lanes)
        with code.when(~is_whole, rarely=True):
            places = (smaller(at + i, count - 1) * self.step for i in range(lanes))
            vector.value = Value.packed([self.start[place] for place in places])
        return vector.value


class Matrices(NamedTuple):
    """The strided matrices of one group, in generated code."""

    start: Pointer
    head: Index
    row: Index
    column: Index

    @staticmethod
    def at(scope: Scope, batch: Sequence[Index], pointer: Pointer, strides: Strides) -> Matrices:
        start = pointer + scope.offset(batch, strides.batch)
        return Matrices(start, *map(scope, (strides.head, strides.row, strides.column)))

    def line(self, row: Index, head: Index = 0, column: Index = 0) -> Line:
        """A row, from a column on."""
        start = self.start + head * self.head + row * self.row + column * self.column
        return Line(start, self.column)


class RowStage(NamedTuple):
    """A stage for one query and a run of `keys`, in generated code."""

    code: Code
    formula: Formula
    operands: Sequence[Line]
    keys: Index

    def read(self, at: Index, lanes: int) -> list[Value]:
        return [x.clamped(self.code, at, lanes, self.keys) for x in self.operands]

    def apply(self, scores: Value, operands: Sequence[Value]) -> Value:
        return self.formula.apply(self.code, [scores, *operands], scores.lanes)[0]

    def __call__(self, at: Index, scores: Value) -> Value:
        return self.apply(scores, self.read(at, scores.lanes))
