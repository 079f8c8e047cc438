"""Reads a TFLite file's FlatBuffer into plain data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from headrace._immutable import immutable_by_identity
from headrace.errors import FormatError
from headrace.formats.common.flatbuffer import Buffer, FlatTable
from headrace.formats.common.limits import require_bounded_calls, require_few_nodes
from headrace.formats.tflite import schema
from headrace.formats.tflite.tensors import TensorDef, read_tensor
from headrace.ir.dtypes import Array

_VERSION = 3
_ACCELERATORS = {  # by the custom op into which each one's compiler packs the model
    "edgetpu-custom-op": "the Edge TPU",
    "ethos-u": "an Arm Ethos-U",
    "NeutronGraph": "an NXP Neutron",
    "DISPATCH_OP": "an NPU, ahead of time",
}

T = TypeVar("T")


@immutable_by_identity
class Operator:
    """`op` is the name of a built-in op or of a custom one. An input that is left out is None."""

    op: str
    inputs: tuple[TensorDef | None, ...]
    outputs: tuple[TensorDef, ...]
    options: Mapping[str, Any]
    custom_options: bytes | None  # None for a built-in op
    intermediates: tuple[TensorDef, ...]

    def callees(self) -> list[int]:
        return [index for name, index in self.options.items() if name.endswith("subgraph_index")]


@immutable_by_identity
class Subgraph:
    tensors: tuple[TensorDef, ...]
    inputs: tuple[TensorDef, ...]
    outputs: tuple[TensorDef, ...]
    operators: tuple[Operator, ...]


@immutable_by_identity
class Signature:
    subgraph: Subgraph
    inputs: Mapping[str, TensorDef]
    outputs: Mapping[str, TensorDef]


@immutable_by_identity
class Model:
    data: bytes
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]
    metadata: Mapping[str, Array]  # bytes, by name

    def operators(self) -> Iterator[Operator]:
        return (operator for subgraph in self.subgraphs for operator in subgraph.operators)

    def subgraph(self, index: int) -> Subgraph:
        return _item(self.subgraphs, index, "subgraph")

    def require_bounded(self, main: Subgraph) -> None:
        def content_of(subgraph: Subgraph) -> tuple[int, list[Subgraph]]:
            callees = [index for operator in subgraph.operators for index in operator.callees()]
            count = max(len(subgraph.operators), len(subgraph.tensors))
            return count, list(map(self.subgraph, callees))

        require_bounded_calls(main, content_of)


def read_model(data: bytes) -> Model:
    file = Buffer(data, "TFLite")
    root = file.root()
    if (version := root.number(0, "I")) != _VERSION:
        raise FormatError(f"the TFLite file is damaged, or has version {version} in place of 3.")
    ops = list(map(_read_op_name, root.tables(1)))
    for op in (name for name, is_custom in ops if is_custom and name in _ACCELERATORS):
        raise FormatError(
            f"it is a TFLite model compiled for {_ACCELERATORS[op]}, whose layers are that chip's "
            "machine code. Give the .tflite file from which it was compiled."
        )
    if not (tables := root.tables(2)):
        raise FormatError("the TFLite file has no subgraph, so it is cut off or damaged.")
    require_few_nodes(len(tables))
    for slot in (0, 3):  # tensors and operators
        require_few_nodes(sum(table.span(slot)[1] for table in tables))
    spans = list(map(_read_span, root.tables(4)))
    buffers = [(start, file.array(start, size, "u1")) for start, size in spans]
    subgraphs = tuple(_read_subgraph(file, *pair, ops, buffers) for pair in enumerate(tables))
    signatures = {table.text(2): _read_signature(table, subgraphs) for table in root.tables(7)}
    entries = ((table.text(0), table.number(1, "I")) for table in root.tables(6))
    metadata = {name: _item(buffers, index, "buffer")[1] for name, index in entries}
    return Model(data, subgraphs, signatures, metadata)


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise FormatError(
            f"the TFLite file is damaged: it refers to {what} {index}, but has {len(items)}."
        )
    return items[index]


def _read_op_name(table: FlatTable) -> tuple[str, bool]:
    """The name, and whether the op is a custom one. Codes from 127 on have a field of their own."""
    name = schema.word_for(schema.OPS, max(table.number(0, "b"), table.number(3, "i")))
    return (table.text(1) or name, True) if name == "CUSTOM" else (name, False)


def _read_span(buffer: FlatTable) -> tuple[int, int]:
    """A large file keeps its buffers behind the FlatBuffer, whose offsets end at 2 GiB."""
    start = buffer.number(1, "Q")
    return (start, buffer.number(2, "Q")) if start > 1 else buffer.span(0)


def _read_subgraph(
    file: Buffer,
    number: int,
    table: FlatTable,
    ops: Sequence[tuple[str, bool]],
    buffers: Sequence[tuple[int, Array]],
) -> Subgraph:
    def buffer_of(tensor: FlatTable) -> tuple[int, Array | None]:
        index = tensor.number(2, "I")
        start, data = _item(buffers, index, "buffer") if index or buffers else (0, None)
        return start, data if data is not None and data.size else None

    tensors = tuple(
        read_tensor(x, (number, i), *buffer_of(x)) for i, x in enumerate(table.tables(0))
    )

    def listed(holder: FlatTable, slot: int) -> tuple[TensorDef, ...]:
        return tuple(_item(tensors, i, "tensor") for i in holder.vector(slot, "i4").tolist())

    def operator(fields: FlatTable) -> Operator:
        op, is_custom = _item(ops, fields.number(0, "I"), "operator code")
        indices = fields.vector(1, "i4").tolist()
        inputs = tuple(None if i == -1 else _item(tensors, i, "tensor") for i in indices)
        options = {} if is_custom else _read_options(fields)
        custom = _read_custom_options(file, fields) if is_custom else None
        return Operator(op, inputs, listed(fields, 2), options, custom, listed(fields, 8))

    operators = tuple(map(operator, table.tables(3)))
    return Subgraph(tensors, listed(table, 1), listed(table, 2), operators)


def _read_options(operator: FlatTable) -> dict[str, Any]:
    for slot, layouts in ((3, schema.OPTIONS), (11, schema.MORE_OPTIONS)):
        if (code := operator.number(slot, "B")) and (table := operator.table(slot + 1)):
            return schema.read_options(table, layouts.get(code, ""))
    return {}


def _read_custom_options(file: Buffer, operator: FlatTable) -> bytes:
    if (start := operator.number(9, "Q")) > 1:
        return file.array(start, operator.number(10, "Q"), "u1").tobytes()
    return operator.vector(5, "u1").tobytes()


def _read_signature(table: FlatTable, subgraphs: Sequence[Subgraph]) -> Signature:
    subgraph = _item(subgraphs, table.number(4, "I"), "subgraph")
    inputs, outputs = (
        {x.text(0): _item(subgraph.tensors, x.number(1, "I"), "tensor") for x in table.tables(slot)}
        for slot in (0, 1)
    )
    return Signature(subgraph, inputs, outputs)
