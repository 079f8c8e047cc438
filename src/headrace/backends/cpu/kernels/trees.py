"""The kernel of a tree ensemble, and the table that it walks."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import Kernel, Scope, lanes_for
from headrace.backends.cpu.llvm.code import Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.ir import sizes
from headrace.ir.dtypes import INT32, INT64, Array, DType
from headrace.ir.sizes import Dim
from headrace.ir.types import Dims
from headrace.ops.trees import NAN_PASSES, NEUTRAL, TESTS_EQUAL, Aggregate, TreeEnsemble

_ABREAST = 8  # trees that one row walks at once, so that their loads overlap
_BLOCK = 512  # rows that visit those trees while they are in cache
_CYCLES_PER_WALK = 40

# The words of a node's record. Its test holds the feature above the flags.
_FAILED, _PASSED, _TEST, _THRESHOLD = range(4)
_FLAG_BITS = 2


def record_words(dtype: DType) -> int:
    return _THRESHOLD + dtype.itemsize // INT32.itemsize


def node_table(op: TreeEnsemble) -> Array:
    """A record for each node, whose children are offsets in words from the first branch.

    The leaves come before that, last first. Each is its own child, so that a walk that has ended
    can go on with the others, and has its first target in place of a threshold.
    """
    words, count = record_words(op.leaves.dtype), len(op.leaves)
    table = np.zeros((count + len(op.branches), words), INT32)
    leaves, branches = table[:count], table[count:]
    leaves[:, :_TEST] = np.arange(-count, 0)[:, None] * words
    leaves[:, _THRESHOLD] = op.first_targets[::-1]
    branches[:, :_TEST] = op.branches[:, 2:] * words
    branches[:, _TEST] = op.branches[:, 0] << _FLAG_BITS | op.branches[:, 1]
    branches[:, _THRESHOLD:] = np.ascontiguousarray(op.thresholds)[:, None].view(INT32)
    return table


def fits_table(op: TreeEnsemble) -> bool:
    """Whether every offset and test fits a word."""
    words = max(len(op.leaves), len(op.branches)) * record_words(op.leaves.dtype)
    return max(words, int(op.branches[:, 0].max(initial=0)) << _FLAG_BITS) < 2**31


@immutable
class WalkTrees(Kernel):
    """Pointers: x, the roots, the first branch's record, the leaves' weights, and the result.

    A step takes its child by an index and not by a jump, which would be mispredicted half the time.
    """

    dtype: DType
    aggregate: Aggregate
    flags: int  # those that some branch has
    trees: int
    width: int  # of a leaf
    targets: int
    rows: Dim
    features: Dim

    @property
    def operands(self) -> Sequence[DType]:
        return self.dtype, INT32, INT32, self.dtype, self.dtype

    @property
    def grid(self) -> Dims:
        return (sizes.ceil_divide(self.rows, _BLOCK),)

    @property
    def cycles(self) -> Dim:
        return self.rows * self.trees * (_CYCLES_PER_WALK + self.width)

    def task(self, scope: Scope, block: Index) -> None:
        code, (x, roots, table, _, y) = scope.code, scope.pointers
        start, count = scope.block(block, _BLOCK, self.rows)
        for at in code.range(start * self.targets, (start + count) * self.targets):
            y[at] = code.constant(NEUTRAL[self.aggregate], self.dtype)
        for first, abreast in code.tiles(self.trees, _ABREAST):
            for row in code.range(start, start + count):
                starts = [roots[first + i].cast(INT64) for i in range(abreast)]
                for leaf in self._walk(table, x + row * scope(self.features), starts):
                    self._vote(scope, leaf, y + row * self.targets)

    def _walk(self, table: Pointer, row: Pointer, roots: list[Value]) -> list[Value]:
        """The offsets of the leaves that a row reaches."""
        code = roots[0].code
        nodes = [code.variable(root * record_words(self.dtype)) for root in roots]

        def some_branch() -> Value:
            return functools.reduce(Value.__and__, (node.value for node in nodes)) >= 0

        for _ in code.repeat_while(some_branch):
            for node in nodes:
                node.value = self._child(table + node.value, row)
        return [node.value for node in nodes]

    def _child(self, record: Pointer, row: Pointer) -> Value:
        test = record[_TEST].cast(INT64)
        value = row[test >> _FLAG_BITS]
        threshold = test.code.pointer((record + _THRESHOLD).address, self.dtype)[0]
        passes = value <= threshold
        if self.flags & TESTS_EQUAL:
            passes &= (test & TESTS_EQUAL).equals(0) | (value >= threshold)
        side = passes.cast(INT64)
        if self.flags & NAN_PASSES:
            side |= (~value.equals(value)).cast(INT64) & test
        return record[side].cast(INT64)

    def _vote(self, scope: Scope, leaf: Value, scores: Pointer) -> None:
        _, _, table, weights, _ = scope.pointers
        combine = {"sum": Value.__add__, "min": Value.minimum, "max": Value.maximum}[self.aggregate]
        weights += (-1 - leaf) // record_words(self.dtype) * self.width
        if self.width < self.targets:
            scores += table[leaf + _THRESHOLD].cast(INT64)
        for at, lanes in scope.code.tiles(self.width, lanes_for(scope.code, self.dtype)):
            (scores + at).store(combine((scores + at).load(lanes), (weights + at).load(lanes)))
