"""Reads files of weights without an architecture, as arrays with the names that they may go by."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np

from headrace.errors import FormatError
from headrace.formats import archives
from headrace.formats.common.files import read_file
from headrace.formats.common.json_fields import member
from headrace.formats.common.limits import Allowance
from headrace.formats.hr import container
from headrace.formats.weights_alone.names import LayersOf, Weight
from headrace.ir.dtypes import as_dtype

_READ = ".h5, .keras, .npz and safetensors files, TensorFlow checkpoints and TF.js manifests"
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def read_weights(path: Path, layers_of: LayersOf) -> list[Weight]:
    """The format is told from the content, and a checkpoint from the names of its files."""
    if index := _checkpoint_index(path):
        return list(_checkpoint(index))
    path = path / "model.json" if path.is_dir() else path
    data = read_file(path)
    if data.startswith(b"\x89HDF"):
        from headrace.formats.weights_alone.keras_files import of_h5

        return of_h5(data, layers_of)
    if data.startswith(b"PK"):
        if not archives.is_one_model(io.BytesIO(data)):
            return list(_npz(data))
        from headrace.formats.weights_alone.keras_files import of_archive

        return of_archive(data, layers_of)
    if container.is_container(data):
        raise FormatError("it is a whole graph, which hr.load opens.")
    if data[8:9] == b"{" and data[7] == 0:
        return [Weight(*item) for item in _safetensors(data)]
    if re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", data):
        return list(_manifest(data, path))
    raise FormatError(f"it is not a weights file. headrace reads {_READ}.")


def _npz(data: bytes) -> Iterator[Weight]:
    """Objects are refused, since reading them would run code from the file."""
    with archives.reading("zip"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if not all(name.endswith(".npy") for name in names):
            raise FormatError(f"the zip holds other files than arrays. headrace reads {_READ}.")
        Allowance(len(data)).spend(sum(info.file_size for info in archive.infolist()))
        for name in names:
            stream = io.BytesIO(archives.read_entry(archive, name))
            yield Weight(name.removesuffix(".npy"), np.lib.format.read_array(stream))


def _safetensors(data: bytes) -> Iterator[tuple[str, np.ndarray]]:
    dtypes = {code: name for name, (code, _) in container.CODES.items()}
    for name, (code, shape, content) in container.plain_tensors(memoryview(data)).items():
        yield name, np.frombuffer(content, as_dtype(dtypes[code])).reshape(shape)


def _manifest(data: bytes, path: Path) -> Iterator[Weight]:
    """A model's JSON, or its list of groups alone."""
    from headrace.formats.tfjs import weights

    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its JSON is damaged: {error}.") from None
    if not isinstance(document, list):
        document = member(document, "weightsManifest", list, "the model")
    return (Weight(*item) for item in weights.read_weights(document, path).items())


def _checkpoint_index(path: Path) -> Path | None:
    """From a checkpoint's prefix, one of its files, its folder or that of its SavedModel."""
    if path.is_dir():
        if (state := path / "checkpoint").is_file():
            from headrace.formats.tensorflow.graphdef import parse_text

            text = read_file(state).decode("utf-8-sig", errors="replace")
            latest = PureWindowsPath(parse_text(text, "CheckpointState").model_checkpoint_path)
            return path / f"{latest.name}.index"
        found = sorted([*path.glob("*.index"), *path.glob("variables/variables.index")])
        if len(found) > 1:
            raise FormatError(f"the folder holds {len(found)} checkpoints. Give the path of one.")
        return next(iter(found), None)
    prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", path.name)
    index = path.with_name(f"{prefix}.index")
    return index if prefix != path.name or (index.exists() and not path.exists()) else None


def _checkpoint(index: Path) -> Iterator[Weight]:
    """TensorFlow 2 keys a variable by its path through the objects, and also notes its name."""
    from headrace.formats.tensorflow.graphdef import parse_binary
    from headrace.formats.tensorflow.saved.checkpoint import Checkpoint

    checkpoint = Checkpoint(index, index.stem)
    keys, names = checkpoint.keys(), {}
    if _OBJECT_GRAPH in keys:
        stored = checkpoint.read(_OBJECT_GRAPH)
        is_text = isinstance(stored, np.ndarray) and stored.dtype.kind == "O" and stored.size == 1
        objects = parse_binary(np.asarray(stored).item(), "TrackableGraph") if is_text else None
        if objects is None:
            raise FormatError("its graph of objects is damaged.")
        names = {x.checkpoint_key: x.full_name for node in objects.nodes for x in node.attributes}
        keys = [key for key in keys if key.endswith(_VALUE) and "/.OPTIMIZER_SLOT/" not in key]
    for key in keys:
        if isinstance(array := checkpoint.read(key), np.ndarray):
            others = [key, names[key]] if names.get(key) else [key]
            yield Weight(key.removesuffix(_VALUE), array, others)
