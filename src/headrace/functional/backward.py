"""The context of a VJP: the functions that it builds with, and the gradient so far.

The VJPs stand beside their ops, and the gradient of one family needs the functions of another.
Handing the functions in keeps the families from importing each other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from headrace.functional import lists
from headrace.functional.array import creation, indexing, manipulation, matrices, reductions
from headrace.ir.dtypes import INT64, DType
from headrace.ops.indexing.gather import ScatterAdd
from headrace.ops.operands import apply
from headrace.ops.shape.broadcast import SumTo

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor

T = TypeVar("T")


class Backward:
    """The context of one call of a VJP, for the input at `index` of one node."""

    index: int

    arange = staticmethod(creation.arange)
    broadcast_to = staticmethod(manipulation.broadcast_to)
    concat = staticmethod(manipulation.concat)
    diagonal = staticmethod(matrices.diagonal)
    eye_like = staticmethod(matrices.eye_like)
    from_diagonal = staticmethod(matrices.from_diagonal)
    gather_nd = staticmethod(indexing.gather_nd)
    tril = staticmethod(matrices.tril)
    triu = staticmethod(matrices.triu)
    expand_dims = staticmethod(manipulation.expand_dims)
    pad = staticmethod(manipulation.pad)
    permute_dims = staticmethod(manipulation.permute_dims)
    reshape = staticmethod(manipulation.reshape)
    split = staticmethod(manipulation.split)
    stack = staticmethod(manipulation.stack)
    sum = staticmethod(reductions.sum)
    prod = staticmethod(reductions.prod)
    write = staticmethod(lists.write)
    resize = staticmethod(lists.resize)
    length = staticmethod(lists.size)

    def so_far(self) -> Tensor:
        """The input's gradient from its other readers, which the rule's result must then include.

        A rule that touches few elements adds into it, so that a loop does not pay for all of them.
        """
        raise NotImplementedError

    def once(self, build: Callable[[], T]) -> T:
        """What `build` gave when the rule was called for another input of this node, or now."""
        raise NotImplementedError

    def shape(self, x: Tensor) -> Tensor:
        return creation.shape(x, dtype=INT64)

    def size(self, x: Tensor, axis: int) -> int | Tensor:
        known = x.shape and x.shape[axis]
        return known if isinstance(known, int) else self.shape(x)[axis]

    def zeros_like(self, x: Tensor) -> Tensor:
        """The gradient of a list is a list, in which an unwritten element stands for zeros."""
        if x.type.items:
            return x.graph.tensor_list(x.dtype, growing=True)
        return creation.zeros_like(x)

    def zeros(self, shape: Tensor, dtype: DType) -> Tensor:
        return creation.full(shape, 0, dtype=dtype)

    def filled(self, gradients: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> list[Tensor]:
        """With zeros for the outputs that no loss needs."""
        pairs = zip(gradients, outputs, strict=True)
        return [self.zeros_like(y) if dy is None else dy for dy, y in pairs]

    def sum_like(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Undoes the broadcasting of x to the shape of y."""
        if x.type.dims is not None and x.type.dims == y.type.dims:
            return gradient
        return self.sum_to(gradient, self.shape(x))

    def sum_to(self, gradient: Tensor, shape: Tensor) -> Tensor:
        return apply(SumTo(), gradient, shape)

    def scatter_add(
        self, base: Tensor, indices: Tensor, rows: Tensor, axis: int, batch_dims: int = 0
    ) -> Tensor:
        return apply(ScatterAdd(axis, batch_dims, False), base, indices, rows)
