"""Finds the layers that several nested models or wrappers share. Each config lists them anew."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import FormatError
from headrace.formats.keras.addresses import Address, PathSegment, label, places
from headrace.formats.keras.configs import Entry, entries_of
from headrace.formats.keras.weights import Stored


class Sharing(NamedTuple):
    firsts: Mapping[Address, Address]
    """Where a shared layer is first listed, by each of its later addresses."""
    doubts: Mapping[Address, str]
    """Why a layer cannot be trained: it is either shared or a copy, and the file does not tell."""


def twins_among(layers: Sequence[Address]) -> dict[Address, list[Address]]:
    """For each layer, the others of the same class, name and config."""
    namesakes: defaultdict[tuple[str, str], list[Address]] = defaultdict(list)
    for address in layers:
        if (entry := address[-1].entry) and entry.kind != "InputLayer" and "name" in entry.config:
            namesakes[entry.kind, entry.name].append(address)
    alike: defaultdict[tuple[str, str], list[Address]] = defaultdict(list)
    for (kind, _), group in namesakes.items():
        for address in group if len(group) > 1 else ():
            alike[kind, json.dumps(_without_ids(_config(address)), sort_keys=True)].append(address)
    groups = (group for group in alike.values() if len(group) > 1)
    return {x: [other for other in group if other != x] for group in groups for x in group}


def sharing_among(
    twins: Mapping[Address, Sequence[Address]],
    weights: Mapping[Address, Sequence[Stored]],
    *,
    has_marks: bool,
) -> Sharing:
    """`weights` are those of each twin that is no model, with those of its parts.

    With `has_marks`, the config marks each layer of a model that it has listed before.
    """
    firsts: dict[Address, Address] = {}
    doubts: dict[Address, str] = {}
    for later in sorted(weights, key=places):
        for first in twins[later]:
            if places(first) >= places(later) or first in firsts or first not in weights:
                continue
            shared = _is_one_layer(first, later, weights, has_marks)
            if shared:
                firsts[later] = first
                break
            if shared is None:
                doubts[first] = doubts[later] = (
                    f"The file does not tell whether '{label(first)}' and '{label(later)}' are one "
                    "layer or copies, which train differently. Save the model as .keras"
                )
    return Sharing(firsts, doubts)


def _is_one_layer(
    first: Address, later: Address, weights: Mapping[Address, Sequence[Stored]], has_marks: bool
) -> bool | None:
    """An .h5 file stores a shared layer once for each outer layer, just as it stores copies."""
    own, other = (sorted(weights[x], key=lambda stored: stored.name) for x in (first, later))
    if [x.name for x in own] != [x.name for x in other]:
        return False
    pairs = [(a.array, b.array) for a, b in zip(own, other, strict=True)]
    if all(a is b for a, b in pairs):
        return True
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        return False
    if any(step.entry and step.entry.is_shared for step in later):
        return True
    if has_marks and _can_be_marked(first) and _can_be_marked(later):
        return False
    # Equal values show nothing if they are a fresh layer's, or if a whole model was copied.
    is_fresh = all(a.size == 0 or a.min() == a.max() for a, _ in pairs)
    is_numbered = re.search(r"_\d+$", str(_config(first)["name"]))
    return None if (is_fresh and not is_numbered) or _are_in_copies(first, later) else True


def _can_be_marked(address: Address) -> bool:
    """Keras marks no part of a layer, and no layer of a model within a Sequential one."""
    is_part = any(step.place is None for step in address)
    return not is_part and not any(map(_is_sequential, address[:-2]))


def _is_sequential(step: PathSegment) -> bool:
    return step.entry is not None and step.entry.kind == "Sequential"


def require_own_wiring(model: Entry, twins: Mapping[Address, Sequence[Address]]) -> None:
    """Refuses a Keras 2 .h5 file in which a nested model has overwritten a shared layer's inputs.

    Keras keeps one record for such a layer. The outer model then lists the inner one's wiring,
    which may name layers that the outer one has too.
    """

    def wiring(address: Address) -> str | None:
        *outer, step = address
        in_sequential = _is_sequential(outer[-1]) if outer else model.kind == "Sequential"
        calls = None if in_sequential or step.entry is None else step.entry.calls
        return str(calls) if calls else None

    for first, others in twins.items():
        entry = first[-1].entry
        if entry is None or not entry.is_shared or entry.module or not (own := wiring(first)):
            continue
        for later in others:
            is_within = len(later) > len(first) and later[: len(first) - 1] == first[:-1]
            if is_within and places(first) < places(later) and wiring(later) == own:
                raise FormatError(
                    f"the layer '{label(first)}' is shared with '{label(later[:-1])}', and Keras 2 "
                    "loses the inputs of such a layer in an .h5 file. Save the model as .keras."
                )


def _are_in_copies(first: Address, later: Address) -> bool:
    """Whether the models that hold two layers have other names, but the same several layers."""

    def names(model: Address) -> list[str]:
        entries = (
            entries_of(entry) if model and (entry := model[-1].entry) and entry.is_model else ()
        )
        return [x.name for x in entries if x.kind != "InputLayer"]

    own = names(first[:-1])
    return len(own) > 1 and own == names(later[:-1]) and first[-2].name != later[-2].name


def _config(address: Address) -> Mapping[str, Any]:
    entry = address[-1].entry
    return entry.config if entry else {}


def _without_ids(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_ids(x) for key, x in value.items() if key != "shared_object_id"}
    return list(map(_without_ids, value)) if isinstance(value, list) else value
