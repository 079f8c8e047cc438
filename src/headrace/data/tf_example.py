"""The messages tf.Example and tf.SequenceExample, for files of them and the ops that parse them."""

from headrace._protobuf import declare_messages

# A SequenceExample's context lies where an Example's features do, and is read as those.
_MESSAGES = {
    "Bytes": {1: "repeated bytes value"},
    "Floats": {1: "repeated float value"},
    "Ints": {1: "repeated int64 value"},
    "Feature": {
        1: "oneof Bytes bytes_list",
        2: "oneof Floats float_list",
        3: "oneof Ints int64_list",
    },
    "Features": {1: "map Feature feature"},
    "Steps": {1: "repeated Feature feature"},
    "Sequences": {1: "map Steps steps"},
    "Example": {1: "Features features"},
    "SequenceExample": {2: "Sequences sequences"},
}

message_class = declare_messages("tensorflow", _MESSAGES)
