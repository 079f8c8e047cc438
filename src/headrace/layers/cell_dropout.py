"""Dropout in a recurrent cell, whose masks are drawn once for all steps of a call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from headrace.functional.array.creation import ones_like, shape
from headrace.functional.array.manipulation import concat, split
from headrace.functional.tensor import Tensor
from headrace.layers.site import Site

Product: TypeAlias = Callable[[Tensor, Tensor], Tensor]  # of values and a kernel


class CellDropout:
    """The masks of a cell's inputs and of its state: one of each, or one for each gate.

    A `fused` layer of tf.keras drops from its whole sequences instead, anew at each step.
    """

    def __init__(
        self,
        site: Site,
        rate: float,
        state_rate: float,
        seed: int | None,
        gates: int = 1,
        implementation: int | None = None,
        *,
        convolves: bool = False,
        fused: bool = False,
    ) -> None:
        dialect, per_gate = site.dialect, convolves or implementation in (0, 1)
        if dialect.keras3 and (state_rate or (convolves and rate)):
            if site.training is not True and not dialect.can_tell(3, 8):
                site = replace(site, training=False, mode_in_doubt=True)
            elif convolves and not dialect.since(3, 5):
                rate = state_rate = 0
            elif not dialect.since(3, 2):
                state_rate = rate
            else:
                per_gate = convolves or dialect.since(3, 8)
        self._site, self._rate, self._state_rate, self._seed = site, rate, state_rate, seed
        self._count = gates if per_gate and not (dialect.tfjs or fused) else 1
        self._fused = fused

    def projected(self, x: Tensor, kernel: Tensor, product: Product = operator.matmul) -> Tensor:
        """The product of [batch, time, ...] with the kernel of all gates."""
        if not self._rate:
            return product(x, kernel)

        def in_training() -> Tensor:
            one_step = None if self._fused else concat([shape(x)[:1], [1], shape(x)[2:]])
            views = (self._site.dropped(x, self._rate, seed, one_step) for seed in self._seeds(0))
            return self._by_gate(views, kernel, product)

        y: Tensor = self._site.by_mode(in_training, lambda: product(x, kernel))
        return y

    def state_masks(self, zeros: Tensor) -> list[Tensor]:
        """The factors of the state in training. Without recurrent dropout there are none."""
        seeds = self._seeds(1) if self._state_rate else ()
        return [self._site.dropped(ones_like(zeros), self._state_rate, seed) for seed in seeds]

    def recurrence(
        self, zeros: Tensor, kernel: Tensor, product: Product = operator.matmul
    ) -> Callable[[Tensor], Tensor]:
        """A function that gives the product of a state with the recurrent kernel."""
        masks = self.state_masks(zeros)
        if not masks:
            return lambda h: product(h, kernel)
        return lambda h: self._site.by_mode(
            lambda: self._by_gate((h * mask for mask in masks), kernel, product),
            lambda: product(h, kernel),
        )

    def _seeds(self, offset: int) -> list[int | None]:
        places = range(offset, 2 * self._count, 2)
        return [None if self._seed is None else self._seed + place for place in places]

    def _by_gate(self, views: Iterable[Tensor], kernel: Tensor, product: Product) -> Tensor:
        if self._count == 1:
            return product(next(iter(views)), kernel)
        return concat(list(map(product, views, split(kernel, self._count, axis=-1))), axis=-1)
