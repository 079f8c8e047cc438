"""The fields of TensorFlow's protocol buffers that headrace reads."""

from __future__ import annotations

from typing import Any

from headrace._protobuf import declare_messages

DATA_TYPES = [
    *("INVALID", "FLOAT", "DOUBLE", "INT32", "UINT8", "INT16", "INT8", "STRING", "COMPLEX64"),
    *("INT64", "BOOL", "QINT8", "QUINT8", "QINT32", "BFLOAT16", "QINT16", "QUINT16", "UINT16"),
    *("COMPLEX128", "HALF", "RESOURCE", "VARIANT", "UINT32", "UINT64", "FLOAT8_E5M2"),
    *("FLOAT8_E4M3FN", "FLOAT8_E4M3FNUZ", "FLOAT8_E4M3B11FNUZ", "FLOAT8_E5M2FNUZ", "INT4", "UINT4"),
]
REFERENCE_OFFSET = 100

_MESSAGES = {
    "GraphDef": {1: "repeated NodeDef node", 2: "Library library", 4: "Versions versions"},
    "Versions": {1: "int32 producer"},
    "Library": {
        1: "repeated FunctionDef function",
        2: "repeated GradientDef gradient",
        3: "repeated RegisteredGradient registered_gradients",
    },
    "GradientDef": {1: "string function_name", 2: "string gradient_func"},
    "RegisteredGradient": {1: "string gradient_func", 2: "string registered_op_type"},
    "FunctionDef": {
        1: "Signature signature",
        3: "repeated NodeDef node_def",
        4: "map string ret",
        6: "map string control_ret",
    },
    "Signature": {
        1: "string name",
        2: "repeated Argument input_arg",
        3: "repeated Named output_arg",
    },
    "Argument": {1: "string name", 3: "DataType type"},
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
    "SavedModel": {1: "int64 saved_model_schema_version", 2: "repeated MetaGraphDef meta_graphs"},
    "MetaGraphDef": {
        1: "MetaInfo meta_info_def",
        2: "GraphDef graph_def",
        3: "SaverDef saver_def",
        4: "map CollectionDef collection_def",
        5: "map SignatureDef signature_def",
        6: "repeated AssetFileDef asset_file_def",
        7: "ObjectGraph object_graph_def",
    },
    "MetaInfo": {4: "repeated string tags"},
    "SaverDef": {3: "string restore_op_name"},
    "CollectionDef": {1: "NodeList node_list", 2: "BytesList bytes_list", 5: "AnyList any_list"},
    "NodeList": {1: "repeated string value"},
    "BytesList": {1: "repeated bytes value"},
    "AnyList": {1: "repeated google.protobuf.Any value"},
    "VariableDef": {1: "string variable_name", 4: "SliceInfo save_slice_info_def"},
    "SliceInfo": {
        1: "string full_name",
        2: "repeated int64 full_shape",
        3: "repeated int64 var_offset",
        4: "repeated int64 var_shape",
    },
    "AssetFileDef": {1: "TensorInfo tensor_info", 2: "string filename"},
    "SignatureDef": {1: "map TensorInfo inputs", 2: "map TensorInfo outputs"},
    "TensorInfo": {1: "string name", 4: "CooSparse coo_sparse", 5: "Composite composite_tensor"},
    "CooSparse": {
        1: "string values_tensor_name",
        2: "string indices_tensor_name",
        3: "string dense_shape_tensor_name",
    },
    "Composite": {1: "TypeSpec type_spec", 2: "repeated TensorInfo components"},
    "TypeSpec": {3: "string type_spec_class_name", 4: "int32 num_flat_components"},
    "ObjectGraph": {1: "repeated SavedObject nodes", 2: "map Concrete concrete_functions"},
    "Concrete": {
        2: "repeated int32 bound_inputs",
        3: "Structure canonicalized_input_signature",
        4: "Structure output_signature",
    },
    "Structure": {
        1: "oneof Named none_value",
        11: "oneof double float64_value",
        12: "oneof sint64 int64_value",
        13: "oneof string string_value",
        14: "oneof bool bool_value",
        33: "oneof TensorSpec tensor_spec_value",
        34: "oneof TypeSpec type_spec_value",
        35: "oneof TensorSpec bounded_tensor_spec_value",
        51: "oneof Structures list_value",
        52: "oneof Structures tuple_value",
        53: "oneof Fields dict_value",
        54: "oneof Pairs named_tuple_value",
    },
    "TensorSpec": {2: "Shape shape"},
    "Fields": {1: "map Structure fields"},
    "Pairs": {2: "repeated Pair values"},
    "Pair": {1: "string key", 2: "Structure value"},
    "Structures": {1: "repeated Structure values"},
    "SavedObject": {
        1: "repeated Child children",
        5: "SavedAsset asset",
        6: "SavedFunction function",
        7: "SavedVariable variable",
        9: "Named constant",
        12: "CapturedTensor captured_tensor",
    },
    "CapturedTensor": {1: "string name", 2: "string concrete_function"},
    "Child": {1: "int32 node_id", 2: "string local_name"},
    "SavedVariable": {1: "DataType dtype", 2: "Shape shape", 3: "bool trainable", 6: "string name"},
    "SavedAsset": {1: "int32 asset_file_def_index"},
    "SavedFunction": {1: "repeated string concrete_functions", 2: "FunctionSpec function_spec"},
    "FunctionSpec": {1: "Structure fullargspec", 2: "bool is_method"},
    "TrackableGraph": {1: "repeated Trackable nodes"},
    "Trackable": {1: "repeated Child children", 2: "repeated SerializedTensor attributes"},
    "SerializedTensor": {1: "string name", 2: "string full_name", 3: "string checkpoint_key"},
    "CheckpointState": {1: "string model_checkpoint_path"},
    "Fingerprint": {5: "uint64 checkpoint_hash"},
    "BundleHeader": {1: "int32 num_shards", 2: "bool is_big_endian"},
    "BundleEntry": {
        1: "DataType dtype",
        2: "Shape shape",
        3: "int32 shard_id",
        4: "int64 offset",
        5: "int64 size",
        6: "fixed32 crc32c",
        7: "repeated Slice slices",
    },
    "Slice": {1: "repeated Extent extent"},
    "Extent": {1: "int64 start", 2: "oneof int64 length"},
}

_DATA_TYPE = {
    f"DT_{name}{suffix}": number + offset
    for number, name in enumerate(DATA_TYPES)
    for suffix, offset in (("", 0), ("_REF", REFERENCE_OFFSET))
}
# Text files name the type of an asset in full, so the package is TensorFlow's.
_class_of = declare_messages("tensorflow", _MESSAGES, DataType=_DATA_TYPE)


def new_message(name: str) -> Any:
    return _class_of(name)()
