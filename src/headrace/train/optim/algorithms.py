"""The optimisers' update rules: SGD, the Adam family, RMSProp, Adagrad and Adadelta."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

from headrace.functional.array import maths
from headrace.functional.tensor import Tensor
from headrace.train.optim.optimizer import Optimizer, Slots, SlotSpec, UpdateScalars
from headrace.train.optim.schedules import Schedule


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
    def slots(self) -> dict[str, SlotSpec]:
        return {"velocity": SlotSpec()} if self.momentum else {}

    @property
    def rests_without_gradient(self) -> bool:
        return not self.momentum

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        plain = gradient * scalars.rate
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
    def slots(self) -> dict[str, SlotSpec]:
        return {"mean": SlotSpec(), "square": SlotSpec()}

    def _averages(self, gradient: Tensor, old: Slots) -> dict[str, Tensor]:
        return {
            "mean": _averaged(old["mean"], gradient, self.beta_1),
            "square": _averaged(old["square"], gradient * gradient, self.beta_2),
        }

    def _scaled(self, mean: Tensor, square: Tensor, scalars: UpdateScalars) -> Tensor:
        rate = (
            scalars.rate
            * maths.sqrt(scalars.bias_correction(self.beta_2))
            / scalars.bias_correction(self.beta_1)
        )
        return mean * rate / (maths.sqrt(square) + self.epsilon)

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        return self._scaled(new["mean"], new["square"], scalars), new


@dataclass(eq=False, kw_only=True)
class AdamW(Adam):
    """Adam with weight decay."""

    weight_decay: float = 0.004


@dataclass(eq=False)
class AMSGrad(Adam):
    """Adam, dividing by the largest average of squares so far."""

    @property
    def slots(self) -> dict[str, SlotSpec]:
        return super().slots | {"largest": SlotSpec()}

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        new["largest"] = maths.maximum(old["largest"], new["square"])
        return self._scaled(new["mean"], new["largest"], scalars), new


@dataclass(eq=False)
class AdaMax(Adam):
    """Adam, dividing by a fading maximum of the gradients' sizes."""

    @property
    def slots(self) -> dict[str, SlotSpec]:
        return {"mean": SlotSpec(), "largest": SlotSpec()}

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        mean = _averaged(old["mean"], gradient, self.beta_1)
        largest = maths.maximum(old["largest"] * self.beta_2, abs(gradient))
        rate = scalars.rate / scalars.bias_correction(self.beta_1)
        return mean * rate / (largest + self.epsilon), {"mean": mean, "largest": largest}


@dataclass(eq=False, kw_only=True)
class Nadam(Adam):
    """Adam with Nesterov's momentum. `momentum_decay` is PyTorch's; Keras 3 has 1 there."""

    momentum_decay: float = 0.004

    @property
    def slots(self) -> dict[str, SlotSpec]:
        return super().slots | {"product": SlotSpec(1.0, scalar=True)}

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        now, following = (
            (1 - maths.exp(number * (math.log(0.96) * self.momentum_decay)) * 0.5) * self.beta_1
            for number in (scalars.number, scalars.number + 1)
        )
        new = self._averages(gradient, old)
        product = new["product"] = old["product"] * now
        of_mean = scalars.rate * following / (1 - product * following)
        of_gradient = scalars.rate * (1 - now) / (1 - product)
        spread = maths.sqrt(new["square"] / scalars.bias_correction(self.beta_2)) + self.epsilon
        return (new["mean"] * of_mean + gradient * of_gradient) / spread, new


@dataclass(eq=False)
class PlainNadam(Adam):
    """SameDiff's Nadam: its momentum is constant, and its squares are not corrected."""

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        ahead = _averaged(new["mean"], gradient, self.beta_1)
        rate = scalars.rate / scalars.bias_correction(self.beta_1)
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
    def slots(self) -> dict[str, SlotSpec]:
        wanted = {"velocity": self.momentum, "mean": self.centered}
        further = {name: SlotSpec() for name in wanted if wanted[name]}
        return {"square": SlotSpec(self.initial_accumulator)} | further

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        spread = _averaged(old["square"], gradient * gradient, self.rho)
        new = {"square": spread}
        if self.centered:
            mean = new["mean"] = _averaged(old["mean"], gradient, self.rho)
            spread = maths.maximum(spread - mean * mean, 0)  # rounding can take it below
        descent = gradient * scalars.rate / _root(spread, self.epsilon, self.epsilon_in_root)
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
    def slots(self) -> dict[str, SlotSpec]:
        return {"square": SlotSpec(self.initial_accumulator)}

    @property
    def rests_without_gradient(self) -> bool:
        return True

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        square = old["square"] + gradient * gradient
        spread = _root(square, self.epsilon, self.epsilon_in_root)
        return gradient * scalars.rate / spread, {"square": square}


@dataclass(eq=False)
class Adadelta(Optimizer):
    """Takes its step size from the past steps. The learning rate is the paper's, not Keras's."""

    learning_rate: float | Schedule = 1.0
    _: KW_ONLY
    rho: float = 0.95
    epsilon: float = 1e-7

    @property
    def slots(self) -> dict[str, SlotSpec]:
        return {"square": SlotSpec(), "step_square": SlotSpec()}

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        square = _averaged(old["square"], gradient * gradient, self.rho)
        step = gradient * maths.sqrt((old["step_square"] + self.epsilon) / (square + self.epsilon))
        step_square = _averaged(old["step_square"], step * step, self.rho)
        return step * scalars.rate, {"square": square, "step_square": step_square}
