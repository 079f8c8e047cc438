"""The converters of TensorFlow's ops, one module a family. Importing them registers them."""

from headrace.formats.tensorflow.ops import (
    arithmetic,
    arrays,
    audio,
    control,
    images,
    lists,
    nn,
    products,
    selection,
    slicing,
    sources,
    state,
    strings,
    tables,
)

__all__ = [
    "arithmetic",
    "arrays",
    "audio",
    "control",
    "images",
    "lists",
    "nn",
    "products",
    "selection",
    "slicing",
    "sources",
    "state",
    "strings",
    "tables",
]
