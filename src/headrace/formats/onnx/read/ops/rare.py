"""Importing this registers all the other converters, which a model seldom needs."""

# ruff: noqa: F401

from headrace.formats.onnx.read import contrib, ml
from headrace.formats.onnx.read.ops import (
    bits,
    control,
    features,
    recurrent,
    sequences,
    signals,
    text,
)
from headrace.formats.onnx.read.ops.array import selection
from headrace.formats.onnx.read.ops.image import resizing, sampling
