"""The context of a layer's call: where its weights come from, and its tensors' masks."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

from headrace.errors import ShapeError
from headrace.functional import random
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import identity
from headrace.functional.array.maths import where
from headrace.functional.builder import Builder
from headrace.functional.control import cond
from headrace.functional.init import Initialiser
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, Array, DType
from headrace.layers.dialect import NEEDS_VERSION, Dialect
from headrace.layers.weights.options import WeightOptions
from headrace.ops.control.fit_marks import Regularize
from headrace.ops.foreign import Opaque
from headrace.ops.operands import apply
from headrace.ops.state.variables import storage_of

WeightShape: TypeAlias = Sequence[int | None] | None


class Masks(enum.Enum):
    """A layer's mask policy: what becomes of the first input's mask, unless it sets one itself."""

    DROP = enum.auto()
    KEEP = enum.auto()


class Weights(Protocol):
    """The weights of one layer: new ones, or those of a file."""

    def variable(
        self, name: str, shape: WeightShape, dtype: DType, init: Initialiser, learned: bool
    ) -> Tensor: ...

    def state(self, index: int, zeros: Array) -> Tensor:
        """A variable in which a stateful layer keeps a state from one run to the next."""

    def part(self, role: str) -> Weights:
        """Those of a part of the layer, by the attribute that holds that part in Keras 3."""


@dataclass(frozen=True)
class NewWeights:
    graph: Builder
    trainable: bool
    options: WeightOptions
    prefix: str = ""

    def variable(
        self, name: str, shape: WeightShape, dtype: DType, init: Initialiser, learned: bool
    ) -> Tensor:
        sizes = [size for size in shape or () if size is not None]
        if shape is None or len(sizes) < len(shape):
            raise ShapeError(
                f"The weight '{name}' needs a size of the input that is unknown. "
                "State it with hr.ensure_shape, or give a vector of rows an axis, as in x[:, None]."
            )
        trainable = self.trainable and learned
        init = self.options.initializer(name, init)
        variable = self.graph.variable(
            self.prefix + name, shape=sizes, dtype=dtype, init=init, trainable=trainable
        )
        if learned:
            note(variable, **self.options.settings(name, variable))
        return variable

    def state(self, index: int, zeros: Array) -> Tensor:
        return state_variable(self.graph, f"{self.prefix}state_{index}", zeros)

    def part(self, role: str) -> Weights:
        return self if role == "cell" else replace(self, prefix=f"{self.prefix}{role}/")


def state_variable(graph: Builder, name: str, zeros: Array) -> Tensor:
    variable = graph.variable(name, zeros, trainable=False)
    storage_of(variable).settings = {"role": "state"}
    return variable


def note(variable: Tensor, **settings: Any) -> None:
    """Adds to what a fit is told about a variable."""
    storage_of(variable).settings = storage_of(variable).settings | settings


def penalized(y: Tensor, regularizer: Mapping[str, Any], dialect: Dialect) -> Tensor:
    """y with an activity penalty, which some versions do not divide by the batch's size."""
    if not dialect.can_tell(3, 14):
        return apply(Regularize({**regularizer, "refusal": NEEDS_VERSION}), y)
    summed = dialect.multi_backend or (dialect.keras3 and not dialect.since(3, 14))
    return apply(Regularize({**regularizer, "summed": True} if summed else regularizer), y)


@dataclass
class Site:
    """The context of one call of a layer: its weights, Keras dialect, dtype, mode and masks."""

    graph: Builder
    weights: Weights
    dialect: Dialect = field(default_factory=Dialect)
    dtype: DType = FLOAT32
    trainable: bool = True
    training: bool | None = None  # None follows the run's flag
    adjust_kernel: Callable[[Tensor], Tensor] | None = None
    # The batch is [examples * steps], of steps that Keras 3's TimeDistributed takes one by one.
    steps: Tensor | None = None
    mode_in_doubt: bool = False  # a run in the other mode than `training` needs the version
    in_frozen_model: bool = False  # it acts as `trainable` says, but a fit leaves its weights
    # In Keras 3, attention hands its activity regulariser to its projections.
    penalize_part: Callable[[Tensor], Tensor] = lambda y: y

    def weight(
        self, name: str, shape: WeightShape, init: Initialiser, *, learned: bool = True
    ) -> Tensor:
        """A variable, by its name in Keras 2. Ask for a layer's in the order in which Keras does.

        A size or a shape of None is taken from the file. `learned` is False for statistics.
        """
        variable = self.weights.variable(name, shape, self.dtype, init, learned)
        if learned and not storage_of(variable).trainable:
            note(variable, role="frozen")
        if not self.dialect.keras3 and (
            penalty := storage_of(variable).settings.get("regularizer")
        ):
            note(variable, regularizer=penalty | {"counts_when_frozen": True})
        if self.adjust_kernel and name in ("kernel", "depthwise_kernel", "embeddings"):
            return self.adjust_kernel(variable)
        return variable

    def part(self, role: str) -> Site:
        return replace(self, weights=self.weights.part(role), adjust_kernel=None)

    def mask_of(self, x: Tensor) -> Tensor | None:
        """Which steps of x are real: booleans, with the shape of x's first axes."""
        return self.graph.ir.metadata.masks.get(x)

    def masked(self, y: Tensor, mask: Tensor | None) -> Tensor:
        """y as a new tensor with this mask, or with none."""
        y = identity(y)
        self.graph.ir.metadata.masks[y] = mask
        return y

    def floats(self, x: Tensor) -> Tensor:
        """x in the dtype that the layer computes in."""
        return x if x.dtype == self.dtype else x.astype(self.dtype)

    def by_mode(self, training: Callable[[], Any], inference: Callable[[], Any]) -> Any:
        """One or the other. A plan holds only the one for its mode."""
        if self.training is None:
            return cond(self.graph.training, training, inference)
        y = training() if self.training else inference()
        if not self.mode_in_doubt:
            return y

        def unknown() -> Tensor:
            return self.graph.ir.apply(Opaque("training=", NEEDS_VERSION, (y.type,)), [y])[0]

        branches = (lambda: y, unknown) if self.training else (unknown, lambda: y)
        return cond(self.graph.training, *branches)

    def dropped(
        self, x: Tensor, rate: float, seed: int | None = None, noise_shape: Tensor | None = None
    ) -> Tensor:
        """In training, x with a share of its elements zeroed, and the rest scaled up."""

        def thinned() -> Tensor:
            draws = random.uniform(shape(x) if noise_shape is None else noise_shape, seed=seed)
            return where(draws >= rate, x * (1 / (1 - rate) if rate < 1 else 0), 0)

        result: Tensor = self.by_mode(thinned, lambda: x) if rate else x
        return result
