"""`hr.data`: where `fit`, `evaluate` and `predict` get their batches."""

from headrace.data.folders import images
from headrace.data.opening import split, table

__all__ = ["images", "split", "table"]
__dir__ = __all__.copy
