"""The blocks that models are made of. To try another layer, add a function here.

A block takes one kind of tensor to another, each of the shape that `draw.SHAPES` gives. It is a
list of steps, which are layers or functions of a tensor. No block draws random numbers in training.
"""

import functools
from collections import namedtuple

import tensorflow as tf
from draw import STEPS, WIDTH

Block = namedtuple("Block", "build source target weight needs")
BLOCKS = []
SEQUENCES = ("sequence", "masked")
ALL = ("vector", "image", *SEQUENCES)


def block(*sources, to=None, weight=1, needs="Dense"):
    """Registers `build(draw)` for the versions that have the layer `needs`."""

    def register(build):
        BLOCKS.extend(Block(build, source, to or source, weight, needs) for source in sources)
        return build

    return register


def _dense(draw, activation=None, **options):
    options.update(draw.rules("kernel", "bias"), **draw.options("Dense", use_bias=[False, True]))
    return draw.layer("Dense", WIDTH, activation=activation or draw.activation(), **options)


@block(*ALL, weight=4)
def dense(draw):
    return [_dense(draw)]


@block(*ALL, weight=2)
def batch_normalization(draw):
    # Without the tanh, a bias's gradient is rounding error, which Adam scales up to a whole step.
    options = draw.options("BatchNormalization", center=[False], scale=[False])
    options.update(draw.rules("gamma", "beta", activity=False), momentum=0.7, epsilon=0.02)
    return [_dense(draw, "tanh"), draw.layer("BatchNormalization", **options)]


@block(*ALL, needs="LayerNormalization")
def layer_normalization(draw):
    options = draw.options("LayerNormalization", center=[False], scale=[False])
    options.update(draw.rules("gamma", "beta", activity=False))
    return [draw.layer("LayerNormalization", epsilon=0.05, **options)]


@block("image", "sequence", weight=0.5, needs="GroupNormalization")
def group_normalization(draw):
    rules = draw.rules("gamma", "beta", activity=False)
    return [draw.layer("GroupNormalization", 1, epsilon=0.05, **rules)]


@block(*ALL, weight=0.7)
def prelu(draw):
    return [draw.layer("PReLU", **draw.rules("alpha", activity=False))]


@block(*ALL)
def weightless(draw):
    kind, *args = draw.one_of(
        ("Activation", draw.activation()),
        ("LeakyReLU",),
        ("ELU", 0.7),
        ("ReLU", 1.5, 0.1),
        ("Softmax",),
        ("Dropout", 0.0),
        ("ActivityRegularization", 0.02, 0.03),
    )
    return [draw.layer(kind, *args)]


@block("vector", weight=0.5, needs="EinsumDense")
def einsum_dense(draw):
    rules = draw.rules("kernel", "bias")
    return [draw.layer("EinsumDense", "ab,bc->ac", WIDTH, bias_axes="c", **rules)]


@block("vector", weight=0.3, needs="Rescaling")
def arithmetic(draw):
    draw.features.add("operators")
    return [lambda x: x * 0.5 + x * x * 0.1]


def _convolution(draw, kind, **options):
    options.update(padding=options.get("padding", "same"), activation=draw.activation())
    size = draw.one_of(1, 2, 3)
    if kind.startswith("Depthwise"):
        return draw.layer(kind, size, **options, **draw.rules("depthwise", "bias"))
    weights = ("depthwise", "pointwise") if kind.startswith("Separable") else ("kernel",)
    return draw.layer(kind, WIDTH, size, **options, **draw.rules(*weights, "bias"))


@block("image", weight=5)
def convolution_2d(draw):
    kind = draw.one_of("Conv2D", "Conv2D", "SeparableConv2D", "DepthwiseConv2D", "Conv2DTranspose")
    return [_convolution(draw, kind)]


@block("image", weight=3)
def down_and_up(draw):
    down = draw.one_of("MaxPooling2D", "AveragePooling2D", "Conv2D")
    if down == "Conv2D":
        first = _convolution(draw, down, strides=2)
    else:
        first = draw.layer(down, draw.one_of(2, 3), strides=2, padding="same")
    if draw.chance(0.3):
        return [first, _convolution(draw, "Conv2DTranspose", strides=2)]
    options = draw.options("UpSampling2D", interpolation=["bilinear"])
    return [first, draw.layer("UpSampling2D", **options)]


@block("image", to="vector", weight=2)
def pooling_2d(draw):
    return [draw.layer(draw.one_of("GlobalAveragePooling2D", "GlobalMaxPooling2D"))]


@block("image", "sequence", to="vector")
def flatten(draw):
    return [draw.layer("Flatten"), _dense(draw, "tanh")]


@block("sequence", weight=2)
def convolution_1d(draw):
    if draw.chance(0.3):
        return [_convolution(draw, "SeparableConv1D")]
    return [_convolution(draw, "Conv1D", padding=draw.one_of("same", "causal"))]


@block(*SEQUENCES, to="vector", weight=3)
def pooling_1d(draw):
    return [draw.layer("GlobalAveragePooling1D")]


@block("vector", weight=0.3)
def repeat(draw):
    return [draw.layer("RepeatVector", STEPS), _recurrent(draw)]


@block(*SEQUENCES, weight=2)
def time_distributed(draw):
    return [draw.layer("TimeDistributed", _dense(draw))]


def _cell_options(draw, kind):
    options = draw.rules("kernel", "recurrent", "bias", activity=False)
    if kind == "GRU":
        options.update(draw.options(kind, reset_after=[False, True]))
    if kind != "SimpleRNN":
        options.update(draw.options(kind, recurrent_activation=["sigmoid", "hard_sigmoid"]))
    return options


def _recurrent(draw, **options):
    options.update(draw.options("RNN", go_backwards=[True], unroll=[True]))
    kinds = ("SimpleRNN", "SimpleRNN", "GRU", "LSTM")
    if draw.chance(0.7):
        kind = draw.one_of(*kinds)
        return draw.layer(kind, WIDTH, **options, **_cell_options(draw, kind), **draw.rules())
    kinds = [draw.one_of(*kinds) for _ in range(1 + draw.feature("stacked cells", 0.3))]
    cells = [draw.layer(f"{kind}Cell", WIDTH, **_cell_options(draw, kind)) for kind in kinds]
    return draw.layer("RNN", cells if len(cells) > 1 else cells[0], **options)


def _either_way(draw, **options):
    layer = _recurrent(draw, **options)
    if draw.chance(0.75):
        return layer
    return draw.layer("Bidirectional", layer, merge_mode=draw.one_of("sum", "mul", "ave"))


@block(*SEQUENCES, weight=2)
def recurrent_steps(draw):
    return [_either_way(draw, return_sequences=True)]


@block(*SEQUENCES, to="vector", weight=2)
def recurrent_last(draw):
    return [_either_way(draw)]


@block(*SEQUENCES, weight=0.4)
def encoder_decoder(draw):
    draw.features.add("initial_state")
    encoder = draw.layer("SimpleRNN", WIDTH, return_state=True)
    decoder = draw.layer("SimpleRNN", WIDTH, return_sequences=True)
    return [lambda x: decoder(x, initial_state=list(encoder(x)[1:]))]


@block(*SEQUENCES, needs="MultiHeadAttention")
def multi_head_attention(draw):
    layer = draw.layer("MultiHeadAttention", 2, 2, **draw.rules("kernel", "bias"))
    options = draw.options("MultiHeadAttention", use_causal_mask=[True])
    return [lambda x: layer(x, x, **options)]


@block(*SEQUENCES, weight=0.5, needs="Attention")
def attention(draw):
    layer = draw.layer(draw.one_of("Attention", "AdditiveAttention"), use_scale=draw.chance(0.5))
    return [lambda x: layer([x, x])]


@block(*ALL, weight=0.5, needs="TernaryDense")
def ternary_dense(draw):
    options = draw.options("TernaryDense", threshold=[0.2], use_bias=[False])
    return [draw.layer("TernaryDense", WIDTH, activation="tanh", **options)]


@block("image", weight=0.7, needs="AdaptiveAveragePooling2D")
def adaptive_pooling(draw):
    larger = draw.layer("Conv2DTranspose", WIDTH, draw.one_of(2, 3, 4), activation="tanh")
    kind = draw.one_of("AdaptiveAveragePooling2D", "AdaptiveMaxPooling2D")
    return [larger, draw.layer(kind, 4)]


@block("vector", "image", weight=0.7, needs="Pipeline")
def pipeline(draw):
    return [draw.layer("Pipeline", [_dense(draw), draw.layer("Rescaling", 0.5), _dense(draw)])]


@block("image", weight=1.5, needs="LocallyConnected2D")
def locally_connected_2d(draw):
    return _locally_connected(draw, "2D")


@block("sequence", weight=1.5, needs="LocallyConnected1D")
def locally_connected_1d(draw):
    return _locally_connected(draw, "1D")


def _locally_connected(draw, axes):
    kind = f"LocallyConnected{axes}"
    options = dict(draw.rules("kernel", "bias"), activation=draw.activation())
    if draw.is_multi_backend or draw.chance(0.4):
        return [draw.layer(f"ZeroPadding{axes}"), draw.layer(kind, WIDTH, 3, **options)]
    options.update(padding="same", implementation=draw.one_of(2, 3))
    return [draw.layer(kind, WIDTH, draw.one_of(2, 3), **options)]


@block(*ALL, weight=2)
def lambda_layer(draw):
    factor = draw.one_of(0.5, -1.25)
    function, arguments = draw.one_of(
        (lambda x: x * factor - 0.1, None),
        (lambda x: x[..., ::-1] / (1 + x**2), None),
        (lambda x, floor=0.2: tf.maximum(x, floor) * tf.nn.sigmoid(x), None),
        (lambda x, axis: x - 0.5 * tf.reduce_mean(x, axis, keepdims=True), {"axis": -1}),
        (lambda x: tf.concat([x[..., 1:], tf.tanh(x[..., :1])], -1), None),
    )
    return [draw.layer("Lambda", function, arguments=arguments)]


@block(*ALL, weight=0.5, needs="Rescaling")
def layer_as_activation(draw):
    return [_dense(draw, draw.layer(draw.one_of("LeakyReLU", "ELU"), 0.2))]


@block("vector", "image", weight=1, needs="Normalization")
def scaling(draw):
    if draw.chance(0.5):
        return [draw.layer("Rescaling", 0.7, 0.1)]
    return [draw.layer("Normalization", mean=[0.1, -0.2, 0.3], variance=[0.5, 1.0, 2.0])]


@block("image", weight=2, needs="Resizing")
def resizing(draw):
    method = draw.one_of("bilinear", "bicubic", "lanczos3", "lanczos5", "nearest")
    return [draw.layer("Resizing", 5, 7, interpolation=method), draw.layer("CenterCrop", 4, 4)]


@block("vector", weight=2, needs="Discretization")
def categories(draw):
    """They pass no gradient, so their result is added to their input."""
    steps = [draw.layer("Discretization", [-0.43, 0.07, 0.61])]
    if draw.chance(0.5):
        steps.append(draw.layer("Hashing", 4, **draw.options("Hashing", salt=[7])))
    elif draw.chance(0.7):
        steps.append(draw.layer("IntegerLookup", vocabulary=[2, 0, 3]))
    steps.append(draw.layer("CategoryEncoding", 4, draw.one_of("multi_hot", "count")))
    steps.append(_dense(draw, "tanh"))
    add = draw.layer("Add")
    return [lambda x: add([x, functools.reduce(lambda y, step: step(y), steps, x)])]
