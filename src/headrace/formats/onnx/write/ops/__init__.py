"""The exporters, a module a family. Importing this package registers them."""

from headrace.formats.onnx.write.ops import (
    complex_numbers,  # noqa: F401
    elementwise,  # noqa: F401
    indexing,  # noqa: F401
    lists,  # noqa: F401
    reductions,  # noqa: F401
    selection,  # noqa: F401
    shapes,  # noqa: F401
    text,  # noqa: F401
    windows,  # noqa: F401
)
