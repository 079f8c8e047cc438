"""The converters of TensorFlow's ops, one module a family. Importing one registers them.

These are the families that most networks need. `rare` imports the others.
"""

from headrace.formats.tensorflow.ops import (  # noqa: F401
    arithmetic,
    arrays,
    control,
    nn,
    products,
    reductions,
    slicing,
    sources,
    special_points,
    state,
)
