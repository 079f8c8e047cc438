"""Solving and factoring the matrices in the last two axes. LAPACK does the work, through NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError, UnsupportedError
from headrace.ir import sizes
from headrace.ir.dtypes import INEXACT, INT64, Array, DType, complex_dtype, real_dtype
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.types import Dims, TensorType
from headrace.ops.elementwise.family import where
from headrace.ops.elementwise.functions import EQUAL
from headrace.ops.linalg.matmul import widened
from headrace.ops.operands import apply

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

Gradients = Sequence["Tensor | None"]

_BLOCK = 32  # rows of a triangular system that are solved at once


class MatrixOp(Op):
    """A batched LAPACK op. A subclass says what it gives for one matrix in the last two axes."""

    checks_values = True
    square = True
    failure = "the method did not converge. Is a value NaN or infinite?"
    batch_rule_is_exact = True

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        raise NotImplementedError

    def compute(self, *args: Any) -> Any:
        raise NotImplementedError

    def matrix_dims(self, check: Checker, x: TensorType) -> Dims:
        check.kind(x, INEXACT)
        dims = check.unknowns(2) if x.dims is None else x.dims
        check.at_least(len(dims), 2, lambda: f"{x} is no matrix.")
        if self.square and x.dims is not None:
            side = check.equal(dims[-2], dims[-1], lambda: f"{x} is not square.")
            return (*dims[:-2], side, side)
        return dims

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        (x,) = inputs
        *batch, rows, columns = self.matrix_dims(check, x)
        return tuple(
            one.with_dims(None if x.dims is None else (*batch, *one.known_dims))
            for one in self.results(x.dtype, rows, columns)
        )

    def evaluate(self, *arrays: Array) -> tuple[Array, ...]:
        try:
            results = self.compute(*map(widened, arrays))
        except np.linalg.LinAlgError:
            raise RunError(self.failure) from None
        types = self.infer(Checker(), *map(TensorType.of, arrays))
        listed = results if isinstance(results, tuple) else (results,)
        return tuple(np.asarray(y, type.dtype) for y, type in zip(listed, types, strict=True))

    def keeps_rows_apart(self, rows: Rows) -> bool:
        pairs = zip(rows.axes, rows.inputs, strict=True)
        return rows.axes[0] is not None and all(
            axis is None or axis < len(x.known_dims) - 2 for axis, x in pairs
        )


@immutable
class Solve(MatrixOp):
    """A linear solve: the x with a @ x = b. The batches of a and b broadcast."""

    name = "solve"
    failure = "a matrix is singular, so it has no inverse."

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        a, b = inputs
        check.same_dtype(a, b)
        *batch, _, side = self.matrix_dims(check, a)
        if a.dims is None or b.dims is None:
            return (a.with_dims(None),)
        check.at_least(len(b.dims), 2, lambda: f"{b} is no matrix.")
        rows = check.equal(side, b.dims[-2], lambda: f"{a} and {b} must have equally many rows.")
        return (a.with_dims((*check.broadcast(tuple(batch), b.dims[:-2]), rows, b.dims[-1])),)

    def compute(self, a: Array, b: Array) -> Any:
        return np.linalg.solve(a, b)

    def transposed(self) -> Solve:
        """The op that solves with the transpose of such a matrix."""
        return self

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, a: Tensor, right: Tensor) -> Tensor:
        back = b.once(lambda: apply(self.transposed(), a.mT, dy))
        return b.sum_to(back, b.shape(right)) if b.index else b.sum_to(-(back @ y.mT), b.shape(a))


@immutable
class SolveTriangular(Solve):
    """A triangular solve. It reads one triangle of a, in time proportional to its size."""

    upper: bool
    name = "solve_triangular"

    def compute(self, a: Array, b: Array) -> Any:
        """By blocks of rows, from the corner. Reversing both axes makes an upper triangle lower."""
        step = -1 if self.upper else 1
        a, b = a[..., ::step, ::step], b[..., ::step, :]
        x = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), b.dtype)
        for start in range(0, a.shape[-1], _BLOCK):
            rows = slice(start, start + _BLOCK)
            rest = b[..., rows, :] - np.ascontiguousarray(a[..., rows, :start]) @ x[..., :start, :]
            x[..., rows, :] = np.linalg.solve(np.tril(a[..., rows, rows]), rest)
        return x[..., ::step, :]

    def transposed(self) -> Solve:
        return SolveTriangular(not self.upper)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, a: Tensor, right: Tensor) -> Tensor:
        whole = super().vjp(b, dy, y, a, right)
        return whole if b.index else b.triu(whole) if self.upper else b.tril(whole)


def _by_upper(a: Tensor, b: Tensor) -> Tensor:
    return apply(SolveTriangular(upper=True), a, b)


@immutable
class SlogDet(MatrixOp):
    """The sign of the determinant, and the logarithm of its magnitude."""

    name = "slogdet"
    several_outputs = True

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        return [TensorType(dtype, ()), TensorType(real_dtype(dtype), ())]

    def compute(self, x: Array) -> Any:
        return np.linalg.slogdet(x)

    def vjp(self, b: Backward, dys: Gradients, ys: Sequence[Tensor], x: Tensor) -> Tensor | None:
        return (
            None
            if dys[1] is None
            else dys[1][..., None, None] * apply(Solve(), x, b.eye_like(x)).mT
        )


@immutable
class Cholesky(MatrixOp):
    """The lower Cholesky factor. Only the lower triangle is read."""

    name = "cholesky"
    failure = "a matrix is not positive definite. If rounding is the cause, add to its diagonal."

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        return [TensorType(dtype, (rows, columns))]

    def compute(self, x: Array) -> Any:
        return np.linalg.cholesky(x)

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
        middle = b.tril(y.mT @ dy) * (1 - b.eye_like(y) / 2)
        return _symmetric(_by_upper(y.mT, _by_upper(y.mT, middle).mT))


def _symmetric(gradient: Tensor) -> Tensor:
    """The gradient among symmetric matrices, which both triangles share."""
    return (gradient + gradient.mT) / 2


def _reciprocal_gaps(values: Tensor) -> Tensor:
    """1 / (values[j] - values[i]) at [i, j], and 0 where they are equal."""
    gaps = values[..., None, :] - values[..., None]
    equal = EQUAL(gaps, 0)
    return where(equal, 0, 1 / where(equal, 1, gaps))


@immutable
class Eigh(MatrixOp):
    """The rising eigenvalues and the column eigenvectors of a Hermitian matrix's lower triangle."""

    name = "eigh"
    several_outputs = True

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        return [TensorType(real_dtype(dtype), (rows,)), TensorType(dtype, (rows, columns))]

    def compute(self, x: Array) -> Any:
        return np.linalg.eigh(x)

    def vjp(self, b: Backward, dys: Gradients, ys: Sequence[Tensor], x: Tensor) -> Tensor:
        values, vectors = ys
        middle = b.from_diagonal(b.filled(dys[:1], ys[:1])[0])
        if dys[1] is not None:
            middle += _reciprocal_gaps(values) * (vectors.mT @ dys[1])
        return _symmetric(vectors @ middle @ vectors.mT)


@immutable
class Eig(MatrixOp):
    """The eigenvalues of any square matrix, and the eigenvectors as columns, both complex."""

    name = "eig"
    no_vjp = "complex numbers have none"

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        return [TensorType(complex_dtype(dtype), dims) for dims in ((rows,), (rows, columns))]

    def compute(self, x: Array) -> Any:
        return np.linalg.eig(x)


@immutable
class Svd(MatrixOp):
    """The singular value decomposition: u, s and vh, as in NumPy."""

    full: bool
    name = "svd"
    square = False
    several_outputs = True

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        count = sizes.minimum(rows, columns)
        return [
            TensorType(dtype, (rows, rows if self.full else count)),
            TensorType(real_dtype(dtype), (count,)),
            TensorType(dtype, (columns if self.full else count, columns)),
        ]

    def compute(self, x: Array) -> Any:
        return np.linalg.svd(x, self.full)

    def vjp(self, b: Backward, dys: Gradients, ys: Sequence[Tensor], x: Tensor) -> Tensor:
        (du, _, dvh), s = dys, ys[1]
        u, vh = ys[0][..., : b.size(s, -1)], ys[2][..., : b.size(s, -1), :]
        total = u * b.filled(dys[1:2], [s])[0][..., None, :] @ vh
        if du is not None or dvh is not None:
            _require_reduced(self.full, x, "full_matrices=False")
        if du is not None:
            total += _by_singular_vectors(du, u, s) @ vh
        if dvh is not None:
            total += u @ _by_singular_vectors(dvh.mT, vh.mT, s).mT
        return total


def _by_singular_vectors(du: Tensor, u: Tensor, s: Tensor) -> Tensor:
    """Their turn within their own span, and their move out of it."""
    within, row = u.mT @ du, s[..., None, :]
    return u @ (_reciprocal_gaps(s * s) * (within - within.mT) * row) + (du - u @ within) / row


def _require_reduced(full: bool, x: Tensor, remedy: str) -> None:
    if full and (x.type.dims is None or x.type.dims[-1] != x.type.dims[-2]):
        raise UnsupportedError(f"the vectors that complete a basis have no gradient. Use {remedy}.")


@immutable
class Qr(MatrixOp):
    """The QR factorisation, as in NumPy."""

    full: bool
    name = "qr"
    square = False
    several_outputs = True

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        count = rows if self.full else sizes.minimum(rows, columns)
        return [TensorType(dtype, (rows, count)), TensorType(dtype, (count, columns))]

    def compute(self, x: Array) -> Any:
        return np.linalg.qr(x, "complete" if self.full else "reduced")

    def vjp(self, b: Backward, dys: Gradients, ys: Sequence[Tensor], x: Tensor) -> Tensor:
        """The first columns of a wide matrix decide q, and the rest are only multiplied by it."""
        _require_reduced(self.full, x, "mode='reduced'")
        (q, r), (dq, dr), count = ys, b.filled(dys, ys), b.size(ys[0], -1)
        square, rest = r[..., :count], dr[..., count:]
        dq += x[..., count:] @ rest.mT
        mixed = square @ b.triu(dr[..., :count]).mT - dq.mT @ q
        mirrored = b.tril(mixed, k=-1) + b.tril(mixed, k=-1).mT + b.from_diagonal(b.diagonal(mixed))
        return b.concat([_by_upper(square, (dq + q @ mirrored).mT).mT, q @ rest], axis=-1)


@immutable
class Lu(MatrixOp):
    """The LU factorisation: l and u in one matrix, without l's ones, and the order of the rows."""

    name = "lu"
    no_vjp = "none is written for it"
    failure = Solve.failure

    def results(self, dtype: DType, rows: sizes.Dim, columns: sizes.Dim) -> list[TensorType]:
        return [TensorType(dtype, (rows, columns)), TensorType(INT64, (rows,))]

    def compute(self, x: Array) -> Any:
        """NumPy offers none. This eliminates one column at a time, in all matrices at once."""
        packed = np.array(x)
        order = np.array(np.broadcast_to(np.arange(x.shape[-1]), x.shape[:-1]))
        batch = np.indices(x.shape[:-2], sparse=True)
        for k in range(x.shape[-1]):
            here, best = (*batch, k), (*batch, k + np.abs(packed[..., k:, k]).argmax(-1))
            for table in (packed, order):
                table[here], table[best] = table[best].copy(), table[here].copy()
            if not packed[..., k, k].all():
                raise np.linalg.LinAlgError
            factors = packed[..., k + 1 :, k, None]
            factors /= packed[..., k, k, None, None]
            packed[..., k + 1 :, k + 1 :] -= factors * packed[..., k, None, k + 1 :]
        return packed, order
