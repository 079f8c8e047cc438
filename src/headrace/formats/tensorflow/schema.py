"""The fields of TensorFlow's protocol buffers that headrace reads."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

DATA_TYPES = [
    *("INVALID", "FLOAT", "DOUBLE", "INT32", "UINT8", "INT16", "INT8", "STRING", "COMPLEX64"),
    *("INT64", "BOOL", "QINT8", "QUINT8", "QINT32", "BFLOAT16", "QINT16", "QUINT16", "UINT16"),
    *("COMPLEX128", "HALF", "RESOURCE", "VARIANT", "UINT32", "UINT64", "FLOAT8_E5M2"),
    *("FLOAT8_E4M3FN", "FLOAT8_E4M3FNUZ", "FLOAT8_E4M3B11FNUZ", "FLOAT8_E5M2FNUZ", "INT4", "UINT4"),
]
REFERENCE_OFFSET = 100

# For each message, its fields by number. A map is a repeated pair of a key and a value.
_MESSAGES = {
    "GraphDef": {1: "repeated NodeDef node", 2: "Library library", 4: "Versions versions"},
    "Versions": {1: "int32 producer"},
    "Library": {1: "repeated FunctionDef function"},
    "FunctionDef": {
        1: "Signature signature",
        3: "repeated NodeDef node_def",
        4: "map string ret",
        6: "map string control_ret",
    },
    "Signature": {1: "string name", 2: "repeated Named input_arg", 3: "repeated Named output_arg"},
    "Named": {1: "string name"},
    "NodeDef": {
        1: "string name",
        2: "string op",
        3: "repeated string input",
        5: "map AttrValue attr",
    },
    "AttrValue": {
        1: "oneof ListValue list",
        2: "oneof bytes s",
        3: "oneof int64 i",
        4: "oneof float f",
        5: "oneof bool b",
        6: "oneof DataType type",
        7: "oneof Shape shape",
        8: "oneof Tensor tensor",
        10: "oneof Named func",
    },
    "ListValue": {
        2: "repeated bytes s",
        3: "repeated int64 i",
        4: "repeated float f",
        5: "repeated bool b",
        6: "repeated DataType type",
        7: "repeated Shape shape",
        8: "repeated Tensor tensor",
        9: "repeated Named func",
    },
    "Shape": {2: "repeated Dim dim", 3: "bool unknown_rank"},
    "Dim": {1: "int64 size"},
    "Tensor": {
        1: "DataType dtype",
        2: "Shape tensor_shape",
        4: "bytes tensor_content",
        5: "repeated float float_val",
        6: "repeated double double_val",
        7: "repeated int32 int_val",
        8: "repeated bytes string_val",
        9: "repeated float scomplex_val",
        10: "repeated int64 int64_val",
        11: "repeated bool bool_val",
        12: "repeated double dcomplex_val",
        13: "repeated int32 half_val",
        16: "repeated uint32 uint32_val",
        17: "repeated uint64 uint64_val",
    },
    # Enough of a SavedModel and of an ONNX model to tell the two apart.
    "Envelope": {1: "int64 version", 2: "bytes meta_graph", 7: "bytes onnx_graph"},
}

_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: descriptor_pb2.DescriptorProto, number: int, declaration: str) -> None:
    *label, type, name = declaration.split()
    if label == ["map"]:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "string key")
        _add_field(entry, 2, f"{type} value")
        label, type = ["repeated"], f"{message.name}.{entry.name}"
    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if label == ["repeated"] else _Field.LABEL_OPTIONAL
    if type.islower():
        field.type = _Field.Type.Value(f"TYPE_{type.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if type == "DataType" else _Field.TYPE_MESSAGE
        field.type_name = f".{type}"
    if label == ["oneof"]:
        if not message.oneof_decl:
            message.oneof_decl.add(name="value")
        field.oneof_index = 0


def _declared() -> descriptor_pool.DescriptorPool:
    """A pool of our own, so that TensorFlow can be imported beside headrace."""
    file = descriptor_pb2.FileDescriptorProto(name="graph.proto", syntax="proto3")
    types = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        types.value.add(name=f"DT_{name}", number=number)
        types.value.add(name=f"DT_{name}_REF", number=number + REFERENCE_OFFSET)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            _add_field(message, number, declaration)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _declared()


def new_message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))()
