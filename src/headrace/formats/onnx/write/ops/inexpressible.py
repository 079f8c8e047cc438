"""The core ops that are not exported, and why. On constants they are computed instead."""

_BY_REASON = {
    "an ONNX model holds no state": "assign table_write",
    "headrace does not know the op": "opaque",
    "its inputs' ranks are unknown; state them with hr.edit.replace": "deferred",
    "it is Python code": "numpy_function",
    "it is part of a gradient that ONNX lacks": (
        "cotangent conv_by_filter max_unpool avg_unpool max_pool_along "
        "list_peek list_erase list_sum"
    ),
    "ONNX has no factorisations": "solve solve_triangular slogdet cholesky eigh eig svd qr lu",
    "ONNX has no such search": "ctc_beam_search set_operation",
    "ONNX has no special functions": "lgamma special",
    "ONNX cannot hash strings": "fingerprint siphash murmurhash",
    "ONNX has no such op on strings": (
        "string_length strip substring regex_replace join_rows ngrams decode_raw "
        "unicode_decode unicode_encode printed tokenize"
    ),
    "ONNX has no lists of ragged rows": "rows_to_strings strings_to_rows",
    "ONNX does not parse records": "parse_examples parse_sequences decode_csv",
    "ONNX has no such codec": (
        "decode_image encode_image decode_wav decode_base64 encode_base64 "
        "parse_tensor serialize_tensor"
    ),
}

INEXPRESSIBLE = {kind: reason for reason, kinds in _BY_REASON.items() for kind in kinds.split()}
