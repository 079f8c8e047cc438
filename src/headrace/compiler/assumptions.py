"""Branches that the sizes of the feeds decide, and that decide a rank.

PyTorch writes `x.squeeze(2)` as such a branch. No code can be generated after it while the rank is
open, so a plan takes the branch of the run that it is made for, and serves the runs that agree.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeAlias

from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.sizes import Atom, Dim

Shapes: TypeAlias = tuple[tuple[int, ...], ...]  # of a request's feeds


def shapes_of(feeds: Iterable[object]) -> Shapes:
    return tuple(getattr(value, "shape", ()) for value in feeds)


class Assumptions:
    def __init__(self, example: Shapes) -> None:
        self._example = example
        self._places: dict[Atom | None, tuple[int, int]] = {}
        self._outcomes: dict[Dim, int] = {}
        self.undecided: str | None = None  # a branch that an example would have decided
        self.hold_for = functools.lru_cache(maxsize=64)(self._hold_for)

    def __bool__(self) -> bool:
        return bool(self._outcomes)

    def add_feed(self, index: int, feed: Tensor) -> None:
        """Notes the plan's tensor for one of the request's feeds."""
        for axis, size in enumerate(feed.type.dims or ()):
            self._places[sizes.as_atom(size)] = index, axis

    def outcome(self, cond: Node, choice: Tensor) -> list[int] | None:
        """The choice that the plan takes for granted at a user's `cond`, if it does."""
        leaves_rank = any(x.type.dims is None and not x.type.items for x in cond.outputs)
        formula, *others = choice.type.contents or [None]
        if not leaves_rank or cond.block.loop or formula is None or others:
            return None
        if not all(atom.function or atom in self._places for atom in sizes.atoms_in([formula])):
            return None
        if not self._example:
            self.undecided = cond.label
            return None
        return [self._outcomes.setdefault(formula, self._value(formula, self._example))]

    def _hold_for(self, shapes: Shapes) -> bool:
        outcomes = self._outcomes.items()
        return bool(shapes) and all(self._value(size, shapes) == value for size, value in outcomes)

    def _value(self, size: Dim, shapes: Shapes) -> int:
        def fed(atom: Atom) -> int:
            index, axis = self._places[atom]
            return shapes[index][axis]

        return sizes.evaluate(size, fed)
