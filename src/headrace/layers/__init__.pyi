# The layers as type checkers see them. `make api` writes this file from their source.
# ruff: noqa: E501, I001
# fmt: off

from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack, overload

from headrace.functional.tensor import Tensor
from collections.abc import Mapping
from collections.abc import Sequence
from headrace.functional.builder import Builder
from headrace.functional.nn.windows import PerAxis
from headrace.functional.ragged import Ragged
from headrace.functional.ragged import Sparse
from headrace.layers.activations import Activation
from headrace.layers.images import Factor
from headrace.layers.preprocessing.hashing import Salt
from headrace.layers.reshaping import Borders
from headrace.layers.sparse.bags import Combiner
from headrace.layers.wrappers import Inner
from headrace.ops.operands import Axes
from numpy.typing import ArrayLike
from numpy.typing import DTypeLike

class _WeightOptions(TypedDict, total=False):
    activity_regularizer: Any
    alpha_initializer: Any
    alpha_regularizer: Any
    alpha_constraint: Any
    beta_initializer: Any
    beta_regularizer: Any
    beta_constraint: Any
    bias_initializer: Any
    bias_regularizer: Any
    bias_constraint: Any
    concat_score_weight_initializer: Any
    concat_score_weight_regularizer: Any
    concat_score_weight_constraint: Any
    count_initializer: Any
    count_regularizer: Any
    count_constraint: Any
    depthwise_initializer: Any
    depthwise_regularizer: Any
    depthwise_constraint: Any
    embeddings_initializer: Any
    embeddings_regularizer: Any
    embeddings_constraint: Any
    gamma_initializer: Any
    gamma_regularizer: Any
    gamma_constraint: Any
    kernel_initializer: Any
    kernel_regularizer: Any
    kernel_constraint: Any
    kernel_scale_initializer: Any
    kernel_scale_regularizer: Any
    kernel_scale_constraint: Any
    mean_initializer: Any
    mean_regularizer: Any
    mean_constraint: Any
    moving_mean_initializer: Any
    moving_mean_regularizer: Any
    moving_mean_constraint: Any
    moving_variance_initializer: Any
    moving_variance_regularizer: Any
    moving_variance_constraint: Any
    pointwise_initializer: Any
    pointwise_regularizer: Any
    pointwise_constraint: Any
    recurrent_initializer: Any
    recurrent_regularizer: Any
    recurrent_constraint: Any
    reverse_embeddings_initializer: Any
    reverse_embeddings_regularizer: Any
    reverse_embeddings_constraint: Any
    scale_initializer: Any
    scale_regularizer: Any
    scale_constraint: Any
    unscaled_initializer: Any
    unscaled_regularizer: Any
    unscaled_constraint: Any
    variance_initializer: Any
    variance_regularizer: Any
    variance_constraint: Any
    vector_u_initializer: Any
    vector_u_regularizer: Any
    vector_u_constraint: Any

def activation(x: Tensor, /, activation: Activation, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies an activation, given as a Keras name such as "relu" or as a function of a tensor."""

def activity_regularization(x: Tensor, /, *, l1: float = ..., l2: float = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Returns x unchanged, and adds a penalty on it to the loss of `hr.fit`.

    The penalty is `l1 * sum(abs(x)) + l2 * sum(x ** 2)`, divided by the batch size.
    """

def adaptive_average_pooling(x: Tensor, /, output_size: PerAxis, *, data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies average pooling with windows chosen to give `output_size`. They may overlap."""

def adaptive_max_pooling(x: Tensor, /, output_size: PerAxis, *, data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies max pooling with windows chosen to give `output_size`. They may overlap."""

def add(inputs: Sequence[Tensor], /, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Adds a list of tensors elementwise."""

@overload
def additive_attention(inputs: Sequence[Tensor], /, *, use_scale: bool = ..., dropout: float = ..., seed: int | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[False] = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies additive (Bahdanau) attention. See `attention` for the inputs and options."""

@overload
def additive_attention(inputs: Sequence[Tensor], /, *, use_scale: bool = ..., dropout: float = ..., seed: int | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[True], name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Applies additive (Bahdanau) attention. See `attention` for the inputs and options."""

@overload
def additive_attention(inputs: Sequence[Tensor], /, *, use_scale: bool = ..., dropout: float = ..., seed: int | None = ..., use_causal_mask: bool = ..., return_attention_scores: bool, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor | tuple[Tensor, ...]:
    """Applies additive (Bahdanau) attention. See `attention` for the inputs and options."""

def alpha_dropout(x: Tensor, /, rate: float, *, noise_shape: Sequence[int | None] | None = ..., seed: int | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, applies the dropout for SELU networks, which keeps mean 0 and variance 1."""

@overload
def attention(inputs: Sequence[Tensor], /, *, use_scale: bool = ..., score_mode: str = ..., dropout: float = ..., seed: int | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[False] = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies single-head dot-product (Luong) attention, without projections.

    Args:
        inputs: [query, value] or [query, value, key], each of shape [batch, time, features]. By
            default the value is also the key.
        use_scale: Whether to learn a scalar that scales the scores.
        score_mode: "dot", or "concat" for scores from `tanh(query + key)`.
        dropout: The dropout rate of the attention probabilities.
        seed: A seed for the dropout.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, queries, value features]. With `return_attention_scores`, a tuple
        of that and the probabilities, of shape [batch, queries, keys].

    Example:
        >>> g = hr.Graph()
        >>> query = g.placeholder("query", "float32", [None, 5, 16])
        >>> value = g.placeholder("value", "float32", [None, 20, 16])
        >>> hr.layers.attention([query, value]).shape
        (None, 5, 16)
    """

@overload
def attention(inputs: Sequence[Tensor], /, *, use_scale: bool = ..., score_mode: str = ..., dropout: float = ..., seed: int | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[True], name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Applies single-head dot-product (Luong) attention, without projections.

    Args:
        inputs: [query, value] or [query, value, key], each of shape [batch, time, features]. By
            default the value is also the key.
        use_scale: Whether to learn a scalar that scales the scores.
        score_mode: "dot", or "concat" for scores from `tanh(query + key)`.
        dropout: The dropout rate of the attention probabilities.
        seed: A seed for the dropout.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, queries, value features]. With `return_attention_scores`, a tuple
        of that and the probabilities, of shape [batch, queries, keys].

    Example:
        >>> g = hr.Graph()
        >>> query = g.placeholder("query", "float32", [None, 5, 16])
        >>> value = g.placeholder("value", "float32", [None, 20, 16])
        >>> hr.layers.attention([query, value]).shape
        (None, 5, 16)
    """

@overload
def attention(inputs: Sequence[Tensor], /, *, use_scale: bool = ..., score_mode: str = ..., dropout: float = ..., seed: int | None = ..., use_causal_mask: bool = ..., return_attention_scores: bool, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor | tuple[Tensor, ...]:
    """Applies single-head dot-product (Luong) attention, without projections.

    Args:
        inputs: [query, value] or [query, value, key], each of shape [batch, time, features]. By
            default the value is also the key.
        use_scale: Whether to learn a scalar that scales the scores.
        score_mode: "dot", or "concat" for scores from `tanh(query + key)`.
        dropout: The dropout rate of the attention probabilities.
        seed: A seed for the dropout.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, queries, value features]. With `return_attention_scores`, a tuple
        of that and the probabilities, of shape [batch, queries, keys].

    Example:
        >>> g = hr.Graph()
        >>> query = g.placeholder("query", "float32", [None, 5, 16])
        >>> value = g.placeholder("value", "float32", [None, 20, 16])
        >>> hr.layers.attention([query, value]).shape
        (None, 5, 16)
    """

def auto_contrast(x: Tensor, /, *, value_range: Sequence[float] = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Stretches each channel of each image to fill `value_range`, unless it is constant."""

def average(inputs: Sequence[Tensor], /, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Averages a list of tensors elementwise."""

def average_pooling(x: Tensor, /, pool_size: PerAxis = ..., *, strides: PerAxis | None = ..., padding: str = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Takes the mean of each window, over one, two or three spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        pool_size: The window's size, as one number or one for each spatial dimension.
        strides: The step between windows. By default it is `pool_size`.
        padding: "valid" for none, or "same". Padding does not count towards the mean.
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with one position for each window, and the same channels.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 100, 8])
        >>> hr.layers.average_pooling(series, 4).shape
        (None, 25, 8)
    """

def batch_normalization(x: Tensor, /, *, axis: Axes = ..., momentum: float = ..., epsilon: float = ..., center: bool = ..., scale: bool = ..., renorm: bool = ..., synchronized: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Normalises each channel with the batch's statistics in training, and moving ones otherwise.

    Each step of `hr.fit` updates `moving_mean` and `moving_variance`. A frozen layer always uses
    the moving statistics.

    Args:
        x: The input.
        axis: The channel axis, or several. Statistics are computed over all other axes.
        momentum: The fraction of the moving statistics that each update keeps.
        epsilon: A small number that is added to the variance.
        center: Whether to add the learned offset `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        renorm: Must be False. Batch renormalisation is unsupported.
        synchronized: Has no effect, except in models loaded from Keras 2.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.batch_normalization(g.constant([[10.0], [30.0]]))
        >>> g.run({}, y, training=True).round().tolist()
        [[-1.0], [1.0]]
    """

@overload
def bidirectional(inputs: Tensor | Sequence[Tensor], /, layer: Callable[..., Tensor], *, merge_mode: Literal["concat", "sum", "mul", "ave"] = ..., backward_layer: Inner | None = ..., initial_state: Sequence[Tensor] | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Runs a recurrent layer forwards and backwards, and merges the two outputs.

    Args:
        inputs: A tensor of shape [batch, time, features].
        layer: A recurrent layer with its options, as a `functools.partial`.
        merge_mode: "concat", "sum", "mul" or "ave". None returns the two outputs separately.
        backward_layer: A different layer for the backward direction, with `go_backwards=True`.
        initial_state: The forward layer's initial states, followed by the backward layer's.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The merged output. It is a tuple if `merge_mode` is None or the layer has `return_state`:
        first the outputs, then the forward states, then the backward states.

    Example:
        >>> from functools import partial
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.bidirectional(series, partial(hr.layers.lstm, units=8)).shape
        (None, 16)
    """

@overload
def bidirectional(inputs: Tensor | Sequence[Tensor], /, layer: Callable[..., tuple[Tensor, ...]], *, merge_mode: Literal["concat", "sum", "mul", "ave"] = ..., backward_layer: Inner | None = ..., initial_state: Sequence[Tensor] | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Runs a recurrent layer forwards and backwards, and merges the two outputs.

    Args:
        inputs: A tensor of shape [batch, time, features].
        layer: A recurrent layer with its options, as a `functools.partial`.
        merge_mode: "concat", "sum", "mul" or "ave". None returns the two outputs separately.
        backward_layer: A different layer for the backward direction, with `go_backwards=True`.
        initial_state: The forward layer's initial states, followed by the backward layer's.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The merged output. It is a tuple if `merge_mode` is None or the layer has `return_state`:
        first the outputs, then the forward states, then the backward states.

    Example:
        >>> from functools import partial
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.bidirectional(series, partial(hr.layers.lstm, units=8)).shape
        (None, 16)
    """

@overload
def bidirectional(inputs: Tensor | Sequence[Tensor], /, layer: Inner, *, merge_mode: None, backward_layer: Inner | None = ..., initial_state: Sequence[Tensor] | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Runs a recurrent layer forwards and backwards, and merges the two outputs.

    Args:
        inputs: A tensor of shape [batch, time, features].
        layer: A recurrent layer with its options, as a `functools.partial`.
        merge_mode: "concat", "sum", "mul" or "ave". None returns the two outputs separately.
        backward_layer: A different layer for the backward direction, with `go_backwards=True`.
        initial_state: The forward layer's initial states, followed by the backward layer's.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The merged output. It is a tuple if `merge_mode` is None or the layer has `return_state`:
        first the outputs, then the forward states, then the backward states.

    Example:
        >>> from functools import partial
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.bidirectional(series, partial(hr.layers.lstm, units=8)).shape
        (None, 16)
    """

def category_encoding(ids: Tensor, /, num_tokens: int, *, output_mode: str = ..., count_weights: Tensor | None = ..., dtype: DTypeLike | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Encodes integer ids below `num_tokens` as "one_hot", "multi_hot" or "count" vectors."""

def center_crop(x: Tensor, /, height: int, width: int, *, data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Crops the centre of each image to `height` and `width`.

    An image that is too small is cropped to that aspect ratio and then enlarged.
    """

def concatenate(inputs: Sequence[Tensor], /, axis: int = ..., *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Concatenates a list of tensors along an axis."""

def conv(x: Tensor, /, filters: int, kernel_size: PerAxis, *, strides: PerAxis = ..., padding: str = ..., data_format: str = ..., dilation_rate: PerAxis = ..., groups: int = ..., activation: Activation = ..., use_bias: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a 1-D, 2-D or 3-D convolution, depending on the input's rank.

    Options such as `kernel_initializer` and `bias_regularizer` configure the two weights.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        filters: The number of output channels.
        kernel_size: The window's size, as one number or one for each spatial dimension.
        strides: The step between windows, in the same form.
        padding: "valid" for none, or "same". A 1-D convolution also accepts "causal".
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        dilation_rate: The spacing between the kernel's elements.
        groups: The number of groups that the input and output channels are split into.
        activation: The name of a Keras activation, such as "relu", or a function of a tensor.
        use_bias: Whether to add a bias.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with `filters` channels, in the input's data format.

    Example:
        >>> images = hr.Graph().placeholder("images", "float32", [None, 28, 28, 1])
        >>> hr.layers.conv(images, 16, 3, strides=2, padding="same", activation="relu").shape
        (None, 14, 14, 16)
    """

@overload
def conv_lstm(inputs: Any, /, filters: int, kernel_size: int | Sequence[int], *, data_format: str = ..., initial_state: Any = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[False] = ..., **options: Any) -> Tensor:
    """Runs a convolutional LSTM over a tensor of shape [batch, time, *spatial, channels].

    It takes the options of `lstm`, and `strides`, `padding` and `dilation_rate`.
    """

@overload
def conv_lstm(inputs: Any, /, filters: int, kernel_size: int | Sequence[int], *, data_format: str = ..., initial_state: Any = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[True], **options: Any) -> tuple[Tensor, ...]:
    """Runs a convolutional LSTM over a tensor of shape [batch, time, *spatial, channels].

    It takes the options of `lstm`, and `strides`, `padding` and `dilation_rate`.
    """

@overload
def conv_lstm(inputs: Any, /, filters: int, kernel_size: int | Sequence[int], *, data_format: str = ..., initial_state: Any = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: bool, **options: Any) -> Tensor | tuple[Tensor, ...]:
    """Runs a convolutional LSTM over a tensor of shape [batch, time, *spatial, channels].

    It takes the options of `lstm`, and `strides`, `padding` and `dilation_rate`.
    """

def conv_transpose(x: Tensor, /, filters: int, kernel_size: PerAxis, *, strides: PerAxis = ..., padding: str = ..., output_padding: PerAxis | None = ..., data_format: str = ..., dilation_rate: PerAxis = ..., activation: Activation = ..., use_bias: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a transposed convolution, which upsamples by `strides`.

    `output_padding` selects one of the output sizes that the strides allow. See `conv` for the
    other options.
    """

def cropping(x: Tensor, /, cropping: Borders = ..., *, data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Crops the spatial dimensions. The widths have the same form as in `zero_padding`."""

def dense(x: Tensor | Sparse, /, units: int, *, activation: Activation = ..., use_bias: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a fully connected layer: `activation(x @ kernel + bias)`.

    Options such as `kernel_initializer` and `bias_regularizer` configure the two weights.

    Args:
        x: A tensor of shape [..., features], or an `hr.Sparse` matrix.
        units: The size of the output's last dimension.
        activation: The name of a Keras activation, such as "relu", or a function of a tensor.
        use_bias: Whether to add a bias.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [..., units].

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 4])
        >>> hr.layers.dense(x, 8, activation="relu", name="hidden")
        <Tensor 'hidden' float32[?, 8]>
    """

def depthwise_conv(x: Tensor, /, kernel_size: PerAxis, *, strides: PerAxis = ..., padding: str = ..., depth_multiplier: int = ..., data_format: str = ..., dilation_rate: PerAxis = ..., activation: Activation = ..., use_bias: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Convolves each channel separately, producing `depth_multiplier` channels from each."""

def discretization(x: Tensor, /, bin_boundaries: Sequence[float], *, output_mode: str = ..., dtype: DTypeLike | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Maps each number to the index of its bin.

    The boundaries are float32, and a number equal to a boundary goes into the upper bin.
    """

def dot(inputs: Sequence[Tensor], /, axes: int | Sequence[int], *, normalize: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Computes the dot product of two tensors over `axes`, separately for each example.

    With `normalize`, the result is the cosine similarity.
    """

def dropout(x: Tensor, /, rate: float, *, noise_shape: Sequence[int | None] | None = ..., seed: int | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, sets random elements to zero and scales the rest by `1 / (1 - rate)`.

    Args:
        x: The input.
        rate: The probability that an element is dropped.
        noise_shape: The shape of the random mask, which is broadcast to x. None stands for the
            size of x in that dimension.
        seed: A seed for this layer's random numbers.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with the shape of x. At inference it equals x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.dropout(g.constant([1.0] * 100), 0.5)
        >>> np.unique(g.run({}, y, training=True)).tolist()
        [0.0, 2.0]
    """

def einsum_dense(x: Tensor, /, equation: str, output_shape: int | Sequence[int | None], *, activation: Activation = ..., bias_axes: str | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a dense layer given by an equation: `activation(einsum(equation, x, kernel) + bias)`.

    `output_shape` omits the batch and "...". `bias_axes` has the letters that the bias spans.
    """

def elu(x: Tensor, /, alpha: float = ..., *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies the exponential linear unit: x if positive, and otherwise `alpha * (exp(x) - 1)`."""

@overload
def embedding(ids: Tensor, /, input_dim: int, output_dim: int, *, mask_zero: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Looks up a learned vector for each integer id.

    The weight is `embeddings`. Pass pretrained vectors as `embeddings_initializer`.

    Args:
        ids: A tensor or an `hr.Ragged` of ids from 0 to `input_dim - 1`.
        input_dim: The size of the vocabulary.
        output_dim: The size of each vector.
        mask_zero: Whether the id 0 is padding, which later layers skip.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [*ids.shape, output_dim], or an `hr.Ragged` of vectors for ragged ids.

    Example:
        >>> ids = hr.Graph().placeholder("ids", "int32", [None, 20])
        >>> hr.layers.embedding(ids, 1000, 16).shape
        (None, 20, 16)
    """

@overload
def embedding(ids: Ragged, /, input_dim: int, output_dim: int, *, mask_zero: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Ragged:
    """Looks up a learned vector for each integer id.

    The weight is `embeddings`. Pass pretrained vectors as `embeddings_initializer`.

    Args:
        ids: A tensor or an `hr.Ragged` of ids from 0 to `input_dim - 1`.
        input_dim: The size of the vocabulary.
        output_dim: The size of each vector.
        mask_zero: Whether the id 0 is padding, which later layers skip.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [*ids.shape, output_dim], or an `hr.Ragged` of vectors for ragged ids.

    Example:
        >>> ids = hr.Graph().placeholder("ids", "int32", [None, 20])
        >>> hr.layers.embedding(ids, 1000, 16).shape
        (None, 20, 16)
    """

def embedding_bag(ids: Ragged | Sparse | Tensor, /, input_dim: int, output_dim: int, *, weights: Ragged | Sparse | Tensor | None = ..., combiner: Combiner = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Looks up the embeddings of each row's ids, and combines them into one vector.

    The weight is `embeddings`. An empty row gives zeros.

    Args:
        ids: Rows of ids, as an `hr.Ragged`, an `hr.Sparse` or a matrix.
        input_dim: The size of the vocabulary.
        output_dim: The size of each vector.
        weights: A weight for each id, with the same type and layout as `ids`. By default 1.
        combiner: "sum" returns the weighted sum. "mean" divides it by the sum of the weights, and
            "sqrtn" by the square root of the sum of their squares.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [rows, output_dim].

    Example:
        >>> g = hr.Graph()
        >>> ids = g.placeholder("ids", "int32", [None, 2])
        >>> y = hr.layers.embedding_bag(ids, 3, 3, embeddings_initializer=np.eye(3))
        >>> g.run({"ids": [[0, 2]]}, y).tolist()
        [[0.5, 0.0, 0.5]]
    """

@overload
def feature_space(inputs: Sequence[Tensor], /, features: Mapping[str, Inner], *, crosses: Mapping[tuple[str, ...], int] | None = ..., one_hot: Mapping[str, int] | None = ..., output_mode: Literal["concat"] = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Preprocesses the columns of a table, crosses them, and concatenates the results.

    `features` maps each input's name to its layer, in the order of `inputs`. `crosses` maps a tuple
    of names to the number of bins of their hashed cross. `one_hot` maps a feature, or a cross named
    like "a_X_b", to the depth of its one-hot encoding.

    The results are the features sorted by name, followed by the crosses. `output_mode="concat"`
    concatenates them, and "dict" returns them as a tuple.
    """

@overload
def feature_space(inputs: Sequence[Tensor], /, features: Mapping[str, Inner], *, crosses: Mapping[tuple[str, ...], int] | None = ..., one_hot: Mapping[str, int] | None = ..., output_mode: Literal["dict"], name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Preprocesses the columns of a table, crosses them, and concatenates the results.

    `features` maps each input's name to its layer, in the order of `inputs`. `crosses` maps a tuple
    of names to the number of bins of their hashed cross. `one_hot` maps a feature, or a cross named
    like "a_X_b", to the depth of its one-hot encoding.

    The results are the features sorted by name, followed by the crosses. `output_mode="concat"`
    concatenates them, and "dict" returns them as a tuple.
    """

@overload
def feature_space(inputs: Sequence[Tensor], /, features: Mapping[str, Inner], *, crosses: Mapping[tuple[str, ...], int] | None = ..., one_hot: Mapping[str, int] | None = ..., output_mode: str, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor | tuple[Tensor, ...]:
    """Preprocesses the columns of a table, crosses them, and concatenates the results.

    `features` maps each input's name to its layer, in the order of `inputs`. `crosses` maps a tuple
    of names to the number of bins of their hashed cross. `one_hot` maps a feature, or a cross named
    like "a_X_b", to the depth of its one-hot encoding.

    The results are the features sorted by name, followed by the crosses. `output_mode="concat"`
    concatenates them, and "dict" returns them as a tuple.
    """

def flatten(x: Tensor, /, *, data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Flattens each example to a vector. Channels-first input is transposed beforehand."""

def gaussian_dropout(x: Tensor, /, rate: float, *, seed: int | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, multiplies by Gaussian noise with mean 1 and variance `rate / (1 - rate)`."""

def gaussian_noise(x: Tensor, /, stddev: float, *, seed: int | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, adds Gaussian noise with mean 0 and standard deviation `stddev`."""

def global_average_pooling(x: Tensor, /, *, data_format: str = ..., keepdims: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Takes the mean of each channel over all spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels]. A sequence's masked steps do not count.
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        keepdims: Whether to keep the spatial dimensions, with size 1.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, channels], unless `keepdims` is set.

    Example:
        >>> features = hr.Graph().placeholder("features", "float32", [None, 7, 7, 64])
        >>> hr.layers.global_average_pooling(features).shape
        (None, 64)
    """

def global_max_pooling(x: Tensor, /, *, data_format: str = ..., keepdims: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Takes the maximum of each channel over all spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        keepdims: Whether to keep the spatial dimensions, with size 1.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, channels], unless `keepdims` is set.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 100, 8])
        >>> hr.layers.global_max_pooling(series).shape
        (None, 8)
    """

def group_normalization(x: Tensor, /, groups: int = ..., *, axis: int = ..., epsilon: float = ..., center: bool = ..., scale: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Splits the channels into groups, and normalises each group within each example.

    Args:
        x: The input, with the batch as its first dimension.
        groups: The number of groups, which must divide the channels. -1 gives one per channel.
        axis: The channel axis.
        epsilon: A small number that is added to the variance.
        center: Whether to add the learned offset `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> features = hr.Graph().placeholder("features", "float32", [None, 7, 7, 64])
        >>> hr.layers.group_normalization(features, 8).shape
        (None, 7, 7, 64)
    """

@overload
def group_query_attention(query: Tensor, /, value: Tensor, key: Tensor | None = ..., *, head_dim: int, num_query_heads: int, num_key_value_heads: int, dropout: float = ..., use_bias: bool = ..., use_gate: bool = ..., sliding_window: int | None = ..., seed: int | None = ..., query_mask: Tensor | None = ..., value_mask: Tensor | None = ..., key_mask: Tensor | None = ..., attention_mask: Tensor | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[False] = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies grouped-query attention, in which several query heads share a key and value head.

    `num_key_value_heads` must divide `num_query_heads`, and `head_dim` is the size of each head.
    See `multi_head_attention` for the other options.
    """

@overload
def group_query_attention(query: Tensor, /, value: Tensor, key: Tensor | None = ..., *, head_dim: int, num_query_heads: int, num_key_value_heads: int, dropout: float = ..., use_bias: bool = ..., use_gate: bool = ..., sliding_window: int | None = ..., seed: int | None = ..., query_mask: Tensor | None = ..., value_mask: Tensor | None = ..., key_mask: Tensor | None = ..., attention_mask: Tensor | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[True], name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Applies grouped-query attention, in which several query heads share a key and value head.

    `num_key_value_heads` must divide `num_query_heads`, and `head_dim` is the size of each head.
    See `multi_head_attention` for the other options.
    """

@overload
def group_query_attention(query: Tensor, /, value: Tensor, key: Tensor | None = ..., *, head_dim: int, num_query_heads: int, num_key_value_heads: int, dropout: float = ..., use_bias: bool = ..., use_gate: bool = ..., sliding_window: int | None = ..., seed: int | None = ..., query_mask: Tensor | None = ..., value_mask: Tensor | None = ..., key_mask: Tensor | None = ..., attention_mask: Tensor | None = ..., use_causal_mask: bool = ..., return_attention_scores: bool, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor | tuple[Tensor, ...]:
    """Applies grouped-query attention, in which several query heads share a key and value head.

    `num_key_value_heads` must divide `num_query_heads`, and `head_dim` is the size of each head.
    See `multi_head_attention` for the other options.
    """

@overload
def gru(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[False] = ..., **options: Any) -> Tensor:
    """Runs a gated recurrent unit (GRU) over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the state and of the output.
        **options: The options of `lstm`, except `unit_forget_bias`. `reset_after` (True) applies
            the reset gate after the matrix product.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final state.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.gru(series, 8).shape
        (None, 8)
    """

@overload
def gru(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[True], **options: Any) -> tuple[Tensor, ...]:
    """Runs a gated recurrent unit (GRU) over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the state and of the output.
        **options: The options of `lstm`, except `unit_forget_bias`. `reset_after` (True) applies
            the reset gate after the matrix product.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final state.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.gru(series, 8).shape
        (None, 8)
    """

@overload
def gru(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: bool, **options: Any) -> Tensor | tuple[Tensor, ...]:
    """Runs a gated recurrent unit (GRU) over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the state and of the output.
        **options: The options of `lstm`, except `unit_forget_bias`. `reset_after` (True) applies
            the reset gate after the matrix product.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final state.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.gru(series, 8).shape
        (None, 8)
    """

def hashed_crossing(inputs: Sequence[Tensor], /, num_bins: int, *, output_mode: str = ..., dtype: DTypeLike | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Hashes each combination of string or integer features into one of `num_bins` bins.

    The features must have the same shape.
    """

def hashing(x: Tensor, /, num_bins: int, *, mask_value: str | int | None = ..., salt: Salt = ..., output_mode: str = ..., dtype: DTypeLike | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Hashes each string or integer into one of `num_bins` bins. `mask_value` reserves bin 0."""

def identity(x: Tensor, /, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Returns x unchanged, under the layer's name."""

def integer_lookup(x: Tensor, /, vocabulary: Sequence[int], *, max_tokens: int | None = ..., num_oov_indices: int = ..., mask_token: int | None = ..., oov_token: int = ..., idf_weights: Sequence[float] | None = ..., invert: bool = ..., output_mode: str = ..., pad_to_max_tokens: bool = ..., oov_method: str = ..., salt: Salt = ..., dtype: DTypeLike | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Maps each integer to its index in a vocabulary, as `string_lookup` does for strings.

    `oov_method`, "floormod" or "farmhash", assigns unknown integers to out-of-vocabulary indices.
    """

def layer_normalization(x: Tensor, /, *, axis: Axes = ..., epsilon: float = ..., center: bool = ..., scale: bool = ..., rms_scaling: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Normalises each example to mean 0 and variance 1 along `axis`, then scales and shifts it.

    Args:
        x: The input.
        axis: The axis or axes to normalise over.
        epsilon: A small number that is added to the variance.
        center: Whether to add the learned offset `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        rms_scaling: Whether to compute `gamma * x / sqrt(variance + epsilon)` instead, as Keras
            does. For RMSNorm, use `rms_normalization`.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.layer_normalization(g.constant([[10.0, 30.0]]))
        >>> g.run({}, y).round().tolist()
        [[-1.0, 1.0]]
    """

def leaky_relu(x: Tensor, /, negative_slope: float = ..., *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies the leaky ReLU: x if positive, and otherwise `negative_slope * x`."""

@overload
def lstm(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[False] = ..., **options: Any) -> Tensor:
    """Runs a long short-term memory (LSTM) layer over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the states and of the output.
        **options: Keras's options, with these defaults: `activation` ("tanh"),
            `recurrent_activation` ("sigmoid"), `use_bias` (True), `unit_forget_bias` (True),
            `dropout` (0), `recurrent_dropout` (0), `seed` (None), `initial_state` (zeros),
            `return_sequences` (False), `return_state` (False), `go_backwards` (False) and
            `stateful` (False). A stateful layer needs a fixed batch size.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final hidden and cell
        states.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> outputs, h, c = hr.layers.lstm(series, 8, return_sequences=True, return_state=True)
        >>> outputs.shape, h.shape
        ((None, 20, 8), (None, 8))
    """

@overload
def lstm(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[True], **options: Any) -> tuple[Tensor, ...]:
    """Runs a long short-term memory (LSTM) layer over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the states and of the output.
        **options: Keras's options, with these defaults: `activation` ("tanh"),
            `recurrent_activation` ("sigmoid"), `use_bias` (True), `unit_forget_bias` (True),
            `dropout` (0), `recurrent_dropout` (0), `seed` (None), `initial_state` (zeros),
            `return_sequences` (False), `return_state` (False), `go_backwards` (False) and
            `stateful` (False). A stateful layer needs a fixed batch size.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final hidden and cell
        states.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> outputs, h, c = hr.layers.lstm(series, 8, return_sequences=True, return_state=True)
        >>> outputs.shape, h.shape
        ((None, 20, 8), (None, 8))
    """

@overload
def lstm(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: bool, **options: Any) -> Tensor | tuple[Tensor, ...]:
    """Runs a long short-term memory (LSTM) layer over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the states and of the output.
        **options: Keras's options, with these defaults: `activation` ("tanh"),
            `recurrent_activation` ("sigmoid"), `use_bias` (True), `unit_forget_bias` (True),
            `dropout` (0), `recurrent_dropout` (0), `seed` (None), `initial_state` (zeros),
            `return_sequences` (False), `return_state` (False), `go_backwards` (False) and
            `stateful` (False). A stateful layer needs a fixed batch size.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final hidden and cell
        states.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> outputs, h, c = hr.layers.lstm(series, 8, return_sequences=True, return_state=True)
        >>> outputs.shape, h.shape
        ((None, 20, 8), (None, 8))
    """

def masking(x: Tensor, /, mask_value: float = ..., *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Masks and zeroes the time steps whose features all equal `mask_value`."""

def max_pooling(x: Tensor, /, pool_size: PerAxis = ..., *, strides: PerAxis | None = ..., padding: str = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Takes the maximum of each window, over one, two or three spatial dimensions.

    Args:
        x: A tensor of shape [batch, *spatial, channels].
        pool_size: The window's size, as one number or one for each spatial dimension.
        strides: The step between windows. By default it is `pool_size`.
        padding: "valid" for none, or "same".
        data_format: "channels_last", or "channels_first" for [batch, channels, *spatial].
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with one position for each window, and the same channels.

    Example:
        >>> images = hr.Graph().placeholder("images", "float32", [None, 28, 28, 8])
        >>> hr.layers.max_pooling(images, 2).shape
        (None, 14, 14, 8)
    """

def maximum(inputs: Sequence[Tensor], /, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Takes the elementwise maximum of a list of tensors, ignoring each tensor's masked steps."""

def mel_spectrogram(x: Tensor, /, *, fft_length: int = ..., sequence_stride: int = ..., sequence_length: int | None = ..., window: str | Sequence[float] | None = ..., sampling_rate: int = ..., num_mel_bins: int = ..., min_freq: float = ..., max_freq: float | None = ..., power_to_db: bool = ..., top_db: float = ..., mag_exp: float = ..., min_power: float = ..., ref_power: float = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Converts audio of shape [..., samples] to a mel spectrogram of shape [..., bands, frames].

    As in Keras, `top_db` is relative to the loudest value in the whole batch.
    """

def minimum(inputs: Sequence[Tensor], /, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Takes the elementwise minimum of a list of tensors, ignoring each tensor's masked steps."""

@overload
def multi_head_attention(query: Tensor, /, value: Tensor, key: Tensor | None = ..., *, num_heads: int, key_dim: int, value_dim: int | None = ..., dropout: float = ..., use_bias: bool = ..., use_gate: bool = ..., output_shape: Axes | None = ..., attention_axes: Axes | None = ..., sliding_window: int | None = ..., softmax_robust_masking: bool = ..., seed: int | None = ..., query_mask: Tensor | None = ..., value_mask: Tensor | None = ..., key_mask: Tensor | None = ..., attention_mask: Tensor | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[False] = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a transformer's multi-head attention, with its input and output projections.

    Args:
        query: A tensor of shape [batch, queries, features].
        value: A tensor of shape [batch, keys, features]. For self-attention, pass the query again.
        key: A tensor of shape [batch, keys, features]. By default it is `value`.
        num_heads: The number of heads.
        key_dim: The size of each head's queries and keys.
        value_dim: The size of each head's values. By default it is `key_dim`.
        dropout: The dropout rate of the attention probabilities.
        use_bias: Whether the projections have biases.
        use_gate: Whether to multiply each head's result by a sigmoid gate computed from the query.
        output_shape: The output's last dimension or dimensions. By default it is the query's.
        attention_axes: The axes to attend over. By default, all between the batch and the features.
        sliding_window: If given, a query attends only to keys fewer than this many steps away.
        softmax_robust_masking: Has no effect, except in models loaded from older Keras versions.
        seed: A seed for the dropout.
        query_mask, value_mask, key_mask: Booleans of shape [batch, time] that are false at padding.
            By default they are the inputs' own masks.
        attention_mask: Booleans of shape [batch, queries, keys] that are true where attention is
            allowed.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, queries, features]. With `return_attention_scores`, a tuple of
        that and the probabilities, of shape [batch, heads, queries, keys].

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 10, 32])
        >>> hr.layers.multi_head_attention(x, x, num_heads=4, key_dim=8, use_causal_mask=True).shape
        (None, 10, 32)
    """

@overload
def multi_head_attention(query: Tensor, /, value: Tensor, key: Tensor | None = ..., *, num_heads: int, key_dim: int, value_dim: int | None = ..., dropout: float = ..., use_bias: bool = ..., use_gate: bool = ..., output_shape: Axes | None = ..., attention_axes: Axes | None = ..., sliding_window: int | None = ..., softmax_robust_masking: bool = ..., seed: int | None = ..., query_mask: Tensor | None = ..., value_mask: Tensor | None = ..., key_mask: Tensor | None = ..., attention_mask: Tensor | None = ..., use_causal_mask: bool = ..., return_attention_scores: Literal[True], name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Applies a transformer's multi-head attention, with its input and output projections.

    Args:
        query: A tensor of shape [batch, queries, features].
        value: A tensor of shape [batch, keys, features]. For self-attention, pass the query again.
        key: A tensor of shape [batch, keys, features]. By default it is `value`.
        num_heads: The number of heads.
        key_dim: The size of each head's queries and keys.
        value_dim: The size of each head's values. By default it is `key_dim`.
        dropout: The dropout rate of the attention probabilities.
        use_bias: Whether the projections have biases.
        use_gate: Whether to multiply each head's result by a sigmoid gate computed from the query.
        output_shape: The output's last dimension or dimensions. By default it is the query's.
        attention_axes: The axes to attend over. By default, all between the batch and the features.
        sliding_window: If given, a query attends only to keys fewer than this many steps away.
        softmax_robust_masking: Has no effect, except in models loaded from older Keras versions.
        seed: A seed for the dropout.
        query_mask, value_mask, key_mask: Booleans of shape [batch, time] that are false at padding.
            By default they are the inputs' own masks.
        attention_mask: Booleans of shape [batch, queries, keys] that are true where attention is
            allowed.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, queries, features]. With `return_attention_scores`, a tuple of
        that and the probabilities, of shape [batch, heads, queries, keys].

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 10, 32])
        >>> hr.layers.multi_head_attention(x, x, num_heads=4, key_dim=8, use_causal_mask=True).shape
        (None, 10, 32)
    """

@overload
def multi_head_attention(query: Tensor, /, value: Tensor, key: Tensor | None = ..., *, num_heads: int, key_dim: int, value_dim: int | None = ..., dropout: float = ..., use_bias: bool = ..., use_gate: bool = ..., output_shape: Axes | None = ..., attention_axes: Axes | None = ..., sliding_window: int | None = ..., softmax_robust_masking: bool = ..., seed: int | None = ..., query_mask: Tensor | None = ..., value_mask: Tensor | None = ..., key_mask: Tensor | None = ..., attention_mask: Tensor | None = ..., use_causal_mask: bool = ..., return_attention_scores: bool, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor | tuple[Tensor, ...]:
    """Applies a transformer's multi-head attention, with its input and output projections.

    Args:
        query: A tensor of shape [batch, queries, features].
        value: A tensor of shape [batch, keys, features]. For self-attention, pass the query again.
        key: A tensor of shape [batch, keys, features]. By default it is `value`.
        num_heads: The number of heads.
        key_dim: The size of each head's queries and keys.
        value_dim: The size of each head's values. By default it is `key_dim`.
        dropout: The dropout rate of the attention probabilities.
        use_bias: Whether the projections have biases.
        use_gate: Whether to multiply each head's result by a sigmoid gate computed from the query.
        output_shape: The output's last dimension or dimensions. By default it is the query's.
        attention_axes: The axes to attend over. By default, all between the batch and the features.
        sliding_window: If given, a query attends only to keys fewer than this many steps away.
        softmax_robust_masking: Has no effect, except in models loaded from older Keras versions.
        seed: A seed for the dropout.
        query_mask, value_mask, key_mask: Booleans of shape [batch, time] that are false at padding.
            By default they are the inputs' own masks.
        attention_mask: Booleans of shape [batch, queries, keys] that are true where attention is
            allowed.
        use_causal_mask: Whether to stop each position from attending to later ones.
        return_attention_scores: Whether to return the attention probabilities too.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor of shape [batch, queries, features]. With `return_attention_scores`, a tuple of
        that and the probabilities, of shape [batch, heads, queries, keys].

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 10, 32])
        >>> hr.layers.multi_head_attention(x, x, num_heads=4, key_dim=8, use_causal_mask=True).shape
        (None, 10, 32)
    """

def multiply(inputs: Sequence[Tensor], /, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Multiplies a list of tensors elementwise, ignoring each tensor's masked steps."""

def normalization(x: Tensor, /, *, axis: Axes = ..., mean: ArrayLike | None = ..., variance: ArrayLike | None = ..., invert: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Standardises features with fixed statistics: `(x - mean) / sqrt(variance)`.

    Args:
        x: The input.
        axis: The axis or axes that have a separate mean and variance for each index.
        mean, variance: The statistics. If you give neither, they are non-trainable variables of
            those names, which start at 0 and 1.
        invert: Whether to undo the standardisation instead.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.normalization(g.constant([[3.0, 30.0]]), mean=[1, 10], variance=[4, 100])
        >>> g.run({}, y).tolist()
        [[1.0, 2.0]]
    """

def permute(x: Tensor, /, dims: Sequence[int], *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Reorders the dimensions after the batch. `dims` counts them from 1."""

def prelu(x: Tensor, /, *, shared_axes: Sequence[int] | int = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a leaky ReLU with a learned slope for each element, shared along `shared_axes`."""

def random_brightness(x: Tensor, /, factor: Factor, *, value_range: Sequence[float] = ..., seed: int | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, shifts each image's values by up to the fraction `factor` of `value_range`."""

def random_contrast(x: Tensor, /, factor: Factor, *, value_range: Sequence[float] = ..., seed: int | None = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, scales each image's contrast by a random factor.

    The factor is from `1 - factor[0]` to `1 + factor[1]`. As in Keras 3, a single number means
    `(0, factor)`.
    """

def random_crop(x: Tensor, /, height: int, width: int, *, seed: int | None = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, crops all images of the batch at the same random position."""

def random_flip(x: Tensor, /, mode: str = ..., *, seed: int | None = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, flips each image with probability 0.5 in each direction that `mode` names.

    `mode` is "horizontal", "vertical" or "horizontal_and_vertical".
    """

def random_rotation(x: Tensor, /, factor: Factor, *, fill_mode: str = ..., interpolation: str = ..., seed: int | None = ..., fill_value: float = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, rotates each image by a random angle.

    `factor` is the largest angle as a fraction of a full turn, or a (lower, upper) range.
    """

def random_translation(x: Tensor, /, height_factor: Factor, width_factor: Factor, *, fill_mode: str = ..., interpolation: str = ..., seed: int | None = ..., fill_value: float = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, shifts each image by random fractions of its height and width."""

def random_zoom(x: Tensor, /, height_factor: Factor, width_factor: Factor | None = ..., *, fill_mode: str = ..., interpolation: str = ..., seed: int | None = ..., fill_value: float = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, zooms each image by a random factor. Positive factors zoom out.

    Without `width_factor`, the aspect ratio is kept.
    """

def relu(x: Tensor, /, *, max_value: float | None = ..., negative_slope: float = ..., threshold: float = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a ReLU, optionally with a cap, a threshold and a slope below the threshold.

    Below `threshold`, the result is `negative_slope * (x - threshold)`.
    """

def repeat_vector(x: Tensor, /, n: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Repeats each vector n times, turning [batch, features] into [batch, n, features]."""

def rescaling(x: Tensor, /, scale: ArrayLike, offset: ArrayLike = ..., *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Rescales the input: `x * scale + offset`."""

def reset_states(graph: Builder, name: str | None = ...) -> None:
    """Resets the states of all stateful layers in a graph, or of the layer called `name`."""

def reshape(x: Tensor, /, target_shape: Sequence[int | None], *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Reshapes each example to `target_shape`, which omits the batch and may contain one -1."""

def resizing(x: Tensor, /, height: int, width: int, *, interpolation: str = ..., crop_to_aspect_ratio: bool = ..., pad_to_aspect_ratio: bool = ..., fill_value: float = ..., antialias: bool = ..., data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Resizes images to `height` and `width`, with any method of `hr.image.resize`.

    To keep the aspect ratio, set `crop_to_aspect_ratio` or `pad_to_aspect_ratio`.
    """

def rms_normalization(x: Tensor, /, *, axis: Axes = ..., epsilon: float = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Divides x by its root mean square along `axis`, and multiplies by the learned `scale`.

    Args:
        x: The input.
        axis: The axis or axes to normalise over.
        epsilon: A small number that is added to the mean square.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> y = hr.layers.rms_normalization(g.constant([[5.0, -5.0]]))
        >>> g.run({}, y).round().tolist()
        [[1.0, -1.0]]
    """

def separable_conv(x: Tensor, /, filters: int, kernel_size: PerAxis, *, strides: PerAxis = ..., padding: str = ..., data_format: str = ..., dilation_rate: PerAxis = ..., depth_multiplier: int = ..., activation: Activation = ..., use_bias: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a depthwise convolution, and then a pointwise convolution that mixes the channels."""

@overload
def simple_rnn(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[False] = ..., **options: Any) -> Tensor:
    """Runs a basic recurrent layer: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    It takes the options of `lstm`, except `recurrent_activation` and `unit_forget_bias`.
    """

@overload
def simple_rnn(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: Literal[True], **options: Any) -> tuple[Tensor, ...]:
    """Runs a basic recurrent layer: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    It takes the options of `lstm`, except `recurrent_activation` and `unit_forget_bias`.
    """

@overload
def simple_rnn(inputs: Any, /, units: int, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., return_state: bool, **options: Any) -> Tensor | tuple[Tensor, ...]:
    """Runs a basic recurrent layer: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    It takes the options of `lstm`, except `recurrent_activation` and `unit_forget_bias`.
    """

def softmax(x: Tensor, /, axis: Axes = ..., *, robust_masking: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a softmax over one or more axes, giving masked elements no weight."""

def spatial_dropout(x: Tensor, /, rate: float, *, data_format: str = ..., seed: int | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, drops whole channels instead of single elements."""

@overload
def spectral_normalization(x: Tensor, /, layer: Callable[..., Tensor], *, power_iterations: int = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """In training, divides a wrapped layer's kernel by an estimate of its largest singular value.

    Pass the layer with its options, as in `functools.partial(hr.layers.dense, units=8)`. As in
    Keras, `hr.fit` stores the normalised kernel, so inference uses the kernel as it is.
    """

@overload
def spectral_normalization(x: Tensor, /, layer: Callable[..., tuple[Tensor, ...]], *, power_iterations: int = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """In training, divides a wrapped layer's kernel by an estimate of its largest singular value.

    Pass the layer with its options, as in `functools.partial(hr.layers.dense, units=8)`. As in
    Keras, `hr.fit` stores the normalised kernel, so inference uses the kernel as it is.
    """

def string_lookup(x: Tensor, /, vocabulary: Sequence[str | bytes], *, max_tokens: int | None = ..., num_oov_indices: int = ..., mask_token: str | None = ..., oov_token: str = ..., idf_weights: Sequence[float] | None = ..., invert: bool = ..., output_mode: str = ..., pad_to_max_tokens: bool = ..., salt: Salt = ..., dtype: DTypeLike | None = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Maps each string to its index in a vocabulary or, with `invert`, each index to its string.

    The mask token and the out-of-vocabulary indices come before the vocabulary. `output_mode` is
    "int", "one_hot", "multi_hot", "count" or "tf_idf".
    """

def subtract(inputs: Sequence[Tensor], /, *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Subtracts the second tensor in a list of two from the first."""

def text_vectorization(x: Tensor, /, vocabulary: Sequence[str | bytes], *, max_tokens: int | None = ..., standardize: str | None = ..., split: str | None = ..., ngrams: int | Sequence[int] | None = ..., output_mode: str = ..., output_sequence_length: int | None = ..., pad_to_max_tokens: bool = ..., idf_weights: Sequence[float] | None = ..., ragged: bool = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Splits each text into tokens, and returns their ids or a bag-of-words vector.

    With `output_mode="int"`, rows are padded with 0 and unknown tokens have the id 1. `ragged` adds
    a mask that marks the padding. The other modes are "multi_hot", "count" and "tf_idf".
    """

def thresholded_relu(x: Tensor, /, theta: float = ..., *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Returns x where it is greater than `theta`, and 0 elsewhere."""

@overload
def time_distributed(inputs: Tensor | Sequence[Tensor], /, layer: Callable[..., Tensor], *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Applies a layer to every time step of a tensor of shape [batch, time, ...].

    Pass the layer with its options, as in `functools.partial(hr.layers.dense, units=8)`.
    """

@overload
def time_distributed(inputs: Tensor | Sequence[Tensor], /, layer: Callable[..., tuple[Tensor, ...]], *, name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> tuple[Tensor, ...]:
    """Applies a layer to every time step of a tensor of shape [batch, time, ...].

    Pass the layer with its options, as in `functools.partial(hr.layers.dense, units=8)`.
    """

def unit_normalization(x: Tensor, /, *, axis: Axes = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Scales x to an L2 norm of 1 along `axis`.

    Args:
        x: The input.
        axis: The axis or axes that the norm is taken over.
        name: The name of the output, and the prefix of the variables' names.
        trainable: Whether `hr.fit` trains the layer's weights.
        training: Fixes the layer's mode. By default it follows the run's training flag.

    Returns:
        A tensor with the shape of x.

    Example:
        >>> g = hr.Graph()
        >>> g.run({}, hr.layers.unit_normalization(g.constant([[3.0, 4.0]])))
        array([[0.6, 0.8]], dtype=float32)
    """

def up_sampling(x: Tensor, /, size: PerAxis = ..., *, data_format: str = ..., interpolation: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Enlarges the spatial dimensions by integer factors.

    For images, `interpolation` is any method of `hr.image.resize`. Other inputs repeat elements.
    """

def zero_padding(x: Tensor, /, padding: Borders = ..., *, data_format: str = ..., name: str | None = ..., trainable: bool = ..., training: bool | None = ..., **options: Unpack[_WeightOptions]) -> Tensor:
    """Pads the spatial dimensions with zeros.

    `padding` is one width for all sides, or a width or a (before, after) pair for each dimension.
    """
