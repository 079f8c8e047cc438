"""Reads a model's config and weights from .h5 and .keras files, and from JSON."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from headrace.errors import FormatError, quoted
from headrace.formats import archives
from headrace.formats.common.files import read_file
from headrace.formats.common.json_fields import member, optional
from headrace.formats.common.limits import Allowance
from headrace.formats.keras import hdf5
from headrace.formats.keras.configs import read_entry
from headrace.formats.keras.preprocessing import feature_space
from headrace.formats.keras.weight_lists import ByList
from headrace.formats.keras.weights import ByName, ByPath, Store, Stored
from headrace.formats.tfjs.weights import read_weights
from headrace.ir.dtypes import Array
from headrace.layers.dialect import Dialect

_ASSET = re.compile(r"assets[/\\](.+[/\\]vocabulary\.txt)")
WEIGHT_SUFFIXES = (".weights.h5", ".h5", ".hdf5", "_weights.h5", "_weights.hdf5")


class Compiled(NamedTuple):
    """What `compile` was given, and the optimiser's named variables in Keras's order."""

    config: dict[str, Any]
    state: Sequence[tuple[str, Array]] = ()


class Model(NamedTuple):
    format: str
    config: dict[str, Any]
    dialect: Dialect
    weights: Store
    compiled: Compiled


def read_h5(data: bytes, path: Path | None) -> Model:
    with hdf5.opened(data) as file:
        if "model_config" not in file.attributes:
            stem = re.sub(r"([._]weights)?\.\w+$", "", path.name) if path else "model"
            raise FormatError(
                "it holds only weights, and needs an architecture. Save that with "
                f"model.to_json() as '{stem}.json' beside this file, and load the JSON. "
                "Or build the model with hr.layers, and fill it with hr.edit.load_weights."
            )
        config = _parsed(file.attributes["model_config"], "its model_config")
        version = hdf5.text_of(file.attributes.get("keras_version", "2"))
        compiled = _compiled(file.attributes.get("training_config"), file)
        dialect = _dialect(version, file.attributes.get("backend"))
        return Model("Keras HDF5", config, dialect, _store(file, {}), compiled)


def read_archive(data: bytes) -> Model:
    """Entries are read in memory, and none is unpacked to disk."""
    with archives.reading("zip"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = ("config.json", "metadata.json", "model.weights.h5")
        if missing := [name for name in names if name not in archive.namelist()]:
            raise FormatError(f"the zip is not a .keras file: it has no {', '.join(missing)}.")
        listed = {x: found[1] for x in archive.namelist() if (found := _ASSET.fullmatch(x))}
        Allowance(len(data)).spend(sum(archive.getinfo(x).file_size for x in (*names, *listed)))
        assets = {path: archives.read_entry(archive, name) for name, path in listed.items()}
        config, metadata, weights = (archives.read_entry(archive, name) for name in names)
    version = str(_parsed(metadata, "its metadata.json").get("keras_version", "3"))
    model = _parsed(config, "its config")
    with hdf5.opened(weights) as file:
        if feature_space.is_feature_space(model):
            model, store = feature_space.as_model(model), _store(file, assets, feature_space.PATH)
        else:
            store = _store(file, assets)
        compiled = _compiled(model.get("compile_config"), file)
        return Model("Keras archive", model, _dialect(version), store, compiled)


def read_json(document: dict[str, Any], path: Path) -> Model:
    """A TF.js layers model, or what `to_json` gave, with its weights in a file beside it."""
    topology = document.get("modelTopology", document)
    config = member({"model_config": topology, **topology}, "model_config", dict, "the model")
    version, backend = topology.get("keras_version"), topology.get("backend")
    if path.name == "config.json" and (metadata := path.with_name("metadata.json")).exists():
        version = _parsed(read_file(metadata), "its metadata.json").get("keras_version", version)

    def dialect(backend: Any) -> Dialect:
        if version is None and "module" in config:
            return _unstated_keras3(config)
        return _dialect(str(version or "2"), backend)

    if topology is not document:
        manifest = member(document, "weightsManifest", list, "the model")
        arrays = read_weights(manifest, path)
        entries = (entry for group in manifest for entry in group["weights"])
        slots = [entry["name"] for entry in entries if entry.get("group") == "optimizer"]
        state = [(name, arrays.pop(name)) for name in slots if name in arrays]
        compiled = _compiled(document.get("trainingConfig") or topology.get("training_config"))
        compiled = compiled._replace(state=state)
        return Model("TF.js layers model", config, dialect(backend), ByName(arrays), compiled)
    with hdf5.opened(read_file(weights_beside(path))) as file:
        compiled = _compiled(config.get("compile_config"), file)
        trained_on = file.attributes.get("backend", backend)
        store = _store(file, _assets_beside(path))
        return Model("Keras JSON and HDF5", config, dialect(trained_on), store, compiled)


def _assets_beside(path: Path) -> dict[str, bytes]:
    """Those of a .keras file that was unpacked."""
    folder = path.with_name("assets")
    files = folder.rglob("vocabulary.txt") if path.name == "config.json" else ()
    inside = (x for x in files if x.resolve().is_relative_to(path.parent.resolve()))
    return {x.relative_to(folder).as_posix(): read_file(x) for x in inside}


def weights_beside(path: Path) -> Path:
    named = [path.with_name(path.stem + suffix) for suffix in WEIGHT_SUFFIXES]
    others = sorted(file for file in path.parent.iterdir() if file.suffix in (".h5", ".hdf5"))
    found = [file for file in named if file.exists()][:1] or others
    if len(found) != 1:
        choice = (
            f"It is unclear which of {quoted((x.name for x in found), 4)} holds"
            if found
            else "Nothing beside it holds"
        )
        raise FormatError(
            f"it is a Keras architecture. {choice} its weights: name that file '{named[0].name}'."
        )
    return found[0]


def _dialect(version: str, backend: Any = None) -> Dialect:
    if version.startswith("tfjs"):
        return Dialect((2,), tfjs=True)
    numbers = tuple(map(int, re.findall(r"\d{1,6}", version)[:3])) or (2,)
    if numbers < (2,):
        raise FormatError(f"it was written by Keras {version}. Save it again with Keras 2 or 3.")
    # tf.keras had the same numbers as the separate package up to 2.3, but with a suffix.
    separate = (2, 0) <= numbers < (2, 4) and not version.endswith("-tf")
    named = hdf5.text_of(backend or "tensorflow")
    return Dialect(numbers, multi_backend=separate, backend=named)


def _unstated_keras3(config: dict[str, Any]) -> Dialect:
    """Keras 3's `to_json` writes no version, but the keys of an input layer narrow it down."""
    layers = optional(member(config, "config", dict, "the model"), "layers", list, "the model")
    first = next((x for x in map(read_entry, layers) if x.kind == "InputLayer"), None)
    if first is not None and "optional" in first.config:
        return Dialect((3, 13), until=(4,))
    if first is not None and "ragged" not in first.config:
        return Dialect((3, 0), until=(3, 9))
    return Dialect((3, 0), until=(4,)) if first is None else Dialect((3, 9), until=(3, 13))


def _parsed(text: Any, what: str) -> dict[str, Any]:
    try:
        document = json.loads(text) if isinstance(text, str | bytes) else None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{what} is damaged: {error}.") from None
    return member({what: document}, what, dict, "the file")


def _store(file: hdf5.Group, assets: Mapping[str, bytes], prefix: str = "") -> Store:
    root = file.group("model_weights") if "model_weights" in file else file
    if lists := weight_lists(root):
        version = hdf5.text_of(root.attributes.get("keras_version"))
        return ByList(lists, keras3=version.startswith("3"))
    arrays = root.arrays(but="optimizer")
    stored = [Stored(prefix + key, x, f"{root.path}/{key}") for key, x in arrays.items()]
    return ByPath(stored, {prefix + key: x for key, x in assets.items()})


def weight_lists(root: hdf5.Group) -> dict[str, list[Stored]]:
    """Each layer's named weights, in a file that lists its layers."""
    groups = ((name, root.group(name)) for name in root.names("layer_names"))
    return {
        name: [
            Stored(_own_name(key), group.array(key), f"{group.path}/{key}")
            for key in group.names("weight_names")
        ]
        for name, group in groups
    }


def weights_in_archive(data: bytes) -> bytes:
    """Of a file that `read_archive` has accepted."""
    with archives.reading("zip"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return archives.read_entry(archive, "model.weights.h5")


def _own_name(key: str) -> str:
    """Keras 2.3 lists the second weight of one name as `b'dense/kernel:0'_2`."""
    return re.sub(r"^b'(.*)'_\d+$", r"\1", key)


def _compiled(config: Any, file: hdf5.Group | None = None) -> Compiled:
    if isinstance(config, str | bytes):
        with suppress(FormatError):  # the model still runs
            config = _parsed(config, "its training_config")
    if not isinstance(config, dict):
        return Compiled({})
    if file is not None and "optimizer_weights" in file:
        group = file.group("optimizer_weights")
        names = group.names("weight_names")
    elif file is not None and "optimizer" in file and "vars" in file.group("optimizer"):
        group = file.group("optimizer")
        if "inner_optimizer" in group:  # a LossScaleOptimizer's, even if the config shows none
            group = group.group("inner_optimizer")
        group = group.group("vars")
        names = list(map(str, range(len(group))))
    else:
        return Compiled(config)
    return Compiled(config, [(name, group.array(name)) for name in names])
