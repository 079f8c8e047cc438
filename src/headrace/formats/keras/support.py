"""The Keras layers that are read, and the better known of those that are not."""

from headrace.formats.keras import preprocessing  # noqa: F401 - it registers a layer
from headrace.layers.operations import OPERATIONS, all_operations
from headrace.layers.recurrent import CELLS
from headrace.layers.registry import LAYERS

# The functions that stand for layers are defined all over, and here count as one family.
READ = {**LAYERS, **CELLS, **dict.fromkeys(OPERATIONS, all_operations)}

LACKING = {"if it has a loop, or a name that the file does not hold": ("Lambda",)}
