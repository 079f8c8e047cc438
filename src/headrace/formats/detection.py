"""Detects a file's format from its content, and has that format's reader read it.

Each reader is imported where it is chosen, since a process seldom needs two.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace.errors import FormatError
from headrace.formats.common.choice import Choice
from headrace.formats.common.files import OpenFile, read_file
from headrace.functional.builder import Builder
from headrace.ir.provenance import Provenance

if TYPE_CHECKING:
    from headrace.formats.common.custom import Custom
    from headrace.formats.dataflow.definitions import GraphDef

_READ = (
    "headrace reads TensorFlow SavedModels and GraphDefs, TF.js, Keras, SameDiff, ONNX and "
    "TFLite models, and its own .hr files."
)
_ONNX_START = re.compile(rb'\x08[\x03-\x7f][\x12\x1a"(2:B]')  # its version, and a further field

# Fills an empty graph, with the user's custom functions.
Importer: TypeAlias = Callable[[Builder, "Custom"], Provenance]


def parse_model(source: Path | bytes, choice: Choice) -> Importer:
    """From a file, beside which lie the others that it names, or from its content."""
    path = source if isinstance(source, Path) else None
    if path and path.is_file():  # a look at the start of a pipe would use it up
        with contextlib.closing(OpenFile(path)) as file:
            if _ONNX_START.match(file[:3]):
                return _without_choice(_onnx(file, path), choice)
    data = read_file(source) if isinstance(source, Path) else source
    if data[4:8] == b"TFL3":
        return _tflite(data, choice)
    fill = _by_signature(data, path)
    if fill is None:
        from headrace.formats.tensorflow.saved import models

        if saved := models.read_model(data, path, choice):
            return _nodes(*saved)
        fill = _graph_def(data, path)
    return _without_choice(fill, choice)


def choices_in(path: Path, outputs: Collection[str]) -> list[Choice]:
    """The graphs of a file from which one with these outputs may have come, the likeliest first."""
    with contextlib.closing(OpenFile(path)) as file:
        start = bytes(file[:4])
    if start.startswith((b"\x89HDF", b"PK", b"{")) or _ONNX_START.match(start):
        return [Choice(None, None)]
    from headrace.formats.tensorflow.saved import models

    return models.choices(read_file(path), outputs) or [Choice(None, None)]


def _without_choice(fill: Importer, choice: Choice) -> Importer:
    def without_choice(graph: Builder, custom: Custom) -> Provenance:
        provenance = fill(graph, custom)
        choice.require_none(provenance.format)
        return provenance

    return without_choice


def _by_signature(data: bytes, path: Path | None) -> Importer | None:
    """The formats that their first bytes give away, as TensorFlow's do not."""
    if not data:
        raise FormatError("the file is empty.")
    if data.startswith(b"\x89HDF"):
        return _layers(lambda files: files.read_h5(data, path))
    if _ONNX_START.match(data):
        return _onnx(data, path)
    if data.startswith(b"{") and not _is_safetensors(data):
        return _json_model(_text(data), path)
    if data.startswith((b"PK\3\4", b"SDNB")) or data[2:4] == b"\0\0":  # or a small offset
        from headrace.formats.samediff import container as samediff

        samediff.refuse_other_containers(data)
        if samediff.is_flat_graph(data):
            return _samediff(data)
    if data.startswith(b"PK\3\4"):
        return _layers(lambda files: files.read_archive(data))
    return None


def _is_safetensors(data: bytes) -> bool:
    return data[8:10] == b'{"' and b'"data_offsets"' in data


def _text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")


def _graph_def(data: bytes, path: Path | None) -> Importer:
    from headrace.formats.tensorflow.graphdef import parse_binary, parse_text, read_graph

    if (message := parse_binary(data)) and message.node and all(n.op for n in message.node):
        return _nodes("TensorFlow GraphDef", read_graph(message))
    if _is_safetensors(data):
        raise FormatError(
            "it is a safetensors file, which holds weights but no graph. "
            "Build the model, and fill it with hr.edit.load_weights."
        )
    text = _text(data)
    if text.lstrip().startswith("{"):  # after a mark or a newline, as a GraphDef may start too
        return _json_model(text, path)
    if re.match(r"(\s|#.*\n)*+(node|library|versions)\s*:?\s*[{<\[]", text):
        return _nodes("TensorFlow GraphDef (text)", read_graph(parse_text(text)))
    if re.match(rb"\n[\x80-\xff]*[\x00-\x7f]\n", data):  # a first node, and its name
        raise FormatError("the file starts as a GraphDef, but is cut off or damaged.")
    if re.match(rb"\n[\x80-\xff]*[\x00-\x7f]\x12[\x80-\xff]*[\x00-\x7f]\n", data):  # a list of ops
        raise FormatError("the file starts as a meta graph, but is cut off or damaged.")
    if re.match(rb"\x80[\x02-\x05]", data):
        raise FormatError(
            "it is a pickle, and loading one would run its code. "
            "Export a PyTorch or scikit-learn model to ONNX first."
        )
    raise FormatError(f"the file is not a model in a supported format. {_READ}")


def _nodes(format: str, definition: GraphDef) -> Importer:
    from headrace.formats.tensorflow.importer import import_graph

    def fill(graph: Builder, custom: Custom) -> Provenance:
        import_graph(graph, definition, custom)
        return Provenance(format, Counter(node.op for node in definition.all_nodes()))

    return fill


def _onnx(content: bytes | OpenFile, path: Path | None) -> Importer:
    from headrace.formats.onnx.read import model, payloads, tensors

    message, held = payloads.parse_model(content)
    store = tensors.TensorStore(path, held)
    return lambda graph, custom: model.import_model(graph, message, store, custom)


def _tflite(data: bytes, choice: Choice) -> Importer:
    from headrace.formats.tflite import container, model

    content = container.read_model(data)
    return lambda graph, custom: model.import_model(graph, content, choice, custom)


def _samediff(data: bytes) -> Importer:
    from headrace.formats.samediff import container, importer

    model = container.read_model(data)
    return lambda graph, custom: importer.import_model(graph, model, custom)


def _layers(read: Callable[[ModuleType], Any]) -> Importer:
    from headrace.formats.keras import files, importer  # h5py takes long to import

    model = read(files)
    return lambda graph, custom: importer.import_model(graph, model, custom)


def _json_model(text: str, path: Path | None) -> Importer:
    try:
        document: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its JSON is cut off or damaged: {error}.") from None
    topology = document.get("modelTopology", document)
    keys = topology.keys() if isinstance(topology, dict) else set()
    has_layers = keys & {"model_config", "class_name", "className"}
    if not has_layers and (topology is document or "node" not in keys or not topology["node"]):
        raise FormatError(f"the JSON is not a model, as it has no modelTopology.node. {_READ}")
    if path is None:
        raise FormatError("a model in JSON has its weights in other files, so give its path.")
    if has_layers:
        return _layers(lambda files: files.read_json(document, path))
    from headrace.formats.tfjs.model import read_model

    return _nodes("TF.js graph model", read_model(document, path))
