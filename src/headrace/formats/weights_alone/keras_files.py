"""The weights of a Keras file by the names of their layers, for `hr.edit.load_weights`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from headrace.formats.keras import files, hdf5
from headrace.formats.keras.configs import read_entry
from headrace.formats.keras.importer import import_model
from headrace.formats.keras.weights import Stored, is_generator_state, plain_paths
from headrace.formats.weights_alone.names import (
    KERAS_WEIGHTS,
    LayersOf,
    Weight,
    by_position,
    canonical,
)
from headrace.functional.builder import Builder
from headrace.ops.state.variables import storage_of


def of_archive(data: bytes, layers_of: LayersOf) -> list[Weight]:
    """Its config tells whose each weight is, unless the model is a subclassed one."""
    model = files.read_archive(data)
    if not read_entry(model.config).is_model:
        return of_h5(files.weights_in_archive(data), layers_of)
    import_model(graph := Builder(), model, {})
    aliases = defaultdict(list)
    for alias, x in graph.ir.names.aliases.items():
        aliases[x].append(alias)
    return [
        Weight(name, storage_of(x).value, aliases[x])
        for name, x in graph.variables.items()
        if storage_of(x).settings.get("role") != "state"
    ]


def of_h5(data: bytes, layers_of: LayersOf) -> list[Weight]:
    with hdf5.opened(data) as file:
        root = file.group("model_weights") if "model_weights" in file else file
        lists = files.weight_lists(root)
        if lists:
            found = [x for layer, own in lists.items() for x in _listed(layer, own)]
        else:
            found = list(_by_paths(root, layers_of))
    return [x for x in found if not is_generator_state(Stored(x.name, x.array))]


def _listed(layer: str, own: Sequence[Stored]) -> Iterator[Weight]:
    """A name may have models before its layer, a number after it, or no layer at all."""
    for index, (name, array, _) in enumerate(own):
        found = re.search(rf"(?:^|/){re.escape(layer)}/(.+)", name)
        found = found or re.match(rf"{re.escape(layer)}_\d+/(.+)", name)
        whole = f"{layer}/{found[1] if found else name}".removesuffix(":0")
        is_plain = canonical(whole).rpartition("/")[2] in KERAS_WEIGHTS
        yield Weight(
            whole, array, [name] if is_plain else [name, by_position(layer, index, len(own))]
        )


def _by_paths(root: hdf5.Group, layers_of: LayersOf) -> Iterator[Weight]:
    """`layers/<class>_<count>/<part>/vars/<number>`. Later versions note the names of layers."""
    arrays = root.arrays(but="optimizer")
    paths = dict(zip(arrays, plain_paths(list(arrays)), strict=True))
    counts = Counter(path.rpartition("/")[0] for path in paths.values())
    unnamed = _names_by_order(list(paths.values()), layers_of)
    for key, path in paths.items():
        owner, separator, number = path.rpartition("/vars/")
        if not separator or not number.isdecimal():
            yield Weight(key, arrays[key])
        elif "metrics" not in owner.split("/"):
            parts = owner.split("/")
            scopes = [_scope(root, parts, unnamed), owner]
            if parts[0] != "layers":  # an attribute of a subclassed model
                scopes.append(_noted_name(root, owner))
            count = counts[f"{owner}/vars"]
            others = [by_position(scope, int(number), count) for scope in scopes if scope]
            yield Weight(key, arrays[key], others)


def _noted_name(root: hdf5.Group, path: str) -> str | None:
    name = root.group(f"{path}/vars").attributes.get("name") if f"{path}/vars" in root else None
    return None if name is None else hdf5.text_of(name)


def _scope(root: hdf5.Group, parts: Sequence[str], unnamed: dict[str, str]) -> str | None:
    """The path with each layer's name in the place of its class, if all of those are known."""
    names = []
    for end, part in enumerate(parts, 1):
        if end > 1 and parts[end - 2] == "layers":
            path = "/".join(parts[:end])
            if (name := _noted_name(root, path) or unnamed.get(path)) is None:
                return None
            names.append(name)
        elif part != "layers":
            names.append(part)
    return "/".join(names)


def _names_by_order(paths: Sequence[str], layers_of: LayersOf) -> dict[str, str]:
    """For each class of which the file and the graph have equally many layers."""
    numbered: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for path in paths:
        if found := re.match(r"layers/([^/]+?)(?:_(\d{1,6}))?(?=/)", path):
            numbered[found[1]][int(found[2] or 0)] = found[0]
    return {
        own[number]: name
        for kind, own in numbered.items()
        if len(names := layers_of(kind)) == len(own)
        for number, name in zip(sorted(own), names, strict=True)
    }
