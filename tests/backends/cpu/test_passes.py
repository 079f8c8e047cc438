"""Several results from one pass over the elements, and variables written in place."""

import threading

import numpy as np
import pytest

import headrace as hr
from comparing import floats


def kernels(g, feeds, fetches):
    explanation = g.explain(feeds, fetches)
    assert not explanation.fallbacks
    return [step.ops for step in explanation.steps if step.ops != ("read",)]


def test_an_optimisers_step_is_one_kernel():
    g, (first, gradient) = hr.Graph(), floats(2, 300)
    dw = g.placeholder("dw", "float32", [300])
    w, m, v = (g.variable(name, abs(first)) for name in "wmv")
    mean, square = m * 0.9 + dw, v * 0.5 + dw * dw
    moved = w - mean / hr.sqrt(square)
    step = [hr.assign(m, mean), hr.assign(v, square), hr.assign(w, moved)]
    assert len(kernels(g, {dw: gradient}, [x.producer for x in step])) == 1

    expected = [abs(first)] * 3
    for _ in range(3):
        g.run({dw: gradient}, [x.producer for x in step])
        expected[1:] = expected[1] * 0.9 + gradient, expected[2] * 0.5 + gradient**2
        expected[0] = expected[0] - expected[1] / np.sqrt(expected[2])
    np.testing.assert_allclose([w.value, m.value, v.value], expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 5, 37), 1), ((5, 37), -1), ((70_001,), 0), ((9, 700, 11), (0, 1)), ((2, 40_000), 1)],
)
@pytest.mark.parametrize("declared", [True, False])
def test_sums_are_taken_while_their_terms_are_computed(shape, axes, declared):
    g, values = hr.Graph(), floats(*shape)
    x = g.placeholder("x", "float32", shape if declared else [None, *shape[1:]])
    centred = x - hr.mean(x, axes, keepdims=True)
    results = [centred, hr.mean(centred * centred, axes), hr.max(abs(centred), axes)]
    assert len(kernels(g, {x: values}, results)) == (1 if axes == -1 else 2)

    wide = values - values.mean(axes, np.float64, keepdims=True)
    expected = wide, (wide**2).mean(axes), abs(wide).max(axes)
    for actual, right in zip(g.run({x: values}, results), expected, strict=True):
        np.testing.assert_allclose(actual, right, 1e-5, 1e-5)


def test_a_value_that_was_handed_out_never_changes():
    g = hr.Graph()
    v = g.variable("v", np.zeros(5, "f"))
    step = g.function([], hr.assign_add(v, np.ones(5, "f")))
    results, values = zip(*((step(), v.value) for _ in range(3)), strict=True)
    assert [x[0] for x in results] == [x[0] for x in values] == [1, 2, 3]


@pytest.mark.parametrize("view", [lambda v: v, lambda v: v[1:], lambda v: hr.reshape(v, [2, 2])])
def test_a_reading_outlives_an_assignment(backend, view):
    g, first = hr.Graph(), np.arange(4, dtype="f")
    v = g.variable("v", first)
    before = hr.identity(view(v))
    with g.control_dependencies([before]):
        change = hr.assign(v, v * 2 + 1)
    with g.control_dependencies([change]):
        total = hr.sum(before) + hr.sum(v)
    assert g.run({}, total, backend=backend) == 6 + 16


def test_a_variable_is_assigned_from_its_own_elements(backend):
    g = hr.Graph()
    v, w = (g.variable(name, np.arange(1, 41, dtype="f")) for name in "vw")
    g.run({}, [hr.assign(v, v / v[:1] + v[:1]), hr.assign(w, hr.flip(w))], backend=backend)
    assert v.value.tolist() == list(range(2, 42)) and w.value.tolist() == list(range(40, 0, -1))


def test_a_loop_that_assigns_stays_in_generated_code():
    g = hr.Graph()
    table = g.variable("table", np.zeros((3, 2), "f"))

    def body(i):
        with g.control_dependencies([hr.scatter_add(table, i % 3, table[0] + 1)]):
            return (i + 1,)

    (count,) = hr.while_loop(lambda i: i < 5, body, (g.constant(0),))
    assert kernels(g, {}, count) and g.run({}, count) == 5
    assert table.value[:, 0].tolist() == [3, 6, 2]


def test_a_run_within_a_run_keeps_nothing_of_a_variable_that_is_being_assigned(backend):
    g, seen = hr.Graph(), []
    v = g.variable("v", np.float32(0))
    twice = g.function([], v * 2)

    def look(x):
        seen.append(twice())
        return x

    looking = hr.numpy_function(look, outputs=[("float32", [])])
    g.run(
        {},
        hr.assign_add(v, looking(hr.assign_add(v, looking(hr.assign_add(v, 1))))),
        backend=backend,
    )
    assert [*seen, twice()] == [2, 4, 8]


def test_a_bad_index_changes_no_row(backend):
    g = hr.Graph()
    table, rows = g.variable("table", np.zeros((3, 2), "f")), g.placeholder("rows", "int32", [2])
    with pytest.raises(hr.RunError, match="index 7"):
        g.run({rows: [1, 7]}, hr.scatter_add(table, rows, np.ones((2, 2), "f")), backend=backend)
    assert not table.value.any()


def test_other_threads_see_whole_steps():
    g = hr.Graph()
    a, b = (g.variable(name, np.zeros(50_000, "f")) for name in "ab")
    ones = np.ones(50_000, "f")
    step = g.function([], [hr.assign_add(a, ones).producer, hr.assign_add(b, ones).producer])
    look = g.function([], [a + 0, b * 1 + 0])
    writers = [threading.Thread(target=lambda: [step() for _ in range(150)]) for _ in range(2)]
    for writer in writers:
        writer.start()
    seen = [np.ptp(look()) for _ in range(60)]
    for writer in writers:
        writer.join()
    assert not any(seen) and a.value.min() == b.value.max() == 300
