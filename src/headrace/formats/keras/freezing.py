"""Works out which nested models were frozen, where Keras 2 has not saved their flags.

Two things in a file follow from those flags: the order in which an .h5 file lists a model's
weights, and the variables that the optimiser keeps slots for.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from headrace.formats.keras.addresses import Address, PathSegment, Slot, label
from headrace.formats.keras.files import Model
from headrace.formats.keras.training.setup import count_with_slots
from headrace.formats.keras.variables import Variables
from headrace.formats.keras.weight_lists import ByList, has_open_flag, subsets, with_open_flags
from headrace.formats.keras.weights import Stored

_MOST_READINGS = 1024


class Freezing(NamedTuple):
    models: Collection[Address] = ()
    doubt: str | None = None
    """Why a fit cannot go on from the file: it fits several choices of frozen models."""


def has_evidence(model: Model, layers: Sequence[Address]) -> bool:
    """Whether the file may show that a model without a flag was frozen."""
    depths = [len(address) for address in layers if has_open_flag(address[-1])]
    if model.dialect.tfjs or not depths:
        return False
    return len(model.compiled.state) > 1 or (isinstance(model.weights, ByList) and max(depths) > 1)


def freezing_of(model: Model, variables: Variables) -> Freezing:
    """`variables` are those of a build in which no such model is frozen."""
    stored, groups = variables.stored(), defaultdict[PathSegment, list[Slot]](list)
    for slot in stored:
        groups[slot.address[0]].append(slot)
    choices = [_choices(model, slots, stored) for slots in groups.values()]
    combined = itertools.islice(itertools.product(*choices), _MOST_READINGS)
    readings = [frozenset(itertools.chain(*choice)) for choice in combined]
    fewest, tried_all = readings[0], math.prod(map(len, choices)) <= _MOST_READINGS

    def fits(reading: Collection[Address]) -> int:
        trainable = variables.trainable(reading)
        count = count_with_slots(model, trainable)
        return len(trainable) if count == len(dict(trainable)) else 0

    if fits(fewest):
        return Freezing(fewest)
    counts = {reading: count for reading in readings if (count := fits(reading))}
    # Slots that have names also fit a reading that trains only some of their variables.
    most = max(counts.values(), default=0)
    best = [reading for reading, count in counts.items() if count == most]
    if len(best) == 1 and tried_all:
        return Freezing(best[0])
    unsure = {x for reading in best for x in reading if any(x not in other for other in best)}
    if not unsure:  # as in Keras, a model is not frozen unless the file shows that it was
        return Freezing(fewest)
    names = " or ".join(sorted(f"'{label(address)}'" for address in unsure))
    return Freezing(
        fewest,
        f"The file does not tell whether the nested model {names} was frozen. "
        "A fresh optimiser trains it, unless variables= leaves it out.",
    )


def _choices(
    model: Model, slots: Sequence[Slot], stored: Mapping[Slot, Stored]
) -> list[Collection[Address]]:
    """The sets of frozen models that fit one layer's weights, from the smallest.

    Of those that leave the same weights trainable, only the first is listed.
    """
    sets = list(subsets(with_open_flags(slots)))
    if isinstance(store := model.weights, ByList):
        sets = [frozen for frozen in sets if store.has_order(slots, stored, frozen)]
    found: dict[tuple[bool, ...], Collection[Address]] = {}
    for frozen in sets:
        found.setdefault(tuple(slot.is_trained(frozen) for slot in slots), frozen)
    return list(found.values()) or [()]
