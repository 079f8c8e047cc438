"""The tensor that users hold, with its operators."""

from __future__ import annotations

import datetime
import operator
from collections.abc import Callable, Iterator
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional.array import bits, maths
from headrace.functional.array.indexing import subscript
from headrace.functional.array.manipulation import matrix_transpose, permute_dims, unstack
from headrace.functional.array.matrices import matmul
from headrace.ir import nodes
from headrace.ir.dtypes import BOOL, FLOAT32, STRING, Array, default_dtype
from headrace.ops.operands import Operand, is_tensor, rank_of
from headrace.ops.shape.views import Identity
from headrace.ops.sources import Constant
from headrace.ops.state.variables import Update, Variable, storage_of

if TYPE_CHECKING:
    from headrace.functional.builder import Builder


_LITERALS = Number, str, bytes, list, tuple, range
_NO_OPERANDS = type(None), datetime.date, datetime.time, datetime.timedelta, set, frozenset
_SLOTS = frozenset(nodes.Value.__slots__) - {"__weakref__"}

Operator: TypeAlias = "Callable[[Tensor, Operand], Tensor]"


def _operators(function: maths.Binary) -> tuple[Operator, Operator]:
    """An operator's method, and that of its mirror image."""
    return (lambda x, other: function(x, other)), (lambda x, other: function(other, x))


def _arithmetic(function: maths.Binary) -> tuple[Operator, Operator]:
    """The same, where booleans beside numbers count as 0 and 1, as in `x * (x != 0)`."""

    def counting(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
        return function(_as_number(a, b, function), _as_number(b, a, function), name=name)

    return _operators(counting)


def _as_number(x: Operand, beside: Operand, function: maths.Binary) -> Operand:
    if not is_tensor(x) or x.dtype != BOOL:
        return x
    if is_tensor(beside):
        dtype = beside.dtype
    else:
        dtype = FLOAT32 if function is maths.divide else default_dtype(beside)
    return x if dtype in (BOOL, STRING) else x.astype(dtype)


class Tensor(nodes.Value):
    """An edge of a `graph`, with a `name`, `dtype`, `ndim` and `producer`. A run gives it values.

    `==` and `!=` compare elements. Containers still find a tensor by its identity.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that `array + tensor` comes to our operators
    __hash__ = nodes.Value.__hash__

    @property
    def graph(self) -> Builder:
        return cast("Builder", self.producer.block.graph.face())

    @property
    def value(self) -> Array:
        """The array that a variable or a constant holds. It cannot be written."""
        if not isinstance(self.producer.op, Constant | Variable):
            raise GraphError(f"'{self.name}' is no variable or constant. Fetch it with g.run.")
        return self.producer.op.evaluate()

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        return permute_dims(self, range(rank_of(self, ".T"))[::-1])

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return matrix_transpose(self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The same as `hr.astype`."""
        return maths.astype(self, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the graph and the tensor's name."""
        return operator.getitem, (self.graph, self.name)

    def __getitem__(self, key: object) -> Tensor:
        return subscript(self, key)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(unstack(self))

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

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return _compared(maths.equal, self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return _compared(maths.not_equal, self, other)

    def __neg__(self) -> Tensor:
        return maths.negative(self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return maths.abs(self)

    def __invert__(self) -> Tensor:
        return bits.bitwise_invert(self)

    __add__, __radd__ = _arithmetic(maths.add)
    __sub__, __rsub__ = _arithmetic(maths.subtract)
    __mul__, __rmul__ = _arithmetic(maths.multiply)
    __truediv__, __rtruediv__ = _arithmetic(maths.divide)
    __floordiv__, __rfloordiv__ = _arithmetic(maths.floor_divide)
    __mod__, __rmod__ = _arithmetic(maths.remainder)
    __pow__, __rpow__ = _arithmetic(maths.pow)
    __matmul__, __rmatmul__ = _arithmetic(matmul)
    __and__, __rand__ = _operators(bits.bitwise_and)
    __or__, __ror__ = _operators(bits.bitwise_or)
    __xor__, __rxor__ = _operators(bits.bitwise_xor)
    __lshift__, __rlshift__ = _operators(bits.bitwise_left_shift)
    __rshift__, __rrshift__ = _operators(bits.bitwise_right_shift)
    __lt__, __gt__ = _operators(maths.less)
    __le__, __ge__ = _operators(maths.less_equal)


def _compared(function: maths.Binary, x: Tensor, other: Any) -> Tensor:
    # A list of fetches may hold both tensors and names, and be searched for either.
    is_name = isinstance(other, str) and x.dtype != STRING
    # Python's own answer for the others would be False, which an op takes without a word.
    if is_name or isinstance(other, (Tensor, *_NO_OPERANDS)):
        return Comparison(function, x, other)
    if isinstance(other, _LITERALS) or hasattr(other, "__array__"):
        return function(x, other)
    return NotImplemented  # type: ignore[no-any-return]


class Comparison(Tensor):
    """`a == b` or `a != b` of two tensors, which gets its node when it is first used as a tensor.

    Python asks `a == b` for its truth in `a in tensors`. That is answered by identity, and must
    leave the graph alone. Any other use reads a slot that is still unset, which builds the node.
    """

    __slots__ = ("_context", "_operation")

    def __init__(self, function: maths.Binary, a: Tensor, b: Any) -> None:
        graph = a.graph
        self._operation = function, a, b
        self._context = (
            graph.ir.block,
            graph.ir.controls,
            graph.ir.names.prefix,
            len(graph.ir.nodes),
        )

    def __bool__(self) -> bool:  # type: ignore[override]
        function, a, b = self._operation
        return (a is b) is (function is maths.equal)

    if not TYPE_CHECKING:  # or any attribute would pass

        def __getattr__(self, name):
            if name not in _SLOTS:
                raise AttributeError(f"'Tensor' object has no attribute '{name}'")
            self._build()
            return getattr(self, name)

    def _build(self) -> None:
        """As if where it was written, so that it serves in any branch or loop that follows."""
        (function, a, b), (block, controls, prefix, count) = self._operation, self._context
        graph = a.graph
        if isinstance(b, _NO_OPERANDS):
            raise GraphError(
                f"Cannot compare the elements of '{a.name}' with {b!r}. Compare with a number or "
                "a string, a time being its seconds since 1970. hr.isnan finds NaN."
            )
        if block.owner is not None:
            raise _too_late(a, "its branch or loop was built")
        storages = {
            storage_of(x) for x in (a, b) if is_tensor(x) and isinstance(x.producer.op, Variable)
        }
        if storages and any(
            isinstance(node.op, Update) and node.op.storage in storages
            for node in graph.ir.nodes[count:]
        ):
            raise _too_late(a, "an assignment to its variable")
        with (
            graph.ir.all_or_nothing(),
            graph.ir.inside(block, controls),
            graph.ir.names.under(prefix),
        ):
            node = graph.ir.add(Identity(), [function(a, b)])
        (made,) = node.outputs
        Tensor.__init__(self, cast(Any, node), 0, made.name, made.type)
        node.outputs, graph.ir.names.values[made.name] = (self,), self
        graph.ir.on_truncate[self] = self._taken_back

    def _taken_back(self) -> None:
        """The body that first used it may be built again, and then so is its node."""
        for slot in _SLOTS:
            delattr(self, slot)


def _too_late(x: Tensor, event: str) -> GraphError:
    return GraphError(
        f"A comparison of '{x.name}' with == or != is first used after {event}. "
        "Write it with hr.equal or hr.not_equal."
    )


Node: TypeAlias = nodes.Node[Tensor]
Block: TypeAlias = nodes.Block[Tensor]
