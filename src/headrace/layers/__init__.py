"""`hr.layers`: Keras's layers as functions over tensors, with the same options and defaults.

Each call adds nodes to its input's graph, and creates new variables under the layer's `name`.

Each weight takes an initialiser, a regulariser and a constraint under Keras's option names, and
each layer takes an `activity_regularizer`. Pass objects from `hr.init`, `hr.regularizers` and
`hr.constraints`, or their names, as in `dense(x, 8, kernel_initializer="he_normal")`.
"""

from headrace.layers.activations import (
    activation,
    elu,
    leaky_relu,
    prelu,
    relu,
    softmax,
    thresholded_relu,
)
from headrace.layers.attention import (
    additive_attention,
    attention,
    group_query_attention,
    multi_head_attention,
)
from headrace.layers.augmentation.random_colours import random_brightness, random_contrast
from headrace.layers.convolution import conv, conv_transpose, depthwise_conv, separable_conv
from headrace.layers.core import dense, einsum_dense, embedding, identity, masking
from headrace.layers.images import (
    center_crop,
    random_crop,
    random_flip,
    random_rotation,
    random_translation,
    random_zoom,
    rescaling,
    resizing,
)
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
from headrace.layers.noise import (
    activity_regularization,
    alpha_dropout,
    dropout,
    gaussian_dropout,
    gaussian_noise,
    spatial_dropout,
)
from headrace.layers.normalization import (
    batch_normalization,
    group_normalization,
    layer_normalization,
    normalization,
    rms_normalization,
    unit_normalization,
)
from headrace.layers.pooling import (
    average_pooling,
    global_average_pooling,
    global_max_pooling,
    max_pooling,
)
from headrace.layers.preprocessing.audio import mel_spectrogram
from headrace.layers.preprocessing.contrast import auto_contrast
from headrace.layers.preprocessing.encoding import category_encoding, discretization
from headrace.layers.preprocessing.features import feature_space
from headrace.layers.preprocessing.hashing import hashed_crossing, hashing
from headrace.layers.preprocessing.lookups import integer_lookup, string_lookup
from headrace.layers.preprocessing.text import text_vectorization
from headrace.layers.recurrent import conv_lstm, gru, lstm, reset_states, simple_rnn
from headrace.layers.reshaping import (
    cropping,
    flatten,
    permute,
    repeat_vector,
    reshape,
    up_sampling,
    zero_padding,
)
from headrace.layers.sparse.bags import embedding_bag
from headrace.layers.specialized.adaptive_pooling import (
    adaptive_average_pooling,
    adaptive_max_pooling,
)
from headrace.layers.wrappers import bidirectional, spectral_normalization, time_distributed

__all__ = [
    "activation",
    "activity_regularization",
    "adaptive_average_pooling",
    "adaptive_max_pooling",
    "add",
    "additive_attention",
    "alpha_dropout",
    "attention",
    "auto_contrast",
    "average",
    "average_pooling",
    "batch_normalization",
    "bidirectional",
    "category_encoding",
    "center_crop",
    "concatenate",
    "conv",
    "conv_lstm",
    "conv_transpose",
    "cropping",
    "dense",
    "depthwise_conv",
    "discretization",
    "dot",
    "dropout",
    "einsum_dense",
    "elu",
    "embedding",
    "embedding_bag",
    "feature_space",
    "flatten",
    "gaussian_dropout",
    "gaussian_noise",
    "global_average_pooling",
    "global_max_pooling",
    "group_normalization",
    "group_query_attention",
    "gru",
    "hashed_crossing",
    "hashing",
    "identity",
    "integer_lookup",
    "layer_normalization",
    "leaky_relu",
    "lstm",
    "masking",
    "max_pooling",
    "maximum",
    "mel_spectrogram",
    "minimum",
    "multi_head_attention",
    "multiply",
    "normalization",
    "permute",
    "prelu",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_flip",
    "random_rotation",
    "random_translation",
    "random_zoom",
    "relu",
    "repeat_vector",
    "rescaling",
    "reset_states",
    "reshape",
    "resizing",
    "rms_normalization",
    "separable_conv",
    "simple_rnn",
    "softmax",
    "spatial_dropout",
    "spectral_normalization",
    "string_lookup",
    "subtract",
    "text_vectorization",
    "thresholded_relu",
    "time_distributed",
    "unit_normalization",
    "up_sampling",
    "zero_padding",
]
__dir__ = __all__.copy
