"""The TFLite ops that are read, and the built-in ones that are not."""

import headrace.formats.tflite.ops  # noqa: F401 (it registers the converters)
from headrace.formats.tflite.registry import BUILT_IN, CUSTOM
from headrace.formats.tflite.schema import OPS

READ = BUILT_IN | CUSTOM

_NO_OPS = ("CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES")
LACKING = {"they have no converter": [op for op in OPS if op not in (*READ, *_NO_OPS)]}
