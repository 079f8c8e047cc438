"""Matrix products and Einsum."""

from __future__ import annotations

from headrace.formats.tensorflow.registry import converts, require
from headrace.ops.einsum import einsum
from headrace.ops.operands import apply
from headrace.ops.products import MatMul
from headrace.ops.tensor import Tensor
from headrace.ops.views import ensure_shape


@converts("MatMul")
def mat_mul(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    a, b = (x if x.ndim == 2 else ensure_shape(x, [None, None]) for x in (a, b))
    return (a.T if transpose_a else a) @ (b.T if transpose_b else b)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_mat_mul(
    a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False, Tout: object = None
) -> Tensor:
    require(a.dtype.kind != "c" or not (adj_x or adj_y), "the adjoint of a complex matrix")
    require(Tout is None or Tout == a.dtype, "a product in another dtype than its factors'")
    return apply(MatMul(), a.mT if adj_x else a, b.mT if adj_y else b)


@converts("Einsum")
def einstein_sum(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation, *operands)
