"""Deals out the weights of an .h5 file, which has one list for each of the model's own layers.

A nested model is one such layer. The order of its list follows the trainable flags, and Keras 2
does not save those of models. So names decide wherever they can.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from headrace.errors import FormatError
from headrace.formats.keras.addresses import (
    Address,
    PathSegment,
    Slot,
    addresses_under,
    layer_of,
    places,
)
from headrace.formats.keras.weights import (
    Layout,
    Stored,
    is_generator_state,
    names_part,
    require_none_left,
    stem,
)
from headrace.ir.dtypes import Array

_MOST_OPEN_FLAGS = 8  # each doubles the orders to try

Owners = Mapping[Address, Sequence[Stored]]


class ByList:
    def __init__(self, groups: Mapping[str, Sequence[Stored]], *, keras3: bool) -> None:
        self._groups = {name: list(group) for name, group in groups.items()}
        self._keras3 = keras3
        self._owners: dict[PathSegment, Owners] = {}

    def _owners_under(self, top: PathSegment) -> Owners:
        if top not in self._owners:
            stored = self._groups.get(top.name, [])
            inner = addresses_under(top.entry, (top,)) if top.entry else ()
            layers = [(top,), *(x for x in inner if layer_of(x) == x)]
            self._owners[top] = _by_names(stored, layers) if len(layers) > 1 else {(top,): stored}
        return self._owners[top]

    def _own(self, address: Address, layout: Layout) -> list[Stored]:
        """Those of a layer, or of all layers of a model."""
        layer, owners = layer_of(address), self._owners_under(address[0])
        if len(layer) == 1:
            return self._groups.get(layer[0].name, [])
        for holder in (layer, *layout.twins.get(layer, ())):
            if own := [x for key in owners if key[: len(holder)] == holder for x in owners[key]]:
                return own
        return []

    def find(self, slot: Slot, layout: Layout) -> Array | None:
        own = self._own(slot.address, layout)
        alike = [x for x in own if stem(x.name) == stem(slot.name)]
        for step in slot.address[len(layer_of(slot.address)) :]:
            alike = [x for x in alike if names_part(x.name, step)] or alike
        if len({x.array.shape for x in alike}) == 1 or (
            alike and slot.address[-1].name == "cells/0"
        ):
            return alike[0].array
        return own[slot.number].array if slot.number < len(own) and len(slot.address) == 1 else None

    def all_of(self, address: Address, layout: Layout) -> dict[str, Stored]:
        own = self._own(address, layout)
        names = [x.name.rpartition(f"{address[-1].name}/")[2].removesuffix(":0") for x in own]
        distinct = len(set(names)) == len(names)
        return {name if distinct else f"{name}_{i}": own[i] for i, name in enumerate(names)}

    def assign(self, slots: Sequence[Slot], layout: Layout) -> Mapping[Slot, Stored]:
        asked: defaultdict[PathSegment, list[Slot]] = defaultdict(list)
        for slot in sorted(slots, key=lambda slot: places(slot.address)):
            asked[slot.address[0]].append(slot)
        values: dict[Slot, Stored] = {}
        for top, own in asked.items():
            values |= self._dealt(top, own, layout)
        known = {top.name for top in asked} | {address[0].name for address in layout.skipped}
        require_none_left(x for key, own in self._groups.items() if key not in known for x in own)
        return values

    def has_order(
        self, slots: Sequence[Slot], values: Mapping[Slot, Stored], frozen: Collection[Address]
    ) -> bool:
        """Whether one layer's list is as Keras would write it with these models frozen."""
        position = {x.name: i for i, x in enumerate(self._groups[slots[0].address[0].name])}
        listed = dict.fromkeys(position[values[x].name] for x in self._order(slots, 0, frozen))
        return list(listed) == sorted(listed)

    def _dealt(self, top: PathSegment, slots: Sequence[Slot], layout: Layout) -> dict[Slot, Stored]:
        stored = [x for x in self._groups.get(top.name, ()) if not is_generator_state(x)]
        skipped = [address for address in layout.skipped if address[0] == top]
        if (named := self._by_owner(top, slots, layout, bool(skipped))) is not None:
            return named
        # A layer that the model holds twice is listed once.
        firsts = _firsts(slots, layout) if len(slots) > len(stored) else {x: x for x in slots}
        distinct = list(dict.fromkeys(firsts.values()))
        if len(distinct) != len(stored):
            advice = (
                "Their names do not tell which belong to its custom layers. Save it as .keras."
                if skipped and len(stored) > len(distinct)
                else "If its class is your own, give it with custom=."
            )
            raise FormatError(
                f"the layer '{top.name}' has {len(distinct)} weights, but the file holds "
                f"{len(stored)} for it. {advice}"
            )
        values = self._by_order(top, distinct, stored)
        return {slot: values[first] for slot, first in firsts.items()}

    def _by_owner(
        self, top: PathSegment, slots: Sequence[Slot], layout: Layout, has_custom: bool
    ) -> dict[Slot, Stored] | None:
        """None unless the names give each layer just the weights that it has asked for."""
        asked: defaultdict[Address, list[Slot]] = defaultdict(list)
        for slot in slots:
            asked[layer_of(slot.address)].append(slot)
        owners = self._owners_under(top)
        values: dict[Slot, Stored] = {}
        for layer, own in asked.items():
            stored = owners.get(layer) or self._own(layer, layout)
            if len(stored) != len(own):
                return None
            values |= _paired(self._order(own, len(layer) - 1, ()), stored)
        used = {x.name for x in values.values()}
        left = (x for x in self._groups.get(top.name, ()) if x.name not in used)
        return values if has_custom or all(map(is_generator_state, left)) else None

    def _by_order(
        self, top: PathSegment, slots: Sequence[Slot], stored: Sequence[Stored]
    ) -> dict[Slot, Stored]:
        """Of the orders that the flags allow, the one that agrees best with the names."""
        best: list[dict[Slot, Stored]] = []
        most = (-1, 0)
        for frozen in subsets(with_open_flags(slots)):
            values = _paired(order := self._order(slots, 0, frozen), stored)
            in_place = sum(values[slot] is x for slot, x in zip(order, stored, strict=True))
            score = sum(_agreement(slot, x) for slot, x in values.items()), in_place
            if score > most:
                best, most = [], score
            if score == most:
                best.append(values)
        rivals = ((x[slot].array, best[0][slot].array) for x in best[1:] for slot in slots)
        if not best or not all(a is b or np.array_equal(a, b) for a, b in rivals):
            raise FormatError(
                f"neither names nor order tell whose the weights of '{top.name}' are, since the "
                "file does not say which of the models in it were frozen. Give its layers distinct "
                "names, and save it again."
            )
        return best[0]

    def _order(self, slots: Sequence[Slot], depth: int, frozen: Collection[Address]) -> list[Slot]:
        trainable, others = self._lists(slots, depth, frozen)
        return trainable + others

    def _lists(
        self, slots: Sequence[Slot], depth: int, frozen: Collection[Address]
    ) -> tuple[list[Slot], list[Slot]]:
        """`trainable_weights` and `non_trainable_weights` of the layer at this depth."""
        address = slots[0].address[: depth + 1]
        entry = address[-1].entry
        is_frozen = address in frozen or (entry is not None and entry.is_frozen)
        if self._keras3:
            trainable = [x for x in slots if x.trainable and not is_frozen]
            return trainable, [x for x in slots if is_frozen or not x.trainable]
        parts: defaultdict[Address, list[Slot]] = defaultdict(list)
        for slot in slots:
            parts[slot.address[: depth + 2]].append(slot)
        own = parts.pop(address, [])
        trainable, others = [x for x in own if x.learned], [x for x in own if not x.learned]
        for part in parts.values():
            first, second = self._lists(part, depth + 1, frozen)
            trainable += first
            others += second
        return ([], trainable + others) if is_frozen else (trainable, others)


def has_open_flag(step: PathSegment) -> bool:
    """Whether it leads to a model whose config does not say if it was frozen."""
    return step.entry is not None and step.entry.is_model and "trainable" not in step.entry.config


def with_open_flags(slots: Sequence[Slot]) -> list[Address]:
    around = (slot.address[:end] for slot in slots for end in range(1, len(slot.address)))
    return [address for address in dict.fromkeys(around) if has_open_flag(address[-1])]


def subsets(items: Sequence[Address]) -> Iterator[Collection[Address]]:
    """From the smallest. None at all if they are too many to try."""
    for count in range(len(items) + 1) if len(items) <= _MOST_OPEN_FLAGS else ():
        yield from itertools.combinations(items, count)


def _firsts(slots: Sequence[Slot], layout: Layout) -> dict[Slot, Slot]:
    """For each slot, the first one that is the same weight of the same layer, or of its twin."""
    seen: dict[tuple[Address, str], Slot] = {}
    firsts = {}
    for slot in slots:
        spellings = (
            ((*twin, *slot.address[end:]), slot.name)
            for end in range(1, len(slot.address) + 1)
            for twin in layout.twins.get(slot.address[:end], ())
        )
        first = next((seen[key] for key in spellings if key in seen), slot)
        firsts[slot] = seen[slot.address, slot.name] = first
    return firsts


def _paired(slots: Sequence[Slot], stored: Sequence[Stored]) -> dict[Slot, Stored]:
    """Kernels with kernels and so on, if the file names its weights as Keras does."""
    if Counter(stem(x.name) for x in slots) == Counter(stem(x.name) for x in stored):
        slots = sorted(slots, key=lambda x: stem(x.name))
        stored = sorted(stored, key=lambda x: stem(x.name))
    return dict(zip(slots, stored, strict=True))


def _agreement(slot: Slot, stored: Stored) -> int:
    """How many of the layers around a slot a weight's name has. One with a suffix counts half."""
    scopes = _scopes(stored.name), _without_suffixes(_scopes(stored.name))
    names = [f"/{step.name}/" for step in slot.address if step.place is not None]
    return sum(2 if name in scopes[0] else name in scopes[1] for name in names)


def _by_names(stored: Sequence[Stored], layers: Sequence[Address]) -> Owners:
    """The weights that bear each layer's name.

    TensorFlow 1 puts a number after a name that it has seen, as it has for a model loaded twice.
    """
    leaves = set(layers) - {layer_of(x[:-1]) for x in layers if len(x) > 1}
    by_name: defaultdict[str, list[Address]] = defaultdict(list)
    for layer in (x for x in layers if x in leaves):
        by_name[layer[-1].name.rpartition("/")[2]].append(layer)

    def owner(scopes: str) -> Address | None:
        def rank(layer: Address) -> tuple[int, int, int]:
            named = sum(f"/{step.name}/" in scopes for step in layer)
            return -named, scopes.index(f"/{layer[-1].name}/"), len(layer)

        found = (x for part in scopes.split("/") for x in by_name.get(part, ()))
        return min((x for x in found if f"/{x[-1].name}/" in scopes), key=rank, default=None)

    exact = [owner(_scopes(x.name)) for x in stored]
    if None in exact:
        renamed = [owner(_without_suffixes(_scopes(x.name))) for x in stored]
        exact = renamed if None not in renamed else exact
    owners: defaultdict[Address, list[Stored]] = defaultdict(list)
    for layer_found, x in zip(exact, stored, strict=True):
        if layer_found is not None:
            owners[layer_found].append(x)
    return dict(owners)


def _scopes(name: str) -> str:
    return f"/{name.rpartition('/')[0]}/"


def _without_suffixes(scopes: str) -> str:
    return re.sub(r"_\d+/", "/", scopes)
