"""Ops that give the same elements, in the same order, under another shape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace._immutable import immutable
from headrace.ir import sizes
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker, Rows
from headrace.ir.sizes import Dim
from headrace.ir.types import Contents, Dims, TensorType, format_dims
from headrace.ops.shape.family import Move

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


class View(Move):
    """The family. A back end need not copy anything."""

    batch_axes = None
    reads = "nothing"

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor, *_: Tensor) -> Tensor:
        return b.reshape(dy, b.shape(x))


@immutable
class Identity(View):
    name = "identity"
    list_operands = (0,)

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
        return dy


@immutable
class Default(Identity):
    """A placeholder that stands for its input unless it is fed."""

    dims: Dims | None
    name = "default"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        return x if x.items else x.with_dims(self.dims)

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        return None


@immutable
class IfFed(Identity):
    """Takes a tensor and two others: gives the first of those if it is fed, and else the second.

    A plan holds only the one that it gives, so a fed tensor cuts off the mask that goes with it.
    """

    name = "if_fed"

    def inputs_read(self, first_is_fed: bool) -> slice:
        return slice(1, 2) if first_is_fed else slice(2, 3)

    def infer(self, check: Checker, *inputs: TensorType) -> TensorType:
        return inputs[-1].with_dims(inputs[-1].dims)

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[-1]

    def infer_values(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        return None

    def differentiable_inputs(self, count: int) -> range:
        return range(2, 3)


@immutable
class EnsureShape(View):
    shape: tuple[int | None, ...]
    name = "ensure_shape"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        def problem() -> str:
            return f"{x} does not have the shape {format_dims(self.shape)}."

        pairs = zip(check.rank(x, len(self.shape)), self.shape, strict=True)
        return x.with_dims(a if b is None else check.equal(a, b, problem) for a, b in pairs)

    def evaluate(self, x: Array) -> Array:
        return x


@immutable
class Reshape(View):
    """One size may be -1, and is then worked out: beside a 0, from the sizes that are not 0."""

    name = "reshape"
    size_operands = batch_size_operands = (1,)

    def infer(self, check: Checker, x: TensorType, shape: TensorType) -> TensorType:
        target = check.integers(shape)
        if target is None:
            return x.with_dims(None)

        def problem() -> str:
            return f"cannot reshape {x} to {format_dims(target)}."

        for size in target:
            check.at_least(size, -1, problem)
        check.at_least(1, sum(sizes.if_negative(size, 1, 0) for size in target), problem)
        count = sizes.unknown() if x.dims is None else x.count
        stated = sizes.product(sizes.if_negative(size, 1, size) for size in target)
        rest = None if x.dims is None else _quotient(x.dims, target)
        if rest is None:
            beside_zero = _without_zeros(x.dims or (count,)) // _without_zeros(target)
            rest = sizes.if_negative(stated - 1, beside_zero, sizes.floor_divide(count, stated))
        dims = tuple(sizes.if_negative(size, rest, sizes.maximum(size, 0)) for size in target)
        check.equal(sizes.product(dims), count, problem)
        return x.with_dims(dims)

    def evaluate(self, x: Array, shape: Array) -> Array:
        target = shape.ravel().tolist()
        if x.size == 0 and 0 in target:  # NumPy will not work out a -1 here
            rest = _without_zeros(x.shape) // _without_zeros(target)
            target = [rest if size < 0 else size for size in target]
        return x.reshape(target)

    def keeps_rows_apart(self, rows: Rows) -> bool:
        if rows.sole_axis is None:
            return False
        before = sizes.product(rows.inputs[0].known_dims[: rows.sole_axis])
        return before == sizes.product(rows.result.known_dims[: rows.result_axis])


def _quotient(dims: Dims, target: Dims) -> Dim | None:
    """Equal sizes cancel first, since a product of sums cannot be taken apart again."""
    if 0 in target:
        return None
    over, under = Counter(dims), Counter(sizes.if_negative(size, 1, size) for size in target)
    return sizes.exact_quotient(
        *(sizes.product(x.elements()) for x in (over - under, under - over))
    )


def _without_zeros(dims: Sequence[Dim]) -> Dim:
    return sizes.product(sizes.maximum(size, 1) for size in dims)


@immutable
class ExpandDims(View):
    axes: tuple[int, ...]
    name = "expand_dims"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        if x.dims is None:
            return x
        rank, old = len(x.dims) + len(self.axes), iter(x.dims)
        axes = check.axes(self.axes, rank)
        return x.with_dims(1 if axis in axes else next(old) for axis in range(rank))

    def evaluate(self, x: Array) -> Array:
        return np.expand_dims(x, self.axes)


@immutable
class Squeeze(View):
    """Without axes it drops every size of 1, so the rank is known only if all sizes are."""

    axes: tuple[int, ...] | None
    name = "squeeze"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        if x.dims is None:
            return x
        if self.axes is None:
            static = all(isinstance(size, int) for size in x.dims)
            return x.with_dims([size for size in x.dims if size != 1] if static else None)
        axes = check.axes(self.axes, len(x.dims))
        for axis in axes:
            check.equal(x.dims[axis], 1, lambda: f"the axes {list(axes)} of {x} must have size 1.")
        return x.with_dims(size for axis, size in enumerate(x.dims) if axis not in axes)

    def evaluate(self, x: Array) -> Array:
        return np.squeeze(x, self.axes)


def behind_identities(x: Tensor) -> Tensor:
    while type(x.producer.op) is Identity:
        (x,) = x.producer.inputs
    return x


def behind_views(x: Tensor) -> Tensor:
    while isinstance(x.producer.op, View):
        x = x.producer.inputs[0]
    return x
