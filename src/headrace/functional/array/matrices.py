"""Products, triangles and diagonals of the matrices in the last two axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from headrace.functional.array import creation, maths
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    concat,
    expand_dims,
    reshape,
    size_operand,
    squeeze,
)
from headrace.ir.dtypes import FLOAT32, INT64, STRING
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import Operand, alike, apply, first_tensor

if TYPE_CHECKING:
    from headrace.functional.builder import Builder
    from headrace.functional.tensor import Tensor


def diagonal_numbers(rows: Tensor, columns: Tensor) -> Tensor:
    """The diagonal on which each element lies: 0 is the main one, and those above it count up."""
    return creation.arange(columns.astype(INT64)) - creation.arange(rows.astype(INT64))[:, None]


def diagonals_of(x: Tensor) -> Tensor:
    sizes = creation.shape(x, dtype=INT64)
    return diagonal_numbers(sizes[-2], sizes[-1])


def zero_unless(kept: Tensor, x: Tensor, name: str | None = None) -> Tensor:
    return maths.where(kept, x, b"" if x.dtype == STRING else False, name=name)


def _offset(x: Tensor, k: int | Tensor) -> Tensor:
    return size_operand(first_tensor(x).graph, k).astype(INT64)


def tril(x: Tensor, /, *, k: int | Tensor = 0, name: str | None = None) -> Tensor:
    """Keeps the lower triangle of each matrix, with zeros above the k-th diagonal."""
    return zero_unless(diagonals_of(x) <= _offset(x, k), x, name)


def triu(x: Tensor, /, *, k: int | Tensor = 0, name: str | None = None) -> Tensor:
    """Keeps the upper triangle of each matrix, with zeros below the k-th diagonal."""
    return zero_unless(diagonals_of(x) >= _offset(x, k), x, name)


def eye(
    rows: int | Tensor,
    columns: int | Tensor | None = None,
    /,
    *,
    k: int | Tensor = 0,
    dtype: DTypeLike = FLOAT32,
    graph: Builder | None = None,
    name: str | None = None,
) -> Tensor:
    """Returns a matrix with ones on the k-th diagonal. Give `graph` if no argument is a tensor."""
    graph = graph or first_tensor(rows, columns, k).graph
    sides = (size_operand(graph, n) for n in (rows, rows if columns is None else columns))
    numbers = diagonal_numbers(*sides)
    return maths.astype(maths.equal(numbers, _offset(numbers, k)), dtype, name=name)


def eye_like(x: Tensor) -> Tensor:
    """The identity matrix that multiplies x from the right."""
    return eye(creation.shape(x)[-1], dtype=x.dtype)


def flattened(x: Tensor) -> Tensor:
    """Each matrix as a vector."""
    sizes = creation.shape(x, dtype=INT64)
    return reshape(x, concat([sizes[:-2], (sizes[-2] * sizes[-1])[None]]))


def diagonal(x: Tensor, /, *, offset: int | Tensor = 0, name: str | None = None) -> Tensor:
    """Returns the main diagonal of each matrix, or the diagonal `offset` places above it."""
    sizes, k = creation.shape(x, dtype=INT64), _offset(x, offset)
    row, column = maths.maximum(-k, 0), maths.maximum(k, 0)
    steps = creation.arange(maths.minimum(sizes[-2] - row, sizes[-1] - column))
    return take(flattened(x), (steps + row) * sizes[-1] + steps + column, axis=-1, name=name)


def from_diagonal(x: Tensor) -> Tensor:
    """For each vector, the square matrix that has it as its diagonal."""
    return zero_unless(eye(creation.shape(x)[-1], dtype=bool), x[..., None])


def adjoint(x: Tensor) -> Tensor:
    return (maths.conj(x) if x.dtype.kind == "c" else x).mT


def matmul(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """Multiplies matrices as in NumPy. Batches broadcast, and a vector acts as a row or column."""
    left, right = alike(a, b)
    return apply_matmul(MatMul(), left, right, name=name)


def apply_matmul(
    op: MatMul, a: Tensor, b: Tensor, *zero_points: Tensor, name: str | None = None
) -> Tensor:
    """Applies a matrix product to operands of which either may be a vector."""
    added = [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)
    if not added:
        return apply(op, a, b, *zero_points, name=name)
    left = expand_dims(a, 0) if a.ndim == 1 else a
    right = expand_dims(b, 1) if b.ndim == 1 else b
    return squeeze(apply(op, left, right, *zero_points), added, name=name)


def linear(
    x: Tensor, weights: Operand, bias: Operand | None = None, *, name: str | None = None
) -> Tensor:
    """Computes `x @ weights + bias`."""
    return maths.add(x @ weights, 0 if bias is None else bias, name=name)
