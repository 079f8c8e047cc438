"""The tensor that users hold, with its operators."""

from __future__ import annotations

import datetime
import operator
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol, TypeAlias, cast

from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional.array import bits, maths, reductions
from headrace.functional.array.indexing import subscript
from headrace.functional.array.manipulation import (
    matrix_transpose,
    permute_dims,
    reshape,
    squeeze,
    unstack,
)
from headrace.functional.array.matrices import matmul
from headrace.ir import nodes
from headrace.ir.dtypes import BOOL, FLOAT32, STRING, Array, default_dtype
from headrace.ops.operands import Axes, Operand, is_tensor, rank_of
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


class _Reducing(Protocol):
    def __call__(
        self, axis: Axes | None = None, *, keepdims: bool = False, dtype: DTypeLike | None = None
    ) -> Tensor: ...


def _reducing(function: Callable[..., Tensor]) -> _Reducing:
    """A reduction's method. `np.sum(x)` and its like call it too, with an `out` of None."""

    def method(
        self: Tensor,
        axis: Axes | None = None,
        *,
        keepdims: bool = False,
        dtype: DTypeLike | None = None,
        **numpy_options: object,
    ) -> Tensor:
        _require_unset(numpy_options)
        return function(self if dtype is None else self.astype(dtype), axis, keepdims=keepdims)

    method.__name__ = method.__qualname__ = name = function.__name__
    method.__doc__ = f"Applies `hr.{name}` to the tensor, after casting it to any given `dtype`."
    return cast(_Reducing, method)


def _require_unset(options: dict[str, object]) -> None:
    for key, value in options.items():
        if key not in ("out", "ddof") or not (value is None or (key == "ddof" and value == 0)):
            raise TypeError(f"A tensor's reductions take axis, keepdims and dtype, but no {key}.")


def _packed(items: tuple[Any, ...]) -> Any:
    """Sizes or axes, given one by one or as one sequence or vector."""
    if len(items) != 1:
        return items
    is_scalar = isinstance(items[0], Number) or getattr(items[0], "ndim", None) == 0
    return items if is_scalar else items[0]


class Tensor(nodes.Value):
    """A symbolic array in a graph. It has a value only during a run.

    Operators and methods work as on a NumPy array, but add nodes to the graph. `==` and `!=`
    compare elements, although lists and dicts still find a tensor by its identity.

    Attributes:
        name: The name by which to feed or fetch the tensor.
        dtype: The NumPy dtype.
        ndim: The number of dimensions, or None if that is unknown.
        graph: The graph that the tensor belongs to.
        producer: The node that computes the tensor.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [None, 2])
        >>> y = (x * 2).sum(axis=1)
        >>> y.shape, y.producer.kind
        ((None,), 'sum')
        >>> g.run({x: [[1, 2]]}, y)
        array([6.], dtype=float32)
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that `array + tensor` comes to our operators
    __hash__ = nodes.Value.__hash__

    @property
    def graph(self) -> Builder:
        return cast("Builder", self.producer.block.graph.face())

    @property
    def value(self) -> Array:
        """The current value of a variable or a constant, as a read-only array."""
        if not isinstance(self.producer.op, Constant | Variable):
            raise GraphError(f"'{self.name}' is not a variable or constant. Fetch it with g.run.")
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
        """Casts the tensor to another dtype, as `hr.astype` does."""
        return maths.astype(self, dtype)

    def reshape(self, *shape: int | Tensor | Sequence[int | Tensor]) -> Tensor:
        """Reshapes the tensor. Give the shape as one sequence, or as separate arguments."""
        return reshape(self, _packed(shape))

    def flatten(self) -> Tensor:
        """Reshapes the tensor to one dimension."""
        return reshape(self, [-1])

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """Permutes the axes into the given order. By default it reverses them."""
        return permute_dims(self, _packed(axes)) if axes else self.T

    def squeeze(self, axis: Axes | None = None) -> Tensor:
        """Removes dimensions of size 1, as `hr.squeeze` does."""
        return squeeze(self, axis)

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """Limits each element to the range from `min` to `max`, as `hr.clip` does."""
        return maths.clip(self, min, max)

    def round(self) -> Tensor:
        """Rounds each element to the nearest whole number, as `hr.round` does."""
        return maths.round(self)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """Returns the index of the largest element along an axis, as `hr.argmax` does."""
        return reductions.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """Returns the index of the smallest element along an axis, as `hr.argmin` does."""
        return reductions.argmin(self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        """Returns the cumulative sum along an axis, or by default of the flattened tensor."""
        return reductions.cumulative_sum(self.flatten() if axis is None else self, axis=axis)

    sum = _reducing(reductions.sum)
    mean = _reducing(reductions.mean)
    prod = _reducing(reductions.prod)
    max = _reducing(reductions.max)
    min = _reducing(reductions.min)
    any = _reducing(reductions.any)
    all = _reducing(reductions.all)
    var = _reducing(reductions.var)
    std = _reducing(reductions.std)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in ("index", "type", "uses")]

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

    # Declared, since mypy may check the ops' VJPs before it has inferred these.
    __add__: ClassVar[Operator]
    __radd__: ClassVar[Operator]
    __sub__: ClassVar[Operator]
    __rsub__: ClassVar[Operator]
    __mul__: ClassVar[Operator]
    __rmul__: ClassVar[Operator]
    __truediv__: ClassVar[Operator]
    __rtruediv__: ClassVar[Operator]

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
