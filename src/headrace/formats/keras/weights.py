"""Finds each layer's weights in a file: by path in a .keras file, and by name in TF.js."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from headrace.errors import FormatError
from headrace.formats.keras.addresses import Address, PathSegment, Slot, label, layer_of, places
from headrace.ir.dtypes import Array
from headrace.ir.names import quoted


class Stored(NamedTuple):
    """A weight, with its name in the file."""

    name: str
    array: Array
    place: str | None = None  # its path in an HDF5 file, or its name in a manifest


class Layout(NamedTuple):
    """The layers of a model, for a store to tell whose each weight is."""

    layers: Sequence[Address]
    twins: Mapping[Address, Sequence[Address]]  # the others that a layer may be one with
    skipped: set[Address]  # those that are not built in, and so ask for no weights
    frozen: Collection[Address]  # the models that are frozen, though their configs do not say so
    uncounted: Collection[Address] = ()  # those that take no number in a .keras file

    def path_of(self, address: Address) -> str:
        """In a .keras file."""
        path = ""
        for end, step in enumerate(address):
            alike = [x[-1] for x in self.uncounted if x[:-1] == address[:end]]
            before = sum(x.path == step.path and x.number < step.number for x in alike)
            number = "shared" if step in alike else step.number - before
            path += f"{step.path}_{number}/" if number else f"{step.path}/"
        return path


class Store(Protocol):
    def find(self, slot: Slot, layout: Layout) -> Array | None:
        """An array of its shape, if that can be told before all layers have asked for theirs."""

    def all_of(self, address: Address, layout: Layout) -> dict[str, Stored]:
        """By name and in order, for a layer that does not ask: a custom one."""

    def assign(self, slots: Sequence[Slot], layout: Layout) -> Mapping[Slot, Stored]:
        """The weight of each slot that has one. One that no layer accounts for is an error."""


class ByPath:
    """A .keras file: `layers/<class>_<count>/<part>/vars/<number>`."""

    def __init__(self, stored: Sequence[Stored], assets: Mapping[str, bytes]) -> None:
        paths = plain_paths([*(x.name for x in stored), *assets])
        self._assets = dict(zip(paths[len(stored) :], assets.values(), strict=True))
        del paths[len(stored) :]
        # Attention's projections are private attributes in some classes and versions.
        paths = [re.sub(r"/_(\w+_dense/)", r"/\1", path) for path in paths]
        self._stored = dict(zip(paths, stored, strict=True))
        self._under: defaultdict[str, list[str]] = defaultdict(list)
        for path in paths:
            for slash in re.finditer("/", path):
                self._under[path[: slash.end()]].append(path)
        for path in self._assets:
            for slash in re.finditer("/", path):
                self._under.setdefault(path[: slash.end()], [])

    def asset(self, address: Address, name: str, layout: Layout) -> bytes | None:
        return self._assets.get(self._path(address, layout) + name)

    def uncounted(self, layout: Layout) -> list[Address]:
        """The layers that take no number: from 2.14 until Keras 3, those that are stored already.

        An archive marks them. With JSON, the last number of their class is missing from the file.
        """
        found: list[Address] = []
        twins = layout.twins
        later = [x for x in layout.layers if any(places(y) < places(x) for y in twins.get(x, ()))]
        if marked := [x for x in later if x[-1].entry and x[-1].entry.is_shared]:
            return marked
        for x in later:
            *_, last = (y for y in layout.layers if y[:-1] == x[:-1] and y[-1].path == x[-1].path)
            so_far = layout._replace(uncounted=[y for y in found if y[:-1] != x[:-1]])
            if so_far.path_of(last) not in self._under:
                found.append(x)
        return found

    def _path(self, address: Address, layout: Layout) -> str:
        """A layer that several models share is stored in only the first of them."""
        path_of = layout.path_of
        if path_of(address) in self._under:
            return path_of(address)
        for end in range(1, len(address) + 1):
            twins = [x for x in layout.twins.get(address[:end], ()) if path_of(x) in self._under]
            if twins and path_of(address[:end]) not in self._under:
                return self._path(_only_twin(address[:end], twins) + address[end:], layout)
        return path_of(address)

    def _key(self, slot: Slot, layout: Layout) -> str:
        """SpectralNormalization stores its layer's kernel once more, before its own vector."""
        return f"{self._path(slot.address, layout)}vars/{slot.number + (slot.name == 'vector_u')}"

    def second_kernel(self, slot: Slot, layout: Layout) -> Stored | None:
        """The one that a SpectralNormalization holds for the kernel of its layer."""
        wrapper = slot.address[:-1]
        entry = wrapper[-1].entry if wrapper and slot.number == 0 else None
        if entry is None or entry.kind != "SpectralNormalization":
            return None
        return self._stored.get(f"{self._path(wrapper, layout)}vars/0")

    def find(self, slot: Slot, layout: Layout) -> Array | None:
        stored = self._stored.get(self._key(slot, layout))
        return stored and stored.array

    def all_of(self, address: Address, layout: Layout) -> dict[str, Stored]:
        prefix = self._path(address, layout)
        own = {key.removeprefix(prefix): self._stored[key] for key in self._under.get(prefix, ())}
        order = sorted(own, key=lambda key: (key.count("/"), key.rpartition("/")[0], len(key), key))
        return {key.replace("vars/", ""): own[key] for key in order}

    def assign(self, slots: Sequence[Slot], layout: Layout) -> Mapping[Slot, Stored]:
        keys, path_of = {slot: self._key(slot, layout) for slot in slots}, layout.path_of
        used = {
            *keys.values(),
            *(key[:-1] + "0" for x, key in keys.items() if x.name == "vector_u"),
        }
        used.update(key for x in layout.skipped for key in self._under.get(path_of(x), ()))
        models = {path_of(x) for x in layout.layers if x[-1].entry and x[-1].entry.is_model}
        left = [key for key in self._under.get("layers/", ()) if key not in used]
        # What lies beside a model's layers is the state of its optimiser and its metrics.
        left = [key for key in left if re.split(r"\w*(?:optimizer|metrics)/", key)[0] not in models]
        require_none_left(self._stored[key] for key in left)
        return {slot: self._stored[key] for slot, key in keys.items() if key in self._stored}


def _only_twin(address: Address, twins: Sequence[Address]) -> Address:
    if len(twins) > 1:
        raise FormatError(
            f"the layer '{label(address)}' is shared with one of {quoted(map(label, twins))}, and "
            "the file does not tell which. Give the layers distinct names, and save it again."
        )
    return twins[0]


_CHECKPOINT_LAYERS = "_layer_checkpoint_dependencies"
_MAY_LACK_WEIGHTS = (
    r"sequential|functional|time_distributed|(additive_)?attention|normalization"
    r"|(string|integer)_lookup|text_vectorization|discretization"
)


def plain_paths(paths: list[str]) -> list[str]:
    """The paths as later versions write them, with slashes even on Windows.

    Keras 2.12 and 2.13 have another word for "layers", and count each with weights twice.
    """
    split = [path.replace("\\", "/").split("/") for path in paths]
    present = {tuple(parts[:end]) for parts in split for end in range(1, len(parts))}

    def renamed(parts: list[str], at: int) -> str:
        if parts[at] == _CHECKPOINT_LAYERS:
            return "layers"
        numbered = re.fullmatch(r"(.*)_(\d{1,5})", parts[at])
        if not (numbered and at and parts[at - 1] == _CHECKPOINT_LAYERS):
            return parts[at]
        kind, count = numbered[1], int(numbered[2]) // 2
        if re.fullmatch(_MAY_LACK_WEIGHTS, kind):
            earlier = (f"{kind}_{n}" if n else kind for n in range(int(numbered[2])))
            count = int(numbered[2]) - sum((*parts[:at], name) in present for name in earlier)
        return f"{kind}_{count}"

    return ["/".join(renamed(parts, at) for at in range(len(parts))) for parts in split]


class ByName:
    """TF.js: `<layer>/<weight>`, with other names before and between, by who wrote the file."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._stored = {key: Stored(key, array, key) for key, array in arrays.items()}
        self._under: defaultdict[str, list[str]] = defaultdict(list)
        for key in arrays:
            for component in set(key.split("/")[:-1]):
                self._under[component].append(key)

    def _keys(self, address: Address) -> list[str]:
        """Those of a layer, narrowed by each part and outer model that some of them name."""
        *outer, own = layer = layer_of(address)
        keys = (
            [key for key in self._stored if f"/{own.name}/" in f"/{key}"]
            if "/" in own.name
            else self._under[own.name]
        )
        for step in (*address[len(layer) :], *reversed(outer)):
            keys = [key for key in keys if names_part(key, step)] or keys
        return keys

    def _find(self, slot: Slot) -> Stored | None:
        keys = [key for key in self._keys(slot.address) if stem(key) == stem(slot.name)]
        shortest = [key for key in keys if key.count("/") == min(k.count("/") for k in keys)]
        if len(shortest) > 1 and (cell := re.fullmatch(r"cells/(\d+)", slot.address[-1].name)):
            shortest = shortest[int(cell[1]) :][:1]  # converted files list stacked cells in order
        if len(shortest) > 1:
            raise FormatError(
                f"the weights {shortest} could all be '{slot.name}' of '{label(slot.address)}'."
            )
        return self._stored[shortest[0]] if shortest else None

    def find(self, slot: Slot, layout: Layout) -> Array | None:
        stored = self._find(slot)
        return stored and stored.array

    def all_of(self, address: Address, layout: Layout) -> dict[str, Stored]:
        keys = self._keys(address)
        return {key.rpartition(f"{address[-1].name}/")[2]: self._stored[key] for key in keys}

    def assign(self, slots: Sequence[Slot], layout: Layout) -> Mapping[Slot, Stored]:
        found = {slot: stored for slot in slots if (stored := self._find(slot)) is not None}
        if len(found) == len(slots):  # else the missing one is the better clue
            used = {stored.name for stored in found.values()}
            used.update(key for address in layout.skipped for key in self._keys(address))
            # A custom layer's weights need not bear its name, and so may be any of no other layer.
            named = {key for slot in slots for key in self._keys(slot.address)}
            judged = named if layout.skipped else self._stored
            require_none_left(
                x for key, x in self._stored.items() if key in judged and key not in used
            )
        return found


_PART_NAMES = {
    "forward_layer": "forward",
    "backward_layer": "backward",
    "query_dense": "query$",
    "key_dense": "key$",
    "value_dense": "value$",
    "output_dense": "attention_output$",
}


def names_part(key: str, step: PathSegment) -> bool:
    pattern = _PART_NAMES.get(step.name) or re.escape(step.name.replace("cells/", "RNNCell_")) + "$"
    return any(re.match(pattern, component) for component in key.split("/")[:-1])


def stem(name: str) -> str:
    """A weight's own name, as all versions agree on it."""
    own = re.sub(r"(_\d+)?(:0)?$", "", name.rpartition("/")[2])
    return "kernel" if own == "depthwise_kernel" else own


def is_generator_state(stored: Stored) -> bool:
    """Random layers of some versions save the state of their generator. Ours draw their own."""
    is_named_so = stem(stored.name) in ("StateVar", "Variable", "seed_generator_state")
    return stored.array.dtype.kind in "iu" and (is_named_so or "generator/" in stored.name)


def require_none_left(unused: Iterable[Stored]) -> None:
    if left := [x.name for x in unused if not is_generator_state(x)]:
        raise FormatError(
            f"no layer has a use for the weights {quoted(left[:4])}. They are another model's, or "
            "belong to a class of your own with a built-in's name: give that with custom=."
        )
