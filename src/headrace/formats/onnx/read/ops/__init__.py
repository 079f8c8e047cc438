"""The converters, by family. Importing this package registers them."""

# ruff: noqa: F401

from headrace.formats.onnx.read.ops import (
    arithmetic,
    bits,
    control,
    convolution,
    features,
    normalisation,
    pooling,
    quantisation,
    recurrent,
    reductions,
    sequences,
    signals,
    sources,
    text,
)
from headrace.formats.onnx.read.ops.array import indexing, selection, shapes, slicing
from headrace.formats.onnx.read.ops.image import resizing, sampling
