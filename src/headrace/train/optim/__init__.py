"""`hr.optim`: optimisers, and schedules for their learning rates.

Formulas and defaults are those of Keras 3, except where a class says otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, TypeAlias

from headrace.errors import GraphError
from headrace.functional.array import maths
from headrace.functional.array.creation import ones_like
from headrace.functional.tensor import Tensor
from headrace.train.optim.schedules import (
    ByEpoch,
    CosineDecay,
    CosineRestarts,
    Cyclic,
    ExponentialDecay,
    InverseTimeDecay,
    Logistic,
    PiecewiseConstant,
    PolynomialDecay,
    PolynomialGrowth,
    Schedule,
    StepDecay,
    WarmUp,
    require_number,
)

__all__ = [
    "SGD",
    "AMSGrad",
    "AdaBelief",
    "AdaMax",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "ByEpoch",
    "CosineDecay",
    "CosineRestarts",
    "Cyclic",
    "ExponentialDecay",
    "InverseTimeDecay",
    "Logistic",
    "Nadam",
    "PiecewiseConstant",
    "PlainNadam",
    "PolynomialDecay",
    "PolynomialGrowth",
    "RMSProp",
    "StepDecay",
    "WarmUp",
]

Slots: TypeAlias = Mapping[str, Tensor]


class Clock(NamedTuple):
    """Scalars in the dtype of the update."""

    rate: Tensor
    number: Tensor  # of this update among the variable's, from 1

    def filled(self, decay: float) -> Tensor:
        """1 - decay ** number: how much of its weight an average that started at 0 has by now."""
        return -maths.expm1(self.number * math.log(decay)) if decay else ones_like(self.number)


class Slot(NamedTuple):
    """A kind of state that an optimiser keeps for each variable."""

    initial: float = 0.0
    scalar: bool = False


@dataclass(eq=False)
class Optimizer:
    """What all optimisers take. A field that is changed takes effect at the next epoch.

    `weight_decay` shrinks each trained variable by that share in each step, times the learning
    rate unless `scale_decay` is False. One kind of clipping may be chosen: of each element of the
    gradients, of each gradient's length, or of the length of all together. With `lazy`, the rows
    of an embedding that a batch does not use keep their values and their state.
    """

    learning_rate: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    scale_decay: bool = True
    clip_value: float | None = None
    clip_norm: float | None = None
    clip_global_norm: float | None = None
    lazy: bool = False

    def __post_init__(self) -> None:
        fields = vars(self)
        if not isinstance(self.learning_rate, Schedule):
            require_number(self, "learning_rate")
        decays = fields.keys() & {"beta_1", "beta_2", "rho", "momentum"}
        require_number(self, *sorted(decays), below=1)
        amounts = {"weight_decay", "epsilon", "initial_accumulator", "momentum_decay"}
        require_number(self, *sorted(fields.keys() & amounts))
        clips = [name for name in fields if name.startswith("clip_") and fields[name] is not None]
        require_number(self, *clips, positive=True)
        if len(clips) > 1:
            raise GraphError(f"Choose one kind of clipping, not {' and '.join(clips)}.")

    # These three are for the train step. A docstring would list them in the API reference.
    @property
    def slots(self) -> dict[str, Slot]:
        raise NotImplementedError

    @property
    def rests_without_gradient(self) -> bool:
        # Whether a gradient of 0 changes nothing, so that unused rows need no update.
        return False

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        # What to subtract from the variable, and the slots' new values.
        raise NotImplementedError


def _averaged(old: Tensor, new: Tensor, decay: float) -> Tensor:
    return old + (new - old) * (1 - decay)


@dataclass(eq=False)
class SGD(Optimizer):
    """Gradient descent, with momentum if that is above 0."""

    learning_rate: float | Schedule = 0.01
    _: KW_ONLY
    momentum: float = 0.0
    nesterov: bool = False

    @property
    def slots(self) -> dict[str, Slot]:
        return {"velocity": Slot()} if self.momentum else {}

    @property
    def rests_without_gradient(self) -> bool:
        return not self.momentum

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        plain = gradient * clock.rate
        if not self.momentum:
            return plain, {}
        velocity = old["velocity"] * self.momentum - plain
        descent = plain - velocity * self.momentum if self.nesterov else -velocity
        return descent, {"velocity": velocity}


@dataclass(eq=False, kw_only=True)
class Adam(Optimizer):
    """Follows the gradients' average, divided by the root of their squares' average."""

    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7

    @property
    def slots(self) -> dict[str, Slot]:
        return {"mean": Slot(), "square": Slot()}

    def _averages(self, gradient: Tensor, old: Slots) -> dict[str, Tensor]:
        return {
            "mean": _averaged(old["mean"], gradient, self.beta_1),
            "square": _averaged(old["square"], gradient * gradient, self.beta_2),
        }

    def _scaled(self, mean: Tensor, square: Tensor, clock: Clock) -> Tensor:
        rate = clock.rate * maths.sqrt(clock.filled(self.beta_2)) / clock.filled(self.beta_1)
        return mean * rate / (maths.sqrt(square) + self.epsilon)

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        return self._scaled(new["mean"], new["square"], clock), new


@dataclass(eq=False, kw_only=True)
class AdamW(Adam):
    """Adam with weight decay."""

    weight_decay: float = 0.004


@dataclass(eq=False)
class AMSGrad(Adam):
    """Adam, dividing by the largest average of squares so far."""

    @property
    def slots(self) -> dict[str, Slot]:
        return super().slots | {"largest": Slot()}

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        new["largest"] = maths.maximum(old["largest"], new["square"])
        return self._scaled(new["mean"], new["largest"], clock), new


@dataclass(eq=False)
class AdaMax(Adam):
    """Adam, dividing by a fading maximum of the gradients' sizes."""

    @property
    def slots(self) -> dict[str, Slot]:
        return {"mean": Slot(), "largest": Slot()}

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        mean = _averaged(old["mean"], gradient, self.beta_1)
        largest = maths.maximum(old["largest"] * self.beta_2, abs(gradient))
        rate = clock.rate / clock.filled(self.beta_1)
        return mean * rate / (largest + self.epsilon), {"mean": mean, "largest": largest}


@dataclass(eq=False, kw_only=True)
class Nadam(Adam):
    """Adam with Nesterov's momentum. `momentum_decay` is PyTorch's; Keras 3 has 1 there."""

    momentum_decay: float = 0.004

    @property
    def slots(self) -> dict[str, Slot]:
        return super().slots | {"product": Slot(1.0, scalar=True)}

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        now, following = (
            (1 - maths.exp(number * (math.log(0.96) * self.momentum_decay)) * 0.5) * self.beta_1
            for number in (clock.number, clock.number + 1)
        )
        new = self._averages(gradient, old)
        product = new["product"] = old["product"] * now
        of_mean = clock.rate * following / (1 - product * following)
        of_gradient = clock.rate * (1 - now) / (1 - product)
        spread = maths.sqrt(new["square"] / clock.filled(self.beta_2)) + self.epsilon
        return (new["mean"] * of_mean + gradient * of_gradient) / spread, new


@dataclass(eq=False)
class PlainNadam(Adam):
    """SameDiff's Nadam: its momentum is constant, and its squares are not corrected."""

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        ahead = _averaged(new["mean"], gradient, self.beta_1)
        rate = clock.rate / clock.filled(self.beta_1)
        return ahead * rate / (maths.sqrt(new["square"]) + self.epsilon), new


@dataclass(eq=False)
class AdaBelief(Adam):
    """Adam, dividing by how far the gradients lie from their average."""

    def _averages(self, gradient: Tensor, old: Slots) -> dict[str, Tensor]:
        mean = _averaged(old["mean"], gradient, self.beta_1)
        square = _averaged(old["square"], maths.square(gradient - mean), self.beta_2)
        return {"mean": mean, "square": square + self.epsilon}


def _root(square: Tensor, epsilon: float, inside: bool) -> Tensor:
    return maths.sqrt(square + epsilon) if inside else maths.sqrt(square) + epsilon


@dataclass(eq=False, kw_only=True)
class RMSProp(Optimizer):
    """Divides by the root of the squares' average, or if `centered` by the deviation."""

    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-7
    centered: bool = False
    initial_accumulator: float = 0.0
    epsilon_in_root: bool = True

    @property
    def slots(self) -> dict[str, Slot]:
        wanted = {"velocity": self.momentum, "mean": self.centered}
        further = {name: Slot() for name in wanted if wanted[name]}
        return {"square": Slot(self.initial_accumulator)} | further

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        spread = _averaged(old["square"], gradient * gradient, self.rho)
        new = {"square": spread}
        if self.centered:
            mean = new["mean"] = _averaged(old["mean"], gradient, self.rho)
            spread = maths.maximum(spread - mean * mean, 0)  # rounding can take it below
        descent = gradient * clock.rate / _root(spread, self.epsilon, self.epsilon_in_root)
        if self.momentum:
            descent = new["velocity"] = old["velocity"] * self.momentum + descent
        return descent, new


@dataclass(eq=False, kw_only=True)
class Adagrad(Optimizer):
    """Divides by the root of the sum of all squares so far."""

    initial_accumulator: float = 0.1
    epsilon: float = 1e-7
    epsilon_in_root: bool = True

    @property
    def slots(self) -> dict[str, Slot]:
        return {"square": Slot(self.initial_accumulator)}

    @property
    def rests_without_gradient(self) -> bool:
        return True

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        square = old["square"] + gradient * gradient
        spread = _root(square, self.epsilon, self.epsilon_in_root)
        return gradient * clock.rate / spread, {"square": square}


@dataclass(eq=False)
class Adadelta(Optimizer):
    """Takes its step size from the past steps. The learning rate is the paper's, not Keras's."""

    learning_rate: float | Schedule = 1.0
    _: KW_ONLY
    rho: float = 0.95
    epsilon: float = 1e-7

    @property
    def slots(self) -> dict[str, Slot]:
        return {"square": Slot(), "step_square": Slot()}

    def descent(self, gradient: Tensor, old: Slots, clock: Clock) -> tuple[Tensor, Slots]:
        square = _averaged(old["square"], gradient * gradient, self.rho)
        step = gradient * maths.sqrt((old["step_square"] + self.epsilon) / (square + self.epsilon))
        step_square = _averaged(old["step_square"], step * step, self.rho)
        return step * clock.rate, {"square": square, "step_square": step_square}
