"""Products and the algebra of matrices."""

from __future__ import annotations

import string

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.ops.arithmetic import alike
from headrace.formats.samediff.registry import Flags, Floats, Ints, converts, filled
from headrace.functional import linalg
from headrace.functional.array.einsum import einsum
from headrace.functional.tensor import Tensor
from headrace.ops.operands import rank_of

_OF_MATRICES = {
    "matrix_determinant": linalg.det,
    "matrix_inverse": linalg.inv,
    "trace": linalg.trace,
}


@converts("mmul", "matmul")
def matmul(a: Tensor, b: Tensor, *, ints: Ints, floats: Floats) -> Tensor:
    turn_a, turn_b, turn_result = filled(ints, 0, 0, 0)
    alpha, beta = filled(floats, 1.0, 0.0)
    require(not beta, "adding to the result's old value")
    a, b = alike(a, b)
    product = _turned(_turned(a, turn_a) @ _turned(b, turn_b), turn_result)
    return product if alpha == 1 else product * alpha


def _turned(x: Tensor, turn: int) -> Tensor:
    return x.mT if turn and rank_of(x, "a transposed product") > 1 else x


@converts("tensordot", "tensormmul")
def tensordot(a: Tensor, b: Tensor, *, ints: Ints, flags: Flags) -> Tensor:
    """The arguments are the summed axes of a and then those of b, each after their count."""
    require(not any(flags), "a transposed operand")
    letters, count = iter(string.ascii_letters), ints[0]
    left, right = ([next(letters) for _ in range(rank_of(x, "tensordot"))] for x in (a, b))
    for i, j in zip(ints[1 : count + 1], ints[count + 2 :], strict=True):
        right[j] = left[i]
    kept = [letter for letter in left + right if (left + right).count(letter) == 1]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", *alike(a, b))


@converts(*_OF_MATRICES)
def of_matrices(x: Tensor, *, site: Site) -> Tensor:
    return _OF_MATRICES[site.node.op](x)
