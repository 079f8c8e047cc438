"""What planning folds, fuses and hoists, and what it must leave alone."""

import numpy as np
import pytest

import headrace as hr
from against_numpy import assert_backends_agree
from comparing import floats
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.operands import apply

IMAGE = floats(2, 9, 9, 6)


def ops_of(explanation):
    return [step.ops for step in explanation.steps]


def normalised(y):
    mean, variance, scale, offset = floats(4, y.shape[-1])
    return hr.nn.batch_norm(y, mean, variance**2 + 0.1, scale=scale, offset=offset)


@pytest.mark.parametrize(
    ("kind", "product"),
    [
        ("conv", lambda x: hr.nn.conv(x, floats(3, 3, 6, 5))),
        ("depthwise_conv", lambda x: hr.nn.depthwise_conv(x, floats(3, 3, 6, 1))),
        ("matmul", lambda x: x @ floats(6, 5)),
    ],
)
def test_batch_norm_is_applied_before_the_store(kind, product):
    plan = assert_backends_agree(lambda x: hr.nn.relu(normalised(product(x) + 1)), IMAGE)
    assert ops_of(plan) == [(kind, "add", "subtract", "multiply_add", "maximum")]


def test_a_product_that_is_read_twice_keeps_its_value():
    def build(x):
        y = hr.nn.conv(x, floats(1, 1, 6, 5))
        return hr.concat([normalised(y), y])

    assert ops_of(assert_backends_agree(build, IMAGE))[0] == ("conv",)


def test_a_scale_along_another_axis_is_applied_afterwards():
    assert_backends_agree(lambda x: hr.nn.conv(x, floats(1, 1, 6, 9)) * floats(9, 1), IMAGE)


@pytest.mark.parametrize(("fill", "steps"), [(0, 1), (1, 2)])
def test_only_zeros_become_a_convolutions_padding(fill, steps):
    def build(x):
        padded = hr.pad(x, [(0, 0), (0, 1), (2, 1), (0, 0)], value=fill)
        return hr.nn.depthwise_conv(padded, floats(3, 3, 6, 1), strides=2)

    assert len(assert_backends_agree(build, IMAGE).steps) == steps


@pytest.mark.parametrize(
    ("activation", "width", "skipped"),
    [(hr.nn.relu, 2, True), (hr.nn.relu, 3, False), (hr.tanh, 1, False)],
)
def test_zeros_that_change_no_maximum_are_skipped(activation, width, skipped):
    def build(x):
        padded = hr.pad(activation(x - 1), [(0, 0), (width, 1), (0, width), (0, 0)])
        return hr.nn.max_pool(padded, 3, strides=2)

    assert (("pad",) not in ops_of(assert_backends_agree(build, IMAGE))) == skipped


def test_a_residual_is_added_before_the_store():
    plan = assert_backends_agree(lambda x: hr.nn.relu(x @ floats(6, 6) + x), IMAGE, open_axes=(0,))
    assert ops_of(plan) == [("matmul", "add", "maximum")]


def test_equal_nodes_run_once_and_transposes_cancel():
    plan = assert_backends_agree(lambda x: hr.nn.softmax(x.T.T) + hr.nn.softmax(x), IMAGE)
    assert ops_of(plan) == [("softmax",), ("add",)]


def test_arithmetic_on_shapes_runs_no_kernel():
    def build(x):
        return hr.reshape(x, [hr.shape(x)[0] * 3, -1, hr.prod(hr.shape(x)[2:]) // 2])

    assert ops_of(assert_backends_agree(build, IMAGE, open_axes=(0, 1))) == [("reshape",)]


def test_what_a_loop_does_not_change_is_hoisted():
    def build(x, n):
        return hr.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y + x @ x), (0, x))[1]

    plan = assert_backends_agree(build, IMAGE[0, :6, 0], np.int32(3))
    assert [step.depth for step in plan.steps if "matmul" in step.ops] == [0]


def test_what_can_fail_stays_in_a_loop_that_never_runs():
    def build(x, n):
        def body(i, y):
            return i + 1, y + hr.take(x, n - 99) + x[n - 99]

        return hr.while_loop(lambda i, _: i < n, body, (0, x[0]))[1]

    assert_backends_agree(build, IMAGE, np.int32(0))


def test_plans_share_their_packed_weights():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [4, 100])
    y = x @ floats(100, 100)
    g.run({x: floats(4, 100)}, y)
    recipes = len(g.session.plans.weights._weights)
    g.run({x: floats(4, 100)}, hr.exp(y))
    assert len(g.session.plans.weights._weights) == recipes


def test_a_float16_sum_over_distant_axes_is_rounded_once():
    g = hr.Graph()
    x = g.placeholder("x", "float16", [2, 2, 2])
    feeds = {x: np.broadcast_to([6e4, -6e4], (2, 2, 2))}
    assert g.run(feeds, hr.sum(x, axis=(0, 2))).tolist() == [0, 0]


def test_a_formula_reaches_its_product_through_a_reshape():
    def build(x):
        flat = hr.reshape(x, [-1, 6]) @ floats(6, 6)
        return hr.nn.gelu(hr.reshape(flat, hr.shape(x)) + floats(6), approximate=True) ** 3 + x

    plan = assert_backends_agree(build, floats(2, 5, 6), open_axes=(0, 1))
    assert sum(step.ops != ("reshape",) for step in plan.steps) == 1
    assert not any("pow" in step.ops for step in plan.steps)


@pytest.mark.parametrize(
    ("shape", "other"), [((2, 5, 6), (5, 1)), ((10, 2, 3), (3,)), ((60,), (1, 1))]
)
def test_operands_that_fit_only_the_new_shape_meet_that(shape, other):
    def build(x):
        return hr.reshape(x @ floats(4, 6), shape) * floats(*other)

    assert_backends_agree(build, floats(10, 4))


def test_a_reshape_between_two_products_comes_to_rest():
    def build(x):
        return hr.reshape(hr.reshape(x, [10, 4]) @ floats(4, 6), [2, 5, 6]) + x @ floats(4, 6)

    assert_backends_agree(build, floats(2, 5, 4))


def test_heads_are_counted_beside_a_size_that_is_a_sum():
    g = hr.Graph()
    patches = g.placeholder("patches", "float32", ["batch", "count", 12])
    tokens = hr.pad(patches, [(0, 0), (1, 0), (0, 0)])
    batch, count, _ = hr.unstack(hr.shape(tokens))
    assert hr.reshape(tokens, [batch, count, -1, 4]).shape == (None, None, 3, 4)


def test_a_dilated_window_of_the_images_size_is_no_global_pooling():
    pool = Pool(
        "max_pool", (2, 2), WindowAttributes((1, 1), (2, 2), ((0, 0), (0, 0)))
    )  # as ONNX can state
    assert_backends_agree(lambda x: apply(pool, x), floats(1, 2, 2, 3))
