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
from headrace.train.optim.schedules import Schedule, require_number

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
    """The base of all optimisers. A field that is changed takes effect at the next epoch.

    `weight_decay` shrinks each trained variable by that share in each step, times the learning
    rate unless `scale_decay` is False. One kind of clipping may be chosen: of each element of the
    gradients, of each gradient's length, or of the length of all together. With `lazy`, the rows
    of an embedding that a batch does not use keep their values and their state. With
    `clip_lookups`, its gradient is clipped before the look-ups of one row are summed.
    """

    learning_rate: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    scale_decay: bool = True
    clip_value: float | None = None
    clip_norm: float | None = None
    clip_global_norm: float | None = None
    lazy: bool = False
    clip_lookups: bool = False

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
