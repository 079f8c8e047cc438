"""The fingerprint of a request: a digest of all that planning can learn from the graph.

It covers the names, ops, types and wiring of the nodes that the request depends on, and the values
of small constants. Of large constants and of variables it covers only the types. A pass may still
look at a large constant, so whoever stores a plan's program also stores `digest_of` those.
"""

from __future__ import annotations

import hashlib
import io
import itertools
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler.pickling import UNSTORABLE, Pickler
from headrace.compiler.plan import Request
from headrace.compiler.weights import SMALL, identity_of
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.dtypes import Array
from headrace.ir.op import Op
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.deferred import Deferred
from headrace.ops.foreign import Opaque
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage

FEWEST_NODES = 50  # a smaller request is planned too quickly to be worth a file
_CORE = ("analysis", "backends", "compiler", "functional", "ir", "ops")


class Fingerprint(NamedTuple):
    digest: str
    shared: list[object]  # the graph's ops and storages, in an order that equal graphs agree on
    folders: tuple[str, ...]  # of the package, which hold all the code that planning it may run


def fingerprint(request: Request) -> Fingerprint | None:
    """None for a small request, or for one that involves a user's code."""
    ends = (*request.feeds, *request.fetches)
    nodes = reachable((x.producer if isinstance(x, Tensor) else x for x in ends), _neighbours)
    if len(nodes) < FEWEST_NODES or any(node.removed for node in nodes):
        return None
    ops = {id(node.op): node.op for node in nodes}
    op_numbers, blocks = dict(zip(ops, itertools.count())), dict[Block, int]()
    items = itertools.chain(nodes, (x for node in nodes for x in node.outputs))
    number = dict(zip(items, itertools.count())).__getitem__

    def described(node: Node) -> object:
        links = [*map(number, node.inputs), -1, *map(number, (*node.control_inputs, *node.baked))]
        outputs = [
            (x.name, (type := x.type).dtype, type.dims, type.contents, type.items)
            for x in node.outputs
        ]
        bodies = [
            (blocks.setdefault(body, len(blocks)), body.repeats, *map(numbers, _parts_of(body)))
            for body in node.bodies
        ]
        block = blocks.setdefault(node.block, len(blocks))
        return node.name, node.origin, op_numbers[id(node.op)], block, links, outputs, bodies

    def numbers(items: tuple[Tensor | Node, ...]) -> list[int]:
        return list(map(number, items))

    asked = request._replace(feeds=(), fetches=()), numbers(request.feeds), numbers(request.fetches)
    describer = _Describer(text := io.BytesIO())
    try:
        describer.dump((asked, [*map(_plain, ops.values())], [*map(described, nodes)]))
    except UNSTORABLE:
        return None
    digest = hashlib.sha256(text.getbuffer()).hexdigest()
    homes = {type(op).__module__.split(".")[1] for op in ops.values()}
    is_core = homes.issubset(_CORE) and not any(isinstance(op, Deferred) for op in ops.values())
    return Fingerprint(digest, [*ops.values(), *describer.storages], _CORE if is_core else ("",))


def digest_of(array: Array) -> bytes:
    """That of the elements. An axis along which they only repeat is read once."""
    repeats = [stride == 0 for stride in array.strides]
    once = np.ascontiguousarray(array[tuple(slice(1 if x else None) for x in repeats)])
    digest = hashlib.sha256(bytes(repeats))
    digest.update(pickle.dumps(once.tolist()) if once.dtype.hasobject else once.view(np.uint8).data)
    return digest.digest()


def _neighbours(node: Node) -> Iterator[Node]:
    yield from dependencies(node)
    if node.bodies or node.baked:
        parameters = (x for body in node.bodies for x in body.parameters)
        yield from (x.producer for x in (*node.baked, *parameters))
    if node.block.owner:
        yield node.block.owner


def _parts_of(body: Block) -> tuple[tuple[Tensor | Node, ...], ...]:
    return body.parameters, body.results, body.effects


def _plain(op: Op) -> object:
    """What stands for an op."""
    if isinstance(op, Constant):
        return identity_of(op) if op.stored.size <= SMALL else (op.stored.dtype, op.stored.shape)
    if isinstance(op, Deferred):  # its format decides its converter
        return op.format, op.foreign_op, op.attributes, op.results, op.vjps
    return op.name if isinstance(op, Opaque) else op  # no plan holds an opaque node


class _Describer(Pickler):
    """Its pickle is only hashed. Pickle's own memo tells which objects are the same one."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.storages: list[VariableStorage] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, VariableStorage):
            self.storages.append(item)
            return VariableStorage, (item.latest.dtype, item.latest.shape, item.unset)
        return super().reducer_override(item)
