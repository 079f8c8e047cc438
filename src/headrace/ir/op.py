"""What an op must say about itself, and the checker that its type rule works with."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import zip_longest
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn

from headrace.errors import MAX_OUTPUTS, MAX_RANK, ShapeError
from headrace.ir import sizes
from headrace.ir.dtypes import INTEGERS, describe_kinds, kind_of, name_of
from headrace.ir.sizes import Dim
from headrace.ir.types import Contents, Dims, ListInfo, TensorType, format_dims

EVERY = range(sys.maxsize)  # of an op's inputs


class Op:
    """An operation with its attributes. Ops are immutable, and equal ones compute the same."""

    name: str
    """As `explain` and generated node names show it."""

    size_operands: ClassVar[tuple[int, ...]] = ()
    """The inputs whose elements are sizes or positions, and so decide the result's shape."""

    has_effect: ClassVar[bool] = False
    """Whether a run must be kept as it is: never folded, merged with another or dropped."""

    is_opaque: ClassVar[bool] = False
    """Whether it stands for a node of a file that could not be converted."""

    checks_values: ClassVar[bool] = False
    """Whether it can fail on inputs of the right shapes."""

    list_operands: ClassVar[Container[int]] = ()
    """The inputs that may be tensor lists."""

    several_outputs: ClassVar[bool] = False
    """Whether `vjp` gets its outputs, and their gradients, as tuples."""

    no_vjp: ClassVar[str | None] = None
    """Why an op that takes and gives floats has no `vjp`."""

    reads: ClassVar[Literal["all", "picked", "nothing"]] = "all"
    """How much of the first input it loads: a gather only what it picks, and a view nothing."""

    batch_axes: ClassVar[slice | None] = slice(0)
    """The axes of the first input along which it works on each slice by itself.

    None allows any axis of any input, for an op whose result's type shows if it mixed rows.
    """

    batch_rule_is_exact: ClassVar[bool] = False
    """Whether it surely mixes or reorders rows wherever `keeps_rows_apart` is false."""

    batch_size_operands: ClassVar[tuple[int, ...]] = ()
    """The inputs in which the batch size only sets the result's shape."""

    fills_batch: ClassVar[bool] = False
    """Whether it makes each row as it would alone, where only such an input brings in the batch."""

    def infer(self, *args: Any, **kwargs: Any) -> TensorType | tuple[TensorType, ...]:
        """The type rule: (checker, *input types) to the type of each output."""
        raise NotImplementedError

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """The NumPy kernel: input arrays to an array, or a tuple for several. Writes no input."""
        raise NotImplementedError

    def vjp(self, *args: Any, **kwargs: Any) -> Any:
        """(backward, dy, y, *inputs) to the gradient of input `backward.index`, or None if 0.

        It builds ordinary nodes. Among several outputs, one that no loss needs has None for dy.
        """
        raise NotImplementedError

    def inputs_read(self, first_is_fed: bool) -> slice:
        """The inputs that a run needs. A plan's copy of the node has only those."""
        return slice(None)

    def differentiable_inputs(self, count: int) -> range:
        return range(count)

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        """The elements of a small integer result, as far as those of the inputs tell."""
        return None

    def flops(self, result: TensorType, *inputs: TensorType) -> Dim:
        """Its arithmetic, for inputs of known rank. An FMA counts two, and any function one."""
        return 0

    def keeps_rows_apart(self, rows: Rows) -> bool:
        """The batch rule: whether each row of the results follows from that row of the inputs."""
        if self.batch_axes is None:
            return True
        return rows.sole_axis in range(rows.inputs[0].rank or 0)[self.batch_axes]


class Rows(NamedTuple):
    """The types of a node's inputs and first result, and the axis of each that holds the batch."""

    inputs: Sequence[TensorType]
    axes: Sequence[int | None]
    result: TensorType
    result_axis: int | None

    @property
    def sole_axis(self) -> int | None:
        """The first input's, unless another input holds the batch too."""
        return self.axes[0] if all(axis is None for axis in self.axes[1:]) else None

    @property
    def keep_their_size(self) -> bool:
        """Whether only the first input holds the batch, and that axis keeps its size."""
        axis = self.sole_axis
        return axis is not None and self.inputs[0].known_dims[axis] == self.result.known_dims[axis]

    def lie_across(self, axis: int) -> bool:
        """Whether the first input holds the batch, on another axis than this."""
        return self.axes[0] is not None and self.axes[0] != axis % len(self.inputs[0].known_dims)


class Checker:
    """Holds a type rule's conditions. What cannot be decided yet is kept for the run.

    A back end tests the kept conditions, and where one fails it applies the same rule to the
    run's true shapes, so that each message is written once.
    """

    __slots__ = ("guards",)

    def __init__(self) -> None:
        self.guards: list[Dim] = []  # each must come to zero

    def fail(self, problem: str) -> NoReturn:
        raise ShapeError(problem)

    def zero(self, size: Dim, problem: Callable[[], str]) -> None:
        if isinstance(size, sizes.Size):
            self.guards.append(size)
        elif size:
            self.fail(problem())

    def equal(self, a: Dim, b: Dim, problem: Callable[[], str]) -> Dim:
        """Requires a == b, and returns the better known of the two."""
        self.zero(a - b, problem)
        return b if isinstance(b, int) else a

    def at_least(self, a: Dim, b: Dim, problem: Callable[[], str]) -> None:
        self.zero(sizes.maximum(b - a, 0), problem)

    def kind(self, x: TensorType, kinds: str) -> None:
        if kind_of(x.dtype) not in kinds:
            self.fail(f"it takes {describe_kinds(kinds)} values, not {x}. Cast with hr.astype.")

    def same_dtype(self, *types: TensorType) -> None:
        if any(other.dtype != types[0].dtype for other in types):
            names = " and ".join(dict.fromkeys(name_of(other.dtype) for other in types))
            self.fail(f"its inputs must have one dtype, not {names}. Cast with hr.astype.")

    def items(self, x: TensorType) -> ListInfo:
        if x.items is None:
            self.fail(f"it takes a tensor list, not {x}. Make one with g.tensor_list.")
        return x.items

    def same_shape(self, x: TensorType, expected: TensorType, role: str) -> None:
        if expected.dims is not None:
            for a, b in zip(self.rank(x, len(expected.dims), role), expected.dims, strict=True):
                self.equal(a, b, lambda: f"{role} must be {expected}, but is {x}.")

    def rank(self, x: TensorType, rank: int, role: str = "the input") -> Dims:
        """The sizes of x, which must have this rank."""
        if x.dims is None:
            return self.unknowns(rank)
        if len(x.dims) != rank:
            self.fail(f"{role} must have rank {rank}, but is {x}.")
        return x.dims

    def axis(self, axis: int, rank: int) -> int:
        if not hasattr(axis, "__index__") or not -rank <= axis < rank:
            self.fail(f"there is no axis {axis} in a tensor of rank {rank}.")
        return axis % rank

    def axes(self, axes: Iterable[int], rank: int) -> tuple[int, ...]:
        positive = tuple(self.axis(axis, rank) for axis in axes)
        if len(set(positive)) != len(positive):
            self.fail(f"the axes {list(axes)} name an axis twice.")
        return positive

    def outputs(self, count: int) -> None:
        if count > MAX_OUTPUTS:
            self.fail(f"a node can have at most {MAX_OUTPUTS:,} outputs, not {count:,}.")

    def unknowns(self, count: int) -> Dims:
        return tuple(sizes.unknown() for _ in range(count))

    def integers(self, x: TensorType) -> Dims | None:
        """The elements of a size operand, or None where even their number is unknown."""
        self.kind(x, INTEGERS)
        count = x.static_count
        if count is None:
            return None
        if count > 2 * MAX_RANK:
            self.fail(f"{x} is too long to hold sizes.")
        contents = x.contents or (None,) * count
        return tuple(sizes.unknown(signed=True) if item is None else item for item in contents)

    def not_negative(self, dims: Dims) -> Dims:
        for size in dims:
            self.at_least(size, 0, lambda: f"sizes cannot be negative, as in {format_dims(dims)}.")
        return tuple(sizes.maximum(size, 0) for size in dims)

    def broadcast(self, *shapes: Dims) -> Dims:
        def problem() -> str:
            return f"the shapes {' and '.join(map(format_dims, shapes))} do not broadcast."

        if all(dims == shapes[0] for dims in shapes):
            return shapes[0]
        result: list[Dim] = []
        for column in zip_longest(*map(reversed, shapes), fillvalue=1):
            size = functools.reduce(sizes.broadcast, column)
            for other in column:
                if other != 1 and other != size:
                    self.zero((other - 1) * (other - size), problem)
            result.append(size)
        return tuple(reversed(result))


def infer(op: Op, inputs: Sequence[TensorType]) -> tuple[tuple[TensorType, ...], Dims]:
    """The types of an op's outputs, and the guards that a run must still pass."""
    checker = Checker()
    for index, x in enumerate(inputs):
        if x.items and index not in op.list_operands:
            checker.fail(f"it takes tensors, not a {x}. Use hr.lists.read or hr.lists.stack.")
    result = op.infer(checker, *inputs)
    return (result if isinstance(result, tuple) else (result,)), tuple(checker.guards)
