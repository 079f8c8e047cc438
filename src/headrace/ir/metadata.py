"""What a graph knows beyond its nodes. It refers to tensors themselves, never to their names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from headrace.ir.nodes import V, Value

Record: TypeAlias = dict[str, Any]
"""An object as JSON: `{"class": name, "config": {argument: value}}`."""

Remap: TypeAlias = Callable[[V], V | None]
"""Gives the tensor that stands for another after a change, or None if none does."""


class Copyable(Protocol):
    def copy(self) -> Self: ...


S = TypeVar("S", bound=Copyable)  # an optimiser's state for one variable


class OutputLoss(NamedTuple, Generic[V]):
    """A loss that a file names for an output. It becomes nodes only when it is needed."""

    output: V
    loss: Record  # by the names of Keras's classes
    weight: float = 1.0
    mask: V | None = None


class LossParts(NamedTuple, Generic[V]):
    """How a function of `hr.loss` reduces its terms."""

    terms: V
    divisor: V | None = None  # of a masked or weighted mean
    weights: V | None = None  # what the divisor sums, in a weighted mean


class Judgement(NamedTuple, Generic[V]):
    """What a function of `hr.loss` compares, and where."""

    labels: V
    predictions: V
    mask: V | None = None
    weights: V | None = None


class Bounds(NamedTuple):
    low: int
    high: int


class Mapper(NamedTuple, Generic[V]):
    """The input of a scaler or a vocabulary, and the parameters that invert it."""

    input: V
    tokens: V | None = None
    center: V | None = None
    spread: V | None = None
    low: V | None = None  # of the output range
    width: V | None = None
    varies: V | None = None  # false where the least is the greatest
    left: V | None = None  # the weights of long tails
    right: V | None = None


class NullMask(NamedTuple, Generic[V]):
    """A tensor's values, with stand-ins where cells are missing, and the mask of those cells."""

    stored: V
    missing: V


class Quantization(NamedTuple, Generic[V]):
    """What a tensor's integers stand for: (level - zero) * scale. Both broadcast against it."""

    scale: V
    zero: V


class Normalization(NamedTuple):
    """An image's bytes become (byte - mean) / std, with one number of each or one a channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    blue_first: bool = False


class SngpHead(NamedTuple, Generic[V]):
    """What training reads and sets of a Gaussian-process output layer."""

    features: V
    basis: V
    length_scale: V
    kernel: V
    root: V


class SngpCalibration(NamedTuple, Generic[V]):
    """The variables of a head that only its probabilities read."""

    familiar: V  # the variance that does not damp the logits yet
    temperature: V


class Adapter(NamedTuple, Generic[V]):
    """A layer's result is `frozen`, plus its input through `down`, times `up` and `scale`."""

    frozen: V
    down: V
    up: V
    scale: V


class Plateau(NamedTuple):
    """How long a score has failed to improve."""

    best: float = math.inf  # negated, if higher is better
    waited: int = 0  # epochs
    resting: int = 0  # the epochs of the cooldown that are left


@dataclass(eq=False)
class FitState(Generic[V, S]):
    """How far one optimiser has come with one graph."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # how many of this epoch's are done
    batching: tuple[int | None, int] | None = None  # the rows and the batch size that it counts in
    seed: int | None = None
    optimizer_states: dict[V, S] = field(default_factory=dict)
    lowering: tuple[float, float] = (1.0, 0.0)
    """The factor that plateaus have put on all rates, and the rate below which it takes none."""
    plateaus: Mapping[str, Plateau] = field(default_factory=dict)
    """By score. Copies share it, so it is replaced and never changed."""


@dataclass
class TrainingSetup(Generic[V, S]):
    """The defaults of the next fit, which readers fill and each fit updates."""

    optimizer: Record | None = None
    """One of `hr.optim`. A reader may name one that headrace lacks: only `fit` then fails."""
    l1: float = 0.0
    l2: float = 0.0
    columns: dict[str, V] = field(default_factory=dict)
    """The tensor that each column feeds. Of several for one tensor, the data needs only one."""
    losses: list[OutputLoss[V]] = field(default_factory=list)
    """Those to use if the graph marks none."""
    state: FitState[V, S] | None = None
    """Shared with the optimiser's fits. Variables that an edit has removed may still be listed."""
    state_fault: str | None = None
    """Why the file's state could not be read. A fit that would go on from it fails."""


@dataclass
class Metadata(Generic[V, S]):
    """A graph's typed annotations, which edits remap and `.hr` files hold.

    Each dict is a table. Its key is the tensor that an entry describes, and its value is a label,
    a tensor or a named tuple. The entry reads those tensors, as a node would.
    """

    masks: dict[V, V | None] = field(default_factory=dict)
    """The Keras mask of each layer's output, for the layers that follow."""
    states: dict[V, str] = field(default_factory=dict)
    """The layer to which each variable of a stateful layer belongs."""
    first_states: dict[V, V] = field(default_factory=dict)
    """The constant that a state is reset to, where that is not zeros."""
    losses: dict[V, LossParts[V]] = field(default_factory=dict)
    judgements: dict[V, Judgement[V]] = field(default_factory=dict)
    """By loss. They are apart from `losses`, since an edit may remove what only they read."""
    class_weights: dict[V, tuple[float, ...]] = field(default_factory=dict)
    """By loss: what the last fit scaled the terms of each class by."""
    added_losses: dict[V, str] = field(default_factory=dict)
    """The name of each term that a model adds to any loss, as with Keras's `add_loss`."""
    bounds: dict[V, Bounds] = field(default_factory=dict)
    """The range that a loss's labels must lie in."""
    vocabularies: dict[V, str] = field(default_factory=dict)
    """The name of each vector of tokens in `hr.prep.vocabularies`."""
    mappers: dict[V, Mapper[V]] = field(default_factory=dict)
    """By result."""
    nulls: dict[V, NullMask[V]] = field(default_factory=dict)
    """For the outputs of `hr.prep` that can have missing cells."""
    heads: dict[V, SngpHead[V]] = field(default_factory=dict)
    """By the root of the covariance."""
    calibrations: dict[V, SngpCalibration[V]] = field(default_factory=dict)
    """By that root too. They are apart, since an edit may remove the probabilities."""
    power_vectors: dict[V, V] = field(default_factory=dict)
    """The vector of the power iteration that bounds each kernel's spectral norm."""
    adapters: dict[V, Adapter[V]] = field(default_factory=dict)
    """By the result of the layer."""
    literals: dict[V, None] = field(default_factory=dict)
    """The constants that a reader made of a file's settings, and which are thus no weights."""
    quantization: dict[V, Quantization[V]] = field(default_factory=dict)
    """Where the node that makes a tensor does not tell it, as for an input."""
    calibrated_bounds: dict[V, None] = field(default_factory=dict)
    """The results of the maxima and minima that only hold a dequantised tensor to its range."""
    pixels: dict[V, Normalization] = field(default_factory=dict)
    """The real numbers that an input takes for an image, where its file tells."""
    classes: tuple[str, ...] = ()
    loose_sizes: bool = False
    """Whether inputs that name one size may yet be fed different ones, as in ONNX Runtime."""
    header: frozenset[str] = frozenset()
    """All columns of a table that was analysed."""
    epoch_columns: frozenset[str] = frozenset()
    """The columns of numbers that a function took for times. The analysis checks their values."""
    setup: TrainingSetup[V, S] = field(default_factory=TrainingSetup)

    def tables(self) -> dict[str, dict[V, Any]]:
        """The tables themselves, by the names of their fields."""
        members = ((x.name, getattr(self, x.name)) for x in fields(self))
        return {name: member for name, member in members if isinstance(member, dict)}

    def with_added_losses(self, losses: Mapping[str, V]) -> dict[str, V]:
        """The losses, and the terms that the model adds to any loss."""
        added = {name: x for x, name in self.added_losses.items() if x not in losses.values()}
        return {**losses, **added}

    def discard(self, tensors: Iterable[V]) -> None:
        """Drops the entries of tensors that were taken back."""
        if tables := [table for table in self.tables().values() if table]:
            for x in tensors:
                for table in tables:
                    table.pop(x, None)

    def include(self, other: Self, prefix: str) -> None:
        """Adds the tables of a called graph. Its labels get the prefix that its names got."""
        for table, more in zip(self.tables().values(), other.tables().values(), strict=True):
            table |= {x: prefix + y if isinstance(y, str) else y for x, y in more.items()}

    def remapped(self, moved: Remap[V], read: Remap[V] | None = None) -> Self:
        """The record after a change of the graph, without the entries that have lost a tensor.

        `moved` says what each tensor has become. `read` says what its readers now read, where that
        differs, as after `hr.edit.replace`. Only the optimiser's state is shared with this record.
        """
        follow = read or moved

        def table(entries: Mapping[V, Any]) -> dict[V, Any]:
            pairs = ((moved(x), _remapped(entry, follow)) for x, entry in entries.items())
            return {x: entry for x, entry in pairs if x is not None and entry is not _LOST}

        columns = ((column, moved(x)) for column, x in self.setup.columns.items())
        losses = (_remapped(loss, follow) for loss in self.setup.losses)
        setup = replace(
            self.setup,
            columns={column: x for column, x in columns if x is not None},
            losses=[loss for loss in losses if loss is not _LOST],
        )
        tables: dict[str, Any] = {name: table(x) if x else {} for name, x in self.tables().items()}
        return replace(self, setup=setup, **tables)

    def copied(self, copies: Mapping[V, V]) -> Self:
        """The record of a copy of the graph, with an optimiser's state of its own."""
        new = self.remapped(copies.get)
        if state := self.setup.state:
            kept = {
                copies[x]: slots.copy()
                for x, slots in state.optimizer_states.items()
                if x in copies
            }
            new.setup.state = replace(state, optimizer_states=kept)
        return new


_LOST: Any = object()


def _remapped(entry: Any, read: Remap[Any]) -> Any:
    """A tensor, plain data or a named tuple of those, with other tensors. It may be `_LOST`."""
    if isinstance(entry, Value):
        return _LOST if (new := read(entry)) is None else new
    if not hasattr(entry, "_make"):
        return entry
    parts = [_remapped(part, read) for part in entry]
    return _LOST if any(part is _LOST for part in parts) else entry._make(parts)
