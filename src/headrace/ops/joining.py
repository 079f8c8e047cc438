"""Ops that put tensors together: concat and stack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError
from headrace.graph.dtypes import INT64, Array
from headrace.graph.op import Checker
from headrace.graph.types import Dims, TensorType
from headrace.ops.elementwise import Cast
from headrace.ops.moves import Move
from headrace.ops.operands import Operand, SizesLike, alike, apply, as_tensor, is_tensor

if TYPE_CHECKING:
    from headrace.ops.backward import Backward
    from headrace.ops.builder import Builder
    from headrace.ops.tensor import Tensor


@immutable
class Concat(Move):
    axis: int
    name = "concat"

    def part_dims(self, check: Checker, dims: Dims) -> Dims:
        """The sizes of an input as a part of the result."""
        return dims

    def infer(self, check: Checker, *parts: TensorType) -> TensorType:
        def problem() -> str:
            return f"cannot join {' and '.join(map(str, parts[:6]))} along axis {self.axis}."

        check.same_dtype(*parts)
        rank = next((part.rank for part in parts if part.rank is not None), None)
        if rank is None:
            return parts[0].with_dims(None)
        if any(part.rank not in (rank, None) for part in parts):
            check.fail(problem())
        first, *others = (self.part_dims(check, check.rank(part, rank)) for part in parts)
        axis, dims = check.axis(self.axis, len(first)), list(first)
        for other in others:
            for i, size in enumerate(other):
                dims[i] = dims[i] + size if i == axis else check.equal(dims[i], size, problem)
        return parts[0].with_dims(dims)

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, *parts: Tensor) -> Tensor:
        pieces = b.once(
            lambda: b.split(dy, [b.size(part, self.axis) for part in parts], axis=self.axis)
        )
        return pieces[b.index]


@immutable
class Stack(Concat):
    name = "stack"

    def part_dims(self, check: Checker, dims: Dims) -> Dims:
        axis = check.axis(self.axis, len(dims) + 1)
        return (*dims[:axis], 1, *dims[axis:])

    def evaluate(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)

    def gradient(self, b: Backward, dy: Tensor, y: Tensor, *parts: Tensor) -> Tensor:
        return b.once(lambda: b.unstack(dy, self.axis, len(parts)))[b.index]


def concat(parts: Sequence[Operand], /, *, axis: int = 0, name: str | None = None) -> Tensor:
    """The tensors, end to end along an axis that they have."""
    return apply(Concat(axis), *alike(*parts), name=name)


def stack(parts: Sequence[Operand], /, *, axis: int = 0, name: str | None = None) -> Tensor:
    """Tensors of one shape, side by side along a new axis."""
    return apply(Stack(axis), *alike(*parts), name=name)


def size_operand(graph: Builder, sizes: SizesLike) -> Tensor:
    """An integer tensor from a tensor, from numbers, or from a list that mixes both."""
    if not isinstance(sizes, list | tuple):
        return as_tensor(graph, sizes, INT64)  # type: ignore[arg-type]
    if any(size is None for size in sizes):
        raise GraphError(
            f"The sizes {list(sizes)} hold None. For a size that is known only in a run, "
            "give -1 where that is allowed, or an element of hr.shape(x)."
        )
    if not any(map(is_tensor, sizes)):
        return as_tensor(graph, sizes, INT64)
    return stack([_widened(size) if is_tensor(size) else size for size in sizes])


def _widened(size: Tensor) -> Tensor:
    if size.dtype.kind not in "iu":
        raise GraphError(f"'{size.name}' is {size.type}, but sizes and positions are integers.")
    return size if size.dtype == INT64 else apply(Cast(INT64), size)
