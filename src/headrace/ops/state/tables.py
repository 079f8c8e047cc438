"""Ops on the lookup tables that an initialiser fills or that runs change."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.concurrency.locks import Lock
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import INT64, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.state.storage import VariableStorage

Change: TypeAlias = Literal["replace", "insert", "remove"]


@immutable
class Handle(Op):
    """A lookup table's resource handle, where a file passes the table around. It gives a mere 0."""

    keys: VariableStorage
    values: VariableStorage
    name = "table"

    def infer(self, check: Checker) -> TensorType:
        return TensorType(INT64, ())

    def evaluate(self) -> Array:
        return np.zeros((), INT64)


@immutable
class ReadTable(Op):
    """A read of the keys and the values that a table holds at this point of a run."""

    keys: VariableStorage
    values: VariableStorage
    name = "table_read"
    no_vjp = "a table is no weight"
    has_effect = True

    def infer(self, check: Checker) -> tuple[TensorType, ...]:
        count, keys, values = sizes.unknown(), self.keys.latest, self.values.latest
        if keys.ndim != 1 or values.shape[:1] != keys.shape:
            check.fail(f"keys of shape {keys.shape} and values of {values.shape} make no table.")
        return TensorType(keys.dtype, (count,)), TensorType(
            values.dtype, (count, *values.shape[1:])
        )

    def evaluate(self) -> tuple[Array, Array]:
        with Lock(reads=frozenset([self.keys, self.values])):
            if self.keys.unset is not None:
                raise RunError(
                    f"The table '{self.keys.unset}' is not filled yet. Run its initialiser first."
                )
            return self.keys.value, self.values.value


@immutable
class WriteTable(Op):
    """A write of keys and, unless it removes them, their values. Of equal keys the last counts."""

    keys: VariableStorage
    values: VariableStorage
    change: Change
    name = "table_write"
    no_vjp = "it changes a table"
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
        with Lock(writes=frozenset([self.keys, self.values])):
            kept = 0 if self.change == "replace" else None
            old_keys, old_values = self.keys.value[:kept], self.values.value[:kept]
            every_key = np.concatenate([old_keys, keys])
            places = dict(zip(every_key.tolist(), range(len(every_key)), strict=True))
            rows = np.concatenate([old_values, *values])
            chosen = np.array([place for place in places.values() if place < len(rows)], INT64)
            self.keys.replace(every_key[chosen])
            self.values.replace(rows[chosen])
        return ()
