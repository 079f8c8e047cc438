"""Graphs as the bytes of their files, and such files taken apart and put together again."""

import io
import json

import headrace as hr
from headrace.formats.hr import container


def as_bytes(graph):
    file = io.BytesIO()
    graph.save(file)
    return file.getvalue()


def load_bytes(data, **options):
    return hr.load(io.BytesIO(data), **options)


def resaved(graph, **options):
    return load_bytes(as_bytes(graph), **options)


def document_of(data):
    return json.loads(container.unpacked(memoryview(data))[0])


def with_document(data, document):
    """The file with another graph, and checksums that fit it."""
    entries = container.unpacked(memoryview(data))[1]
    return b"".join(container.packed(json.dumps(document), entries))


def flipped(data, place, bit=1):
    return data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :]


def structure(graph):
    """All that a graph's nodes say, as plain data."""

    def names(items):
        return [item.name for item in items]

    return [
        (
            (node.name, node.kind, node.origin, node.block.owner and node.block.owner.name),
            (names(node.inputs), names(node.control_inputs), names(node.baked)),
            [(x.name, x.dtype, x.shape) for x in node.outputs],
            [(names(b.parameters), names(b.results), names(b.effects)) for b in node.bodies],
        )
        for node in graph.nodes
    ]
