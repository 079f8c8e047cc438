"""Operations on many sets at once."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import INT64, INTEGERS, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType

Operation: TypeAlias = Literal["union", "intersection", "difference"]


@immutable
class SetOperation(Op):
    """Takes two families of sets, each as the number of each member's set and the members.

    Gives the results in the same form, in order and without repeats. No other op sorts strings.
    """

    operation: Operation
    name = "set_operation"

    def infer(self, check: Checker, *parts: TensorType) -> tuple[TensorType, ...]:
        check.same_dtype(*parts[1::2])
        for sets, members in (parts[:2], parts[2:]):
            check.kind(sets, INTEGERS)
            check.kind(members, f"{INTEGERS}O")
            check.rank(members, 1, "the members")
            check.same_shape(sets, members.with_dims(members.dims), "the numbers of the sets")
        count = check.unknowns(1)
        return TensorType(INT64, count), parts[1].with_dims(count)

    def evaluate(self, a_sets: Array, a: Array, b_sets: Array, b: Array) -> tuple[Array, ...]:
        sets, set_ranks = np.unique(np.concatenate([a_sets, b_sets]), return_inverse=True)
        members, member_ranks = np.unique(np.concatenate([a, b]), return_inverse=True)
        keys = np.split(set_ranks * len(members) + member_ranks, [len(a)])
        combine = {"union": np.union1d, "intersection": np.intersect1d, "difference": np.setdiff1d}
        which, member = np.divmod(combine[self.operation](*keys), max(len(members), 1))  # type: ignore[operator]
        return sets[which].astype(INT64), members[member]
