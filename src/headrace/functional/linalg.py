"""`hr.linalg`: linear algebra over the last two axes, named as in the array API standard."""

from __future__ import annotations

import math
from typing import Literal

from headrace.errors import GraphError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import identity, squeeze, stack
from headrace.functional.array.matrices import adjoint, diagonal, eye_like
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, complex_dtype, real_dtype, significant_bits
from headrace.ops.linalg import lapack
from headrace.ops.operands import Axes, Operand, alike, apply, apply_many, first_tensor
from headrace.ops.shape.split import Unstack

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvalsh",
    "inv",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "trace",
    "vector_norm",
]
__dir__ = __all__.copy


def solve(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """Solves `a @ x = b` for x. Batches broadcast, and a vector b acts as a column."""
    return _solved(lapack.Solve(), a, b, name)


def solve_triangular(
    a: Operand, b: Operand, /, *, upper: bool = False, name: str | None = None
) -> Tensor:
    """Solves `a @ x = b`, reading only the lower triangle of a, or only the `upper` one."""
    return _solved(lapack.SolveTriangular(upper), a, b, name)


def _solved(op: lapack.Solve, a: Operand, b: Operand, name: str | None) -> Tensor:
    a, b = alike(a, b)
    if b.ndim == 1:
        return squeeze(apply(op, a, b[:, None]), -1, name=name)
    return apply(op, a, b, name=name)


def inv(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the inverse of each matrix. A singular matrix fails the run."""
    return apply(lapack.Solve(), x, eye_like(x), name=name)


def pinv(x: Tensor, /, *, rtol: float | None = None, name: str | None = None) -> Tensor:
    """Computes the pseudo-inverse. Singular values up to `rtol` times the largest count as 0."""
    u, s, vh = svd(x, full_matrices=False)
    longer = reductions.max(creation.shape(x)[-2:]).astype(s.dtype)
    share = longer * math.ldexp(2, -significant_bits(s.dtype)) if rtol is None else rtol
    kept = s > reductions.max(s, -1, keepdims=True) * share
    scales = maths.where(kept, 1 / maths.where(kept, s, 1), 0).astype(x.dtype)
    return identity(adjoint(u * scales[..., None, :] @ vh), name=name)


def slogdet(x: Tensor, /, *, name: str | None = None) -> tuple[Tensor, ...]:
    """Returns the sign of each determinant, and the logarithm of its absolute value."""
    return apply_many(lapack.SlogDet(), x, name=name)


def det(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the determinant of each matrix."""
    # The exponential magnifies the rounding of the logarithm, so both are taken in 64 bits.
    wide = {"c": complex_dtype(FLOAT64), "f": FLOAT64, "V": FLOAT64}.get(first_tensor(x).dtype.kind)
    sign, size = slogdet(x if wide is None else x.astype(wide))
    return maths.astype(sign * maths.exp(size).astype(sign.dtype), x.dtype, name=name)


def cholesky(x: Tensor, /, *, upper: bool = False, name: str | None = None) -> Tensor:
    """Computes the lower triangular Cholesky factor, or with `upper` its conjugate transpose."""
    lower = apply(lapack.Cholesky(), x, name=None if upper else name)
    return identity(adjoint(lower), name=name) if upper else lower


def eigh(x: Tensor, /, *, name: str | None = None) -> tuple[Tensor, ...]:
    """Returns the ascending eigenvalues of a symmetric matrix, and the eigenvectors as columns."""
    return apply_many(lapack.Eigh(), x, name=name)


def eigvalsh(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the eigenvalues of a symmetric matrix, in ascending order."""
    return identity(eigh(x)[0], name=name)


def eig(x: Tensor, /, *, name: str | None = None) -> tuple[Tensor, ...]:
    """Returns the complex eigenvalues and eigenvectors of a square matrix, unordered."""
    return apply_many(lapack.Eig(), x, name=name)


def svd(x: Tensor, /, *, full_matrices: bool = True, name: str | None = None) -> tuple[Tensor, ...]:
    """Computes the singular value decomposition `(u, s, vh)`, with s in descending order."""
    return apply_many(lapack.Svd(full_matrices), x, name=name)


def svdvals(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the singular values of each matrix, in descending order."""
    return identity(svd(x, full_matrices=False)[1], name=name)


def qr(
    x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced", name: str | None = None
) -> tuple[Tensor, ...]:
    """Computes the QR decomposition: q has orthonormal columns, and r is upper triangular."""
    if mode not in ("reduced", "complete"):
        raise GraphError(f"mode must be 'reduced' or 'complete', not {mode!r}.")
    return apply_many(lapack.Qr(mode == "complete"), x, name=name)


def trace(x: Tensor, /, *, offset: int = 0, name: str | None = None) -> Tensor:
    """Sums the main diagonal of each matrix, or the diagonal `offset` places above it."""
    return reductions.sum(diagonal(x, offset=offset), -1, name=name)


def outer(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes the outer product of two vectors."""
    a, b = alike(a, b)
    return maths.multiply(a[..., None], b[..., None, :], name=name)


def cross(a: Operand, b: Operand, /, *, axis: int = -1, name: str | None = None) -> Tensor:
    """Computes the cross product of vectors of three elements, which lie along `axis`."""
    (a0, a1, a2), (b0, b1, b2) = (apply_many(Unstack(axis, 3), x) for x in alike(a, b))
    return stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis=axis, name=name)


def vector_norm(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    keepdims: bool = False,
    ord: float = 2,
    name: str | None = None,
) -> Tensor:
    """Computes the `ord`-norm over the given axes, or over all. `ord=0` counts non-zeros."""
    size = maths.abs(x)
    if math.isinf(ord):
        extreme = reductions.max if ord > 0 else reductions.min
        return extreme(size, axis, keepdims=keepdims, name=name)
    terms = maths.not_equal(size, 0).astype(real_dtype(x.dtype)) if ord == 0 else size**ord
    total = reductions.sum(terms, axis, keepdims=keepdims)
    if ord == 2:
        return maths.sqrt(total, name=name)
    return identity(total if ord in (0, 1) else total ** (1 / ord), name=name)
