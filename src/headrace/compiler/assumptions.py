"""What a plan takes for granted of the sizes of its feeds: branches, and sizes for converters.

PyTorch writes `x.squeeze(2)` as such a branch. No code can be generated after it while the rank is
open, so a plan takes the branch of the run that it is made for, and serves the runs that agree.
It does the same with a size that the converter of a deferred node needs as a number.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from headrace.functional.tensor import Node, Tensor
from headrace.ir import sizes
from headrace.ir.sizes import Atom, Dim
from headrace.ir.types import TensorType

Shapes: TypeAlias = tuple[tuple[int, ...], ...]  # of a request's feeds

_MOST_VERDICTS = 64


def shapes_of(feeds: Iterable[object]) -> Shapes:
    return tuple(getattr(value, "shape", ()) for value in feeds)


class Assumptions:
    def __init__(self, example: Shapes, *, of_branches: bool) -> None:
        self._of_branches = of_branches
        self.example = example
        self._places: dict[Atom | None, tuple[int, int]] = {}
        self._outcomes: dict[Dim, int] = {}
        self.undecided: str | None = None  # a branch that an example would have decided
        self._verdicts: dict[Shapes, bool] = {}

    def __bool__(self) -> bool:
        return bool(self._outcomes)

    @property
    def guards(self) -> list[Dim]:
        """Formulas of the feeds' sizes, which are zero in the runs that the plan serves."""
        return [size - value for size, value in self._outcomes.items()]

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
        if not self._follows_from_feeds(formula):
            return None
        if not (self.example and self._of_branches):
            self.undecided = cond.label
            return None
        return [self._outcomes.setdefault(formula, self._value(formula, self.example))]

    def sizes_in(self, types: Sequence[TensorType], first_axis: int) -> dict[Dim, int]:
        """The example's values for the open sizes from this axis on, and for all open elements."""
        stated = (n for x in types for n in (*(x.dims or ())[first_axis:], *(x.contents or ())))
        open_sizes = [n for n in stated if isinstance(n, sizes.Size)] if self.example else []
        return {n: self._value(n, self.example) for n in open_sizes if self._follows_from_feeds(n)}

    def assume(self, known: Mapping[Dim, int]) -> None:
        self._outcomes.update(known)

    def hold_for(self, shapes: Shapes) -> bool:
        if (verdict := self._verdicts.get(shapes)) is None:
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            values = (self._value(size, shapes) == n for size, n in self._outcomes.items())
            verdict = self._verdicts[shapes] = bool(shapes) and all(values)
        return verdict

    def _follows_from_feeds(self, size: Dim) -> bool:
        return all(atom.function or atom in self._places for atom in sizes.atoms_in([size]))

    def _value(self, size: Dim, shapes: Shapes) -> int:
        def fed(atom: Atom) -> int:
            index, axis = self._places[atom]
            return shapes[index][axis]

        return sizes.evaluate(size, fed)
