"""Reads a model's config and weights from .h5 and .keras files, and from JSON."""

from __future__ import annotations

import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from headrace.errors import MAX_TENSOR_BYTES, FormatError
from headrace.formats.files import read_file
from headrace.formats.keras.weights import ByName, ByOrder, ByPath, Store
from headrace.formats.tfjs.weights import member, read_weights
from headrace.graph.dtypes import Array, as_dtype
from headrace.layers.site import Dialect

_WEIGHT_SUFFIXES = (".weights.h5", ".h5", ".hdf5", "_weights.h5", "_weights.hdf5")


class Compiled(NamedTuple):
    """What `compile` was given, and the optimiser's variables in Keras's order."""

    config: dict[str, Any]
    state: Sequence[Array] = ()


class Model(NamedTuple):
    format: str
    config: dict[str, Any]
    dialect: Dialect
    weights: Store
    compiled: Compiled


def read_h5(data: bytes, path: Path | None) -> Model:
    with _hdf5(data) as file:
        if "model_config" not in file.attrs:
            stem = re.sub(r"([._]weights)?\.\w+$", "", path.name) if path else "model"
            raise FormatError(
                "it holds only weights, and needs an architecture. Save that with "
                f"model.to_json() as '{stem}.json' beside this file, and load the JSON."
            )
        config = _parsed(file.attrs["model_config"], "its model_config")
        version = _text(file.attrs.get("keras_version", "2"))
        compiled = _compiled(file.attrs.get("training_config"), file)
        return Model("Keras HDF5", config, _dialect(version), _store(file), compiled)


def read_archive(data: bytes) -> Model:
    """Entries are read in memory, and none is unpacked to disk."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = ("config.json", "metadata.json", "model.weights.h5")
            if missing := [name for name in names if name not in archive.namelist()]:
                raise FormatError(f"the zip is no .keras file, as it lacks {', '.join(missing)}.")
            if any(archive.getinfo(name).file_size > MAX_TENSOR_BYTES for name in names):
                raise FormatError("an entry of the zip is too large.")
            config, metadata, weights = map(archive.read, names)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise FormatError(f"the zip is cut off or damaged: {error}.") from None
    version = str(_parsed(metadata, "its metadata.json").get("keras_version", "3"))
    model = _parsed(config, "its config")
    with _hdf5(weights) as file:
        compiled = _compiled(model.get("compile_config"), file)
        return Model("Keras archive", model, _dialect(version), _store(file), compiled)


def read_json(document: dict[str, Any], path: Path) -> Model:
    """A TF.js layers model, or what `to_json` gave, with its weights in a file beside it."""
    topology = document.get("modelTopology", document)
    config = member({"model_config": topology, **topology}, "model_config", dict, "the model")
    # Keras 3 writes no version here. 3.15 behaves as most of its releases do.
    version = str(topology.get("keras_version", "3.15" if "module" in config else "2"))
    if path.name == "config.json" and (metadata := path.with_name("metadata.json")).exists():
        version = str(
            _parsed(read_file(metadata), "its metadata.json").get("keras_version", version)
        )
    if topology is not document:
        arrays = read_weights(member(document, "weightsManifest", list, "the model"), path)
        compiled = _compiled(document.get("trainingConfig") or topology.get("training_config"))
        return Model("TF.js layers model", config, _dialect(version), ByName(arrays), compiled)
    with _hdf5(read_file(_weights_beside(path))) as file:
        compiled = _compiled(config.get("compile_config"), file)
        return Model("Keras JSON and HDF5", config, _dialect(version), _store(file), compiled)


def _weights_beside(path: Path) -> Path:
    named = [path.with_name(path.stem + suffix) for suffix in _WEIGHT_SUFFIXES]
    others = sorted(file for file in path.parent.iterdir() if file.suffix in (".h5", ".hdf5"))
    found = [file for file in named if file.exists()][:1] or others
    if len(found) != 1:
        choice = (
            f"It is unclear which of {', '.join(x.name for x in found)} holds"
            if found
            else "Nothing beside it holds"
        )
        raise FormatError(
            f"it is a Keras architecture. {choice} its weights: name that file '{named[0].name}'."
        )
    return found[0]


def _dialect(version: str) -> Dialect:
    if version.startswith("tfjs"):
        return Dialect((2,), tfjs=True)
    numbers = tuple(map(int, re.findall(r"\d{1,6}", version)[:3])) or (2,)
    if numbers < (2,):
        raise FormatError(f"it was written by Keras {version}. Save it again with Keras 2 or 3.")
    return Dialect(numbers)


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _parsed(text: Any, what: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"{what} is damaged: {error}.") from None
    return member({what: document}, what, dict, "the file")


@contextmanager
def _hdf5(data: bytes) -> Iterator[h5py.File]:
    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            yield file
    except FormatError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise FormatError(f"its HDF5 is cut off or damaged: {error}.") from None


def _store(file: h5py.File) -> Store:
    root = _child(file, "model_weights") if "model_weights" in file else file
    if layers := _names(root, "layer_names"):
        groups = ((name, _child(root, name)) for name in layers)
        return ByOrder(
            {
                name: [(key, _array(_child(group, key))) for key in _names(group, "weight_names")]
                for name, group in groups
            }
        )
    return ByPath(dict(_arrays_under(root, "", set())))


def _compiled(config: Any, file: h5py.File | None = None) -> Compiled:
    if isinstance(config, str | bytes):
        with suppress(FormatError):  # the model still runs
            config = _parsed(config, "its training_config")
    if not isinstance(config, dict):
        return Compiled({})
    if file is not None and "optimizer_weights" in file:
        group = _child(file, "optimizer_weights")
        names = _names(group, "weight_names")
    elif file is not None and "optimizer" in file and "vars" in _child(file, "optimizer"):
        group = _child(file, "optimizer/vars")
        names = list(map(str, range(len(group))))
    else:
        return Compiled(config)
    return Compiled(config, [_array(_child(group, name)) for name in names])


def _names(group: h5py.Group, key: str) -> list[str]:
    """A long list is split into numbered attributes."""
    numbered = itertools.takewhile(
        group.attrs.__contains__, (f"{key}{i}" for i in itertools.count())
    )
    parts = [key] if key in group.attrs else numbered
    return [_text(name) for part in parts for name in group.attrs[part]]


def _child(group: h5py.Group, path: str) -> Any:
    """Follows only plain links, since the others can lead into other files."""
    for name in filter(None, path.split("/")):
        link = group.get(name, getlink=True)
        if link is None:
            raise FormatError(f"its HDF5 lacks '{path}'.")
        if not isinstance(link, h5py.HardLink):
            raise FormatError(f"'{path}' is a link, and links in HDF5 are not followed.")
        group = group[name]
    return group


def _arrays_under(group: h5py.Group, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Array]]:
    for name in group:
        if name == "optimizer" and not prefix:
            continue
        child = _child(group, name)
        if isinstance(child, h5py.Dataset):
            yield prefix + name, _array(child)
        elif child.id not in seen:
            seen.add(child.id)
            yield from _arrays_under(child, f"{prefix}{name}/", seen)


def _array(dataset: h5py.Dataset) -> Array:
    if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
        raise FormatError(f"'{dataset.name}' is no array that lies in this file.")
    if dataset.nbytes > MAX_TENSOR_BYTES:
        raise FormatError(f"'{dataset.name}' declares {dataset.nbytes:,} bytes.")
    array = np.asarray(dataset[()])
    return array.view(as_dtype("bfloat16")) if dataset.attrs.get("dtype") == "bfloat16" else array
