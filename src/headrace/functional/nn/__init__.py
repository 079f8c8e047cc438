"""`hr.nn`: what neural networks are made of. Channels come last."""

from headrace.functional.array.indexing import one_hot
from headrace.functional.array.maths import sigmoid, tanh
from headrace.functional.array.matrices import linear
from headrace.functional.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softplus,
    softsign,
)
from headrace.functional.nn.normalization import batch_norm, layer_norm, local_response_norm
from headrace.functional.nn.recurrent import gru_cell, lstm_cell
from headrace.functional.nn.windows import (
    avg_pool,
    conv,
    conv_transpose,
    depthwise_conv,
    dilate,
    extract_patches,
    max_pool,
    max_pool_with_argmax,
)

__all__ = [
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "dilate",
    "elu",
    "extract_patches",
    "gelu",
    "gru_cell",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "lstm_cell",
    "max_pool",
    "max_pool_with_argmax",
    "one_hot",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "tanh",
]
__dir__ = __all__.copy
