"""Lookup tables. A table is two tensors, its keys and its values, so it is saved like any others.

A table that a file's initialiser fills, or that runs change, keeps the two in cells.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.graph import sizes
from headrace.graph.dtypes import INT64, Array
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops import creation
from headrace.ops.claims import Claim
from headrace.ops.operands import Operand, apply, as_tensor, first_tensor
from headrace.ops.sources import Cell

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor

Change: TypeAlias = Literal["replace", "insert", "remove"]

_KEYS = "biuO"


@immutable
class Lookup(Op):
    """Takes keys, a row of values for each, what to look up, and what to give where it is no key.

    Of equal keys the first counts.
    """

    name = "lookup"
    no_gradient = "a table is no weight. Look up positions, and use hr.take"

    def infer(
        self,
        check: Checker,
        keys: TensorType,
        values: TensorType,
        x: TensorType,
        default: TensorType,
    ) -> TensorType:
        check.kind(keys, _KEYS)
        check.same_dtype(keys, x)
        check.same_dtype(values, default)
        (count,) = check.rank(keys, 1, "the keys")
        if values.dims is None or x.dims is None or default.dims is None:
            return values.with_dims(None)
        check.axis(0, len(values.dims))
        check.equal(count, values.dims[0], lambda: f"the keys {keys} do not fit values {values}.")
        result = values.with_dims(x.dims + values.dims[1:])
        trailing = result.known_dims[len(result.known_dims) - len(default.dims) :]
        check.same_shape(default, values.with_dims(trailing), "the default")
        return result

    def evaluate(self, keys: Array, values: Array, x: Array, default: Array) -> Array:
        return rows_at(values, found_in(places_of(keys), x), default)


def places_of(keys: Array) -> dict[object, int]:
    return dict(zip(keys[::-1].tolist(), reversed(range(len(keys))), strict=True))


def found_in(places: dict[object, int], x: Array) -> Array:
    return np.array([places.get(key, -1) for key in x.ravel().tolist()], INT64).reshape(x.shape)


def rows_at(values: Array, places: Array, default: Array) -> Array:
    """The rows of `values` at these places, and the default where a place is -1."""
    shape = places.shape + values.shape[1:]
    if not len(values):
        return np.broadcast_to(default, shape)
    rows = values.take(places.ravel(), 0).reshape(shape)
    np.copyto(rows, default, where=(places < 0).reshape(places.shape + (1,) * (values.ndim - 1)))
    return rows


class Table(NamedTuple):
    """A mapping from strings or integers to rows of values, as two tensors of equal length.

    Of equal keys the first counts. A plan indexes constant keys once, and not in each run.
    """

    keys: Tensor
    values: Tensor

    @staticmethod
    def of_positions(keys: Tensor) -> Table:
        """The table from each key to its position, as int64."""
        return Table(keys, creation.arange(creation.shape(keys, dtype=INT64)[0]))

    def size(self) -> Tensor:
        """The number of keys, as int64."""
        return creation.shape(self.keys, dtype=INT64)[0]

    def lookup(self, x: Operand, /, default: Operand, *, name: str | None = None) -> Tensor:
        """The value for each element of x, or `default` where that is no key."""
        graph = first_tensor(*self, x).graph
        keys, values = (as_tensor(graph, part) for part in self)
        x, default = as_tensor(graph, x, keys.dtype), as_tensor(graph, default, values.dtype)
        return apply(Lookup(), keys, values, x, default, name=name)


@immutable
class Handle(Op):
    """Stands for a table's cells where a file passes the table around. It gives a mere 0."""

    keys: Cell
    values: Cell
    name = "table"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(INT64, ())

    def evaluate(self) -> Array:
        return np.zeros((), INT64)


@immutable
class ReadTable(Op):
    """Gives the keys and the values that a table holds at this point of a run."""

    keys: Cell
    values: Cell
    name = "table_read"
    no_gradient = "a table is no weight"
    has_effect = True

    def infer(self, check: Checker) -> tuple[TensorType, ...]:
        count, keys, values = sizes.unknown(), self.keys.latest, self.values.latest
        if keys.ndim != 1 or values.shape[:1] != keys.shape:
            check.fail(f"keys of shape {keys.shape} and values of {values.shape} make no table.")
        return TensorType(keys.dtype, (count,)), TensorType(
            values.dtype, (count, *values.shape[1:])
        )

    def evaluate(self) -> tuple[Array, Array]:
        with Claim(reads=frozenset([self.keys, self.values])):
            if self.keys.unset is not None:
                raise RunError(
                    f"The table '{self.keys.unset}' is not filled yet. Run its initialiser first."
                )
            return self.keys.value, self.values.value


@immutable
class WriteTable(Op):
    """Takes keys and, unless it removes them, their values. Of equal keys the last counts."""

    keys: Cell
    values: Cell
    change: Change
    name = "table_write"
    no_gradient = "it changes a table"
    has_effect = True

    def infer(self, check: Checker, keys: TensorType, *values: TensorType) -> tuple[()]:
        held_keys, held_values = ReadTable(self.keys, self.values).infer(check)
        check.same_dtype(held_keys, keys)
        check.rank(keys, 1, "the keys")
        if bool(values) == (self.change == "remove"):
            check.fail("it takes values beside the keys, unless it removes those.")
        for given in values:
            check.same_dtype(held_values, given)
            dims = keys.dims and keys.dims + held_values.known_dims[1:]
            check.same_shape(given, given.with_dims(dims), "the values")
        return ()

    def evaluate(self, keys: Array, *values: Array) -> tuple[()]:
        with Claim(writes=frozenset([self.keys, self.values])):
            kept = 0 if self.change == "replace" else None
            old_keys, old_values = self.keys.value[:kept], self.values.value[:kept]
            every_key = np.concatenate([old_keys, keys])
            places = dict(zip(every_key.tolist(), range(len(every_key)), strict=True))
            rows = np.concatenate([old_values, *values])
            chosen = np.array([place for place in places.values() if place < len(rows)], INT64)
            self.keys.replace(every_key[chosen])
            self.values.replace(rows[chosen])
        return ()
