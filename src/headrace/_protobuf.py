"""Declares protocol buffer messages in Python, with no generated code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any


def declare_messages(
    package: str, messages: Mapping[str, Mapping[int, str]], **enums: Mapping[str, int]
) -> Callable[[str], Any]:
    """A function that gives a message's class by its name, and imports protobuf only then.

    Each message lists its fields by number, as "[repeated|map|oneof] type name". A map's keys are
    strings, and a message's one oneof is named "kind".
    """

    @functools.cache
    def descriptors() -> Mapping[str, Any]:
        from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool

        file = descriptor_pb2.FileDescriptorProto(
            name="declared.proto",
            package=package,
            syntax="proto3",
            dependency=[any_pb2.DESCRIPTOR.name],
        )
        for name, values in enums.items():
            file.enum_type.add(
                name=name, value=[{"name": k, "number": n} for k, n in values.items()]
            )
        for name, fields in messages.items():
            message = file.message_type.add(name=name)
            for number, declaration in fields.items():
                _add_field(message, number, declaration)
        pool = descriptor_pool.DescriptorPool()  # our own, so TensorFlow can be imported beside us
        pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
        return dict(pool.AddSerializedFile(file.SerializeToString()).message_types_by_name)

    @functools.cache
    def class_of(name: str) -> Any:
        from google.protobuf import message_factory

        return message_factory.GetMessageClass(descriptors()[name])

    return class_of


def _add_field(message: Any, number: int, declaration: str) -> None:
    *label, type, name = declaration.split()
    if label == ["map"]:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "string key")
        _add_field(entry, 2, f"{type} value")
        label, type = ["repeated"], f"{message.name}.{entry.name}"
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if label == ["repeated"] else field.LABEL_OPTIONAL
    if type.islower():
        field.type = field.Type.Value(f"TYPE_{type.upper()}")
    else:
        field.type_name = type  # the pool tells a message from an enum
    if label == ["oneof"]:
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0
