"""ONNX Runtime's contrib ops, as its optimisers write them. Importing this registers them.

No standard defines them, so each means what ONNX Runtime's CPU kernel computes.
"""

from headrace.formats.onnx.read.contrib import (  # noqa: F401
    attention,
    blockwise,
    features,
    fused,
    integer_products,
    normalisation,
    qlinear,
    rotary,
)
