"""The messages tf.Example and tf.SequenceExample, for files of them and the ops that parse them."""

from __future__ import annotations

import functools
from typing import Any

_DECLARATION = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: ".Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: ".Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: ".Ints" oneof_index: 0 } }
message_type { name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Features.FeatureEntry" }
  nested_type { name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: ".Feature" } } }
message_type { name: "Steps"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Feature" } }
message_type { name: "Sequences"
  field { name: "steps" number: 1 label: LABEL_REPEATED type_name: ".Sequences.StepsEntry" }
  nested_type { name: "StepsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: ".Steps" } } }
message_type { name: "Example" field { name: "features" number: 1 type_name: ".Features" } }
message_type { name: "SequenceExample"
  field { name: "sequences" number: 2 type_name: ".Sequences" } }
"""


@functools.cache
def message_class(name: str) -> Any:
    """A SequenceExample's context lies where an Example's features do, and is read as those."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()  # our own, so TensorFlow can be imported beside us
    pool.Add(text_format.Parse(_DECLARATION, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
