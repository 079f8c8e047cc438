"""Gradients through branches, loops and the lists that they fill."""

import numpy as np
import pytest

import headrace as hr
from differences import assert_gradients, doubles

X, W = doubles(4, 3), doubles(3, 3) / 2


def repeated(n, step, *state):
    return hr.while_loop(lambda i, *_: i < n, lambda i, *s: (i + 1, *step(i, *s)), (0, *state))[1:]


def recurrent(x, w, n):
    return hr.scan(lambda h, row: (hr.tanh(h @ w + row), h * row), x[0], x[:n])[1]


def growing(x, w, n):
    return repeated(n, lambda i, rows: [hr.concat([rows, hr.sin(rows[-1:] @ w)])], x)[0]


def swapping(x, w, n):
    return repeated(n, lambda i, a, b, kept: (b * 0.9, hr.sin(a @ kept), kept), x, x * 2, w)[0]


def triangular(x, w, n):
    def outer(i, total):
        return repeated(i, lambda j, inner: [hr.tanh(inner @ w) + x[j] * x[i]], total)

    return repeated(n, outer, x[0])[0]


def branch_in_loop(x, w, n):
    def step(i, h, rows):
        def write():
            return hr.sin(h @ w), hr.lists.write(rows, i, h * x[i])

        return hr.switch(i % 3, [write, lambda: (h + x[i], rows), lambda: (x[0], rows)])

    h, rows = repeated(n, step, x[0], hr.lists.unstack(x))
    return hr.lists.stack(rows) * h


def loop_in_branch(x, w, n):
    return hr.cond(n > 1, lambda: hr.exp(swapping(x, w, n)), lambda: x * x)


def until_large(x, w, n):
    return hr.while_loop(lambda y: hr.sum(y * y) < 300, lambda y: y * 1.5 + hr.tanh(y @ w), x)


def reads_its_own_list(x, w, n):
    def step(i, rows):
        return [hr.lists.append(rows, hr.tanh(hr.lists.read(rows, i) @ (w * 2).T))]

    return hr.lists.stack(repeated(n, step, hr.lists.unstack(x[:1]))[0])


def custom_in_loop(x, w, n):
    def step(i, y):
        return [hr.custom_gradient(hr.sin(y), y, lambda dy: dy * hr.cos(y)) @ w]

    return repeated(n, step, x)[0]


def steady_of_open_size(x, w, n):
    def step(i, total):
        rows = hr.reshape(hr.sin(x[:n]), [-1, 3])
        return [hr.tanh(total @ w + hr.sum(rows, axis=0))]

    return repeated(2, step, x[0])[0]


def inner_loop_reads_one_element(x, w, n):
    def outer(i, h, rows):
        rows = hr.lists.write(rows, 0, hr.sin(h))
        return *repeated(2, lambda j, y: [hr.tanh(y @ w) * hr.lists.read(rows, 0)], h), rows

    return repeated(n, outer, x[0], hr.lists.unstack(x))[0]


def through_identities(x, w, n):
    """As a loop that came as Switch and Merge."""

    def step(i, h, rows, whole):
        rows, whole = hr.identity(rows), hr.identity(whole)
        row = hr.cond(i > 0, lambda: hr.identity(whole)[i], lambda: hr.identity(x)[0] * x[1])
        h = hr.tanh(h @ w + hr.lists.read(hr.identity(rows), i) * row)
        return h, hr.identity(rows), hr.identity(whole)

    return repeated(n, step, x[0], hr.lists.unstack(x), x)[0]


MODELS = [recurrent, growing, swapping, triangular, branch_in_loop, loop_in_branch, until_large]
MODELS += [reads_its_own_list, custom_in_loop, steady_of_open_size, through_identities]
MODELS += [inner_loop_reads_one_element]


@pytest.mark.parametrize("model", MODELS)
def test_gradients_of_first_and_second_order(backend, model):
    assert_gradients(backend, model, X, W, np.int32(4))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("count", [0, 3])
def test_unknown_sizes_and_loops_that_never_run(backend, model, count):
    assert_gradients(backend, model, X, W, np.int32(count), declared="rank", order=1)


@pytest.mark.parametrize("model", MODELS)
def test_the_backward_pass_is_generated_code(model):
    g = hr.Graph()
    x, w = g.placeholder("x", "float32", [None, 3]), g.placeholder("w", "float32", [3, 3])
    gradients = hr.grad(model(x, w, g.placeholder("n", "int32", [])), [x, w])
    assert not g.explain(None, gradients).fallbacks


def test_the_branch_not_taken_adds_no_nan(backend):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [])
    slope = hr.grad(hr.cond(x > 0, lambda: hr.sqrt(x), lambda: x * 3), x)
    assert [g.run({x: at}, slope, backend=backend) for at in (4, 0, -1)] == [0.25, 3, 3]


def test_the_backward_pass_draws_nothing_anew_and_repeats_no_effect(backend):
    g = hr.Graph()
    x, calls = g.placeholder("x", "float64", [50]), g.variable("calls", 0)

    def step(i, y):
        hr.assign_add(calls, 1)
        return [hr.random.dropout(y, 0.2)]

    (y,) = repeated(3, step, x)
    value, slope = g.run({x: np.ones(50)}, [y, hr.grad(y, x)], training=True, backend=backend)
    assert 0 < np.count_nonzero(value) < 50
    np.testing.assert_allclose(slope, value)
    assert calls.value == 3


def test_a_variable_counts_as_it_was_when_it_was_read(backend):
    g = hr.Graph()
    x, factor = g.placeholder("x", "float32", []), g.variable("factor", 2.0)

    def step(i, y):
        scaled = y * factor
        hr.assign_add(factor, 1)
        return [scaled]

    assert g.run({x: 1}, hr.grad(repeated(3, step, x)[0], x), backend=backend) == 2 * 3 * 4


def test_a_gradient_can_be_taken_inside_a_loop(backend):
    g = hr.Graph()
    start = g.placeholder("start", "float64", [])

    def descend(i, x):
        (cube,) = repeated(2, lambda j, power: [power * x], x)
        return [x - 0.1 * hr.grad(cube, x)]

    expected = 1.0
    for _ in range(5):
        expected -= 0.1 * 3 * expected**2
    assert g.run({start: 1}, repeated(5, descend, start)[0], backend=backend) == pytest.approx(
        expected
    )


def test_a_loop_keeps_no_copies_of_what_it_only_slices():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 8])
    _, ys = hr.scan(lambda h, row: (hr.tanh(h + row), h), x[0], x)
    steps = g.explain({x: np.ones((1000, 8), "f")}, hr.grad(ys, x)).steps
    whole = [step.ops for step in steps if step.depth and "float32[1000, 8]" in step.results]
    assert whole == [("slice_add",)]


def test_an_identity_does_not_make_an_iteration_pay_for_all_rows():
    g = hr.Graph()
    x, w = g.placeholder("x", "float32", [None, 3]), g.constant(W, "float32")
    slope = hr.grad(through_identities(x, w, g.constant(9)), x)
    steps = g.explain({x: np.ones((1000, 3), "f")}, slope).steps
    whole = {op for step in steps if step.depth and "[1000, 3]" in step.results for op in step.ops}
    assert whole <= {"slice_add", "cond"}


def test_the_gradient_by_an_identity_is_its_own(backend):
    g = hr.Graph()
    x = g.placeholder("x", "float32", [])
    same = hr.identity(x)
    assert g.run({x: 1}, hr.grad(same * 2 + x * 3, [same, x]), backend=backend) == [2, 5]


def test_sizes_come_from_what_the_loss_reads(backend):
    g = hr.Graph()
    _, x = (g.placeholder(name, "float32", ["batch"]) for name in ("unused", "x"))
    doubled = x * 2
    slope = hr.grad(repeated(2, lambda i, y: [y * hr.mean(y)], doubled)[0], doubled)
    for feeds in ({x: [1, 2]}, {doubled: [2, 4]}, {x: [1], doubled: [2, 4]}):
        assert g.run(feeds, slope, backend=backend).tolist() == [108, 108]


def test_a_gradient_in_a_body_refuses_a_loop_outside_it():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [])
    (cube,) = repeated(2, lambda i, y: [y * x], x)
    with pytest.raises(hr.GraphError, match="before the body"):
        hr.cond(x > 0, lambda: hr.grad(cube, x), lambda: x)
    assert g.run({x: 2}, hr.grad(cube, x)) == 12
