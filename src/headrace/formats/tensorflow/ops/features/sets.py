"""Sets, which lie along the last axis of a dense or a sparse tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from headrace.formats.common.registry import chosen, require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import concat, ensure_shape, reshape
from headrace.functional.array.searching import searchsorted
from headrace.functional.effects import checked
from headrace.functional.ragged import (
    Sparse,
    counts_of,
    flat_positions,
    length_of,
    unravelled,
    with_depth,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, INT64
from headrace.ops.indexing.sets import Operation, SetOperation
from headrace.ops.operands import apply_many

_OPERATIONS: dict[str, Operation] = {
    "union": "union",
    "intersection": "intersection",
    "a-b": "difference",
    "b-a": "difference",
}


class _Sets(NamedTuple):
    numbers: Tensor  # of each member's set, in row-major order
    members: Tensor
    shape: Tensor  # without the last axis


def _sets(parts: Sequence[Tensor]) -> _Sets:
    """From a dense tensor, or from the three parts of a sparse one."""
    sizes = creation.shape(parts[0], dtype=INT64) if len(parts) == 1 else parts[2]
    sizes = checked(sizes, length_of(sizes) >= 2, "sets need two axes or more, not", sizes)
    if len(parts) == 1:
        members = reshape(parts[0], [-1])
        numbers = creation.arange(length_of(members)) // maths.maximum(sizes[-1], 1)
        return _Sets(numbers, members, sizes[:-1])
    indices = ensure_shape(with_depth(Sparse(*parts)), [None, None])
    inside = (indices >= 0) & (indices < sizes)
    indices = checked(indices, inside, "an index lies outside the shape", sizes)
    return _Sets(flat_positions(indices[:, :-1], sizes[:-1]), parts[1], sizes[:-1])


@converts(
    *("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation"),
    outputs=["result_indices", "result_values", "result_shape"],
    ignoring=["validate_indices"],
)
def combine(*inputs: Tensor, site: Site, set_operation: str) -> Sparse:
    first, second = (1 if x.startswith("Dense") else 3 for x in site.node.op.split("To"))
    require(len(inputs) == first + second, f"a pair of sets in {len(inputs)} parts")
    a, b = _sets(inputs[:first]), _sets(inputs[first:])
    op = SetOperation(chosen(_OPERATIONS, set_operation.lower(), "set_operation"))
    a, b = (b, a) if set_operation.lower() == "b-a" else (a, b)
    same = maths.equal(length_of(a.shape), length_of(b.shape)) & maths.equal(a.shape, b.shape)
    shape = checked(a.shape, same, "the sets have different shapes:", a.shape, b.shape)
    numbers, members = apply_many(op, *a[:2], *b[:2])
    places = creation.arange(length_of(numbers)) - searchsorted(numbers, numbers)
    largest = maths.maximum(reductions.max(places), -1) + 1
    indices = concat([unravelled(numbers, shape), places[:, None]], axis=1)
    return Sparse(indices, members, concat([shape, largest[None]]))


@converts("SetSize", ignoring=["validate_indices"])
def size(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    sets = _sets([indices, values, shape])
    numbers, _ = apply_many(SetOperation("intersection"), *sets[:2], *sets[:2])
    return reshape(counts_of(numbers, reductions.prod(sets.shape)), sets.shape).astype(INT32)
