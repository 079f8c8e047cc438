"""What a plan is made for."""

from __future__ import annotations

from typing import NamedTuple

from headrace.functional.tensor import Node, Tensor


class Request(NamedTuple):
    """The key of a plan. Sizes are no part of it, so that a new batch size needs no new plan."""

    feeds: tuple[Tensor, ...]
    ranks: tuple[int | None, ...]
    fetches: tuple[Tensor | Node, ...]
    training: bool = False
