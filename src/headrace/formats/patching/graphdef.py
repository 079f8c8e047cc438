"""The constants of a GraphDef, binary or as text, also within its functions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf import text_format

from headrace.formats.dataflow.definitions import InNode
from headrace.formats.patching.staging import Copy
from headrace.formats.patching.values import Changes, Written, kept_as
from headrace.formats.tensorflow.graphdef import parse_binary, parse_text
from headrace.formats.tensorflow.schema import new_message
from headrace.ir.dtypes import Array

_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_TOKEN = re.compile(rf"#.*|(?P<string>{_STRING})|(?P<field>\w+)\s*(?=[:{{<\[])|[{{}}<>]")


def write_graph(copy: Copy, changes: Changes) -> Written:
    return write_constants(copy, changes, "GraphDef", is_text=False)


def write_text(copy: Copy, changes: Changes) -> Written:
    return write_constants(copy, changes, "GraphDef", is_text=True)


def write_constants(copy: Copy, changes: Changes, kind: str, *, is_text: bool) -> Written:
    """`kind` names the file's message. Fields that our schema lacks are carried along."""
    if not changes:
        return {}
    data = copy.main.read_bytes()
    if is_text:
        data = _with_values(data.decode(errors="surrogateescape"), changes).encode(
            errors="surrogateescape"
        )
    else:
        message: Any = parse_binary(data, kind)
        for place, node in _nodes(message, kind):
            if place in changes and "value" in node.attr:
                _fill(node.attr["value"].tensor, changes[place])
        data = message.SerializeToString(deterministic=True)
    copy.main.write_bytes(data)
    return {place: kept_as(value, value.dtype) for place, value in changes.items()}


def _nodes(message: Any, kind: str) -> Iterator[tuple[InNode, Any]]:
    """The meta graphs of a SavedModel share their weights, so each gets the new ones."""
    metas = message.meta_graphs if kind == "SavedModel" else [message]
    for graph in [message] if kind == "GraphDef" else [meta.graph_def for meta in metas]:
        yield from ((InNode("", node.name), node) for node in graph.node)
        for function in graph.library.function:
            yield from ((InNode(function.signature.name, x.name), x) for x in function.node_def)


def _fill(tensor: Any, value: Array) -> None:
    if tuple(dim.size for dim in tensor.tensor_shape.dim) != value.shape:
        return  # another meta graph's constant of the same name
    for field, _ in tensor.ListFields():
        if field.name.endswith("_val"):
            tensor.ClearField(field.name)
    tensor.tensor_content = value.tobytes()


@dataclass
class _Message:
    """One that is open in a text."""

    field: str
    start: int
    name: str = ""  # or its key, or for a function the name in its signature


def _with_values(text: str, changes: Changes) -> str:
    """Parsing would drop the fields that our schema lacks, so only the tensors are replaced."""
    pieces, done = [], 0
    for start, end, place in _tensors(text):
        if place in changes:
            tensor = parse_text(text[start:end], "Tensor")
            _fill(tensor, changes[place])
            pieces += [
                text[done:start],
                f" {text_format.MessageToString(tensor, as_one_line=True)} ",
            ]
            done = end
    return "".join([*pieces, text[done:]])


def _tensors(text: str) -> Iterator[tuple[int, int, InNode]]:
    """Where the value of each constant starts and ends."""
    path, field = [_Message("", 0)], ""
    found: list[tuple[int, int, list[_Message]]] = []  # names may come after the tensor
    for token in _TOKEN.finditer(text):
        if token["field"]:
            field = token["field"]
        elif token["string"] and field in ("name", "key"):
            named = text_format.Parse(f"name: {token['string']}", new_message("Named"))
            path[-2 if path[-1].field == "signature" else -1].name += named.name
        elif token[0] in "{<":
            path.append(_Message(field, token.end()))
        elif token[0] in "}>":
            closed = path.pop()
            field = closed.field  # which the next one in a list has too
            if field == "tensor" and len(path) > 3 and path[-2].field == "attr":
                found.append((closed.start, token.start(), path[-4:]))
    for start, end, (owner, node, attribute, _) in found:
        if attribute.name == "value":
            yield start, end, InNode(owner.name if owner.field == "function" else "", node.name)
