"""The exporters, a module a family. Importing this package registers them."""

from headrace.formats.onnx_export.ops import (  # noqa: F401
    complex_numbers,
    elementwise,
    indexing,
    lists,
    reductions,
    selection,
    shapes,
    text,
    windows,
)
