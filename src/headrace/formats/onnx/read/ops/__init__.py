"""The converters, by family. Importing this package registers those that most models need."""

# ruff: noqa: F401

from headrace.formats.onnx.read.ops import (
    arithmetic,
    convolution,
    normalisation,
    pooling,
    quantisation,
    reductions,
    sources,
)
from headrace.formats.onnx.read.ops.array import indexing, shapes, slicing
from headrace.formats.onnx.read.registry import CONVERTERS

USUAL = frozenset(CONVERTERS)  # by domain and op. `rare.py` has all versions of the others
