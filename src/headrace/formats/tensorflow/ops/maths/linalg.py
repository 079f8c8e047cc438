"""Solving and factoring matrices. Early files name these ops with `Batch` in front."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.tensorflow.ops.axes import sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional import linalg
from headrace.functional.array import maths, matrices
from headrace.functional.array.manipulation import concat
from headrace.functional.array.matrices import diagonal_numbers, eye, tril
from headrace.functional.control import cond
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, DType
from headrace.ops.linalg.lapack import Lu, Solve, SolveTriangular
from headrace.ops.operands import apply, apply_many
from headrace.ops.shape.split import Unstack


def _left_out(dtype: DType, like: Tensor) -> Tensor:
    """What stands for an output that was not asked for."""
    return like.graph.constant(0, dtype)


@converts("Cholesky", "BatchCholesky")
def cholesky(x: Tensor) -> Tensor:
    return linalg.cholesky(x)


@converts("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(x: Tensor) -> Tensor:
    return linalg.det(x)


@converts("LogMatrixDeterminant", outputs=["sign", "log_abs_determinant"])
def log_determinant(x: Tensor) -> Sequence[Tensor]:
    return [part.astype(x.dtype) for part in linalg.slogdet(x)]


@converts("MatrixInverse", "BatchMatrixInverse")
def inverse(x: Tensor, *, adjoint: bool = False) -> Tensor:
    return linalg.inv(matrices.adjoint(x) if adjoint else x)


@converts("MatrixSolve", "BatchMatrixSolve")
def solve(a: Tensor, b: Tensor, *, adjoint: bool = False) -> Tensor:
    return apply(Solve(), matrices.adjoint(a) if adjoint else a, b)


@converts("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def solve_triangular(a: Tensor, b: Tensor, *, lower: bool = True, adjoint: bool = False) -> Tensor:
    return apply(SolveTriangular(upper=lower == adjoint), matrices.adjoint(a) if adjoint else a, b)


@converts("MatrixSolveLs", "BatchMatrixSolveLs")
def least_squares(a: Tensor, b: Tensor, penalty: Tensor, *, fast: bool = True) -> Tensor:
    if not fast:
        return linalg.pinv(a) @ b
    turned, sizes = matrices.adjoint(a), sizes_of(a)

    def regularised(gram: Tensor) -> Tensor:
        return gram + eye(sizes_of(gram)[-1], dtype=a.dtype) * penalty.astype(a.dtype)

    solution: Tensor = cond(
        sizes[-2] >= sizes[-1],
        lambda: solve(regularised(turned @ a), turned @ b),
        lambda: turned @ solve(regularised(a @ turned), b),
    )
    return solution


def _tridiagonal(above: Tensor, main: Tensor, below: Tensor) -> Tensor:
    """Element i of each vector lies in row i."""
    numbers = diagonal_numbers(*[sizes_of(main)[-1]] * 2)
    matrix = maths.where(maths.equal(numbers, 0), main[..., None], 0)
    matrix = maths.where(maths.equal(numbers, 1), above[..., None], matrix)
    return maths.where(maths.equal(numbers, -1), below[..., None], matrix)


@converts("TridiagonalSolve", ignoring=["partial_pivoting", "perturb_singular"])
def solve_tridiagonal(diagonals: Tensor, b: Tensor) -> Tensor:
    return solve(_tridiagonal(*apply_many(Unstack(-2, 3), diagonals)), b)


@converts("TridiagonalMatMul")
def tridiagonal_product(above: Tensor, main: Tensor, below: Tensor, b: Tensor) -> Tensor:
    return _tridiagonal(*(x[..., 0, :] for x in (above, main, below))) @ b


@converts("Lu", outputs=["lu", "p"])
def lu(x: Tensor, *, output_idx_type: DType = INT32) -> Sequence[Tensor]:
    packed, order = apply_many(Lu(), x)
    return packed, order.astype(output_idx_type)


@converts("Qr", outputs=["q", "r"])
def qr(x: Tensor, *, full_matrices: bool = False) -> Sequence[Tensor]:
    return linalg.qr(x, mode="complete" if full_matrices else "reduced")


@converts("Svd", "BatchSvd", outputs=["s", "u", "v"])
def svd(x: Tensor, *, compute_uv: bool = True, full_matrices: bool = False) -> Sequence[Tensor]:
    u, s, vh = linalg.svd(x, full_matrices=full_matrices and compute_uv)
    vectors = [u, matrices.adjoint(vh)] if compute_uv else [_left_out(x.dtype, x)] * 2
    return s.astype(x.dtype), *vectors


@converts("SelfAdjointEigV2", "BatchSelfAdjointEigV2", outputs=["e", "v"])
def eigh(x: Tensor, *, compute_v: bool = True) -> Sequence[Tensor]:
    """Only the lower triangle is read, so it gets the whole gradient."""
    values, vectors = linalg.eigh(tril(x) + matrices.adjoint(tril(x, k=-1)))
    return values.astype(x.dtype), vectors if compute_v else _left_out(x.dtype, x)


@converts("SelfAdjointEig", "BatchSelfAdjointEig")
def eigh_in_one(x: Tensor) -> Tensor:
    """The values are the first row, and the vectors the others."""
    values, vectors = eigh(x)
    return concat([values[..., None, :], vectors.mT], axis=-2)


@converts("Eig", outputs=["e", "v"])
def eig(x: Tensor, *, compute_v: bool = True) -> Sequence[Tensor]:
    values, vectors = linalg.eig(x)
    return values, vectors if compute_v else _left_out(values.dtype, x)


@converts("Cross")
def cross(a: Tensor, b: Tensor) -> Tensor:
    return linalg.cross(a, b)
