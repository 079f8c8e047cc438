"""The families of converters that are imported only when the common ones lack an op."""

from headrace.formats.tensorflow.ops import (
    gradients,  # noqa: F401
    lists,  # noqa: F401
    random,  # noqa: F401
    recurrent,  # noqa: F401
    stateless_random,  # noqa: F401
    variants,  # noqa: F401
)
from headrace.formats.tensorflow.ops.array import (
    diagonals,  # noqa: F401
    scatters,  # noqa: F401
    searching,  # noqa: F401
    selection,  # noqa: F401
)
from headrace.formats.tensorflow.ops.features import (
    counts,  # noqa: F401
    crosses,  # noqa: F401
    ragged,  # noqa: F401
    records,  # noqa: F401
    sparse,  # noqa: F401
    strings,  # noqa: F401
    tables,  # noqa: F401
)
from headrace.formats.tensorflow.ops.maths import (
    bits,  # noqa: F401
    fourier,  # noqa: F401
    linalg,  # noqa: F401
    quantization,  # noqa: F401
    special,  # noqa: F401
)
from headrace.formats.tensorflow.ops.media import (
    audio,  # noqa: F401
    detection,  # noqa: F401
    encodings,  # noqa: F401
    images,  # noqa: F401
)
