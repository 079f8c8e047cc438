"""Where in a model a layer or a weight is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.formats.common.json_fields import member
from headrace.formats.common.limits import require_shallow
from headrace.formats.keras.configs import Entry, entries_of, read_entry


@dataclass(frozen=True)
class PathSegment:
    """One step from a model down to a layer, or from a layer to one of its parts."""

    name: str
    path: str  # in a .keras file, without the number
    place: int | None = None  # a layer's, in its model; None for a part
    entry: Entry | None = field(default=None, compare=False)  # if it has a config of its own
    number: int = 0  # how many before it have the same path


Address = tuple[PathSegment, ...]


@dataclass(frozen=True)
class Slot:
    """A weight that a layer has asked for."""

    address: Address
    name: str
    number: int  # among those of its address
    learned: bool  # false for statistics
    trainable: bool

    def is_trained(self, frozen: Collection[Address]) -> bool:
        """Whether it stays trainable if these models are frozen."""
        return self.trainable and not any(self.address[: len(x)] == x for x in frozen)


def steps_to(entries: Sequence[Entry]) -> Iterator[PathSegment]:
    """To each layer of one model. A .keras file numbers the layers of each class."""
    counts: Counter[str] = Counter()
    for index, entry in enumerate(entries):
        kind = "functional" if entry.kind == "Model" else entry.snake_kind
        yield PathSegment(entry.name, f"layers/{kind}", index, entry, counts[kind])
        counts[kind] += not entry.is_operation


def step_to_part(layer: Entry | None, role: str) -> PathSegment:
    """Stacked cells are numbered by class, as layers are."""
    if layer is not None and role.startswith("cells/"):
        cells = [read_entry(record) for record in _cells(layer)[: int(role[6:]) + 1]]
        *before, kind = (cell.snake_kind for cell in cells)
        return PathSegment(role, f"cells/{kind}", None, cells[-1], before.count(kind))
    record = None if layer is None else layer.config.get(role)
    is_layer = isinstance(record, dict) and isinstance(record.get("config"), dict | list)
    return PathSegment(role, role, None, read_entry(record) if is_layer else None)


def _cells(stack: Entry) -> list[Any]:
    return member(stack.config, "cells", list, stack.kind)


def addresses_under(entry: Entry, address: Address = ()) -> Iterator[Address]:
    """Those of all layers, wrapped layers and cells in a model or a layer, at any depth."""
    require_shallow(len(places(address)) + sum(step.name == "layer" for step in address))
    if entry.is_model:
        steps = list(steps_to(entries_of(entry)))
    elif entry.kind == "StackedRNNCells" and entry.is_built_in:
        steps = [step_to_part(entry, f"cells/{i}") for i in range(len(_cells(entry)))]
    elif entry.kind in ("RNN", "TimeDistributed", "SpectralNormalization") and entry.is_built_in:
        steps = [step_to_part(entry, role) for role in ("layer", "cell")]
    else:
        return
    for step in steps:
        if step.entry is not None:
            yield (*address, step)
            yield from addresses_under(step.entry, (*address, step))


def layer_of(address: Address) -> Address:
    """That of the model's layer which a part belongs to."""
    end = max((i for i, step in enumerate(address) if step.place is not None), default=0)
    return address[: end + 1]


def places(address: Address) -> list[int]:
    """A key that sorts addresses as the configs list their layers."""
    return [step.place for step in address if step.place is not None]


def label(address: Address) -> str:
    return "/".join(step.name for step in address if step.place is not None)
