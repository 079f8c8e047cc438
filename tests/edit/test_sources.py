"""Freezing and unfreezing, what a placeholder can become, and dtypes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as hr
from editing import HIDDEN, B, W, X, dense, nested, nested_in_numpy, refused


def test_freezing_and_unfreezing(backend):
    g = dense()
    w, f = g["dense/w"], g.function(backend=backend)
    f(X)
    g.set_value(w, -W)
    assert hr.edit.freeze(g) == {"dense/w": w} and not g.variables
    assert_allclose(f(X), 2 * np.maximum(B - X @ W, 0))
    assert list(hr.edit.unfreeze(g)) == list(g.variables) == ["dense/w", "dense/b"]
    g.set_value(w, W)
    assert_allclose(f(X), 2 * HIDDEN)


def test_freezing_a_variable_that_is_assigned():
    g = dense()
    g.group([hr.assign(g["dense/w"], W, name="reset")], name="init")
    g.outputs = ["y", "reset"]
    with refused(g, "'reset' .* assigns"):
        hr.edit.freeze(g)
    g.outputs, kept = ["y"], -g["y"]
    hr.edit.freeze(g, "dense")
    assert "reset" not in g and "init" not in g
    assert_allclose(g.run({"x": X}, kept), -2 * HIDDEN)


def frozen_network():
    """As in a frozen file: only the Identity after a constant tells its layer."""
    g = hr.Graph()

    def read(name, *shape):
        return hr.identity(g.constant(np.full(shape, 0.5, np.float32)), name=name)

    x = hr.take(read("embed/table", 9, 4), g.placeholder("ids", "int32", [None]), axis=0)
    x = x @ read("one/kernel", 4, 4).T + read("one/bias", 4)
    x = hr.nn.batch_norm(
        x, read("n/a", 4), read("n/b", 4), scale=read("n/scale", 4), offset=read("n/offset", 4)
    )
    gain = hr.rsqrt(read("m/a", 4) + 1e-3) * read("m/scale", 4)
    x = x * gain + (read("m/offset", 4) - read("m/b", 4) * gain)
    x = hr.reshape(hr.minimum(x, read("limit", 4)) * read("third"), [-1, 2])
    g.outputs = [x @ read("two/kernel", 2, 1) + read("two/bias", 1)]
    return g


@pytest.mark.parametrize(
    ("which", "expected"),
    [
        (
            None,
            "embed/table one/kernel one/bias n/scale n/offset m/scale m/offset two/kernel two/bias",
        ),
        ("*/kernel", "one/kernel two/kernel"),
        (["n", "two/"], "n/scale n/offset two/kernel two/bias"),
        (["n/a", "third"], "n/a third"),
    ],
)
def test_which_constants_are_unfrozen(which, expected):
    g = frozen_network()
    chosen = hr.edit.unfreeze(g, which)
    assert {x.readers[0].name for x in chosen.values()} == set(expected.split())
    assert chosen == dict(g.variables)


def test_choices_that_are_refused():
    g = dense()
    with refused(g, "No weight has .* 'conv"):
        hr.edit.unfreeze(g, "conv*")
    with refused(g, "'y' is not a constant or a variable"):
        hr.edit.unfreeze(g, "y")


def test_a_constant_in_a_loop_is_trained_once_unfrozen(backend):
    g = nested()
    (factor,) = hr.edit.unfreeze(g, "factor").values()
    (gradient,) = hr.grad(g.outputs["y"], [factor])
    v = X[0].astype(np.float64)
    slope = (nested_in_numpy(v, -1.999) - nested_in_numpy(v, -2.001)).sum() / 0.002
    assert_allclose(g.run({"x": v}, gradient, backend=backend), slope, rtol=1e-5)


def test_setting_a_constant_that_is_a_shape():
    g = hr.Graph()
    y = hr.reshape(g.placeholder("x", "float32", [6]), g.constant([2, 3], name="shape"))
    g.set_value("shape", [3, 2])
    assert y.shape == (3, 2)
    with refused(g, "cannot reshape"):
        g.set_value("shape", [4, 2])


@pytest.mark.parametrize(
    "edit", [hr.edit.set_default, hr.edit.make_constant, hr.edit.make_variable]
)
def test_a_placeholder_gets_a_value(edit, backend):
    g = dense()
    g.inputs = {"features": "x"}
    with refused(g, r"float32\[batch, 3\], but the value is float32\[3, 2\]"):
        edit(g, "x", W)
    with refused(g, "not a placeholder"):
        edit(g, "two", 3)
    edit(g, "features", X)
    assert not g.inputs and ("x" in g.variables) == (edit is hr.edit.make_variable)
    assert_allclose(g.run({}, "y", backend=backend), 2 * HIDDEN)
    assert_allclose(g.run({"features": X[::-1]}, "y", backend=backend), 2 * HIDDEN[::-1])


def test_a_default_leaves_the_sizes_open(backend):
    g = dense()
    hr.edit.set_default(g, "x", X)
    hr.edit.set_default(g, "x", X[:1])
    assert_allclose(g.run({}, "y", backend=backend), 2 * HIDDEN[:1])
    assert_allclose(g.run({"x": X}, "y", backend=backend), 2 * HIDDEN)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_precision(dtype, backend):
    g = dense()
    y = g["y"] + hr.argmax(g["x"], axis=1, keepdims=True).astype("float32")
    g.run({"x": X}, y, backend=backend)
    hr.edit.set_precision(g, dtype)
    assert {x.dtype.name for x in g.tensors if x.dtype.kind != "i"} == {dtype}
    result = g.run({"x": X}, y, backend=backend)
    assert result.dtype.name == dtype
    assert_allclose(result.astype(np.float32), 2 * HIDDEN + [[2], [1]], rtol=1e-2)


def test_precision_in_loops_and_lists(backend):
    g = hr.Graph()
    _, sums = hr.scan(lambda s, x: (s + x, s + x), 0.0, g.placeholder("x", "float32", [None]))
    hr.edit.set_precision(g, "float64")
    assert g.run({"x": [1, 1e-12]}, sums, backend=backend).tolist() == [1, 1 + 1e-12]


def test_random_numbers_survive_half_precision(backend):
    g = hr.Graph(seed=0)
    g.outputs = {"y": g.placeholder("x", "float32", []) + hr.random.normal([500], graph=g)}
    half = hr.edit.copy(g)
    hr.edit.set_precision(half, "float16")
    wide, narrow = (graph.run({"x": 0}, "y", backend=backend) for graph in (g, half))
    assert narrow.dtype == np.float16
    assert_allclose(narrow, wide, atol=2e-3)


@pytest.mark.parametrize("value", [1e9, 1e-12])
def test_a_value_that_the_precision_lacks_is_refused(value):
    g = dense()
    g.set_value("two", value)
    with refused(g, "'two' holds .* float16 cannot"):
        hr.edit.set_precision(g, "float16")
    assert g["dense/w"].value.dtype == np.float32
    with refused(g, "not int32"):
        hr.edit.set_precision(g, "int32")


def test_the_dtype_of_sources(backend):
    g = hr.Graph()
    y = g.placeholder("x", "float32", [2]) * g.variable("k", [2.0, 0.5])
    with refused(g, "one dtype.*cast=True"):
        hr.edit.set_dtype(g, "x", "uint8")
    with refused(g, "'k' holds 0.5"):
        hr.edit.set_dtype(g, ["x", "k"], "int32")
    hr.edit.set_dtype(g, ["x", "k"], "float64")
    assert y.dtype == np.float64
    hr.edit.set_dtype(g, "x", "uint8", cast=True)
    assert g["x"].dtype == np.uint8
    assert g.run({"x": [200, 3]}, y, backend=backend).tolist() == [400, 1.5]


def test_a_precision_that_would_change_the_bits_of_a_bitcast_is_refused():
    g = hr.Graph()
    y = hr.bitcast(g.placeholder("x", "float32", [2]), "uint8", name="bytes")
    with pytest.raises(hr.GraphError, match=r"'bytes'.* bits of float32"):
        hr.edit.set_precision(g, "float16")
    assert y.shape == (2, 4)
