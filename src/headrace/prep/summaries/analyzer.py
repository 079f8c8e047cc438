"""The analyzer interface, and the op that stands for its results until they are known."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from headrace.errors import DataError, GraphError, RunError
from headrace.functional.numpy_function import Declared
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, STRING, Array, DType, as_dtype, convert
from headrace.ir.op import Checker, Op
from headrace.ir.packed import Packed, unpacked
from headrace.ir.types import Shape, TensorType
from headrace.ops.foreign import declared_type
from headrace.ops.operands import first_tensor, is_tensor
from headrace.prep.summaries.keys import as_array, distinct, text_order


class Analyzer(abc.ABC):
    """The base class for a statistic of the whole dataset. Call an instance on tensors to use it.

    Each part of the data gets its own summary from `start` and `add`, possibly on another thread or
    machine, so the analyzer itself must not keep state. Rows with a missing string or integer are
    skipped. A missing float arrives as NaN.

    Example:
        >>> class Zeros(hr.prep.Analyzer):
        ...     def start(self): return 0
        ...     def add(self, count, x): return count + (x == 0).sum()
        ...     def merge(self, earlier, later): return earlier + later
        ...     def finish(self, count): return count
        >>> hr.prep.analyze(lambda row: {"zeros": Zeros()(row["n"])}, {"n": [0, 3, 0]}).run({})
        {'zeros': array(2.)}
    """

    takes_packed: ClassVar[bool] = False  # strings in Arrow's layout, rather than as `bytes`

    @abc.abstractmethod
    def start(self) -> Any:
        """Returns the summary of zero rows."""

    @abc.abstractmethod
    def add(self, summary: Any, /, *batch: Any) -> Any:
        """Returns the summary with a batch of rows added. The batch has an array for each input."""

    @abc.abstractmethod
    def merge(self, earlier: Any, later: Any, /) -> Any:
        """Combines the summaries of two consecutive parts of the data."""

    @abc.abstractmethod
    def finish(self, summary: Any, /) -> Any:
        """Computes the result from the final summary, as an array or a tuple of arrays."""

    def outputs(self, *inputs: Tensor) -> Declared:
        """Declares the `(dtype, shape)` of each result. The default is one float64 result."""
        return [(FLOAT64, None)]

    def __call__(self, *inputs: Tensor, key: Tensor | None = None, name: str | None = None) -> Any:
        """The result as a tensor, or a tuple of them.

        With a `key` for each row, the distinct keys come first, and each result has a row a key.
        """
        if key is not None:
            return PerKey(self, _declared(self, inputs))(key, *inputs, name=name)
        op = Analysis(self, _declared(self, inputs))
        graph = first_tensor(*inputs).graph
        alike = (node for node in inputs[0].readers if node.block is graph.ir.block)
        twin = next((node for node in alike if node.inputs == inputs and node.op == op), None)
        results = twin.outputs if twin and name is None else graph.ir.apply(op, inputs, name)
        return results[0] if len(results) == 1 else results

    def finishing_cost(self, summary: Any, /) -> int:
        # A measure of the work that finishing it takes, where that is much.
        return 0


def _declared(analyzer: Analyzer, inputs: Sequence[Tensor]) -> tuple[tuple[DType, Shape], ...]:
    if not inputs or not all(map(is_tensor, inputs)):
        given = ", ".join(type(x).__name__ for x in inputs) or "nothing"
        raise GraphError(
            f"{type(analyzer).__name__} takes tensors, not {given}. "
            "Of a ragged or sparse column, give it the `values`."
        )
    return tuple(
        (as_dtype(dtype), None if shape is None else tuple(shape))
        for dtype, shape in analyzer.outputs(*inputs)
    )


@dataclass(frozen=True)
class PerKey(Analyzer):
    """Any analyzer, with a summary of its own for each key. That takes a Python call a key."""

    inner: Analyzer
    declared: tuple[tuple[DType, Shape], ...]
    takes_packed = True

    def outputs(self, *inputs: Tensor) -> Declared:
        stacked = [(dtype, None if s is None else (None, *s)) for dtype, s in self.declared]
        return [(inputs[0].dtype, [None]), *stacked]

    def start(self) -> dict[Any, Any]:
        return {}

    def add(self, summary: dict[Any, Any], /, *batch: Any) -> dict[Any, Any]:
        keys, groups = distinct([batch[0]])
        order, ends = np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]
        pieces = (np.split(unpacked(x)[order], ends) for x in batch[1:])
        for key, *rows in zip(as_array(keys).tolist(), *pieces, strict=False):
            so_far = summary[key] if key in summary else self.inner.start()
            summary[key] = self.inner.add(so_far, *rows)
        return summary

    def merge(self, earlier: dict[Any, Any], later: dict[Any, Any], /) -> dict[Any, Any]:
        both = earlier.keys() & later.keys()
        return earlier | later | {key: self.inner.merge(earlier[key], later[key]) for key in both}

    def finish(self, summary: dict[Any, Any], /) -> tuple[Array, ...]:
        if not summary:
            raise DataError("every row's key or value is missing.")
        keys = np.array(list(summary), STRING if isinstance(next(iter(summary)), bytes) else None)
        keys = keys[text_order(Packed.of(keys) if keys.dtype == STRING else keys)]
        finished = (self.inner.finish(summary[key]) for key in keys.tolist())
        columns = zip(*(x if isinstance(x, tuple) else (x,) for x in finished), strict=True)
        pairs = zip(columns, self.declared, strict=True)
        return keys, *(convert(list(column), dtype) for column, (dtype, _) in pairs)


class Fold(Analyzer):
    """An analyzer whose summary takes its shape from the data, and so starts as None."""

    @abc.abstractmethod
    def summary_of(self, *batch: Any) -> Any: ...

    @abc.abstractmethod
    def combined(self, earlier: Any, later: Any) -> Any: ...

    def start(self) -> None:
        return None

    def add(self, summary: Any, /, *batch: Any) -> Any:
        return self.merge(summary, self.summary_of(*batch))

    def merge(self, earlier: Any, later: Any, /) -> Any:
        if earlier is None or later is None:
            return later if earlier is None else earlier
        return self.combined(earlier, later)


@dataclass(frozen=True)
class Analysis(Op):
    """The op of an analyzer. With `masked`, its last input tells which rows to leave out."""

    analyzer: Analyzer
    results: tuple[tuple[DType, Shape], ...]
    masked: bool = False
    no_vjp = "it is a statistic of all rows"

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.analyzer).__name__.lower()

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(declared_type(dtype, shape) for dtype, shape in self.results)

    def evaluate(self, *arrays: Any) -> NoReturn:
        raise RunError("an analyzer needs all rows. Use it in a function for hr.prep.analyze.")
