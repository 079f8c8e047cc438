"""ONNX's protobuf messages, for reading without the `onnx` package.

Importing that package takes longer than loading and running a small model. `messages.pb` is the
descriptor of the standard's onnx-ml.proto (Apache License 2.0). The classes lie in a pool of their
own, so they are not those of `onnx`, and a message passes between the two as bytes.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pool, message_factory

DESCRIPTOR_FILE = Path(__file__).with_suffix(".pb")

if TYPE_CHECKING:
    from onnx import (
        AttributeProto as AttributeProto,
        FunctionProto as FunctionProto,
        GraphProto as GraphProto,
        ModelProto as ModelProto,
        NodeProto as NodeProto,
        OperatorSetIdProto as OperatorSetIdProto,
        SparseTensorProto as SparseTensorProto,
        TensorProto as TensorProto,
        TensorShapeProto as TensorShapeProto,
        TypeProto as TypeProto,
        ValueInfoProto as ValueInfoProto,
    )
else:
    _file = descriptor_pool.DescriptorPool().AddSerializedFile(DESCRIPTOR_FILE.read_bytes())
    globals().update(
        (name, message_factory.GetMessageClass(descriptor))
        for name, descriptor in _file.message_types_by_name.items()
    )

_VALUE_FIELDS = {
    "FLOAT": "f",
    "INT": "i",
    "STRING": "s",
    "TENSOR": "t",
    "GRAPH": "g",
    "TYPE_PROTO": "tp",
}


def attribute_value(attribute: AttributeProto) -> Any:
    """A number, bytes or a message, a list of such, or None if the attribute states no type."""
    kind = attribute.AttributeType.Name(attribute.type)
    if kind == "UNDEFINED":
        return None
    value = getattr(attribute, _VALUE_FIELDS.get(kind, kind.lower()))
    return list(value) if kind.endswith("S") else value
