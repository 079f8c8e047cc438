"""The op that looks keys up in a table, which is a tensor of keys and one of values."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.ir.dtypes import INT64, Array
from headrace.ir.op import Checker, Op, Rows
from headrace.ir.types import TensorType

_KEYS = "biuO"


@immutable
class Lookup(Op):
    """A hash-table lookup of (keys, a row of values for each, the queries, a default).

    Of equal keys the first counts.
    """

    name = "lookup"
    no_vjp = "a table is no weight. Look up positions, and use hr.take"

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

    def keeps_rows_apart(self, rows: Rows) -> bool:
        return [axis is not None for axis in rows.axes] == [False, False, True, False]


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
