"""The base class of optimisers: their common options, and what a train step asks of them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, TypeAlias

from headrace.errors import GraphError
from headrace.functional.array import maths
from headrace.functional.array.creation import ones_like
from headrace.functional.tensor import Tensor
from headrace.train.optim.schedules import Schedule, is_number, require_count, require_number

Slots: TypeAlias = Mapping[str, Tensor]


class UpdateScalars(NamedTuple):
    """The learning rate and the step number of an update, in its dtype."""

    rate: Tensor
    number: Tensor  # of this update among the variable's, from 1

    def bias_correction(self, decay: float) -> Tensor:
        """1 - decay ** number: how much of its weight an average that started at 0 has by now."""
        return -maths.expm1(self.number * math.log(decay)) if decay else ones_like(self.number)


class SlotSpec(NamedTuple):
    """The declaration of a slot: a tensor of optimiser state that each variable has."""

    initial: float = 0.0
    scalar: bool = False


_CLIPS = ("clip_value", "clip_norm", "clip_global_norm")


@dataclass(eq=False)
class Optimizer:
    """The base class of all optimisers, with the shared options that `Adam` describes."""

    learning_rate: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    scale_decay: bool = True
    clip_value: float | None = None
    clip_norm: float | None = None
    clip_global_norm: float | None = None
    lazy: bool = False
    clip_lookups: bool = False
    rates: Mapping[str, float | Schedule] | None = None
    accumulation_steps: int = 1
    ema_momentum: float | None = None
    ema_overwrite_every: int | None = None
    ema_from_start: bool = False

    def __post_init__(self) -> None:
        fields = vars(self)
        if not isinstance(self.learning_rate, Schedule):
            require_number(self, "learning_rate")
        decays = fields.keys() & {"beta_1", "beta_2", "rho", "momentum"}
        require_number(self, *sorted(decays), below=1)
        amounts = {"weight_decay", "epsilon", "initial_accumulator", "momentum_decay"}
        require_number(self, *sorted(fields.keys() & amounts))
        clips = [name for name in fields if name in _CLIPS and fields[name] is not None]
        require_number(self, *clips, positive=True)
        if len(clips) > 1:
            raise GraphError(f"Choose one kind of clipping, not {' and '.join(clips)}.")
        self._check_rates()
        self._check_spans()

    def _check_rates(self) -> None:
        name, rates = type(self).__name__, {} if self.rates is None else self.rates
        if not isinstance(rates, Mapping) or not all(isinstance(key, str) for key in rates):
            raise GraphError(
                f"{name}'s rates is a dict from a name, a scope or a pattern to a learning rate, "
                f"as in {{'backbone': 1e-5}}, not {rates!r}."
            )
        for key, rate in rates.items():
            if not isinstance(rate, Schedule) and not (is_number(rate) and 0 <= rate < math.inf):
                raise GraphError(
                    f"{name}'s rate for '{key}' is a schedule or a number from 0, not {rate!r}."
                )

    def _check_spans(self) -> None:
        name, every = type(self).__name__, self.ema_overwrite_every
        require_count(f"{name}'s accumulation_steps", self.accumulation_steps, 1)
        if self.accumulation_steps > 1 and (self.lazy or self.clip_lookups):
            raise GraphError("Accumulated gradients are whole. Leave out lazy and clip_lookups.")
        if (momentum := self.ema_momentum) is None:
            if every is not None or self.ema_from_start:
                raise GraphError(f"{name} has no moving average. Give it one with ema_momentum=.")
        elif not (is_number(momentum) and 0 <= momentum <= 1):
            raise GraphError(f"{name}'s ema_momentum must lie in 0..1, not {momentum!r}.")
        if every is not None:
            require_count(f"{name}'s ema_overwrite_every", every, 1)

    # These three are for the train step. A docstring would list them in the API reference.
    @property
    def slots(self) -> dict[str, SlotSpec]:
        raise NotImplementedError

    @property
    def rests_without_gradient(self) -> bool:
        # Whether a gradient of 0 changes nothing, so that unused rows need no update.
        return False

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        # What to subtract from the variable, and the slots' new values.
        raise NotImplementedError
