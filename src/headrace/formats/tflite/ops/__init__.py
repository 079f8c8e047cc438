"""The converters of TFLite's ops, one module a family. Importing one registers them."""

# ruff: noqa: F401

from __future__ import annotations

from headrace.formats.tflite.container import Operator
from headrace.formats.tflite.ops import (
    arithmetic,
    control,
    custom,
    detection,
    lstm,
    movement,
    products,
    recurrent,
    reductions,
    windows,
)
from headrace.formats.tflite.registry import BUILT_IN, CUSTOM, Converter


def converter_for(operator: Operator) -> Converter | None:
    if operator.custom_options is None:
        return BUILT_IN.get(operator.op)
    return CUSTOM.get(custom.FLEX if operator.op.startswith("Flex") else operator.op)
