"""Functions with side effects: assignments, moving averages and assertions."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import identity
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import BOOL, INT64, INTEGERS
from headrace.ops.control.effects import Assert
from headrace.ops.control.fit_marks import MovingAverageUpdate
from headrace.ops.operands import Operand, alike, apply, as_tensor, first_tensor
from headrace.ops.state.variables import Mode, Update, storage_of


def checked(x: Tensor, condition: Tensor, problem: str, *shown: Tensor) -> Tensor:
    """x, in a run that fails unless all of the condition holds."""
    if (known := condition.type.integers) is not None and all(known):
        return x
    with x.graph.control_dependencies([assert_that(condition, problem, *shown)]):
        return identity(x)


def checked_division(divide: maths.Binary, a: Tensor, b: Tensor) -> Tensor:
    """A quotient or a remainder, in a run that fails if it divides an integer by zero."""
    if b.dtype.kind in INTEGERS and not all(b.type.integers or [0]):
        allowed = maths.not_equal(b, 0)
        if not a.type.static_count:  # dividing no elements is no error
            allowed |= reductions.any(maths.equal(creation.shape(a, dtype=INT64), 0))
        b = checked(b, allowed, "an integer is divided by zero. The divisor is", b)
    return divide(a, b)


def update(
    variable: Tensor, mode: Mode, value: Operand, rows: Operand | None, name: str | None
) -> Tensor:
    indices = [] if rows is None else [as_tensor(variable.graph, rows, INT64)]
    return apply(Update(storage_of(variable), mode), alike(variable, value)[1], *indices, name=name)


def assign(variable: Tensor, value: Operand, /, *, name: str | None = None) -> Tensor:
    """Sets a variable and returns its new value. It runs only if fetched or depended on."""
    return update(variable, "assign", value, None, name)


def assign_add(variable: Tensor, value: Operand, /, *, name: str | None = None) -> Tensor:
    """Adds to a variable atomically, and returns its new value."""
    return update(variable, "add", value, None, name)


def scatter_assign(
    variable: Tensor, rows: Operand, values: Operand, /, *, name: str | None = None
) -> Tensor:
    """Sets some rows of a variable. If a row is listed twice, the later value wins."""
    return update(variable, "assign", values, rows, name)


def scatter_add(
    variable: Tensor, rows: Operand, values: Operand, /, *, name: str | None = None
) -> Tensor:
    """Adds to some rows of a variable. A row that is listed twice receives both values."""
    return update(variable, "add", values, rows, name)


def assert_that(
    condition: Operand, message: str = "", /, *shown: Tensor, name: str | None = None
) -> Node:
    """Returns a node that fails the run unless every element of the condition is true.

    The error shows `message` and the values of the `shown` tensors.
    """
    graph = first_tensor(condition, *shown).graph
    op = Assert(f"the assertion failed: {message}".rstrip())
    return graph.ir.add(op, [as_tensor(graph, condition, BOOL), *shown], name)


def with_moving_average(
    y: Tensor,
    variable: Tensor,
    target: Tensor,
    *,
    momentum: Operand = 0.0,
    weights: Sequence[Tensor] = (),
) -> Tensor:
    """y. A step of `fit` that needs it sets `variable * momentum + target * (1 - momentum)`.

    That is done with the step's other updates, and an optimiser's update comes on top. A layer
    counts as frozen if the fit trains none of its `weights`. Then nothing is set, and if this is
    built in a branch on `g.training`, the fit takes the other one.
    """
    return apply(MovingAverageUpdate(), y, variable, *alike(target, momentum), *weights)
