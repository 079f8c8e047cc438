"""`hr.layers`: layers as plain functions over tensors, with Keras's options and defaults.

Each makes its variables under its `name`. The same functions rebuild the models that are loaded.
"""

from headrace.layers.activations import activation
from headrace.layers.convolution import conv, conv_transpose, depthwise_conv, separable_conv
from headrace.layers.core import dense, embedding, masking
from headrace.layers.merging import (
    add,
    average,
    concatenate,
    dot,
    maximum,
    minimum,
    multiply,
    subtract,
)
from headrace.layers.normalization import (
    batch_normalization,
    group_normalization,
    layer_normalization,
    rms_normalization,
    unit_normalization,
)
from headrace.layers.pooling import (
    average_pooling,
    global_average_pooling,
    global_max_pooling,
    max_pooling,
)
from headrace.layers.reshaping import (
    cropping,
    flatten,
    permute,
    repeat_vector,
    reshape,
    up_sampling,
    zero_padding,
)

__all__ = [
    "activation",
    "add",
    "average",
    "average_pooling",
    "batch_normalization",
    "concatenate",
    "conv",
    "conv_transpose",
    "cropping",
    "dense",
    "depthwise_conv",
    "dot",
    "embedding",
    "flatten",
    "global_average_pooling",
    "global_max_pooling",
    "group_normalization",
    "layer_normalization",
    "masking",
    "max_pooling",
    "maximum",
    "minimum",
    "multiply",
    "permute",
    "repeat_vector",
    "reshape",
    "rms_normalization",
    "separable_conv",
    "subtract",
    "unit_normalization",
    "up_sampling",
    "zero_padding",
]
