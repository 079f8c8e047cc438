"""Gives a stored deferred op its converter again. The file holds only the format's name."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.errors import FormatError
from headrace.formats.common.deferring import deferred_op
from headrace.functional.tensor import Tensor
from headrace.ir.types import TensorType
from headrace.ops.deferred import Converted, Deferred

# The module of each format's `convert_deferred`. It is imported only by a plan that needs it.
READERS = {
    "onnx": "headrace.formats.onnx.read.importer",
    "samediff": "headrace.formats.samediff.importer",
    "tensorflow": "headrace.formats.tensorflow.importer",
}
_MAX_ORDER = 8  # of a derivative, whose expansion doubles with each


def stored_deferred(
    format: str,
    foreign_op: str,
    attributes: Mapping[str, Any],
    results: tuple[TensorType, ...],
    vjps: tuple[tuple[int, int], ...],
) -> Deferred:
    def convert(op: str, attributes: Mapping[str, Any], inputs: Sequence[Tensor]) -> Converted:
        reader = importlib.import_module(READERS[format])
        converted: Converted = reader.convert_deferred(op, attributes, inputs)
        return converted

    if not results or any(len(pair) != 2 for pair in vjps) or len(vjps) > _MAX_ORDER:
        raise FormatError("it must have results, and a few pairs as its vjps.")
    return deferred_op(format, foreign_op, attributes, results, convert, vjps)
