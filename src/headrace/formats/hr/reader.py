"""From a file's bytes to a graph. Each node is built as a user would, so each type rule applies."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from headrace.errors import Error, FormatError
from headrace.formats.common.custom import Custom, CustomError
from headrace.formats.common.limits import require_few_nodes
from headrace.formats.common.opaque import BAD_VALUE
from headrace.formats.common.signatures import diagnosed
from headrace.formats.hr.annotations import read_annotations
from headrace.formats.hr.arrays import ArrayReader
from headrace.formats.hr.attributes import Reading
from headrace.formats.hr.container import Content, unpacked
from headrace.formats.hr.functions import supplied
from headrace.formats.hr.records import checked, count, member, names, parsed, unexpected
from headrace.formats.hr.setup import read_setup
from headrace.formats.hr.table import read_op
from headrace.formats.hr.version_1 import annotate_from_names
from headrace.formats.hr.writer import History
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node, Tensor
from headrace.ir.op import Checker, Op
from headrace.ir.provenance import LayerRow, Provenance
from headrace.ops.control.flow import add_cond, add_loop
from headrace.ops.conv.pooling import Pool
from headrace.ops.foreign import Opaque
from headrace.ops.indexing.slice import Slice, SliceAdd
from headrace.ops.shape.split import Split, Unstack
from headrace.ops.sources import Training

_UNNAMED = "\0"  # the scope of a node until it gets the file's names


class _Malformed(FormatError):
    """It names its node already."""


@dataclass(frozen=True)
class _Record:
    """A node of the file. `op` is None for control flow."""

    name: str
    kind: str
    op: Op | None
    inputs: list[str]
    outputs: list[str]
    controls: list[str]
    bodies: list[Any]
    origin: str | None
    baked: list[str]


def read_graph(graph: Builder, data: Content, custom: Custom) -> History:
    """Fills an empty graph."""
    text, entries, version = unpacked(data)
    document = parsed(text, "its graph")
    with _blamed("its variables"):
        variables = member(document, "variables", list)
        reading = Reading(ArrayReader(entries), variables, graph.ir.named_sizes)
    with _blamed("its graph"):
        graph.ir.seed = member(document, "seed", int)
        _Nodes(graph, member(document, "nodes", list), reading, custom).build()
        _read_roles(graph, document)
        history = _read_history(document)
    with _blamed("its training set-up"):
        find = functools.partial(_tensor, graph)
        graph.ir.metadata.setup = read_setup(member(document, "fit", dict, {}), reading, find)
    with _blamed("its annotations"):
        if version == 1:
            annotate_from_names(graph)
        else:
            read_annotations(graph, member(document, "annotations", dict, {}), find)
    return history


@contextmanager
def _blamed(part: str) -> Iterator[None]:
    """Type rules expect the builder's own checks before them, and may fail in any way without."""
    try:
        yield
    except (_Malformed, CustomError):
        raise
    except Error as error:
        problem = str(error).removeprefix(f"{part.capitalize()}: ")
        raise _Malformed(f"{part}: {problem}") from None
    except (*BAD_VALUE, AssertionError) as error:
        raise _Malformed(f"{part}: its inputs or attributes do not fit ({error}).") from None


def _read_roles(graph: Builder, document: dict[str, Any]) -> None:
    def by_key(role: str) -> dict[str, Tensor]:
        pairs = (checked(pair, list) for pair in member(document, role, list))
        return {checked(key, str): _tensor(graph, name) for key, name in pairs}

    graph.ir.inputs = None if document.get("inputs") is None else by_key("inputs")
    graph.ir.outputs = None if document.get("outputs") is None else by_key("outputs")
    graph.ir.losses, graph.ir.names.aliases = by_key("losses"), by_key("aliases")
    graph.ir.metadata.loose_sizes = member(document, "loose_sizes", bool, False)
    graph.classes = [checked(name, str) for name in member(document, "classes", list, [])]
    graph.ir.metadata.header = frozenset(
        checked(name, str) for name in member(document, "header", list, [])
    )
    if document.get("training") is not None:
        graph.ir.training = _tensor(graph, document["training"])
        if not isinstance(graph.ir.training.producer.op, Training):
            raise unexpected(document["training"], "the training flag")


def _read_history(document: dict[str, Any]) -> History:
    provenance = member(document, "provenance", dict)
    ops = provenance.get("ops")
    counted = None if ops is None else {op: count(n) for op, n in checked(ops, dict).items()}
    layers = tuple(map(_layer_row, member({"layers": [], **provenance}, "layers", list)))
    lambdas = _texts(provenance.get("lambdas", {}))
    options = {k: _texts(x) for k, x in checked(provenance.get("options", {}), dict).items()}
    release = member(provenance, "release", str, "")
    source = Provenance(
        member(provenance, "format", str), counted, layers, lambdas, release, options
    )
    return History(source, count(document.get("runs")))


def _texts(record: Any) -> dict[str, str]:
    return {key: checked(text, str) for key, text in checked(record, dict).items()}


def _layer_row(record: Any) -> LayerRow:
    listed = member(record, "output_shapes", list)
    shapes = [None if shape is None else tuple(checked(shape, list)) for shape in listed]
    names = member(record, "name", str), member(record, "kind", str)
    return LayerRow(*names, shapes, count(record["parameters"]), record["activity_regularizer"])


def _tensor(graph: Builder, name: object) -> Tensor:
    if checked(name, str) not in graph.ir.names.values:
        raise FormatError(f"the tensor '{name}' is used, but no earlier node gives it.")
    return graph.ir.names.values[checked(name, str)]


class _Nodes:
    """Builds the nodes block by block. Only the nesting of bodies makes calls nest."""

    def __init__(self, graph: Builder, nodes: list[Any], reading: Reading, custom: Custom) -> None:
        require_few_nodes(len(nodes))
        self._graph = graph
        self._custom = custom
        self._records: dict[str, _Record] = {}
        self._members: defaultdict[tuple[str, int] | None, list[_Record]] = defaultdict(list)
        for node in nodes:
            name = member(node, "name", str)
            with _blamed(f"node '{name}'"):
                if name in self._records:
                    raise FormatError("another node has its name.")
                self._records[name] = _parsed_record(node, reading)
                self._members[_place(node)].append(self._records[name])

    def build(self) -> None:
        graph = self._graph
        graph.ir.names.reserved = {
            name for record in self._records.values() for name in (record.name, *record.outputs)
        }
        with graph.ir.names.under(_UNNAMED):
            self._build_block(None)
        graph.ir.names.reserved.clear()
        for name, record in self._records.items():
            with _blamed(f"node '{name}'"):
                if name not in graph.ir.names.nodes:
                    raise FormatError("no body of the graph has it as a part.")
                graph.ir.names.nodes[name].baked = tuple(_tensor(graph, x) for x in record.baked)
        self._restore_order()

    def _restore_order(self) -> None:
        """Effects run in the order of the nodes, and a body was built only at its owner's turn."""
        graph, place = self._graph, len(self._records)
        places = {name: index for index, name in enumerate(self._records)}
        keys = {}
        for node in reversed(graph.ir.nodes):  # what a custom function made goes with its node
            keys[node] = place = places.get(node.name, place)
        graph.ir.nodes.sort(key=keys.__getitem__)
        graph.ir.reorder()

    def _build_block(self, place: tuple[str, int] | None) -> None:
        for record in self._members[place]:
            if record.kind != "state":
                self._add(record)

    def _add(self, record: _Record) -> None:
        graph, outer = self._graph, self._graph.ir.origin
        graph.ir.origin = label = record.origin or f"'{record.name}' ({record.kind})"
        with _blamed(f"node {label}"):
            inputs = [_tensor(graph, name) for name in record.inputs]
            with graph.control_dependencies(map(self._node, record.controls)):
                node, outputs = self._built(record, inputs)
            self._name(node, outputs, record)
        graph.ir.origin = outer

    def _built(self, record: _Record, inputs: list[Tensor]) -> tuple[Node, Sequence[Tensor]]:
        graph, op = self._graph, record.op
        if isinstance(op, Opaque) and op.foreign_op in self._custom:
            return supplied(graph, self._custom[op.foreign_op], op, record.name, inputs)
        if op is None:
            node = self._control_flow(record, inputs)
        else:
            with diagnosed(type(op).infer, [op, Checker(), *(x.type for x in inputs)], {}):
                node = graph.ir.add(op, inputs)
        return node, node.outputs

    def _control_flow(self, record: _Record, inputs: list[Tensor]) -> Node:
        bodies = [functools.partial(self._body, record, i) for i in range(len(record.bodies))]
        if record.kind == "while_loop" and len(bodies) == 1:
            node = add_loop(self._graph, inputs, bodies[0])
        elif record.kind == "cond" and bodies and (inputs[0].dtype.kind != "b" or len(bodies) == 2):
            node = add_cond(inputs[0], bodies)
        else:
            raise FormatError(f"it cannot have {len(bodies)} bodies.")
        for body, stated in zip(node.bodies, record.bodies, strict=True):
            body.effects = tuple(map(self._node, names(stated, "effects")))
            if any(effect.block is not body for effect in body.effects):
                raise FormatError("an effect of its body lies outside that body.")
        return node

    def _body(self, owner: _Record, index: int, *state: Tensor) -> list[Tensor]:
        stated, members = owner.bodies[index], self._members[owner.name, index]
        parameters = names(stated, "parameters")
        listed = sorted(record.name for record in members if record.kind == "state")
        if len(parameters) != len(state) or sorted(parameters) != listed:
            raise FormatError(f"its body must have {len(state)} parts of state as parameters.")
        for x, name in zip(state, parameters, strict=True):
            self._name(x.producer, [x], self._records[name])
        self._build_block((owner.name, index))
        return [_tensor(self._graph, name) for name in names(stated, "results")]

    def _node(self, name: str) -> Node:
        if name not in self._graph.ir.names.nodes:
            raise FormatError(f"it waits for '{name}', which is no earlier node.")
        return self._graph.ir.names.nodes[name]

    def _name(self, node: Node, outputs: Sequence[Tensor], record: _Record) -> None:
        table = self._graph.ir.names
        if len(outputs) != len(record.outputs):
            raise FormatError(f"it gives {len(outputs)} tensors, not {len(record.outputs)}.")
        del table.nodes[node.name]
        table.nodes[record.name] = node
        node.name, node.origin = record.name, record.origin
        for x, name in zip(outputs, record.outputs, strict=True):
            if name in table.values:
                raise FormatError(f"two tensors have the name '{name}'.")
            table.values[name] = table.values.pop(x.name)
            x.name = name


def _parsed_record(node: dict[str, Any], reading: Reading) -> _Record:
    kind, inputs, outputs = member(node, "op", str), names(node, "inputs"), names(node, "outputs")
    op = read_op(kind, member(node, "attributes", dict, {}), len(inputs), reading)
    bodies = member(node, "bodies", list, [])
    if bodies and (op is not None or kind == "state"):
        raise FormatError("it cannot have bodies.")
    _require_consistent(op, len(outputs))
    origin = member(node, "origin", str, "") or None
    controls, baked = names(node, "controls"), names(node, "baked")
    return _Record(node["name"], kind, op, inputs, outputs, controls, bodies, origin, baked)


def _require_consistent(op: Op | None, outputs: int) -> None:
    """What the builder's functions make sure of, and type rules take for granted."""
    if isinstance(op, Split | Unstack) and op.count != outputs:
        raise FormatError(f"it gives {op.count} tensors, not {outputs}.")
    if isinstance(op, Slice | SliceAdd) and len(op.axes) != len(op.steps):
        raise FormatError("it must have a step for each axis.")
    if isinstance(op, Pool) and len(op.window) != op.sliding.rank:
        raise FormatError("its window must have a size for each stride.")


def _place(node: dict[str, Any]) -> tuple[str, int] | None:
    if "inside" not in node:
        return None
    return member(node["inside"], "node", str), member(node["inside"], "body", int)
