"""`hr.Table`: a lookup table as two tensors, so that it is saved like any others."""

from __future__ import annotations

from typing import NamedTuple

from headrace.functional.array import creation
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.indexing.lookup import Lookup
from headrace.ops.operands import Operand, apply, as_tensor, first_tensor


class Table(NamedTuple):
    """A lookup table from strings or integers to values, stored as two tensors.

    Constant keys are indexed once when the graph is compiled, not on each run.

    Args:
        keys: A vector of strings or integers. If a key is repeated, its first occurrence is used.
        values: A tensor with one value, or one row of values, for each key.

    Example:
        >>> g = hr.Graph()
        >>> prices = hr.Table(g.constant(["tea", "jam"]), g.constant([2.5, 4.0]))
        >>> g.run({}, prices.lookup(["jam", "oil"], 0)).tolist()
        [4.0, 0.0]
    """

    keys: Tensor
    values: Tensor

    @staticmethod
    def of_positions(keys: Tensor) -> Table:
        """Returns a table that maps each key to its index, as int64."""
        return Table(keys, creation.arange(creation.shape(keys, dtype=INT64)[0]))

    def size(self) -> Tensor:
        """Returns the number of keys, as an int64 tensor."""
        return creation.shape(self.keys, dtype=INT64)[0]

    def lookup(self, x: Operand, /, default: Operand, *, name: str | None = None) -> Tensor:
        """Returns the value for each element of x, or `default` if the element is not a key."""
        graph = first_tensor(*self, x).graph
        keys, values = (as_tensor(graph, part) for part in self)
        x, default = as_tensor(graph, x, keys.dtype), as_tensor(graph, default, values.dtype)
        return apply(Lookup(), keys, values, x, default, name=name)
