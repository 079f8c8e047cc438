"""Initialisers, regularisers and constraints of `hr.layers`, and `hr.penalty`."""

import functools

import numpy as np
import pytest

import headrace as hr
from formats.hr.saved import resaved
from train.models import X, assert_values, fit, values

NUMPY = {"backend": "numpy"}


def inputs(*shape):
    return hr.Graph(seed=0).placeholder("x", "float32", [None, *shape])


def test_an_initialiser_is_an_object_a_name_or_the_values():
    x, table = inputs(200), np.arange(6).reshape(3, 2)
    hr.layers.dense(x, 50, kernel_initializer="HeNormal", bias_initializer=hr.init.ones, name="a")
    hr.layers.dense(x, 2, kernel_initializer=hr.init.constant(3), bias_initializer=0.5, name="b")
    hr.layers.embedding(x, 3, 2, embeddings_initializer=table, name="c")
    hr.layers.batch_normalization(x, moving_variance_initializer="zeros", name="d")
    found = values(x.graph)
    assert found["a/kernel"].std() == pytest.approx(0.1, 0.03)
    for name, value in {"a/bias": 1, "b/kernel": 3, "b/bias": 0.5, "c/embeddings": table}.items():
        assert (found[name] == value).all()
    assert not found["d/moving_variance"].any()


@pytest.mark.parametrize(("unit", "forget"), [(True, 1), (False, 3)])
def test_a_wrapped_lstm_keeps_its_forget_bias(unit, forget):
    x = inputs(2, 2)
    lstm = functools.partial(hr.layers.lstm, units=1, bias_initializer=3, unit_forget_bias=unit)
    hr.layers.bidirectional(x, lstm, name="both")
    assert x.graph["both/backward_layer/bias"].value.tolist() == [3, forget, 3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernal_regularizer": "l2"}, "no weight for kernal_regularizer.*'kernel_regularizer'"),
        ({"gamma_regularizer": "l2"}, "no weight for gamma_regularizer"),
        ({"kernel_regularizer": 0.01}, "one of hr.regularizers"),
        ({"kernel_regularizer": hr.constraints.non_neg()}, "one of hr.regularizers"),
        ({"kernel_initializer": "xavier"}, "'glorot_uniform'"),
        ({"kernel_initializer": np.ones((7, 7))}, "Cannot broadcast"),
        ({"bias_regularizer": "orthogonal"}, "needs a matrix"),
        ({"bias_constraint": hr.constraints.max_norm(axis=1)}, "the axis 1"),
    ],
)
def test_a_bad_option_leaves_no_variable(options, message):
    x = inputs(3)
    with pytest.raises(hr.Error, match=message):
        hr.layers.dense(x, 2, **options)
    assert not x.graph.variables


def test_the_options_of_a_bias_may_stay_without_it():
    x = inputs(3)
    hr.layers.dense(x, 2, use_bias=False, bias_regularizer="l2", kernel_constraint=None, name="a")
    assert list(x.graph.variables) == ["a/kernel"]


def test_the_penalty_is_that_of_the_next_step_and_changes_nothing(backend):
    x, r = inputs(3), hr.regularizers
    own = {"kernel_regularizer": r.l1_l2(0.1, 0.2), "activity_regularizer": r.l1(0.3)}
    y = hr.layers.dense(x, 3, bias_initializer="ones", name="a", **own)
    hr.layers.dense(x, 3, kernel_regularizer="l2")  # which the loss does not need
    hr.loss.squared_error(x, y)
    g, data = resaved(x.graph), {"x": X}
    kernel, before, count = g["a/kernel"].value, values(g), len(g.nodes)
    weights = 0.1 * abs(kernel).sum() + 0.2 * (kernel**2).sum()
    both = weights + 0.3 * abs(X @ kernel + 1).sum() / len(X)
    assert hr.penalty(g) == pytest.approx(weights)
    assert hr.penalty(g, data, batch_size=3, backend=backend) == pytest.approx(both)
    assert hr.penalty(g, l2=2, variables="a/bias") == pytest.approx(6)
    assert len(g.nodes) == count
    assert_values(g, before)
    history = fit(g, data, optimizer=hr.optim.SGD(0), l1=0.5, batch_size=10)
    assert history["penalty"] == pytest.approx([hr.penalty(g, data, **NUMPY)])


def test_a_model_without_a_loss_has_a_penalty_too():
    x = inputs(2, 3)
    y, *_ = hr.layers.gru(x, 2, return_state=True, activity_regularizer="l2", name="a")
    assert hr.penalty(x.graph) == 0
    x.graph.outputs, data = {"y": y}, {"x": X.reshape(5, 2, 3)}
    squares = (x.graph.run(data, y, **NUMPY) ** 2).sum() / 5
    assert hr.penalty(x.graph, data, **NUMPY) == pytest.approx(0.01 * squares * 2)  # and the state


def test_a_graph_that_marks_nothing_counts_all_its_variables():
    x = inputs(3)
    hr.layers.dense(x, 2, kernel_initializer="ones", kernel_regularizer=hr.regularizers.l2(0.5))
    assert hr.penalty(x.graph) == pytest.approx(3)
