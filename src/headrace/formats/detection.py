"""Tells a file's format from its content, and has that format's reader read it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NoReturn

from headrace.errors import FormatError
from headrace.formats.files import read_file
from headrace.formats.tensorflow.definitions import GraphDef
from headrace.formats.tensorflow.graphdef import parse_binary, parse_text, read_graph
from headrace.formats.tfjs.model import read_model

_READ = (
    "headrace reads frozen TensorFlow GraphDefs (binary or text), TF.js graph models "
    "and its own .hr files."
)


def read_definition(path: Path) -> tuple[str, GraphDef]:
    """The name of the format, and the graph."""
    path = _model_in(path) if path.is_dir() else path
    return parse_definition(read_file(path), path.parent)


def parse_definition(data: bytes, folder: Path | None) -> tuple[str, GraphDef]:
    """The same from a file's content. `folder` holds the other files that it may name."""
    if not data:
        raise FormatError("the file is empty.")
    if (message := parse_binary(data)) and message.node and all(n.op for n in message.node):
        return "TensorFlow GraphDef", read_graph(message)
    _refuse_other_binary(data)
    text = data.decode(json.detect_encoding(data), errors="replace")
    if text.lstrip().startswith("{"):
        document = _graph_model(text)
        if folder is None:
            raise FormatError("a TF.js model has its weights in other files, so give its path.")
        return "TF.js graph model", read_model(document, folder)
    if re.match(r"\s*saved_model_schema_version\b", text):
        _not_read("a SavedModel")
    if re.match(r"(\s|#.*\n)*+(node|library|versions)\s*:?\s*[{<\[]", text):
        return "TensorFlow GraphDef (text)", read_graph(parse_text(text))
    if re.match(rb"\n[\x80-\xff]*[\x00-\x7f]\n", data):  # a first node, and its name
        raise FormatError("the file starts as a GraphDef, but is cut off or damaged.")
    raise FormatError(f"the file is not a model. {_READ}")


def _model_in(folder: Path) -> Path:
    for name in ("model.json", "saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).exists():
            return folder / name
    raise FormatError("the folder holds no model.json. Give the path of the model's own file.")


def _refuse_other_binary(data: bytes) -> None:
    if data.startswith(b"\x89HDF") or (data.startswith(b"PK") and b"config.json" in data):
        _not_read("a Keras model")
    if data[8:10] == b'{"' and b'"data_offsets"' in data:
        raise FormatError("it is a safetensors file of weights, which g.save did not write.")
    envelope = parse_binary(data, "Envelope")
    if envelope and envelope.version and (envelope.onnx_graph or envelope.meta_graph):
        _not_read("an ONNX model" if envelope.onnx_graph else "a SavedModel")


def _graph_model(text: str) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its JSON is cut off or damaged: {error}.") from None
    topology = document.get("modelTopology", document)
    if isinstance(topology, dict) and topology.keys() & {"model_config", "class_name"}:
        _not_read("a TF.js layers model" if "modelTopology" in document else "a Keras model")
    if topology is document or not isinstance(topology, dict) or not topology.get("node"):
        raise FormatError(f"the JSON is not a model, as it has no modelTopology.node. {_READ}")
    return document


def _not_read(kind: str) -> NoReturn:
    raise FormatError(f"it is {kind}, which is not read yet. {_READ}")
