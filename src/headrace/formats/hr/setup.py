"""The member "fit" of a file's graph: the next fit's defaults, and the optimiser's state."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from headrace.formats.hr.attributes import ARRAY, Reading, Writing
from headrace.formats.hr.records import checked, count, member, unexpected
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import (
    FitState,
    OptimizerState,
    OutputLoss,
    Record,
    TrainingSetup,
)
from headrace.ir.metadata import Plateau
from headrace.ops.state.storage import VariableStorage

Find = Callable[[object], Tensor]


def write_setup(setup: TrainingSetup, writing: Writing, *, with_state: bool) -> dict[str, Any]:
    """Only the members that hold something. The set-up must list no removed tensor."""
    state = setup.state if with_state else None
    record = {
        "optimizer": setup.optimizer,
        "l1": setup.l1,
        "l2": setup.l2,
        "columns": [(column, x.name) for column, x in setup.columns.items()],
        "losses": list(map(_write_loss, setup.losses)),
        "state": state and _write_state(state, writing),
        "state_fault": with_state and setup.state_fault,
    }
    return {key: value for key, value in record.items() if value}


def _write_loss(loss: OutputLoss) -> dict[str, Any]:
    mask = None if loss.mask is None else loss.mask.name
    return loss._asdict() | {"output": loss.output.name, "mask": mask}


def _write_state(state: FitState, writing: Writing) -> dict[str, Any]:
    variables = []
    for x, memory in state.optimizer_states.items():
        slots = {}
        for name, storage in memory.slots.items():
            writing.name = f"{x.name}#{name}"
            slots[name] = ARRAY.write(storage.value, writing)
        variables.append({"tensor": x.name, "since": memory.since, "slots": slots})
        if memory.group is not None:
            variables[-1]["group"] = memory.group
    counters = {key: getattr(state, key) for key in ("step", "epoch", "batch", "batching", "seed")}
    plateaus = {
        score: [best if math.isfinite(best) else None, *epochs]
        for score, (best, *epochs) in state.plateaus.items()
    }
    lowered = {"lowering": state.lowering, "plateaus": plateaus} if plateaus else {}
    return counters | lowered | {"variables": variables}


def read_setup(record: Any, reading: Reading, find: Find) -> TrainingSetup:
    pairs = (checked(pair, list) for pair in member(record, "columns", list, []))
    return TrainingSetup(
        optimizer=_object(record["optimizer"]) if "optimizer" in record else None,
        l1=_number(record.get("l1", 0)),
        l2=_number(record.get("l2", 0)),
        columns={checked(column, str): find(name) for column, name in pairs},
        losses=[_read_loss(loss, find) for loss in member(record, "losses", list, [])],
        state=_read_state(record["state"], reading, find) if "state" in record else None,
        state_fault=member(record, "state_fault", str, "") or None,
    )


def _read_loss(record: Any, find: Find) -> OutputLoss:
    output, loss = find(member(record, "output", str)), _object(record["loss"])
    mask = None if record.get("mask") is None else find(record["mask"])
    return OutputLoss(output, loss, _number(record["weight"]), mask)


def _read_state(record: Any, reading: Reading, find: Find) -> FitState:
    step, epoch, batch = (count(member(record, key, int)) for key in ("step", "epoch", "batch"))
    state = FitState(step, epoch, batch)
    if record.get("batching") is not None:
        rows, size = member(record, "batching", list)
        state.batching = None if rows is None else count(rows), count(size)
    if record.get("seed") is not None:
        state.seed = member(record, "seed", int)
    factor, floor = map(_number, member(record, "lowering", list, list(state.lowering)))
    state.lowering = factor, floor
    state.plateaus = {k: _read_plateau(x) for k, x in member(record, "plateaus", dict, {}).items()}
    for entry in member(record, "variables", list):
        memory = state.optimizer_states[find(member(entry, "tensor", str))] = OptimizerState({})
        memory.since = count(entry["since"])
        memory.group = member(entry, "group", str) if "group" in entry else None
        for name, reference in member(entry, "slots", dict).items():
            memory.slots[name] = VariableStorage(reading.arrays.read(reference), False)
    return state


def _read_plateau(record: Any) -> Plateau:
    best, waited, resting = checked(record, list)
    return Plateau(math.inf if best is None else _number(best), count(waited), count(resting))


def _object(record: Any) -> Record:
    return {"class": member(record, "class", str), "config": member(record, "config", dict)}


def _number(value: object) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise unexpected(value, "a number")
    return float(value)
