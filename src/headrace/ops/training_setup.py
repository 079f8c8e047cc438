"""What a graph remembers for its next fit, as plain data that readers fill and files hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from headrace.ops.sources import Cell

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor

Record: TypeAlias = dict[str, Any]
"""An object as JSON: `{"class": name, "config": {argument: value}}`."""


class OutputLoss(NamedTuple):
    """A loss that a file names for an output. It becomes nodes only when it is needed."""

    output: Tensor
    loss: Record  # by the names of Keras's classes
    weight: float = 1.0
    mask: Tensor | None = None


@dataclass
class Memory:
    """What an optimiser keeps for one variable."""

    slots: dict[str, Cell]
    since: int = 0  # the step at which the variable joined, from which averages are corrected

    def copy(self) -> Memory:
        return Memory(
            {key: Cell(cell.value, False) for key, cell in self.slots.items()}, self.since
        )


@dataclass(eq=False)
class FitState:
    """How far one optimiser has come with one graph."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # how many of this epoch's are done
    batching: tuple[int | None, int] | None = None  # the rows and the batch size that it counts in
    seed: int | None = None
    memories: dict[Tensor, Memory] = field(default_factory=dict)


@dataclass
class TrainingSetup:
    """Tensors that an edit has removed since may still be listed, and count for nothing."""

    optimizer: Record | None = None
    """One of `hr.optim`. A reader may name one that headrace lacks: only `fit` then fails."""
    l1: float = 0.0
    l2: float = 0.0
    columns: dict[str, Tensor] = field(default_factory=dict)
    """The tensor that each column feeds. Of several for one tensor, the data needs only one."""
    losses: list[OutputLoss] = field(default_factory=list)
    """Those to use if the graph marks none."""
    state: FitState | None = None
    caveat: str | None = None
    """What a fit with this optimiser must warn of, such as a state that could not be read."""

    def moved_to(self, tensors: Mapping[Tensor, Tensor]) -> TrainingSetup:
        """A set-up of its own for other tensors, without what refers to any that these lack."""
        losses = [
            loss._replace(output=tensors[loss.output], mask=tensors.get(loss.mask))  # type: ignore[arg-type]
            for loss in self.losses
            if loss.output in tensors and (loss.mask is None or loss.mask in tensors)
        ]
        columns = {column: tensors[x] for column, x in self.columns.items() if x in tensors}
        moved = replace(self, columns=columns, losses=losses)
        if self.state:
            memories = self.state.memories.items()
            kept = {tensors[x]: memory.copy() for x, memory in memories if x in tensors}
            moved.state = replace(self.state, memories=kept)
        return moved
