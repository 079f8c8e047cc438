"""Declarative patterns over a dataflow graph, shared by the compiler and the ONNX export.

A pattern describes a value. It is one of:

- a tuple `(op, *inputs)`: the result of such an op. A last `...` allows any further inputs;
- a string: any value, which is bound to that name. A name that recurs is the same value;
- a number: a constant of that value;
- `Named(name, pattern)`: a value that fits the pattern, and is bound to the name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

V = TypeVar("V")


@dataclass(frozen=True)
class Named:
    name: str
    pattern: Pattern


OpPattern: TypeAlias = tuple[Any, ...]
Pattern: TypeAlias = OpPattern | str | float | Named


@dataclass(frozen=True)
class Matcher(Generic[V]):
    """Matches patterns against the values of one kind of graph."""

    inputs_of: Callable[[V, Any], Sequence[V] | None]  # of a value's producer, if it is that op
    is_number: Callable[[V, float], bool]
    commutative: tuple[Any, ...]  # the ops whose two inputs are tried in both orders

    def matches(self, pattern: Pattern, x: V, bound: dict[str, V]) -> Iterator[dict[str, V]]:
        """Each way in which x fits the pattern, as `bound` with the pattern's names added."""
        if isinstance(pattern, Named):
            yield from self._all_match((pattern.name, pattern.pattern), (x, x), bound)
        elif isinstance(pattern, str):
            if bound.get(pattern, x) is x:
                yield bound | {pattern: x}
        elif not isinstance(pattern, tuple):
            if self.is_number(x, pattern):
                yield bound
        elif (inputs := self.inputs_of(x, pattern[0])) is not None:
            op, *operands = pattern
            if operands[-1:] == [...]:
                operands.pop()
                inputs = inputs[: len(operands)]
            if len(inputs) == len(operands):
                for order in (inputs, inputs[::-1]) if op in self.commutative else (inputs,):
                    yield from self._all_match(operands, order, bound)

    def _all_match(
        self, patterns: Sequence[Pattern], values: Sequence[V], bound: dict[str, V]
    ) -> Iterator[dict[str, V]]:
        if not patterns:
            yield bound
            return
        for more in self.matches(patterns[0], values[0], bound):
            yield from self._all_match(patterns[1:], values[1:], more)
