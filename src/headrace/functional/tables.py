"""`hr.Table`: a lookup table as two tensors, so that it is saved like any others."""

from __future__ import annotations

from typing import NamedTuple

from headrace.functional.array import creation
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.indexing.lookup import Lookup
from headrace.ops.operands import Operand, apply, as_tensor, first_tensor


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
