"""The converters of SameDiff's ops, one module a family. Importing them registers them."""

from headrace.formats.samediff.ops import (
    algebra,
    arithmetic,
    arrays,
    control,
    convolution,
    losses,
    nn,
    recurrent,
    reductions,
)

__all__ = [
    "algebra",
    "arithmetic",
    "arrays",
    "control",
    "convolution",
    "losses",
    "nn",
    "recurrent",
    "reductions",
]
