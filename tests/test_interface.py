"""What editors, type checkers and other processes see of the public names."""

import inspect
import pickle

import numpy as np
import pytest

import headrace as hr
import make_layer_types
from headrace.model import RunOptions
from headrace.train.inference.predict import PredictOptions

VALUES = np.arange(24, dtype="float32").reshape(2, 1, 3, 4) % 7 / 4 - 0.4


@pytest.mark.parametrize(
    "call",
    [
        *(f"x.{name}({axes})" for name in ("sum", "mean", "prod", "max", "min", "var", "std")
          for axes in ("", "2", "(0, -1), keepdims=True")),
        *("(x > 0).any(2)", "(x > 0).all()", "(x > 0).sum(-1, dtype='int64')", "np.mean(x, 0)"),
        *("x.argmax()", "x.argmin(-1, keepdims=True)", "x.cumsum()", "x.cumsum(2)", "x.round()"),
        *("x.reshape(4, -1)", "x.reshape((6, 4))", "x.reshape(-1)", "x.flatten()", "x.squeeze()"),
        *("x.transpose()", "x.transpose(0, 3, 1, 2)", "x.transpose([1, 0, 3, 2])", "x.clip(0, 1)"),
    ],
)  # fmt: skip
def test_a_tensors_methods_mean_what_an_arrays_do(call):
    g = hr.Graph()
    y = eval(call, {"x": g.placeholder("x", "float32", [None, 1, 3, 4]), "np": np})
    expected = eval(call, {"x": VALUES, "np": np})
    actual = g.run({"x": VALUES}, y, backend="numpy")
    np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)


def test_reshape_takes_sizes_that_only_a_run_knows():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 1, 3, 4])
    fetches = [x.reshape(hr.shape(x)[0], -1), x.flatten().reshape(hr.shape(x))]
    rows, same = g.run({x: VALUES}, fetches, backend="numpy")
    assert (rows.shape, same.shape) == ((2, 12), VALUES.shape)


@pytest.mark.parametrize("option", [{"ddof": 1}, {"out": np.zeros(())}, {"axes": 0}])
def test_a_reduction_refuses_what_it_would_ignore(option):
    with pytest.raises(TypeError, match=f"no {next(iter(option))}"):
        hr.Graph().constant([1.0, 2.0]).std(**option)


def test_a_function_can_be_pickled(backend):
    g = hr.Graph()
    x, count = g.placeholder("x", "float32", [None]), g.variable("count", np.float32(0))
    y, step = x * 2, g.group([hr.assign_add(count, 1)])
    one, several = g.function(x, y, backend=backend), g.function([x], [y, step], backend=backend)
    np.testing.assert_array_equal(one(np.ones(2, "float32")), [2, 2])
    copy, one, several = pickle.loads(pickle.dumps((g, one, several)))
    np.testing.assert_array_equal(one([1, 2, 3]), [2, 4, 6])
    assert [x if x is None else x.tolist() for x in several([4])] == [[8], None]
    assert (copy["count"].value, count.value) == (1, 0)


def test_a_pickled_function_keeps_its_options():
    g = hr.Graph()
    y = hr.where(g.training, g.placeholder("x", "float32", []), 0)
    function = g.function("x", y, training=True, backend="numpy")
    assert pickle.loads(pickle.dumps(function))(3) == 3


def test_completion_offers_only_public_names():
    modules = [hr, *filter(inspect.ismodule, (getattr(hr, name) for name in hr.__all__))]
    assert not [x.__name__ for x in modules if dir(x) != sorted(x.__all__)]
    x = hr.Graph().constant(1.0)
    offered = {*dir(x), *dir(x.graph), *dir(x.producer)}
    assert {"shape", "run", "kind"} <= offered and not {"ir", "session", "uses", "op"} & offered


def test_the_layers_types_are_those_of_today():
    """`make api` writes them anew."""
    assert make_layer_types.stub() == make_layer_types.STUB.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("function", "options", "others"),
    [(hr.Graph.run, RunOptions, set()), (hr.predict, PredictOptions, {"keep", "by_batch"})],
)
def test_the_overloads_have_every_option(function, options, others):
    parameters = inspect.signature(function).parameters.values()
    keywords = {x.name for x in parameters if x.kind is x.KEYWORD_ONLY}
    assert keywords == {*options.__annotations__, *others}
