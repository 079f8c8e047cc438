"""The passes of a softmax over a run of scores, which has room for two vectors beyond its end.

A NaN does not reach the maximum. It reaches the sum, and from there the whole row.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from headrace.backends.cpu.kernels.attention.problem import RowStage
from headrace.backends.cpu.kernels.kernel import horizontal_reduce
from headrace.backends.cpu.kernels.shuffles import abreast
from headrace.backends.cpu.llvm.code import Code, Pointer
from headrace.backends.cpu.llvm.values import Index, Value
from headrace.backends.cpu.llvm.vector_maths import softmax_exp
from headrace.ir.dtypes import FLOAT32, DType

SPARE_VECTORS = 2
_ROWS_AT_ONCE = 2


def lowest(code: Code, dtype: DType) -> Value:
    """Where a maximum starts. It is finite, so that a run of -inf gives zeros and not NaN."""
    return code.constant(float(np.finfo(dtype).min), dtype)


def greater(a: Value, b: Value) -> Value:
    """The maximum, or a if b is NaN."""
    return (a < b).select(b, a)


def decay(x: Value) -> Value:
    """e^x, for x <= 0."""
    return softmax_exp(x) if x.dtype == FLOAT32 else x.call("exp")


def largest_score(scores: Pointer, stage: RowStage, floor: Value) -> Value:
    """Applies a stage in place, and gives the maximum of its results and `floor`.

    The scores in the last vector's spare lanes must repeat the last one. They become -inf.
    """
    code, lanes = stage.code, stage.code.target.lanes(scores.dtype)
    largest = code.variable(floor.splat(lanes))
    for at in code.range(0, stage.keys, lanes):
        vector = stage(at, (scores + at).load(lanes))
        (scores + at).store(vector)
        largest.value = greater(largest.value, vector)
    (scores + stage.keys).store(code.constant(-math.inf, scores.dtype, SPARE_VECTORS * lanes))
    return horizontal_reduce(largest.value, greater)


def exponentiate(
    code: Code, rows: Sequence[Pointer], largest: Sequence[Value], count: Index
) -> list[Value]:
    """Replaces each score by e^(score - its row's largest), and gives each row's sum."""
    lanes = code.target.lanes(dtype := rows[0].dtype)
    totals = [code.variable(code.constant(0, dtype, lanes)) for _ in rows]
    for at in code.range(0, count, SPARE_VECTORS * lanes):
        for group in (slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(rows), _ROWS_AT_ONCE)):
            places = [
                (row + at + i * lanes, most, total)
                for row, most, total in zip(rows[group], largest[group], totals[group], strict=True)
                for i in range(SPARE_VECTORS)
            ]
            differences = [place.load(lanes) - most for place, most, _ in places]
            for (place, _, total), powers in zip(places, abreast(decay, differences), strict=True):
                place.store(powers)
                total.value += powers
    return [horizontal_reduce(total.value, operator.add) for total in totals]


def normalise(powers: Pointer, stage: RowStage, factor: Value) -> None:
    """Scales a row to probabilities, and applies a stage to those."""
    lanes = stage.code.target.lanes(powers.dtype)
    for at in stage.code.range(0, stage.keys, lanes):
        (powers + at).store(stage(at, (powers + at).load(lanes) * factor))
