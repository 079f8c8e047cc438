"""The converters of SameDiff's ops, one module a family. Importing them registers them."""

# ruff: noqa: F401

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
