"""The converters of TensorFlow's ops, one module a family. Importing one registers them.

These are the families that most networks need. `rare` imports the others.
"""

from headrace.formats.tensorflow.ops import (
    control,  # noqa: F401
    nn,  # noqa: F401
    sources,  # noqa: F401
    state,  # noqa: F401
)
from headrace.formats.tensorflow.ops.array import (
    shapes,  # noqa: F401
    slicing,  # noqa: F401
)
from headrace.formats.tensorflow.ops.maths import (
    arithmetic,  # noqa: F401
    no_nan,  # noqa: F401
    products,  # noqa: F401
    reductions,  # noqa: F401
)
