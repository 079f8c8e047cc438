"""What a graph remembers for its next fit, as plain data that readers fill and files hold."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace.ops.sources import Cell

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor

Record: TypeAlias = dict[str, Any]
"""An object as JSON: `{"class": name, "config": {argument: value}}`."""


@dataclass
class Memory:
    """What an optimiser keeps for one variable."""

    slots: dict[str, Cell]
    since: int = 0  # the step at which the variable joined, from which averages are corrected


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
    state: FitState | None = None
