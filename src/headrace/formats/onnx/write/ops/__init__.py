"""The exporters, a module a family. Importing this package registers them."""

# ruff: noqa: F401
from headrace.formats.onnx.write.ops import (
    complex_numbers,
    elementwise,
    indexing,
    lists,
    nbits,
    quantization,
    reductions,
    selection,
    shapes,
    text,
    trees,
    windows,
)
