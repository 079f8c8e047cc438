"""Every op's gradient, and that gradient's own, against finite differences."""

import numpy as np
import pytest

import headrace as hr
from differences import assert_gradients, doubles, weighted_sum
from headrace.formats.hr.table import OPS
from headrace.functional.effects import with_moving_average
from headrace.functional.nn.nbits import matmul_nbits
from headrace.functional.quantization import dequantize
from headrace.ir.op import Op
from headrace.ops.elementwise.family import Carry
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply
from headrace.ops.shape.views import IfFed

X, ROW, IMAGE = doubles(3, 4), doubles(4), doubles(2, 5, 6, 4)
UNIT, POSITIVE = np.tanh(X) * 0.9, abs(X) + 1.2
WITH_ZEROS = X * [[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1]]
PACKED = np.arange(20, dtype=np.uint8).reshape(5, 2, 2) * 13
UNARY = ["negative", "abs", "sign", "floor", "ceil", "round", "exp", "expm1", "sin", "cos", "atan"]
UNARY += ["sinh", "cosh", "tanh", "asinh", "erf", "erfc", "sigmoid"]
BINARY = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "truncate_divide"]
BINARY += ["fmod", "maximum", "minimum", "atan2"]
ACTIVATIONS = ["relu", "relu6", "leaky_relu", "elu", "selu", "silu", "gelu", "softplus", "softmax"]


def through_list(x, change):
    return hr.lists.stack(change(hr.lists.unstack(x)))


def second_gradient_of_pooling(x):
    (first,) = hr.grad(hr.sum(hr.nn.max_pool(x, [2, 2], strides=1) ** 2), [x])
    return hr.grad(hr.sum(first * first), [x])[0]


CASES = {
    **{name: (getattr(hr, name), X) for name in UNARY},
    **{name: (getattr(hr, name), UNIT) for name in ["tan", "asin", "acos", "atanh", "log1p"]},
    **{name: (getattr(hr, name), POSITIVE) for name in ["sqrt", "log", "acosh"]},
    **{name: (getattr(hr, name), X, ROW) for name in BINARY},
    **{name: (getattr(hr.nn, name), X * 4) for name in ACTIVATIONS},
    **{name: (lambda x, name=name: getattr(hr, name)(x, 1), X) for name in ["sum", "max", "min"]},
    "mean": (lambda x: hr.mean(x, (0, 2), keepdims=True) * hr.mean(x), IMAGE),
    "prod": (lambda x: hr.prod(x, -1), WITH_ZEROS),
    "pow": (hr.pow, POSITIVE, ROW),
    "pow at 0": (lambda x: x**0 + x**1 + x**2, WITH_ZEROS),
    "where": (lambda x, y: hr.where(x > 0, x * x, y), X, ROW),
    "both broadcast": (hr.multiply, X[:, :1], X[:1]),
    "if_fed": (lambda x: apply(IfFed(), -x, x * 0, x * x), X),
    "astype": (lambda x: x.astype("float64"), X),
    "carry": (lambda x: apply(Carry(x.dtype), hr.exp(x)), X),
    "dequantize": (lambda x: dequantize(x.graph.constant(7, "int8"), x, 2), X),
    "matmul_nbits": (
        lambda x, *rest: matmul_nbits(
            x, PACKED, *(hr.reshape(each, [5, 2]) for each in rest), bits=4, depth=7
        ),
        doubles(2, 3, 7),
        doubles(5, 2) / 8,
        doubles(10),
    ),
    "views": (lambda x: hr.squeeze(hr.ensure_shape(x, [3, 4])[:, None], 1), X),
    "transposes": (lambda x: hr.permute_dims(x, [2, 0, 3, 1]).mT, IMAGE),
    "broadcast_to": (lambda x: hr.broadcast_to(x, [2, 3, 4]), X[:, :1]),
    "tile": (lambda x: hr.tile(x, [2, 3]), X),
    "pad": (lambda x, fill: hr.pad(x, [(1, 2), (0, 1)], value=fill), X, doubles()),
    "mirror": (lambda x: hr.pad(x, [(2, 1), (3, 2)], mode="reflect"), X),
    "concat": (lambda x, y: hr.concat([x, y, x], axis=-1), X, doubles(3, 2)),
    "stack": (lambda x, y: hr.stack([x, y * 2], axis=1), X, UNIT),
    "slices": (lambda x, at: x[at, ::-2] * x[-1, 1:3], X, np.int32(1)),
    "split": (lambda x: hr.split(x, [1, -1, 1], axis=1)[1], X),
    "unstack": (lambda x: hr.unstack(hr.ensure_shape(x, [3, 4]), axis=1)[2], X),
    "take": (lambda x: hr.take(x, [[0, -1], [3, 0]], axis=1), X),
    "batched gather": (
        lambda x, at: apply(Gather(1, 1), x, at),
        X,
        np.array([[1, 1], [0, 3], [2, 0]]),
    ),
    "gather_nd": (lambda x: hr.gather_nd(x, [[1, 2], [0, 4], [1, 2]]), IMAGE),
    "boolean_mask": (lambda x: hr.boolean_mask(x, x > 0), X),
    "top_k": (lambda x: hr.top_k(x, 2)[0], X),
    "cumulative_sum": (lambda x: hr.cumulative_sum(x, axis=0), X),
    "scatter_nd": (lambda x, y: hr.scatter_nd(x, [[2], [0], [2]], y), X, UNIT),
    "special": (lambda x: hr.special.digamma(x) + hr.special.gammaln(x), POSITIVE),
    "solve": (hr.linalg.solve, X[:, :3], UNIT),
    "slogdet": (lambda x: hr.linalg.slogdet(x)[1], X[:, :3]),
    "cholesky": (lambda x: hr.linalg.cholesky(x @ x.T), X),
    "eigh": (lambda x: hr.linalg.eigvalsh(x @ x.T), X),
    "svd": (hr.linalg.svdvals, X),
    "qr": (lambda x: hr.linalg.qr(x)[1], X),
    "matmul": (hr.matmul, X, doubles(4, 2)),
    "matmul by one matrix": (hr.matmul, IMAGE, doubles(4, 2)),
    "matmul of batches": (hr.matmul, doubles(2, 1, 3, 4), doubles(3, 4, 2)),
    "conv": (
        lambda x, w: hr.nn.conv(
            x, hr.ensure_shape(w, [2, 2, 2, 6]), strides=2, padding="same", groups=2
        ),
        IMAGE,
        doubles(2, 2, 2, 6) / 2,
    ),
    "dilated conv": (
        lambda x, w: hr.nn.conv(x, hr.ensure_shape(w, [2, 4, 3]), dilations=2, padding=[(2, 1)]),
        IMAGE[0],
        doubles(2, 4, 3) / 2,
    ),
    "depthwise_conv": (
        lambda x, w: hr.nn.depthwise_conv(
            x, hr.ensure_shape(w, [3, 1, 4, 2]), strides=2, padding="same"
        ),
        IMAGE,
        doubles(3, 1, 4, 2),
    ),
    "max_pool's second gradient": (second_gradient_of_pooling, IMAGE),
    "max_pool": (lambda x: hr.nn.max_pool(x, [2, 2], strides=[2, 1], padding="same"), IMAGE),
    "avg_pool": (lambda x: hr.nn.avg_pool(x, [3, 1], strides=2, padding="same"), IMAGE),
    "bilinear": (lambda x: hr.image.resize(x, [8, 4]), IMAGE),
    "nearest": (
        lambda x: hr.image.resize(x, [3, 9], method="nearest", alignment="align_corners"),
        IMAGE,
    ),
    "list write": (lambda x, y: through_list(x, lambda xs: hr.lists.write(xs, 1, y)), X, ROW),
    "list read": (
        lambda x: through_list(x, lambda xs: hr.lists.append(xs, hr.lists.read(xs, 0))),
        X,
    ),
    "list resize": (lambda x: through_list(x, lambda xs: hr.lists.resize(xs, 2)), X),
    "list scatter": (
        lambda x, y: through_list(x, lambda xs: hr.lists.scatter(xs, [2, 0, 2], y)),
        X,
        UNIT,
    ),
    "list gather": (lambda x: hr.lists.gather(hr.lists.unstack(x), [2, 2, 0]), X),
    "list split": (lambda x: hr.lists.read(hr.lists.split(x, [1, 0, 2]), 2), X),
    "list concat": (lambda x: hr.lists.concat(hr.lists.unstack(x)), IMAGE),
    "renew": (lambda x: with_moving_average(hr.exp(x), x.graph.variable("v", 0.0), hr.sum(x)), X),
    "regularize": (lambda x: hr.layers.activity_regularization(hr.exp(x), l1=1.0), X),
    "custom_gradient": (lambda x: hr.custom_gradient(hr.exp(x), x, lambda dy: dy * hr.exp(x)), X),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients_of_first_and_second_order(backend, name):
    assert_gradients(backend, *CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_gradients_where_sizes_are_unknown(backend, name):
    assert_gradients(backend, *CASES[name], declared="rank", order=1)


# By their names in files. That table is held to be complete by a test of its own.
OP_CLASSES = {name: entry.key[0] for name, entry in OPS.items() if isinstance(entry.key, tuple)}

# These give no float from a float, or are differentiated through their bodies.
NOT_FLOAT_TO_FLOAT = set(
    """placeholder constant variable training state group assert shape iota argwhere random_bits
    tensor_list list_size searchsorted cond while_loop table row_ids column argmax argmin
    decode_image encode_image decode_wav decode_base64 encode_base64 string_length change_case strip
    substring regex_match regex_replace split_at split_at_any join join_rows ngrams fingerprint
    siphash murmurhash to_number from_number decode_raw unicode_decode unicode_encode
    parse_sequences set_operation unpack_bits tokenize""".split()  # noqa: SIM905
)


def test_each_float_op_has_a_vjp_or_says_why_not():
    silent = {name for name, op in OP_CLASSES.items() if op.vjp is Op.vjp and not op.no_vjp}
    assert silent == NOT_FLOAT_TO_FLOAT
    assert not [name for name, op in OP_CLASSES.items() if op.vjp is not Op.vjp and op.no_vjp]


def test_the_cases_cover_every_gradient():
    covered = set()
    for build, *feeds in CASES.values():
        g = hr.Graph()
        inputs = [g.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(feeds)]
        hr.grad(
            weighted_sum(build(*inputs)),
            [x for x in inputs if x.dtype == X.dtype],
            unconnected="zeros",
        )
        covered.update(node.kind for node in g.nodes)
    ops = {name for name, op in OP_CLASSES.items() if op.vjp is not Op.vjp}
    covered.add("deferred")  # only readers make it, so tests/formats/test_deferred.py has its cases
    # Differences cannot tell the first two, the next take booleans, and trees are tested apart.
    assert ops - covered == {"stop_gradient", "default", "any", "all", "tree_ensemble"}
