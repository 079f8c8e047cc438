"""Keras's `MultiOptimizer`, as one optimiser with a rate for each group of variables."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.errors import RunError
from headrace.formats.common.json_fields import expected
from headrace.formats.keras.addresses import step_to_part
from headrace.formats.keras.configs import Entry, entries_of, read_entry
from headrace.formats.keras.files import Model
from headrace.formats.keras.training.objects import is_users_own, read_object
from headrace.formats.keras.training.optimizer_state import Stored, Trainable, state_of
from headrace.formats.keras.training.optimizers import FileOptimizer, read_optimizer
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import FitState, OptimizerState, Record
from headrace.layers.dialect import Dialect
from headrace.ops.text.editing import compiled

# What a variable's path has for the parts of a layer, where our names differ.
_CELLS = {"LSTM": "lstm_cell", "GRU": "gru_cell", "SimpleRNN": "simple_rnn_cell"}
_PARTS = {f"{x}_dense": x for x in ("query", "key", "value", "gate")}
_PARTS["output_dense"] = "attention_output"
_MOST_NESTED = 8  # models around a layer, each of which doubles its possible paths


class Group(NamedTuple):
    optimizer: FileOptimizer
    members: list[tuple[Tensor, str]]


class LackingError(Exception):
    """Describes a `MultiOptimizer` that is more than a rate for each group."""


def is_grouped(given: Any) -> bool:
    return read_object(given)[0] == "MultiOptimizer" and not is_users_own(given)


def groups_of(given: Any, model: Model, trainable: Trainable) -> list[Group]:
    """In Keras's order of the inner optimisers."""
    mapping = read_object(given)[1]["optimizer_map"]
    kind, config = read_object(mapping)
    if kind != "OptimizerMap" or is_users_own(mapping):
        raise LackingError("a MultiOptimizer whose groups a function chooses")
    by_pattern, groups = expected(config["optimizer_map"], dict), dict[str, Group]()

    def group_of(inner: Any) -> Group:  # several patterns may have one optimiser
        name = read_object(inner)[1]["name"]
        return groups.setdefault(name, Group(read_optimizer(inner, model.dialect), []))

    try:
        patterns = [(compiled(key.encode()), group_of(x)) for key, x in by_pattern.items()]
    except RunError:
        raise LackingError("a MultiOptimizer with a pattern that RE2 cannot match") from None
    default, whole = group_of(config["default_optimizer"]), read_entry(model.config)
    for x, stored in dict(trainable).items():
        paths = [stored] if model.format == "Keras HDF5" else _paths(whole, x.name)
        found = [[g for key, g in patterns if key.fullmatch(path.encode())] for path in paths]
        if any(len(each) > 1 or list(map(id, each)) != list(map(id, found[0])) for each in found):
            raise LackingError(f"a MultiOptimizer that leaves the group of '{x.name}' open")
        (found[0][0] if found[0] else default).members.append((x, stored))
    return list(groups.values())


def _paths(entry: Entry, name: str) -> list[str]:
    """Those that Keras may give a variable, which a .keras file does not store.

    A model's name is part of it if that model built the layer, as a `Sequential` does its own.
    """
    *steps, weight = name.split("/")
    choices: list[Sequence[str]] = []
    for depth, step in enumerate(steps):
        if entry.is_model:
            inner = {x.name: x for x in entries_of(entry)}[step]
            builds = entry.kind == "Sequential"
            if builds and not inner.is_model:
                choices.append([entry.name])
            elif builds or depth:
                choices.append([entry.name, ""])
            entry = inner
            choices += [[step]] * (not inner.is_model)
        elif (part := step_to_part(entry, step).entry) is not None:
            choices.append([(entry := part).name])
        else:
            choices.append([_PARTS.get(step, step)])
    if cell := step_to_part(entry, "cell").entry:
        choices.append([cell.name])
    elif entry.kind in _CELLS or entry.kind.startswith("ConvLSTM"):
        choices.append([_CELLS.get(entry.kind, "conv_lstm_cell")])
    choices.append(
        ["kernel" if entry.kind.startswith("Depthwise") and weight != "bias" else weight]
    )
    if sum(len(choice) > 1 for choice in choices) > _MOST_NESTED:
        raise LackingError("a MultiOptimizer in models that are nested too deeply")
    return ["/".join(filter(None, path)) for path in itertools.product(*choices)]


def record_of(groups: Sequence[Group]) -> Record:
    """The last group that has variables gives the rate of all that no other has."""
    *others, last = used = [group for group in groups if group.members] or groups
    for record in (group.optimizer.record for group in used):
        if not record["config"]:  # it is one that headrace lacks
            return record
        if _but_rate(record) != _but_rate(last.optimizer.record):
            raise LackingError("a MultiOptimizer whose optimisers differ in more than their rates")
        if others and "clip_global_norm" in record["config"]:
            raise LackingError("a MultiOptimizer that clips each group's global norm")
    rates = [
        [x.name, group.optimizer.record["config"]["learning_rate"]]
        for group in others
        for x, _ in group.members
    ]
    record = last.optimizer.record
    return record | {"config": record["config"] | {"rates": rates}}


def _but_rate(record: Record) -> object:
    return record["class"], record["config"] | {"learning_rate": None}


def grouped_state(groups: Sequence[Group], dialect: Dialect, stored: Stored) -> FitState:
    """Behind its own count and rate, the file lists each optimiser's. A misfit is a ValueError."""
    records = [group.optimizer.record for group in groups]
    heads = [1 if isinstance(x["config"]["learning_rate"], dict) else 2 for x in records]
    slots, state, start = len(stored) - 2 - sum(heads), FitState(), 2
    products = [
        bool(slots and group.members and x["class"] == "Nadam")
        for group, x in zip(groups, records, strict=True)
    ]
    each, odd = divmod(slots - sum(products), sum(len(group.members) for group in groups) or 1)
    if odd or each < 0:
        raise ValueError
    for group, head, product in zip(groups, heads, products, strict=True):
        own = stored[start : (start := start + head + each * len(group.members) + product)]
        part = state_of(group.optimizer, dialect, own, group.members)
        state.step = max(state.step, part.step)
        for x, _ in group.members:
            kept = state.optimizer_states[x] = part.optimizer_states.get(x, OptimizerState({}))
            kept.group = x.name
    return state
