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
    """Stochastic gradient descent, with optional momentum.

    Args:
        learning_rate: A number, or a schedule from `hr.optim`.
        momentum: The decay rate of the velocity. 0 turns momentum off.
        nesterov: Whether to use Nesterov momentum.
        weight_decay, scale_decay, clip_value, clip_norm, clip_global_norm: As for `Adam`.
        lazy, clip_lookups, rates, accumulation_steps: As for `Adam`.
        ema_momentum, ema_overwrite_every, ema_from_start: As for `Adam`.

    Example:
        >>> optimizer = hr.optim.SGD(0.1, momentum=0.9, nesterov=True)
    """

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
    """The Adam optimiser, which scales each step by moving averages of the gradients' moments.

    All optimisers share the options from `weight_decay` on. If you change an optimiser's attribute
    during a fit, the change takes effect at the next epoch.

    Args:
        learning_rate: A number, or a schedule from `hr.optim`.
        beta_1: The decay rate of the gradients' moving average.
        beta_2: The decay rate of the squared gradients' moving average.
        epsilon: A small number that is added to the denominator.
        weight_decay: Each step shrinks every trained variable by this fraction, times the learning
            rate.
        scale_decay: If False, the weight decay is not multiplied by the learning rate.
        clip_value: Clips each element of the gradients to this magnitude. Choose at most one kind
            of clipping.
        clip_norm: Clips the norm of each gradient.
        clip_global_norm: Clips the norm of all gradients together.
        lazy: Whether the rows of an embedding that a batch does not use keep their values and their
            optimiser state.
        clip_lookups: Whether an embedding's gradient is clipped for each lookup, before the lookups
            of the same row are summed.
        rates: A dict that gives a name, scope or glob pattern its own learning rate or schedule.
        accumulation_steps: Each update uses the mean gradient of this many batches.
        ema_momentum: Keeps an exponential moving average of each variable, with this decay rate.
            The averages replace the weights when the fit ends.
        ema_overwrite_every: The averages also replace the weights after every this many updates.
        ema_from_start: Whether an average starts from the weight before the first update, rather
            than after it.

    Example:
        >>> g = hr.Graph(seed=0)
        >>> estimate = hr.layers.dense(g.placeholder("x", "float32", [None, 1]), 1)
        >>> loss = hr.loss.squared_error(g.placeholder("y", "float32", [None, 1]), estimate)
        >>> data = {"x": [[0], [1], [2]], "y": [[1], [3], [5]]}
        >>> adam = hr.optim.Adam(0.1, clip_global_norm=1.0)
        >>> history = hr.fit(g, data, optimizer=adam, epochs=5, progress=False)
        >>> history["loss"][-1] < history["loss"][0]
        True
    """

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
    """Adam with decoupled weight decay, which is 0.004 by default.

    Args:
        learning_rate: A number, or a schedule from `hr.optim`.
        weight_decay: Each step shrinks every trained variable by this fraction, times the learning
            rate.
        beta_1, beta_2, epsilon, scale_decay: As for `Adam`.
        clip_value, clip_norm, clip_global_norm: As for `Adam`.
        lazy, clip_lookups, rates, accumulation_steps: As for `Adam`.
        ema_momentum, ema_overwrite_every, ema_from_start: As for `Adam`.

    Example:
        >>> optimizer = hr.optim.AdamW(1e-3, weight_decay=0.01, rates={"backbone": 1e-5})
    """

    weight_decay: float = 0.004


@dataclass(eq=False)
class AMSGrad(Adam):
    """A variant of Adam that divides by the largest average of squared gradients so far."""

    @property
    def slots(self) -> dict[str, SlotSpec]:
        return super().slots | {"largest": SlotSpec()}

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        new["largest"] = maths.maximum(old["largest"], new["square"])
        return self._scaled(new["mean"], new["largest"], scalars), new


@dataclass(eq=False)
class AdaMax(Adam):
    """A variant of Adam that divides by a decaying maximum of the gradients' magnitudes."""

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
    """Adam with Nesterov momentum. The default `momentum_decay` is PyTorch's; Keras 3 uses 1."""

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
    """SameDiff's Nadam, with a constant momentum and no bias correction of the second moment."""

    def descent(self, gradient: Tensor, old: Slots, scalars: UpdateScalars) -> tuple[Tensor, Slots]:
        new = self._averages(gradient, old)
        ahead = _averaged(new["mean"], gradient, self.beta_1)
        rate = scalars.rate / scalars.bias_correction(self.beta_1)
        return ahead * rate / (maths.sqrt(new["square"]) + self.epsilon), new


@dataclass(eq=False)
class AdaBelief(Adam):
    """A variant of Adam that divides by the gradients' deviation from their moving average."""

    def _averages(self, gradient: Tensor, old: Slots) -> dict[str, Tensor]:
        mean = _averaged(old["mean"], gradient, self.beta_1)
        square = _averaged(old["square"], maths.square(gradient - mean), self.beta_2)
        return {"mean": mean, "square": square + self.epsilon}


def _root(square: Tensor, epsilon: float, inside: bool) -> Tensor:
    return maths.sqrt(square + epsilon) if inside else maths.sqrt(square) + epsilon


@dataclass(eq=False, kw_only=True)
class RMSProp(Optimizer):
    """The RMSProp optimiser, which divides each gradient by its recent root mean square.

    Args:
        learning_rate: A number, or a schedule from `hr.optim`.
        rho: The decay rate of the squared gradients' moving average.
        momentum: The decay rate of the velocity. 0 turns momentum off.
        epsilon: A small number that keeps the denominator above 0.
        centered: Whether to divide by the gradients' standard deviation instead.
        initial_accumulator: The starting value of the squared gradients' moving average.
        epsilon_in_root: Whether epsilon is added before the square root, as in Keras, or after it,
            as in PyTorch.
        weight_decay, scale_decay, clip_value, clip_norm, clip_global_norm: As for `Adam`.
        lazy, clip_lookups, rates, accumulation_steps: As for `Adam`.
        ema_momentum, ema_overwrite_every, ema_from_start: As for `Adam`.

    Example:
        >>> optimizer = hr.optim.RMSProp(1e-3, momentum=0.9)
    """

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
    """The Adagrad optimiser, which divides by the root of the sum of all squared gradients."""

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
    """The Adadelta optimiser, whose default learning rate is the paper's 1 rather than Keras's."""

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
