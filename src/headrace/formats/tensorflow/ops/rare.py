"""The families of converters that are imported only when the common ones lack an op."""

# ruff: noqa: F401

from headrace.formats.tensorflow.ops import (
    gradients,
    lists,
    random,
    recurrent,
    stateless_random,
    variants,
)
from headrace.formats.tensorflow.ops.array import diagonals, scatters, searching, selection
from headrace.formats.tensorflow.ops.features import (
    counts,
    crosses,
    ragged,
    records,
    sets,
    sparse,
    strings,
    tables,
)
from headrace.formats.tensorflow.ops.maths import bits, fourier, linalg, quantization, special
from headrace.formats.tensorflow.ops.media import audio, detection, encodings, images
