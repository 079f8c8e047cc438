"""The variables of a loaded model: made as layers ask for them, and filled from the file."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace.errors import FormatError, ShapeError
from headrace.formats.common.cudnn import converted
from headrace.formats.common.limits import Allowance
from headrace.formats.keras.addresses import (
    Address,
    PathSegment,
    Slot,
    label,
    layer_of,
    places,
    step_to_part,
)
from headrace.formats.keras.origins import settings_without_weight, training_settings
from headrace.formats.keras.sharing import Sharing
from headrace.formats.keras.weights import ByPath, Layout, Store, Stored
from headrace.functional.builder import Builder
from headrace.functional.init import Initialiser
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array, DType, as_dtype, kind_of
from headrace.ir.names import quoted
from headrace.ir.types import format_dims
from headrace.layers.site import WeightShape, state_variable
from headrace.ops.state.storage import VariableStorage, frozen
from headrace.ops.state.variables import Variable, storage_of


class Variables:
    def __init__(self, graph: Builder, store: Store, layout: Layout, sharing: Sharing) -> None:
        self.graph, self._store, self.layout, self._sharing = graph, store, layout, sharing
        self._made: dict[tuple[Address, str], Tensor] = {}  # by a shared layer's first address
        self._slots: dict[tuple[Address, str], Slot] = {}
        self._counts: Counter[Address] = Counter()
        self._stored: dict[tuple[Address, str], Stored] = {}

    def _first(self, address: Address) -> Address:
        """The address of the same layer or part, where the model first lists it."""
        for end in range(len(address), 0, -1) if self._sharing.firsts else ():
            if first := self._sharing.firsts.get(address[:end]):
                return first + address[end:]
        return address

    def shared(self, address: Address, name: str) -> Tensor | None:
        """What an earlier call of the same layer made."""
        return self._made.get((self._first(address), name))

    def add(self, address: Address, name: str, variable: Tensor) -> Tensor:
        return self._made.setdefault((self._first(address), name), variable)

    def asked(
        self,
        weights: FileWeights,
        name: str,
        shape: WeightShape,
        dtype: DType,
        learned: bool,
    ) -> Tensor:
        """A variable of this shape, which `fill` will give its value."""
        address = weights.address
        if (slot := self._slots.get((address, name))) is None:
            trainable = learned and weights.trainable
            slot = Slot(address, name, self._counts[address], learned, trainable)
            self._slots[address, name] = slot
            self._counts[address] += 1
        if (known := self.shared(address, name)) is not None:
            return known
        if shape is None or None in shape:
            if (stored := self._store.find(slot, self.layout)) is None:
                raise ShapeError(f"the shape of its weight '{name}' cannot be told.")
            pairs = zip(shape or stored.shape, stored.shape, strict=False)
            shape = [found if size is None else size for size, found in pairs]
        storage = VariableStorage(
            np.broadcast_to(np.zeros((), dtype), [n or 0 for n in shape]), slot.trainable
        )
        storage.settings = training_settings(weights.config, name)
        part = address[-1].entry
        if part and part.kind.endswith("Cell") and part.config.get("activity_regularizer"):
            storage.settings["untrainable"] = (
                "Its cell has an activity regulariser, which headrace lacks. Put that on the layer"
            )
        return self._source(address, name, storage)

    def custom(self, weights: FileWeights) -> dict[str, Tensor]:
        """All that the file holds for a layer."""
        self.layout.skipped.add(address := weights.address)
        found, own = {}, self._store.all_of(address, self.layout)
        unplaced = settings_without_weight(weights.config, own)
        for name, stored in own.items():
            self._stored[address, name], array = stored, stored.array
            if (variable := self.shared(address, name)) is None:
                trainable = weights.trainable and kind_of(array.dtype) == "f"
                storage = VariableStorage(frozen(array.astype(as_dtype(array.dtype))), trainable)
                storage.settings = training_settings(weights.config, name)
                if unplaced:
                    storage.settings["untrainable"] = (
                        f"The file does not tell which weights {quoted(unplaced)} of the layer "
                        f"'{label(address)}' is for. Rebuild it of built-in layers"
                    )
                variable = self._source(address, name, storage)
            found[name] = self.graph.ir.placed(variable, stored.place)
        return found

    def place_unread(self, address: Address) -> None:
        """Makes an opaque layer's weights if places are kept: a graph may have them by `custom`."""
        if self.graph.ir.places is not None:
            self.custom(FileWeights(self, address, {}, trainable=False))

    def state(self, address: Address) -> dict[str, Stored]:
        """All that the file holds for a layer whose weights are options, and no variables."""
        if own := self._store.all_of(address, self.layout):
            self.layout.skipped.add(address)
        return own

    def asset(self, address: Address, name: str) -> bytes | None:
        """A file that a .keras file holds for a layer."""
        store = self._store
        return store.asset(address, name, self.layout) if isinstance(store, ByPath) else None

    def _source(self, address: Address, name: str, storage: VariableStorage) -> Tensor:
        for end in range(1, len(address) + 1):
            if doubt := self._sharing.doubts.get(address[:end]):
                storage.settings |= {"untrainable": doubt}
        with self.graph.ir.names.under(""):
            variable = self.graph.ir.source(Variable(storage), f"{scope_of(address)}{name}")
        return self.add(address, name, variable)

    def skip(self, address: Address) -> None:
        """After the nodes of a layer were taken back."""
        self.layout.skipped.add(address)
        names = self.graph.ir.names.values
        self._made = {key: x for key, x in self._made.items() if names.get(x.name) is x}
        self._slots = {key: x for key, x in self._slots.items() if self.shared(*key) is not None}
        self._counts = Counter(address for address, _ in self._slots)

    def sizes_under(self) -> Counter[PathSegment]:
        """The number of elements in the weights of each of the model's own layers."""
        sizes: Counter[PathSegment] = Counter()
        for (address, _), x in self._made.items():
            if storage_of(x).settings.get("role") != "state":
                sizes[address[0]] += x.type.static_count or 0
        return sizes

    def stored(self) -> dict[Slot, Stored]:
        """What the file holds for each slot, in the order of the layers."""
        keys = sorted(self._slots, key=lambda key: places(key[0]))
        return {self._slots[key]: self._stored[key] for key in keys}

    def trainable(self, frozen: Collection[Address] = ()) -> list[tuple[Tensor, str]]:
        """Each with its name in the file, in Keras's order, and once for each model that has it."""
        return [
            (self._variable((slot.address, slot.name)), stored.name)
            for slot, stored in self.stored().items()
            if slot.is_trained(frozen)
        ]

    def weights_of_twins(self) -> dict[Address, list[Stored]]:
        """Those of each layer that may be shared. A weight counts for the outermost such layer."""
        found: defaultdict[Address, list[Stored]] = defaultdict(list)
        for (address, _), stored in self._stored.items():
            ends = range(len(layer_of(address)), len(address) + 1)
            if twins := [address[:end] for end in ends if address[:end] in self.layout.twins]:
                found[twins[0]].append(stored)
        return found

    def fill(self) -> None:
        values = self._store.assign(list(self._slots.values()), self.layout)
        held = ((self._variable((slot.address, slot.name)), x) for slot, x in values.items())
        relaid = converted({variable.name: (variable.shape, x.array) for variable, x in held})
        for key, slot in self._slots.items():
            variable, stored = self._variable(key), values.get(slot)
            storage, array = storage_of(variable), stored and stored.array
            value, to_file = relaid.get(variable.name, (array, None))
            storage.replace(_fitted(variable, slot, value))
            self._stored[key] = values[slot]
            self.graph.ir.placed(variable, values[slot].place, to_file)
            if isinstance(self._store, ByPath):
                second = self._store.second_kernel(slot, self.layout)
                self.graph.ir.placed(variable, second.place if second else None)
            if slot.trainable and not storage.trainable:  # shared with a frozen model
                storage.trainable = True
                storage.settings.pop("role", None)
            if (
                self._sharing.firsts
                and (name := scope_of(slot.address) + slot.name) != variable.name
            ):
                self.graph.ir.names.aliases[name] = variable

    def repeat_shared_penalties(self) -> None:
        """Counts the L1 and L2 penalties of a weight once for each model that lists its layer."""
        for variable, count in Counter(map(self._variable, self._slots)).items():
            if penalty := storage_of(variable).settings.get("regularizer"):
                norms = penalty["config"].keys() & {"l1", "l2"}
                penalty["config"] |= {key: penalty["config"][key] * count for key in norms}

    def require_one_reader_each(self) -> None:
        """Names that several layers answer to must not give them all the same weight."""
        readers: dict[int, tuple[Address, str]] = {}
        for key in self._slots:
            other = readers.setdefault(id(self._stored[key].array), key)
            if self._variable(other) is not self._variable(key):
                raise FormatError(
                    f"the weight '{self._stored[key].name}' could be that of '{label(other[0])}' "
                    f"or of '{label(key[0])}'. Give the layers distinct names, and save it again."
                )

    def _variable(self, key: tuple[Address, str]) -> Tensor:
        return self._made[self._first(key[0]), key[1]]


def _fitted(variable: Tensor, slot: Slot, array: Array | None) -> Array:
    subject = f"the weight '{slot.name}' of the layer '{label(slot.address)}'"
    if array is None:
        raise FormatError(f"the file lacks {subject}.")
    if array.shape != variable.shape:
        raise FormatError(
            f"{subject} must have the shape {format_dims(variable.shape)}, "
            f"but has {format_dims(array.shape)}."
        )
    if kind_of(array.dtype) not in "fiu":
        raise FormatError(f"{subject} holds {array.dtype}, not numbers.")
    return array.astype(variable.dtype, copy=False)


def scope_of(address: Address) -> str:
    """A recurrent layer's weights go by the layer's name, without that of its one cell."""
    return "".join(f"{step.name}/" for step in address if step != PathSegment("cell", "cell"))


@dataclass(frozen=True)
class FileWeights:
    """Those of one layer, or of a part of it."""

    variables: Variables
    address: Address
    config: Mapping[str, Any]
    trainable: bool
    parts_trainable: bool = False  # even if the layer is not, as in Keras 3

    def variable(
        self, name: str, shape: WeightShape, dtype: DType, init: Initialiser, learned: bool
    ) -> Tensor:
        return self.variables.asked(self, name, shape, dtype, learned)

    def state(self, index: int, zeros: Array) -> Tensor:
        graph, name = self.variables.graph, f"state_{index}"
        if (known := self.variables.shared(self.address, name)) is not None:
            return known
        Allowance(stored=0).require(zeros.nbytes)
        with graph.ir.names.under(scope_of(self.address)):
            return self.variables.add(self.address, name, state_variable(graph, name, zeros))

    def part(self, role: str) -> FileWeights:
        """A cell has its own flag, regularisers and constraints."""
        step = step_to_part(self.address[-1].entry, role)
        part = replace(self, address=(*self.address, step))
        if step.entry is None:
            return part
        trainable = not step.entry.is_frozen and (self.trainable or self.parts_trainable)
        return replace(part, config=step.entry.config, trainable=trainable)
