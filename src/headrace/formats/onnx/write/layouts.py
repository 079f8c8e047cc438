"""Keeps channels first between convolutions.

A convolution's result is a transpose to channels last. An op that reads such a result is applied
to the value behind the transpose instead, so the next convolution finds one to cancel.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from headrace.formats.onnx.write.building import transposed, unsqueezed
from headrace.formats.onnx.write.network import Wire
from headrace.functional.tensor import Tensor


def channels_first(x: Wire, rank: int) -> Wire:
    return transposed(x, [0, rank - 1, *range(1, rank - 1)]) if rank > 2 else x


def channels_last(x: Wire, rank: int) -> Wire:
    return transposed(x, _to_last(rank)) if rank > 2 else x


def _to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


class Layout(NamedTuple):
    """The one in which an op is applied: channels first at `rank`, or as it is if that is 0."""

    rank: int = 0

    @staticmethod
    def of(wires: Iterable[Wire], tensors: Sequence[Tensor]) -> Layout:
        """Channels first, if one of the operands has that behind it."""
        ranks = [x.ndim for x in tensors if x.ndim is not None]
        if len(ranks) < len(tensors):
            return Layout()
        steps = (x.made_by("Transpose") for x in wires)
        turned = any(step and step.attributes["perm"] == _to_last(max(ranks)) for step in steps)
        return Layout(max(ranks) if turned else 0)

    def axis(self, axis: int) -> int:
        return _to_last(self.rank)[axis] if self.rank else axis

    def are_spatial(self, axes: Iterable[int]) -> bool:
        return all(self.axis(axis) > 1 for axis in axes)

    def entered(self, x: Wire, tensor: Tensor) -> Wire:
        """An operand in this layout. One of a lower rank still broadcasts as it did."""
        if not self.rank or not tensor.ndim:
            return x
        return channels_first(unsqueezed(x, range(self.rank - tensor.ndim)), self.rank)

    def left(self, x: Wire) -> Wire:
        return channels_last(x, self.rank)

    def changed_by(self, axes: int) -> Layout:
        """After so many axes of the space were added, or taken away."""
        return Layout(self.rank and self.rank + axes)
