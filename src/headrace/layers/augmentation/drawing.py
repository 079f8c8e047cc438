"""What the augmenting layers share: their random numbers, and the ranges of those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from headrace.errors import GraphError, UnsupportedError
from headrace.functional import random
from headrace.functional.tensor import Tensor
from headrace.layers.axes import in_format, sizes
from headrace.layers.images import Factor
from headrace.layers.noise import in_training
from headrace.layers.site import Site
from headrace.ops.foreign import Opaque
from headrace.ops.operands import apply, is_tensor

Range: TypeAlias = Sequence[float]

COMMON = ["rng_type", "bounding_box_format"]
BYTES = (0, 255)


def images(x: Tensor) -> Tensor:
    if not is_tensor(x):
        raise UnsupportedError("only images are supported, not a dict with labels or boxes.")
    return x


def augmented(
    site: Site, x: Tensor, data_format: str, change: Callable[[Tensor], Tensor]
) -> Tensor:
    """x at inference. In training, what `change` makes of it with the channels last.

    An input that does not suit the change, such as one channel for a hue, fails only in training.
    """

    def changed() -> Tensor:
        try:
            with x.graph.ir.all_or_nothing():
                return in_format(x, data_format, change)
        except (GraphError, UnsupportedError) as error:
            return apply(Opaque("augmentation", str(error).rstrip("."), (x.type,)), x)

    return in_training(site, images(x), changed)


def per_image(x: Tensor) -> list[int | Tensor]:
    return [*sizes(x)[:-3], 1, 1, 1]


def draws(x: Tensor, count: int, seed: int | None) -> list[Tensor]:
    """Numbers from 0 to 1 for each image. They are drawn at once, as a seed gives one stream."""
    return list(random.uniform([count, *per_image(x)], dtype=x.dtype, seed=seed, graph=x.graph))


def seed_of_part(seed: int | None, part: int) -> int | None:
    return None if seed is None else seed + (part << 32)


def span(factor: Factor, least: float = 0) -> tuple[float, float]:
    """A pair in order. A single number reaches down to its negative, but not below `least`."""
    low, high = sorted(factor if isinstance(factor, Sequence) else (max(-factor, least), factor))
    return low, high


def within(factor: Factor, draw: Tensor, least: float = 0) -> Tensor:
    low, high = span(factor, least)
    return draw * (high - low) + low


def chosen(factor: Factor, draw: Tensor) -> Tensor:
    """True with a probability that is drawn from `factor`, and so with the mean of that range."""
    return draw < sum(span(factor)) / 2


def rescaled(x: Tensor, old: Range, new: Range) -> Tensor:
    if tuple(old) == tuple(new):
        return x
    return (x - old[0]) / (old[1] - old[0]) * (new[1] - new[0]) + new[0]
