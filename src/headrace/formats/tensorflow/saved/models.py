"""Reads a SavedModel or a .meta graph into the plain data of one graph, with all its values."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path, PureWindowsPath
from typing import Any

from headrace.errors import FormatError
from headrace.formats.common.choice import Choice
from headrace.formats.common.files import read_file
from headrace.formats.dataflow.definitions import Body, GraphDef, Ref
from headrace.formats.dataflow.structure import require_names
from headrace.formats.dataflow.wiring import Nodes, needed_by
from headrace.formats.tensorflow.graphdef import (
    FunctionLibrary,
    parse_binary,
    parse_text,
    read_nodes,
)
from headrace.formats.tensorflow.saved import assets, reusable, selecting, signatures
from headrace.formats.tensorflow.saved.captures import Captures
from headrace.formats.tensorflow.saved.checkpoint import Checkpoint
from headrace.formats.tensorflow.saved.inlining import inline_calls
from headrace.formats.tensorflow.saved.restoring import restore

_SAVED_MODEL, _META_GRAPH = "TensorFlow SavedModel", "TensorFlow meta graph"
CHECKPOINT = "variables/variables"  # its prefix in a SavedModel
_INITIALISER = "__saved_model_init_op"
_INITIALISER_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_TEXT_START = rb"(?:\xef\xbb\xbf)?(?:\s|#.*\n)*+(?:%b)\b"


def read_model(data: bytes, path: Path | None, choice: Choice) -> tuple[str, GraphDef] | None:
    """The format's name and the graph, or None if the file is of another format."""
    if graphs := _saved_model(data):
        graph = signatures.chosen_graph(graphs, choice.tags)
        return _SAVED_MODEL, _read(graph, choice, path, lambda _: CHECKPOINT, assets.in_saved_model)
    if graph := _meta_graph(data):
        signatures.chosen_graph([graph], choice.tags)
        return _META_GRAPH, _read(graph, choice, path, checkpoint_beside, assets.beside_meta_graph)
    return None


def is_text(data: bytes) -> bool:
    """Of a SavedModel or a meta graph."""
    return bool(
        re.match(_TEXT_START % b"saved_model_schema_version|meta_graphs|meta_info_def", data)
    )


def choices(data: bytes, outputs: Collection[str]) -> list[Choice]:
    """The ways to load the file, the likeliest first for a graph with these outputs."""
    found: dict[Choice, tuple[bool, bool]] = {}
    for graph in _saved_model(data) or filter(None, [_meta_graph(data)]):
        tags, names = frozenset(graph.meta_info_def.tags), signatures.signature_names(graph)
        for name in names:
            has_them = signatures.ports(graph.signature_def[name].outputs).keys() == set(outputs)
            found[Choice(name, tags)] = has_them, name == signatures.DEFAULT_SIGNATURE
        found |= {Choice(name, tags): (False, False) for name in reusable.call_names(graph)}
        if not names:
            found[Choice(None, tags)] = True, True
    return sorted(found, key=found.__getitem__, reverse=True)


def _saved_model(data: bytes) -> Any | None:
    if re.match(_TEXT_START % b"saved_model_schema_version|meta_graphs", data):
        message = parse_text(data.decode("utf-8-sig", errors="replace"), "SavedModel")
    elif data.startswith(b"\x08\x01\x12"):  # version 1, and a meta graph
        message = parse_binary(data, "SavedModel")
    else:
        return None
    if not message or not any(graph.graph_def.node for graph in message.meta_graphs):
        raise FormatError("the file starts as a SavedModel, but is cut off or damaged.")
    return message.meta_graphs


def _meta_graph(data: bytes) -> Any | None:
    if re.match(_TEXT_START % b"meta_info_def", data):
        return parse_text(data.decode("utf-8-sig", errors="replace"), "MetaGraphDef")
    # Its description starts with a version at most, where a GraphDef's first node has a name.
    if not re.match(rb"\n[\x80-\xff]*[\x00-\x7f]([^\n]|\n[\x00-\x7f]v?\d)", data):
        return None
    message = parse_binary(data, "MetaGraphDef")
    return message if message and any(node.op for node in message.graph_def.node) else None


def _read(
    meta_graph: Any,
    choice: Choice,
    path: Path | None,
    prefix_for: Callable[[Path], str],
    assets_for: Callable[[Any, Callable[[], Path]], assets.Assets],
) -> GraphDef:
    def model() -> Path:
        if path is None:
            raise FormatError("it has its variables or assets in other files, so give its path.")
        return path

    call = reusable.chosen_call(meta_graph, choice.signature)
    signature = None if call else signatures.chosen_signature(meta_graph, choice.signature)
    inputs = signatures.ports(signature.inputs) if signature else {}
    outputs = signatures.ports(signature.outputs) if signature else {}
    library = FunctionLibrary(meta_graph.graph_def, meta_graph.object_graph_def)
    listed = library.with_gradients(read_nodes(meta_graph.graph_def))
    require_names(Body(listed))
    nodes = {node.name: node for node in listed}
    wanted = [] if call else selecting.wanted(meta_graph, nodes, inputs, outputs)

    files = assets_for(meta_graph, model)
    nodes |= files.constants
    checkpoint = functools.cache(lambda: Checkpoint(model(), prefix_for(model())))
    captures = Captures(meta_graph, nodes, checkpoint)
    inline_calls([Ref.parse(meta_graph.saver_def.restore_op_name).node], nodes, library)
    restoring = restore(meta_graph, nodes, checkpoint)
    if call:
        inputs, outputs = reusable.add_call(call, meta_graph, nodes, captures)
        wanted = [ref.node for ref in (*inputs.values(), *outputs.values())]
    else:
        captures.bind_variables(needed_by(wanted, nodes))

    kept = tuple(needed_by(wanted, nodes))
    initialiser = _initialiser([restoring, _initialising(meta_graph)], nodes)
    functions = library.needed_by([*kept, *initialiser.nodes])
    return GraphDef(kept, functions, inputs, outputs, initialiser, files.read)


def _initialising(meta_graph: Any) -> list[str]:
    """The nodes that a server runs once the variables are restored."""
    if _INITIALISER in meta_graph.signature_def:
        names = [info.name for info in meta_graph.signature_def[_INITIALISER].outputs.values()]
    else:
        collections = meta_graph.collection_def
        found = (collections[key] for key in _INITIALISER_COLLECTIONS if key in collections)
        names = next((collection.node_list.value for collection in found), [])
    return [Ref.parse(name).node for name in names]


def _initialiser(stages: list[list[str]], nodes: Nodes) -> Body:
    """Effects keep the order of their nodes, so those of each stage follow the ones before."""
    ordered = dict.fromkeys(node for roots in stages for node in needed_by(roots, nodes))
    return Body(tuple(ordered), effects=tuple(name for roots in stages for name in roots))


def assets_beside(meta: Path) -> set[str]:
    """The files beside a meta graph that its constants name, such as vocabularies."""
    graph: Any = _meta_graph(read_file(meta))
    values = (node.attr["value"].tensor for node in graph.graph_def.node if "value" in node.attr)
    paths = (x.string_val[0].decode(errors="replace") for x in values if len(x.string_val) == 1)
    files = {x.name for x in meta.parent.iterdir() if x.is_file()}
    return files.intersection(PureWindowsPath(x).name for x in paths)


def checkpoint_beside(meta: Path) -> str:
    """The one of the same name. Training may write the graph only once, and then it is the last."""
    own = meta.name.removesuffix(".meta")
    if os.path.lexists(meta.with_name(f"{own}.index")):
        return own
    if own != meta.name and os.path.isfile(meta.with_name(own)):
        raise FormatError(
            f"the checkpoint '{own}' is one file, as before TensorFlow 0.12, which is not read. "
            "Restore it in TensorFlow, and save it again."
        )
    if not os.path.lexists(state := meta.with_name("checkpoint")):
        return own
    text = read_file(state).decode("utf-8-sig", errors="replace")
    latest = PureWindowsPath(parse_text(text, "CheckpointState").model_checkpoint_path).name
    # Another step's weights must not stand in for missing ones.
    return latest if re.fullmatch(re.escape(own) + r"-\d+", latest) else own
