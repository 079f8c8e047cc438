"""The op of a file's node that can be converted only once more is known of its inputs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from headrace._immutable import immutable_by_identity
from headrace.errors import UnsupportedError
from headrace.ir.op import EVERY, Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.operands import apply

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor


class Converted(NamedTuple):
    """The outputs of a conversion, and the tensors whose values it took as attributes."""

    outputs: Sequence[Tensor]
    baked: Sequence[Tensor] = ()


@immutable_by_identity
class Deferred(Op):
    """A foreign op as plain data. A plan or an edit that knows its inputs' ranks expands it.

    Each (output, input) in `vjps` makes it the VJP of what it was so far, with one more operand:
    the gradient of that output.
    """

    format: str
    foreign_op: str
    attributes: Mapping[str, Any]
    results: tuple[TensorType, ...]
    expander: Callable[[Deferred, Sequence[Tensor]], Converted]
    vjps: tuple[tuple[int, int], ...] = ()
    name = "deferred"
    list_operands = EVERY
    several_outputs = True

    def infer(self, check: Checker, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def evaluate(self, *arrays: object) -> NoReturn:
        raise UnsupportedError("only a plan can run it.")

    def expand(self, inputs: Sequence[Tensor]) -> Converted:
        """Builds the core ops in the inputs' graph."""
        outputs, baked = self.expander(self, inputs)
        outputs = outputs[: len(self.results)]
        if list(map(_kind, self.results)) != [_kind(x.type) for x in outputs]:
            given = ", ".join(str(x.type) for x in outputs)
            raise UnsupportedError(
                f"it gives {given}, but the graph reads {', '.join(map(str, self.results))}."
            )
        return Converted(outputs, baked)

    def vjp(
        self, b: Backward, dys: Sequence[Tensor | None], ys: Sequence[Tensor], *inputs: Tensor
    ) -> Tensor:
        results = (open_type(inputs[b.index].type),)
        terms = (
            apply(replace(self, results=results, vjps=(*self.vjps, (i, b.index))), *inputs, dy)
            for i, dy in enumerate(dys)
            if dy is not None
        )
        return functools.reduce(operator.add, terms)


def open_type(type: TensorType) -> TensorType:
    """The type with nothing known of its shape."""
    items = type.items and replace(type.items, length=None, element=None, blank=False)
    return TensorType(type.dtype, None, items=items)


def _kind(type: TensorType) -> object:
    return type.dtype, type.items is None
