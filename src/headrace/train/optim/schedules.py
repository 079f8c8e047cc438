"""Learning rates that follow the number of steps done, which starts at 0."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real

from headrace.errors import GraphError
from headrace.functional.array import maths
from headrace.functional.array.creation import full_like
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64


class Schedule:
    """A learning rate as a function of the step."""

    def __call__(self, step: Tensor) -> Tensor:
        """The rate at each of these steps, which are floats."""
        raise NotImplementedError


def rate_at(rate: float | Schedule, step: Tensor) -> Tensor:
    return rate(step) if isinstance(rate, Schedule) else full_like(step, rate)


def require_number(
    owner: object, *fields: str, positive: bool = False, below: float = math.inf
) -> None:
    """The fields must be numbers from 0, or if `positive` above it."""
    for field in fields:
        value = getattr(owner, field)
        if not is_number(value) or not 0 <= value < below or (positive and not value):
            limit = "" if below == math.inf else f" and below {below}"
            raise GraphError(
                f"{type(owner).__name__}'s {field} must be a number "
                f"{'above' if positive else 'from'} 0{limit}, not {value!r}."
            )


def require_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise GraphError(f"{name} must be an integer from {least}, not {value!r}.")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


@dataclass(frozen=True)
class ExponentialDecay(Schedule):
    """A learning rate that decays smoothly, as `initial * factor ** (step / steps)`.

    Args:
        initial: The learning rate at step 0.
        steps: The number of steps over which the rate is multiplied by `factor`.
        factor: The decay over each period of `steps`.

    Example:
        >>> optimizer = hr.optim.Adam(hr.optim.ExponentialDecay(1e-3, steps=1000, factor=0.5))
    """

    initial: float
    steps: int
    factor: float

    def __post_init__(self) -> None:
        require_number(self, "initial", "steps", "factor", positive=True)

    def __call__(self, step: Tensor) -> Tensor:
        return maths.exp(step * (math.log(self.factor) / self.steps)) * self.initial


@dataclass(frozen=True)
class StepDecay(ExponentialDecay):
    """A learning rate that drops at regular intervals, as `initial * factor ** (step // steps)`.

    Args:
        initial: The learning rate at step 0.
        steps: The number of steps between drops.
        factor: The number by which each drop multiplies the rate.

    Example:
        >>> optimizer = hr.optim.SGD(hr.optim.StepDecay(0.1, steps=1000, factor=0.1))
    """

    def __call__(self, step: Tensor) -> Tensor:
        return super().__call__(step - step % self.steps)


@dataclass(frozen=True)
class PiecewiseConstant(Schedule):
    """A learning rate that switches to a new value at each of the given steps.

    Args:
        boundaries: The steps at which the next rate starts, in increasing order.
        rates: The learning rates. There must be one more than there are boundaries.

    Example:
        >>> optimizer = hr.optim.SGD(hr.optim.PiecewiseConstant([1000, 5000], [0.1, 0.01, 0.001]))
    """

    boundaries: Sequence[int]
    rates: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "boundaries", tuple(self.boundaries))
        object.__setattr__(self, "rates", tuple(self.rates))
        numbers = all(is_number(x) and x >= 0 for x in (*self.boundaries, *self.rates))
        rising = numbers and all(a < b for a, b in itertools.pairwise(self.boundaries))
        if not rising or len(self.rates) != len(self.boundaries) + 1:
            raise GraphError(f"{self} needs rising boundaries, and one rate more than those.")

    def __call__(self, step: Tensor) -> Tensor:
        rate = full_like(step, self.rates[0])
        for boundary, following in zip(self.boundaries, self.rates[1:], strict=True):
            rate = maths.where(step < boundary, rate, following)
        return rate


@dataclass(frozen=True)
class InverseTimeDecay(Schedule):
    """A learning rate of `initial / (1 + step / steps) ** power`, updated every `hold` steps."""

    initial: float
    steps: float
    _: KW_ONLY
    power: float = 1.0
    hold: int = 1

    def __post_init__(self) -> None:
        require_number(self, "initial", "steps", "power", "hold", positive=True)

    def __call__(self, step: Tensor) -> Tensor:
        held = step if self.hold == 1 else step - step % self.hold
        return self.initial / (1 + held / self.steps) ** self.power


@dataclass(frozen=True)
class PolynomialDecay(Schedule):
    """A learning rate that decays to a final value, by default linearly, and then stays there.

    Args:
        initial: The learning rate at step 0.
        steps: The length of the decay.
        final: The learning rate at the end.
        power: The exponent of the remaining fraction, `1 - step / steps`.
        cycle: Whether to extend the decay by `steps` each time that its end is passed.

    Example:
        >>> optimizer = hr.optim.AdamW(hr.optim.PolynomialDecay(5e-5, steps=10_000))
    """

    initial: float
    steps: int
    _: KW_ONLY
    final: float = 0.0
    power: float = 1.0
    cycle: bool = False

    def __post_init__(self) -> None:
        require_number(self, "initial", "final")
        require_number(self, "steps", "power", positive=True)

    def __call__(self, step: Tensor) -> Tensor:
        end = maths.maximum(step + -step % self.steps, self.steps) if self.cycle else self.steps
        left = maths.maximum(end - step, 0) / end
        return left**self.power * (self.initial - self.final) + self.final


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """A learning rate that follows half a cosine down to a final value, and then stays there.

    Args:
        initial: The learning rate at step 0.
        steps: The length of the decay.
        final: The learning rate at the end.

    Example:
        >>> optimizer = hr.optim.Adam(hr.optim.CosineDecay(1e-3, steps=1000, final=1e-5))
    """

    initial: float
    steps: int
    _: KW_ONLY
    final: float = 0.0

    def __post_init__(self) -> None:
        require_number(self, "initial", "final")
        require_number(self, "steps", positive=True)

    def __call__(self, step: Tensor) -> Tensor:
        angle = maths.minimum(step, self.steps) * (math.pi / self.steps)
        return (maths.cos(angle) + 1) * ((self.initial - self.final) / 2) + self.final


@dataclass(frozen=True)
class CosineRestarts(Schedule):
    """A learning rate that repeats a cosine decay, restarting at the end of each cycle.

    Args:
        initial: The learning rate at step 0.
        steps: The length of the first cycle.
        final: The learning rate at the end of each cycle.
        growth: Each cycle is this many times as long as the previous one.
        factor: Each cycle starts this many times as far above `final` as the previous one.

    Example:
        >>> optimizer = hr.optim.SGD(hr.optim.CosineRestarts(0.1, steps=500, growth=2))
    """

    initial: float
    steps: int
    _: KW_ONLY
    final: float = 0.0
    growth: float = 1.0
    factor: float = 1.0

    def __post_init__(self) -> None:
        require_number(self, "initial", "final")
        require_number(self, "steps", "growth", "factor", positive=True)

    def __call__(self, step: Tensor) -> Tensor:
        # In float32, rounding would put the first step of a stretch at the end of the last.
        done, growth = step.astype(FLOAT64) / self.steps, self.growth
        if growth == 1:
            restarts = maths.floor(done)
            within = done - restarts
        else:
            restarts = maths.floor(maths.log1p(done * (growth - 1)) / math.log(growth) + 1e-12)
            length = maths.pow(growth, restarts)
            within = (done - (length - 1) / (growth - 1)) / length
        height = maths.pow(self.factor, restarts) * ((self.initial - self.final) / 2)
        return ((maths.cos(within * math.pi) + 1) * height + self.final).astype(step.dtype)


@dataclass(frozen=True)
class WarmUp(Schedule):
    """A learning rate that rises linearly at first, and then follows another rate or schedule.

    Args:
        rate: The learning rate after the warm-up. A schedule starts there, at its own step 0.
        steps: The length of the warm-up.
        initial: The learning rate at step 0.

    Example:
        >>> decay = hr.optim.CosineDecay(1e-3, steps=900)
        >>> optimizer = hr.optim.AdamW(hr.optim.WarmUp(decay, steps=100))
    """

    rate: float | Schedule
    steps: int
    _: KW_ONLY
    initial: float = 0.0

    def __post_init__(self) -> None:
        require_number(self, "initial", *["rate"] * (not isinstance(self.rate, Schedule)))
        require_number(self, "steps", positive=True)
        if isinstance(self.rate, ByEpoch):
            raise GraphError("Put ByEpoch around the WarmUp, and not inside it.")

    def __call__(self, step: Tensor) -> Tensor:
        later = rate_at(self.rate, maths.maximum(step - self.steps, 0))
        rising = (later - self.initial) * (step / self.steps) + self.initial
        return maths.where(step < self.steps, rising, later)


@dataclass(frozen=True)
class PolynomialGrowth(Schedule):
    """SameDiff's PolySchedule: a rate of `initial * (1 + step / steps) ** power`, then 0.

    The rate is 0 from `steps` on.
    """

    initial: float
    steps: int
    power: float

    def __post_init__(self) -> None:
        require_number(self, "initial", "steps", positive=True)
        _require_finite(self, "power")

    def __call__(self, step: Tensor) -> Tensor:
        rate = (1 + step / self.steps) ** self.power * self.initial
        return maths.where(step < self.steps, rate, 0)


@dataclass(frozen=True)
class Logistic(Schedule):
    """A learning rate of `height * sigmoid(steepness * (step - middle))`.

    The rate falls if `steepness` is negative.
    """

    height: float
    middle: float
    steepness: float

    def __post_init__(self) -> None:
        require_number(self, "height", "middle")
        _require_finite(self, "steepness")

    def __call__(self, step: Tensor) -> Tensor:
        return maths.sigmoid((step - self.middle) * self.steepness) * self.height


@dataclass(frozen=True)
class Cyclic(Schedule):
    """A learning rate that rises linearly from `low` to `high` and back, in cycles of `steps`.

    In the last `annealing` steps of each cycle, it falls below `low` by `factor` per step.
    """

    low: float
    high: float
    steps: int
    _: KW_ONLY
    annealing: int = 0
    factor: float = 0.1

    def __post_init__(self) -> None:
        require_number(self, "low", "high")
        require_number(self, "steps", "factor", positive=True)
        require_number(self, "annealing", below=self.steps - 1)

    def __call__(self, step: Tensor) -> Tensor:
        place, half = step % self.steps, (self.steps - self.annealing) // 2
        sloping = self.high - abs(place - half) * ((self.high - self.low) / half)
        late = maths.exp((place - (self.steps - self.annealing)) * math.log(self.factor))
        return maths.where(place < 2 * half, sloping, late * self.low)


@dataclass(frozen=True)
class ByEpoch(Schedule):
    """A wrapper that makes a schedule count completed epochs instead of steps.

    Args:
        rate: The schedule. `ByEpoch` must be the outermost one, so put any `WarmUp` inside it.

    Example:
        >>> tenth_every_30_epochs = hr.optim.ByEpoch(hr.optim.StepDecay(0.1, 30, factor=0.1))
        >>> optimizer = hr.optim.SGD(tenth_every_30_epochs)
    """

    rate: Schedule

    def __post_init__(self) -> None:
        if not isinstance(self.rate, Schedule):
            raise GraphError(f"ByEpoch takes a schedule, not {self.rate!r}.")

    def __call__(self, step: Tensor) -> Tensor:
        return self.rate(step)


def _require_finite(owner: object, field: str) -> None:
    if not is_number(value := getattr(owner, field)) or not math.isfinite(value):
        raise GraphError(f"{type(owner).__name__}'s {field} must be a number, not {value!r}.")
