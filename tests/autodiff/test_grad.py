"""`hr.grad` and the calls around it, as users meet them."""

import numpy as np
import pytest

import headrace as hr


@pytest.fixture
def g():
    g = hr.Graph()
    x, w = g.placeholder("x", "float32", [None]), g.variable("w", [1.0, 2.0])
    g.variable("unused", 1.0)
    shift = g.variable("shift", 1.0, trainable=False)
    product = hr.multiply(x, w, name="product")
    hr.sum(hr.square(product * g.constant(3.0, name="gain") + shift), name="loss")
    return g


FEED = {"x": np.array([1, -1], "f")}
INNER = np.array([1, -2]) * 3 + 1


def test_any_float_tensor_has_a_gradient(g, backend):
    sources = [g[name] for name in ("x", "w", "gain", "product")]
    expected = [6 * INNER * [1, 2], 6 * INNER * [1, -1], 2 * INNER @ [1, -2], 6 * INNER]
    actual = g.run(FEED, hr.grad(g["loss"], sources), backend=backend)
    for result, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(result, wanted)


def test_losses_are_summed_and_weighted(g):
    both = hr.grad([g["loss"], g["product"]], g["w"], cotangents=[None, [10, 100]])
    np.testing.assert_allclose(g.run(FEED, both), (6 * INNER + [10, 100]) * [1, -1])
    with pytest.raises(hr.ShapeError, match="broadcast"):
        hr.grad(g["product"], g["w"], cotangents=[1, 2, 3])


def test_one_call_gives_outputs_and_gradients_and_a_second_adds_no_nodes(g):
    g.losses = ["loss"]
    for _ in range(2):
        count = len(g.nodes)
        outputs, gradients = g.run_with_gradients(FEED)
        assert outputs == {"loss": INNER @ INNER}
        assert list(gradients) == ["w"]
        np.testing.assert_allclose(gradients["w"], 6 * INNER * [1, -1])
    assert len(g.nodes) == count
    outputs, gradients = g.run_with_gradients(FEED, g["product"], wrt="x", of="product")
    assert (outputs["product"].tolist(), gradients["x"].tolist()) == ([1, -2], [1, 2])


def test_without_losses_the_call_says_how_to_name_one(g):
    with pytest.raises(hr.GraphError, match=r"g\.losses"):
        g.run_with_gradients(FEED)


def test_an_unconnected_tensor_is_named_or_gets_zeros(g):
    with pytest.raises(hr.GraphError, match="'loss' does not depend on 'unused'"):
        hr.grad(g["loss"], [g["w"], g["unused"]])
    assert g.run({}, hr.grad(g["loss"], g["unused"], unconnected="zeros")) == 0


def test_an_integer_tensor_is_named(g):
    with pytest.raises(hr.ShapeError, match="'count' is int32"):
        hr.grad(g["loss"], g.placeholder("count", "int32", []))


def test_an_op_without_a_gradient_matters_only_on_the_path(g):
    foreign = hr.numpy_function(np.sort, outputs=[("float32", [2])])
    loss, count = hr.sum(foreign(g["x"]) * g["w"]), len(g.nodes)
    with pytest.raises(hr.UnsupportedError, match=r"'numpy_function'.*NumPy function"):
        hr.grad(loss, g["x"])
    assert len(g.nodes) == count
    assert [g.has_gradient(name, of=loss) for name in ("x", "w", "unused")] == [False, True, False]
    assert g.run(FEED, hr.grad(loss, g["w"])).tolist() == [-1, 1]


def test_complex_numbers_on_the_path_are_refused(g):
    with pytest.raises(hr.UnsupportedError, match="complex"):
        hr.grad(abs(g["x"].astype("complex64")), g["x"])


def test_stop_gradient_makes_a_constant(g, backend):
    slope = hr.grad(g["x"] * hr.stop_gradient(g["x"]), g["x"])
    assert g.run(FEED, slope, backend=backend).tolist() == [1, -1]


def test_a_custom_gradient_replaces_the_true_one(g, backend):
    x, w = g["x"], g["w"]
    y = hr.custom_gradient(hr.round(x * w * 0.4), [x, w], lambda dy: (hr.clip(dy, -2, 2), dy * x))
    value, dx, dw = g.run(FEED, [y, *hr.grad(y * [1, 5], [x, w])], backend=backend)
    assert (value.tolist(), dx.tolist(), dw.tolist()) == ([0, -1], [1, 2], [1, -5])
    with pytest.raises(hr.ShapeError, match="its gradient is"):
        hr.custom_gradient(y, w, lambda dy: hr.sum(dy))


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [(hr.nn.relu, 0, 0), (hr.nn.relu6, 6, 0), (hr.nn.softplus, 0, 0.5), (hr.nn.elu, 0, 1)],
)
def test_kinks_have_the_slopes_that_frameworks_give_them(function, at, slope):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [])
    assert g.run({x: at}, hr.grad(function(x), x)) == slope


def test_a_tensor_inside_a_loop_is_refused(g):
    inner = []
    last = hr.while_loop(lambda y: y < 9, lambda y: inner.append(y * 2) or inner[-1], g["loss"])
    with pytest.raises(hr.GraphError, match="inside a branch or a loop"):
        hr.grad(last, inner[-1])


def test_a_graph_thousands_deep():
    g = hr.Graph()
    y = x = g.placeholder("x", "float32", [])
    for _ in range(3001):
        y = -y
    assert g.run({x: 1}, hr.grad(y, x)) == -1


def test_a_mean_of_more_elements_than_float16_can_count(backend):
    g = hr.Graph()
    x = g.placeholder("x", "float16", [None])
    slope = hr.grad(hr.mean(x), x, cotangents=1024)
    assert (g.run({x: np.ones(2**17)}, slope, backend=backend) == 2**-7).all()
