"""The tensor that users hold, with its operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn, TypeAlias, cast

from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.graph import nodes
from headrace.graph.dtypes import Array
from headrace.ops import bits, layout, maths, products, slicing
from headrace.ops.operands import Operand, rank_of
from headrace.ops.sources import Constant, Variable

if TYPE_CHECKING:
    from headrace.ops.builder import Builder


Operator: TypeAlias = "Callable[[Tensor, Operand], Tensor]"


def _operators(function: maths.Binary) -> tuple[Operator, Operator]:
    """An operator's method, and that of its mirror image."""
    return (lambda x, other: function(x, other)), (lambda x, other: function(other, x))


class Tensor(nodes.Value):
    """An edge of a `graph`, with a `name`, `dtype`, `ndim` and `producer`. A run gives it values.

    `==` compares identity, so that tensors can be keys; `hr.equal` compares elements.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that `array + tensor` comes to our operators

    @property
    def graph(self) -> Builder:
        return cast("Builder", self.producer.block.graph)

    @property
    def value(self) -> Array:
        """The array that a variable or a constant holds. It cannot be written."""
        if not isinstance(self.producer.op, Constant | Variable):
            raise GraphError(f"'{self.name}' is no variable or constant. Fetch it with g.run.")
        return self.producer.op.evaluate()

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        return layout.permute_dims(self, range(rank_of(self, ".T"))[::-1])

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return layout.matrix_transpose(self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The same as `hr.astype`."""
        return maths.astype(self, dtype)

    def __getitem__(self, key: object) -> Tensor:
        return slicing.subscript(self, key)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(slicing.unstack(self))

    def __bool__(self) -> NoReturn:
        raise GraphError(
            f"'{self.name}' has no value until a run, so Python cannot branch on it. "
            "Use hr.where or hr.cond."
        )

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise GraphError(
            f"'{self.name}' has no value until a run, so it cannot be part of an array. "
            "Fetch it with g.run, or join tensors with hr.stack"
        )

    def __neg__(self) -> Tensor:
        return maths.negative(self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return maths.abs(self)

    def __invert__(self) -> Tensor:
        return bits.bitwise_invert(self)

    __add__, __radd__ = _operators(maths.add)
    __sub__, __rsub__ = _operators(maths.subtract)
    __mul__, __rmul__ = _operators(maths.multiply)
    __truediv__, __rtruediv__ = _operators(maths.divide)
    __floordiv__, __rfloordiv__ = _operators(maths.floor_divide)
    __mod__, __rmod__ = _operators(maths.remainder)
    __pow__, __rpow__ = _operators(maths.pow)
    __matmul__, __rmatmul__ = _operators(products.matmul)
    __and__, __rand__ = _operators(bits.bitwise_and)
    __or__, __ror__ = _operators(bits.bitwise_or)
    __xor__, __rxor__ = _operators(bits.bitwise_xor)
    __lshift__, __rlshift__ = _operators(bits.bitwise_left_shift)
    __rshift__, __rrshift__ = _operators(bits.bitwise_right_shift)
    __lt__, __gt__ = _operators(maths.less)
    __le__, __ge__ = _operators(maths.less_equal)


Node: TypeAlias = nodes.Node[Tensor]
Block: TypeAlias = nodes.Block[Tensor]
