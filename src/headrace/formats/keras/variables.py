"""The variables of a loaded model: made as layers ask for them, and filled from the file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace.errors import FormatError, ShapeError
from headrace.formats.keras.configs import read_entry, training_settings
from headrace.formats.keras.weights import Address, Slot, Step, Store, label
from headrace.formats.limits import Allowance
from headrace.graph.dtypes import Array, DType, as_dtype, kind_of
from headrace.graph.types import format_dims
from headrace.layers.site import state_variable
from headrace.ops.builder import Builder
from headrace.ops.effects import cell_of
from headrace.ops.init import Initialiser
from headrace.ops.sources import Cell, Variable, frozen
from headrace.ops.tensor import Tensor


class Variables:
    def __init__(self, graph: Builder, store: Store) -> None:
        self.graph = graph
        self.store = store
        self.skipped: list[Address] = []
        self._made: dict[tuple[Address, str], Tensor] = {}
        self._slots: dict[Tensor, Slot] = {}
        self._counts: Counter[Address] = Counter()

    def shared(self, address: Address, name: str) -> Tensor | None:
        """What an earlier call of the same layer made."""
        return self._made.get((address, name))

    def add(self, address: Address, name: str, variable: Tensor) -> Tensor:
        return self._made.setdefault((address, name), variable)

    def asked(
        self,
        weights: FileWeights,
        name: str,
        shape: Sequence[int | None],
        dtype: DType,
        learned: bool,
    ) -> Tensor:
        """A variable of this shape, which `fill` will give its value."""
        address = weights.address
        slot = Slot(address, name, self._counts[address], learned, learned and weights.trainable)
        if None in shape:
            if (stored := self.store.find(slot)) is None:
                raise ShapeError(f"the shape of its weight '{name}' cannot be told.")
            pairs = zip(shape, stored.shape, strict=False)
            shape = [found if size is None else size for size, found in pairs]
        cell = Cell(np.broadcast_to(np.zeros((), dtype), [n or 0 for n in shape]), slot.trainable)
        cell.settings = training_settings(weights.config, name)
        variable = self._source(address, name, cell)
        self._slots[variable] = slot
        self._counts[address] += 1
        return self.add(address, name, variable)

    def custom(self, weights: FileWeights) -> dict[str, Tensor]:
        """All that the file holds for a layer."""
        self.skipped.append(address := weights.address)
        found = {}
        for name, array in self.store.all_of(address).items():
            if (variable := self.shared(address, name)) is None:
                trainable = weights.trainable and kind_of(array.dtype) == "f"
                cell = Cell(frozen(array.astype(as_dtype(array.dtype))), trainable)
                variable = self.add(address, name, self._source(address, name, cell))
            found[name] = variable
        return found

    def _source(self, address: Address, name: str, cell: Cell) -> Tensor:
        with self.graph._names.under(""):
            return self.graph._source(Variable(cell), f"{scope_of(address)}{name}")

    def forget_removed(self) -> None:
        """After the nodes of a layer were taken back."""
        names = self.graph._names.values
        self._made = {key: x for key, x in self._made.items() if names.get(x.name) is x}
        self._slots = {x: slot for x, slot in self._slots.items() if names.get(x.name) is x}
        self._counts = Counter(slot.address for slot in self._slots.values())

    def sizes_under(self) -> Counter[Step]:
        """The number of elements in the weights of each of the model's own layers."""
        sizes: Counter[Step] = Counter()
        for (address, _), x in self._made.items():
            if cell_of(x).settings.get("role") != "state":
                sizes[address[0]] += x.type.static_count or 0
        return sizes

    def trainable(self) -> list[Tensor]:
        """In the order of Keras's `trainable_variables`."""
        slots = {x: slot for x, slot in self._slots.items() if slot.trainable}
        return sorted(slots, key=lambda x: [step.place for step in slots[x].layers])

    def fill(self) -> None:
        values = self.store.assign(list(self._slots.values()), self.skipped)
        for variable, slot in self._slots.items():
            cell_of(variable).replace(_fitted(variable, slot, values.get(slot)))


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
    return "".join(f"{step.name}/" for step in address if step != Step("cell", "cell"))


@dataclass(frozen=True)
class FileWeights:
    """Those of one layer, or of a part of it."""

    variables: Variables
    address: Address
    config: Mapping[str, Any]
    trainable: bool

    def variable(
        self, name: str, shape: Sequence[int | None], dtype: DType, init: Initialiser, learned: bool
    ) -> Tensor:
        known = self.variables.shared(self.address, name)
        return self.variables.asked(self, name, shape, dtype, learned) if known is None else known

    def state(self, index: int, zeros: Array) -> Tensor:
        graph, name = self.variables.graph, f"state_{index}"
        if (known := self.variables.shared(self.address, name)) is not None:
            return known
        Allowance(stored=0).require(zeros.nbytes)
        with graph._names.under(scope_of(self.address)):
            return self.variables.add(self.address, name, state_variable(graph, name, zeros))

    def part(self, role: str) -> FileWeights:
        return replace(self, address=(*self.address, Step(role, self._path_of(role))))

    def _path_of(self, role: str) -> str:
        """Stacked cells are numbered by class, as layers are."""
        if not role.startswith("cells/"):
            return role
        listed = read_entry(self.config["cell"]).config["cells"][: int(role[6:]) + 1]
        *before, kind = (read_entry(record).snake_kind for record in listed)
        return f"cells/{kind}_{before.count(kind)}" if kind in before else f"cells/{kind}"
