"""An optimiser's state for one variable, and the training set-up's types for tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from headrace.functional.tensor import Tensor
from headrace.ir import metadata
from headrace.ir.metadata import Record as Record
from headrace.ops.state.storage import VariableStorage

AVERAGE, GRADIENT_SUM = "average", "gradient_sum"  # the slots that any optimiser can have


@dataclass
class OptimizerState:
    """An optimiser's state for one variable."""

    slots: dict[str, VariableStorage]
    since: int = 0  # the step at which the variable joined, from which averages are corrected
    group: str | None = None  # the key of its own learning rate, which so outlives its name

    def copy(self) -> OptimizerState:
        return OptimizerState(
            {key: VariableStorage(storage.value, False) for key, storage in self.slots.items()},
            self.since,
            self.group,
        )


OutputLoss: TypeAlias = metadata.OutputLoss[Tensor]
FitState: TypeAlias = metadata.FitState[Tensor, OptimizerState]
TrainingSetup: TypeAlias = metadata.TrainingSetup[Tensor, OptimizerState]
