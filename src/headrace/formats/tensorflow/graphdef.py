"""Reads a GraphDef, binary or as text, into plain data."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from headrace.errors import FormatError
from headrace.formats.common.limits import require_bounded_calls, require_few_nodes
from headrace.formats.dataflow.definitions import (
    GRADIENT,
    Body,
    GraphDef,
    InNode,
    NodeDef,
    Ref,
    Unreadable,
)
from headrace.formats.tensorflow.gradient_lookup import SavedGradients
from headrace.formats.tensorflow.schema import new_message
from headrace.formats.tensorflow.tensors import read_dtype, read_shape, read_tensor

# Before this version, a placeholder's empty shape meant an unknown one, not a scalar.
_SCALAR_PLACEHOLDERS_SINCE = 22


def parse_binary(data: bytes, kind: str = "GraphDef") -> Any | None:
    """The message, or None if the bytes are no protocol buffer of that kind."""
    message = new_message(kind)
    try:
        message.ParseFromString(data)
    except DecodeError:
        return None
    return message


def parse_text(text: str, kind: str = "GraphDef") -> Any:
    # Parsing text is slow, so its nodes are counted first.
    require_few_nodes(len(re.findall(r"node(?:_def)?\s*:?\s*[{<]", text)))
    message = new_message(kind)
    try:
        pool = message.DESCRIPTOR.file.pool
        return text_format.Parse(text, message, descriptor_pool=pool, allow_unknown_field=True)
    except Exception as error:  # protobuf lets many kinds through, beside its ParseError
        line = getattr(error, "GetLine", lambda: None)()
        problem = str(error).rpartition("': ")[2][:200]
        place = f" at line {line}" if line else ""
        raise FormatError(f"the text {kind} is cut off or damaged{place}: {problem}") from None


def read_graph(message: Any) -> GraphDef:
    """The content of a GraphDef message. It keeps no part of the message alive."""
    library = FunctionLibrary(message)
    nodes = library.with_gradients(read_nodes(message))
    return GraphDef(nodes, library.needed_by(nodes))


def read_nodes(message: Any) -> tuple[NodeDef, ...]:
    require_few_nodes(len(message.node) + sum(len(f.node_def) for f in message.library.function))
    legacy = message.versions.producer < _SCALAR_PLACEHOLDERS_SINCE
    return tuple(read_node(node, "", legacy) for node in message.node)


class FunctionLibrary:
    """The functions of a GraphDef message. Most are never called, so each is read on demand."""

    def __init__(self, message: Any, objects: Any = None) -> None:
        """`objects` is a SavedModel's object graph, which says what its gradients capture."""
        self._messages = {f.signature.name: f for f in message.library.function}
        self._gradients = SavedGradients(message.library, self._messages, objects)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._messages

    def __getitem__(self, name: str) -> Body:
        body, signature = _read_function(self._messages[name]), self._gradients.signature(name)
        return replace(body, nodes=self.with_gradients(body.nodes), as_gradient=signature)

    def with_gradients(self, nodes: Iterable[NodeDef]) -> tuple[NodeDef, ...]:
        return tuple(map(self._gradients.linked, nodes))

    def needed_by(self, nodes: Iterable[NodeDef]) -> dict[str, Body]:
        needed: dict[str, Body] = {}
        pending = list(nodes) if self._messages else []
        while pending:
            for name in _called_by(pending.pop(), self):
                if name not in needed:
                    needed[name] = self[name]
                    pending += needed[name].nodes
        return needed


def _called_by(node: NodeDef, functions: Container[str]) -> Iterator[str]:
    values = [value for name, value in node.attributes.items() if not name.startswith("_")]
    for value in (node.op, *values, node.attributes.get(GRADIENT)):
        items = value if isinstance(value, tuple) else [value]
        yield from (item for item in items if isinstance(item, str) and item in functions)


def require_bounded(
    nodes: Sequence[NodeDef], functions: FunctionLibrary | Mapping[str, Body]
) -> None:
    def content_of(name: str | None) -> tuple[int, list[str]]:
        own = nodes if name is None else functions[name].nodes
        callers = own if functions else ()
        return len(own), [callee for node in callers for callee in _called_by(node, functions)]

    require_bounded_calls(None, content_of)


def _read_function(function: Any) -> Body:
    signature, returned = function.signature, function.ret
    for output in signature.output_arg:
        if output.name not in returned:
            raise FormatError(f"the function '{signature.name}' lacks its result '{output.name}'.")
    return Body(
        nodes=tuple(read_node(node, signature.name, legacy=False) for node in function.node_def),
        arguments=tuple(argument.name for argument in signature.input_arg),
        results=tuple(Ref.parse(returned[output.name]) for output in signature.output_arg),
        effects=tuple(sorted(function.control_ret.values())),
    )


def read_node(node: Any, function: str, legacy: bool) -> NodeDef:
    try:
        attributes = {name: _read_attribute(value) for name, value in node.attr.items()}
    except FormatError as error:
        raise FormatError(f"node '{node.name}' ({node.op}): {error}") from None
    if legacy and node.op == "Placeholder" and attributes.get("shape") == ():
        attributes["shape"] = None
    return NodeDef(
        name=node.name,
        op=node.op,
        inputs=tuple(Ref.parse(name) for name in node.input if not name.startswith("^")),
        controls=tuple(name[1:] for name in node.input if name.startswith("^")),
        attributes=attributes,
        place=InNode(function, node.name) if "value" in attributes else None,
    )


def _read_attribute(attribute: Any) -> Any:
    kind = attribute.WhichOneof("kind")
    if kind is None:
        return Unreadable("a value that the file leaves open")
    if kind != "list":
        return _read_value(kind, getattr(attribute, kind))
    fields = attribute.list.ListFields()
    return tuple(_read_value(field.name, item) for field, items in fields for item in items)


def _read_value(kind: str, value: Any) -> Any:
    match kind:
        case "s":
            return value.decode(errors="surrogateescape")
        case "type":
            return read_dtype(value)
        case "shape":
            return read_shape(value)
        case "tensor":
            return read_tensor(value)
        case "func":
            return value.name
    return value
