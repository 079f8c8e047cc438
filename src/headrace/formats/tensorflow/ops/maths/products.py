"""Matrix products and Einsum."""

from __future__ import annotations

from headrace.formats.tensorflow.registry import converts
from headrace.functional.array.einsum import einsum
from headrace.functional.array.manipulation import ensure_shape
from headrace.functional.array.matrices import adjoint
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, DType
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply


@converts("MatMul")
def mat_mul(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    a, b = (x if x.ndim == 2 else ensure_shape(x, [None, None]) for x in (a, b))
    return (a.T if transpose_a else a) @ (b.T if transpose_b else b)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_mat_mul(
    a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False, Tout: DType | None = None
) -> Tensor:
    a, b = (x if Tout is None or x.dtype == Tout else x.astype(Tout) for x in (a, b))
    return apply(MatMul(), adjoint(a) if adj_x else a, adjoint(b) if adj_y else b)


@converts("SparseMatMul", ignoring=["a_is_sparse", "b_is_sparse"])
def mostly_zero_mat_mul(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """Its operands are dense, whatever its name says."""
    a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    return mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@converts("Einsum")
def einstein_sum(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation, *operands)
