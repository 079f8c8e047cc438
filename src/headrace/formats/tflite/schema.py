"""The parts of TFLite's schema that are lists: ops, dtypes, and the fields of ops' options."""

from __future__ import annotations

from typing import Any

from headrace.formats.common.flatbuffer import FlatTable

# Each list is in the order of its codes.
_OPS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY
    STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL
    STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
    STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
    STABLEHLO_CBRT STABLEHLO_CASE
"""
OPS = tuple(_OPS.split())
TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64"),
    *("int8", "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4"),
    *("bfloat16", "int2", "uint4", "float8_e4m3fn", "float8_e5m2"),
)
_WORDS = {
    "activation": ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"),
    "padding": ("SAME", "VALID"),
    "mode": ("REFLECT", "SYMMETRIC"),
    "type": TYPES,
}

_FUSED = "fused_activation_function:activation"
_WINDOW = "padding:padding stride_w stride_h"
_DILATIONS = "dilation_w_factor dilation_h_factor"
_ASYMMETRIC = "asymmetric_quantize_inputs:?"
_CELL = f"{_FUSED} cell_clip:f proj_clip:f"
_ALIGNMENT = "align_corners:? half_pixel_centers:?"

# By the code of the union `BuiltinOptions`: the table's fields, in the order of their slots. After
# a colon comes a code of `struct`, one in brackets for a vector, "s" for text, or a key of _WORDS.
# The others are int32. A table that is not listed has no fields.
OPTIONS = {
    1: f"{_WINDOW} {_FUSED} {_DILATIONS} quantized_bias_type:type",
    2: f"{_WINDOW} depth_multiplier {_FUSED} {_DILATIONS}",
    5: f"{_WINDOW} filter_width filter_height {_FUSED}",
    6: f"rank {_FUSED} {_ASYMMETRIC}",
    7: f"{_FUSED} {_ASYMMETRIC}",
    8: f"{_FUSED} weights_format:b keep_num_dims:? {_ASYMMETRIC} quantized_bias_type:type",
    9: "beta:f",
    10: f"axis {_FUSED}",
    11: f"{_FUSED} pot_scale_int16:?",
    12: _FUSED,
    13: "radius bias:f alpha:f beta:f",
    14: f"{_CELL} kernel_type:b {_ASYMMETRIC}",
    15: f"new_height new_width {_ALIGNMENT}",
    17: "new_shape:[i4]",
    19: "block_size",
    21: _FUSED,
    23: "axis batch_dims",
    27: "keep_dims:?",
    28: f"{_FUSED} pot_scale_int16:?",
    29: _FUSED,
    30: "squeeze_dims:[i4]",
    31: f"time_major:? {_FUSED} {_ASYMMETRIC}",
    32: "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:?",
    35: "num_splits",
    37: "in_data_type:type out_data_type:type",
    40: "output_type:type",
    49: f"{_WINDOW} {_FUSED} quantized_bias_type:type",
    50: "validate_indices:?",
    55: "out_type:type",
    57: "output_type:type",
    58: "min:f max:f num_bits narrow_range:?",
    59: "values_count axis",
    61: "axis",
    64: "num axis",
    69: f"{_CELL} merge_outputs:? time_major:? {_ASYMMETRIC}",
    70: f"time_major:? {_FUSED} merge_outputs:? {_ASYMMETRIC}",
    71: f"{_CELL} time_major:? {_ASYMMETRIC} diagonal_recurrent_tensors:?",
    74: _ALIGNMENT,
    75: "alpha:f",
    77: "mode:mode",
    79: "num_splits",
    80: "idx_out_type:type",
    87: "seq_dim batch_dim",
    92: "then_subgraph_index else_subgraph_index",
    93: "cond_subgraph_index body_subgraph_index",
    94: "block_size",
    101: f"adj_x:? adj_y:? {_ASYMMETRIC}",
    102: "exclusive:? reverse:?",
    103: "init_subgraph_index",
    106: f"padding:padding stride_d stride_w stride_h {_FUSED} dilation_d_factor {_DILATIONS}",
    107: "table_id key_dtype:type value_dtype:type",
    111: "container:s shared_name:s",
    114: "seed:q seed2:q",
    115: "boundaries:[f4]",
    116: "approximate:?",
}
# The same for the union `BuiltinOptions2`.
MORE_OPTIONS = {
    21: "name:s decomposition_subgraph_index composite_attributes:[u1] "
    "composite_attributes_format:b version",
}


def read_options(table: FlatTable, fields: str) -> dict[str, Any]:
    """The fields that the table holds. One that is not listed is named after its slot."""
    listed = [field.partition(":")[::2] for field in fields.split()]
    options = {
        name: _read_field(table, slot, kind or "i")
        for slot, (name, kind) in enumerate(listed)
        if table.has(slot)
    }
    if table.slots > len(listed) and table.has(
        table.slots - 1
    ):  # a layout ends with the last field that is set
        options[f"field_{table.slots - 1}"] = True
    return options


def _read_field(table: FlatTable, slot: int, kind: str) -> Any:
    if kind in _WORDS:
        return word_for(_WORDS[kind], table.number(slot, "B"))
    if kind.startswith("["):
        return tuple(table.vector(slot, kind.strip("[]")).tolist())
    if kind == "s":
        return table.text(slot)
    if kind == "f":
        return table.real(slot)
    return bool(table.number(slot, "B")) if kind == "?" else table.number(slot, kind)


def word_for(words: tuple[str, ...], code: int) -> str:
    return words[code] if 0 <= code < len(words) else f"code {code}"
