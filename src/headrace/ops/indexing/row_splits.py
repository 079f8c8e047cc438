"""Row splits, which cut a vector into rows: row i is `values[splits[i]:splits[i + 1]]`."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, INTEGERS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType


def row_count(check: Checker, splits: TensorType) -> Dim:
    check.kind(splits, INTEGERS)
    (count,) = check.rank(splits, 1, "the row splits")
    check.at_least(count, 1, lambda: "row splits cannot be empty: those of no rows are [0].")
    return count - 1


def require_splits(splits: Array, count: int) -> None:
    if splits[0] != 0 or splits[-1] != count or (splits[1:] < splits[:-1]).any():
        raise RunError(
            f"the row splits {np.array2string(splits, threshold=12)} must start at 0, "
            f"never fall, and end at the number of values, which is {count}."
        )


@immutable
class RowIds(Op):
    """The row of each value of a ragged tensor, from its row splits and the number of values."""

    name = "row_ids"
    size_operands = (1,)
    checks_values = True

    def infer(self, check: Checker, splits: TensorType, count: TensorType) -> TensorType:
        row_count(check, splits)
        check.rank(count, 0, "the number of values")
        (length,) = check.integers(count) or check.unknowns(1)
        return TensorType(INT64, (sizes.maximum(length, 0),))

    def evaluate(self, splits: Array, count: Array) -> Array:
        require_splits(splits, int(count))
        return np.repeat(np.arange(len(splits) - 1, dtype=INT64), np.diff(splits).astype(INT64))
