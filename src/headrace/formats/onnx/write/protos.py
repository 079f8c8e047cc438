"""From a finished network to ONNX's messages, with a name for each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from headrace.errors import UnsupportedError
from headrace.formats.common.writing import Pieces
from headrace.formats.onnx.wire import field_header
from headrace.formats.onnx.write.network import Body, OnnxNode, Wire
from headrace.formats.onnx.write.ops.text import as_text
from headrace.ir import sizes
from headrace.ir.dtypes import STRING, Array
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.shape.bit_fields import pack_bits
from headrace.version import __version__

OPSET = 18
_OTHER_OPSETS = {"ai.onnx.ml": 2, "com.microsoft": 1}
_MAX_MESSAGE = 2**31 - 1  # bytes; Protobuf reads no more
_MIN_EXTERNAL = 1024  # bytes; smaller tensors may be sizes, which shape inference must see
_ALIGNMENT = 1 << 16  # so that a runtime can map the data, on any system

Declared = Sequence[tuple[str, TensorType]]


def model_of(
    main: Body, inputs: Declared, outputs: Declared
) -> tuple[ModelProto, dict[str, Array]]:
    """The model without its initialisers, and their arrays."""
    constants = dict.fromkeys(x for x in (*main.inputs, *main.reads()) if x.array is not None)
    writer = _Writer(main, [name for name, _ in (*inputs, *outputs)], list(constants))
    steps = list(main.walk())
    opsets = [helper.make_opsetid("", max(OPSET, *(step.opset for step in steps)))]
    domains = {step.op.rpartition(".")[0] for step in steps} - {""}
    opsets += [helper.make_opsetid(domain, _OTHER_OPSETS[domain]) for domain in sorted(domains)]
    model = ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
        opset_import=opsets,
        producer_name="headrace",
        producer_version=__version__,
        graph=writer.graph(main, "main"),
    )
    _declare(model.graph, [type for _, type in inputs], [type for _, type in outputs])
    arrays = {writer.names[x]: x.array for x in constants if x.array is not None}
    return model, arrays


class _Writer:
    def __init__(self, main: Body, edge_names: Sequence[str], constants: Sequence[Wire]) -> None:
        self.names: dict[Wire, str] = {}
        self._taken: dict[str, int] = {}
        edges = [*main.inputs, *main.outputs]
        for x, name in zip(edges, edge_names, strict=True):  # an output may be named as an input
            self._name(x, f"{name}_output" if name in self._taken else name)
        steps = list(main.walk())
        inner = [x for step in steps for body in step.bodies for x in body.inputs]
        made = [x for step in steps for x in step.outputs]
        for x in sorted([*made, *constants, *inner], key=lambda x: x.name is None):
            stem = (
                f"{x.step.source}/{x.step.op}"
                if x.step
                else "state"
                if x.array is None
                else "constant"
            )
            if x not in self.names:
                self._name(x, x.name or stem)

    def _name(self, x: Wire, stem: str) -> None:
        name = stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self.names[x], self._taken[name] = name, 0

    def graph(self, body: Body, name: str) -> GraphProto:
        inputs, outputs = ([*map(self._value, edge)] for edge in (body.inputs, body.outputs))
        return helper.make_graph([*map(self._node, body.steps)], name, inputs, outputs)

    def _value(self, x: Wire) -> ValueInfoProto:
        """Only a scalar's shape is stated, since what holds in every iteration is seldom more."""
        make = (
            helper.make_tensor_sequence_value_info if x.is_list else helper.make_tensor_value_info
        )
        is_scalar = x.type and x.type.dims == () and x.type.dtype.kind != "c"
        shape: list[int] | None = [] if is_scalar and not x.step else None
        return make(self.names[x], helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    def _node(self, step: OnnxNode) -> NodeProto:
        inputs = [self.names[x] if x else "" for x in step.inputs]
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = [self.names[x] for x in step.outputs]
        attributes: dict[str, Any] = {
            key: self.graph(value, f"{outputs[0]}/{key}") if isinstance(value, Body) else value
            for key, value in step.attributes.items()
        }
        domain, _, op = step.op.rpartition(".")
        return helper.make_node(
            op, inputs, outputs, outputs[0], domain=domain or None, **attributes
        )


def _declare(
    graph: GraphProto, inputs: Sequence[TensorType], outputs: Sequence[TensorType]
) -> None:
    """States the shapes. Sizes share a name only if they are equal, since runtimes rely on it."""
    names: dict[Dim, str] = {}
    unknowns = [
        (size, value.name, axis)
        for value, type in zip(graph.input, inputs, strict=True)
        for axis, size in enumerate(type.dims or ())
        if not isinstance(size, int)
    ]
    for size, _, _ in unknowns:
        if (atom := sizes.as_atom(size)) and atom.name != "?":
            names[size] = atom.name
    for size, name, axis in unknowns:
        is_batch = axis == 0 and "batch" not in names.values()
        names.setdefault(size, "batch" if is_batch else f"{name}_{axis}")
    for value, type in zip([*graph.input, *graph.output], [*inputs, *outputs], strict=True):
        if type.dims is not None:
            shape = [size if isinstance(size, int) else names.get(size) for size in type.dims]
            code = value.type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(code, shape))


def serialised(
    model: ModelProto, arrays: dict[str, Array], data_name: str
) -> tuple[Pieces, Pieces]:
    """The pieces of the file, and of its external data if it is too large to do without.

    They are views of the arrays, which protobuf would copy three times.
    """

    def size_of(array: Array) -> int:
        return sum(len(text) + 6 for text in array.flat) if array.dtype == STRING else array.nbytes

    headers = sum(len(name.encode()) + 10 * array.ndim + 32 for name, array in arrays.items())
    total = model.ByteSize() + headers + sum(map(size_of, arrays.values()))
    pieces: list[bytes | memoryview] = []
    graph: list[bytes | memoryview] = [model.graph.SerializeToString()]
    end = 0
    for name, array in arrays.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=code, dims=array.shape)
        raw: Pieces = []
        if array.dtype == STRING:
            try:
                tensor.string_data.extend(as_text(text).encode() for text in array.flat)
            except UnsupportedError as error:
                raise UnsupportedError(f"{error}, in '{name}'") from None
        elif total <= _MAX_MESSAGE or array.nbytes < _MIN_EXTERNAL:
            raw = _field(TensorProto.RAW_DATA_FIELD_NUMBER, [_bytes_of(array)])
        else:
            start = end + -end % _ALIGNMENT
            pieces += [bytes(start - end), data := _bytes_of(array)]
            end = start + len(data)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": data_name, "offset": start, "length": len(data)}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        graph += _field(GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *raw])
    rest = ModelProto(**{x.name: value for x, value in model.ListFields() if x.name != "graph"})
    return [rest.SerializeToString(), *_field(ModelProto.GRAPH_FIELD_NUMBER, graph)], pieces


def _field(number: int, value: Pieces) -> Pieces:
    return [field_header(number, sum(map(len, value))), *value]


def _bytes_of(array: Array) -> memoryview:
    flat = np.ravel(array).view(np.uint8)
    return (pack_bits(flat, 4) if array.dtype.name in ("int4", "uint4") else flat).data
