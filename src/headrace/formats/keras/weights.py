"""Finds each layer's weights in a file. The three formats go by order, by path and by name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from headrace.errors import FormatError
from headrace.graph.dtypes import Array


class Step(NamedTuple):
    """One step from a model down to a layer, or from a layer to one of its parts."""

    name: str
    path: str  # in a .keras file
    place: int | None = None  # a layer's, in its model; None for a part


Address = tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Slot:
    """A weight that a layer has asked for."""

    address: Address
    name: str
    number: int  # among those of its address
    learned: bool
    trainable: bool

    @property
    def layers(self) -> Address:
        return tuple(step for step in self.address if step.place is not None)


class Store(Protocol):
    def find(self, slot: Slot) -> Array | None:
        """The value, if it can be told before all layers have asked for theirs."""

    def all_of(self, address: Address) -> dict[str, Array]:
        """By name and in order, for a layer that does not ask: a custom one."""

    def assign(self, slots: Sequence[Slot], skipped: Sequence[Address]) -> Mapping[Slot, Array]:
        """The value of each slot that has one. `skipped` are the layers that asked for none."""


class ByPath:
    """A .keras file: `layers/<class>_<count>/<part>/vars/<number>`."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        # Attention's projections are private attributes in some classes and versions.
        self._arrays = {re.sub(r"/_(\w+_dense/)", r"/\1", key): x for key, x in arrays.items()}

    def find(self, slot: Slot) -> Array | None:
        return self._arrays.get(f"{_path(slot.address)}vars/{_number(slot)}")

    def all_of(self, address: Address) -> dict[str, Array]:
        prefix = _path(address)
        own = {
            key.removeprefix(prefix): x for key, x in self._arrays.items() if key.startswith(prefix)
        }
        order = sorted(own, key=lambda key: (key.count("/"), key.rpartition("/")[0], len(key), key))
        return {key.replace("vars/", ""): own[key] for key in order}

    def assign(self, slots: Sequence[Slot], skipped: Sequence[Address]) -> Mapping[Slot, Array]:
        counts = {slot.address: _number(slot) + 1 for slot in slots}
        for address, count in counts.items():
            if f"{_path(address)}vars/{count}" in self._arrays and address not in skipped:
                raise _count_differs(address, count, len(self.all_of(address)))
        # A layer that several nested models share is stored in only the first of them.
        found = _found(self, slots)
        by_name = {_identity(slot): array for slot, array in found.items()}
        return {slot: by_name[key] for slot in slots if (key := _identity(slot)) in by_name} | found


def _number(slot: Slot) -> int:
    """SpectralNormalization stores its layer's kernel once more, before its own vector."""
    return slot.number + (slot.name == "vector_u")


def _identity(slot: Slot) -> tuple[str, ...]:
    """The names of a weight, its layer and the parts between, without the models around them."""
    start = max((i for i, step in enumerate(slot.address) if step.place is not None), default=0)
    return *(step.name for step in slot.address[start:]), slot.name


def _path(address: Address) -> str:
    return "".join(f"{step.path}/" for step in address)


class ByName:
    """TF.js: `<layer>/<weight>`, with other names before and between, by who wrote the file."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays
        self._under: defaultdict[str, list[str]] = defaultdict(list)
        for key in arrays:
            for component in set(key.split("/")[:-1]):
                self._under[component].append(key)

    def _keys(self, address: Address) -> list[str]:
        """Those of a layer, narrowed by each part and outer model that some of them name."""
        *outer, own = (step for step in address if step.place is not None)
        keys = (
            [key for key in self._arrays if key.startswith(f"{own.name}/")]
            if "/" in own.name
            else self._under[own.name]
        )
        for step in (*address[address.index(own) + 1 :], *reversed(outer)):
            keys = [key for key in keys if _names(key, step)] or keys
        return keys

    def find(self, slot: Slot) -> Array | None:
        spellings = (slot.name, "kernel") if slot.name == "depthwise_kernel" else (slot.name,)
        keys = [key for key in self._keys(slot.address) if _weight_name(key) in spellings]
        shortest = [key for key in keys if key.count("/") == min(k.count("/") for k in keys)]
        if len(shortest) > 1 and (cell := re.fullmatch(r"cells/(\d+)", slot.address[-1].name)):
            shortest = shortest[int(cell[1]) :][:1]  # converted files list stacked cells in order
        if len(shortest) > 1:
            raise FormatError(
                f"the weights {shortest} could all be '{slot.name}' of '{label(slot.address)}'."
            )
        return self._arrays[shortest[0]] if shortest else None

    def all_of(self, address: Address) -> dict[str, Array]:
        return {
            key.rpartition(f"{address[-1].name}/")[2]: self._arrays[key]
            for key in self._keys(address)
        }

    def assign(self, slots: Sequence[Slot], skipped: Sequence[Address]) -> Mapping[Slot, Array]:
        return _found(self, slots)


_PART_NAMES = {
    "forward_layer": "forward",
    "backward_layer": "backward",
    "query_dense": "query$",
    "key_dense": "key$",
    "value_dense": "value$",
    "output_dense": "attention_output$",
}


def _names(key: str, step: Step) -> bool:
    pattern = _PART_NAMES.get(step.name) or re.escape(step.name.replace("cells/", "RNNCell_")) + "$"
    return any(re.match(pattern, component) for component in key.split("/")[:-1])


def _weight_name(key: str) -> str:
    return re.sub(r"(_\d+)?(:0)?$", "", key.rpartition("/")[2])


def _found(store: Store, slots: Sequence[Slot]) -> dict[Slot, Array]:
    return {slot: array for slot in slots if (array := store.find(slot)) is not None}


class ByOrder:
    """An .h5 file: one list for each of the model's layers, with the trainable weights first.

    A nested model is one such layer, so its list can be dealt out only once all have asked.
    """

    def __init__(self, groups: Mapping[str, Sequence[tuple[str, Array]]]) -> None:
        self._groups = groups

    def find(self, slot: Slot) -> Array | None:
        listed = list(self.all_of(slot.layers).items())
        alike = [x for key, x in listed if _weight_name(key) == slot.name]
        return (
            alike[0]
            if len(alike) == 1
            else listed[slot.number][1]
            if slot.number < len(listed) and len(slot.address) == 1
            else None
        )

    def all_of(self, address: Address) -> dict[str, Array]:
        own = self._own(address)
        names = [name.rpartition(f"{address[-1].name}/")[2].removesuffix(":0") for name, _ in own]
        distinct = len(set(names)) == len(names)
        return {name if distinct else f"{name}_{i}": own[i][1] for i, name in enumerate(names)}

    def _own(self, address: Address) -> Sequence[tuple[str, Array]]:
        group = self._groups.get(address[0].name, ())
        inner = [step for step in address[1:] if step.place is not None]
        return [item for item in group if _names(item[0], inner[-1])] if inner else group

    def assign(self, slots: Sequence[Slot], skipped: Sequence[Address]) -> Mapping[Slot, Array]:
        # Where a layer has not asked, the order tells nothing of its neighbours, and names must.
        unsure = {address[0] for address in skipped}
        lists: defaultdict[Address, list[Slot]] = defaultdict(list)
        for slot in slots:
            lists[slot.layers if slot.address[0] in unsure else slot.address[:1]].append(slot)
        values: dict[Slot, Array] = {}
        for address, asked in lists.items():
            stored = self._own(address)
            if len(stored) != len(asked):
                raise _count_differs(address, len(asked), len(stored))
            values.update(zip(sorted(asked, key=_order), (x for _, x in stored), strict=True))
        return values


def _order(slot: Slot) -> tuple[bool, list[int | None], bool]:
    return not slot.trainable, [step.place for step in slot.layers], not slot.learned


def _count_differs(address: Address, expected: int, stored: int) -> FormatError:
    return FormatError(
        f"the layer '{label(address)}' has {expected} weights, but the file holds {stored} for it."
    )


def label(address: Address) -> str:
    return "/".join(step.name for step in address if step.place is not None)
