"""The converters, by family. Importing this package registers them."""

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

__all__ = [
    "arithmetic",
    "bits",
    "control",
    "convolution",
    "features",
    "indexing",
    "normalisation",
    "pooling",
    "quantisation",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
    "selection",
    "sequences",
    "shapes",
    "signals",
    "slicing",
    "sources",
    "text",
]
