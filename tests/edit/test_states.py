"""`hr.edit.expose_states`, against the graph that keeps its states."""

import numpy as np
import onnxruntime
import pytest

import headrace as hr

STEPS = np.random.default_rng(0).standard_normal((3, 2, 4, 5), "float32")


def stateful():
    g = hr.Graph(seed=0)
    x = g.placeholder("x", "float32", [2, 4, 5])
    g.outputs = {"y": hr.layers.lstm(x, 3, stateful=True)}
    return g


def test_onnx_runtime_carries_the_states_from_where_they_were(tmp_path):
    g = stateful()
    g.run({"x": STEPS[0]}, backend="numpy")
    with pytest.raises(hr.Error, match=r"hr\.edit\.expose_states"):
        g.save(tmp_path / "model.onnx")
    hr.edit.expose_states(exposed := hr.edit.copy(g))
    exposed.save(tmp_path / "model.onnx")
    session, states = onnxruntime.InferenceSession(tmp_path / "model.onnx"), {}
    for x in STEPS[1:]:
        y, *following = session.run(None, {"x": x} | states)
        states = dict(zip(list(exposed.inputs)[1:], following, strict=True))
        np.testing.assert_allclose(y, g.run({"x": x}, "y", backend="numpy"), 1e-5, 1e-6)


def test_a_reader_after_an_assignment_gets_the_new_value():
    g = stateful()
    state = next(iter(g.ir.metadata.states))
    before = state + 1
    with g.control_dependencies([before]):
        assigned = hr.assign(state, before)
    with g.control_dependencies([assigned]):
        g.outputs = {"y": state * 10}
    hr.edit.expose_states(g)
    results = g.run(
        {state: np.ones((2, 3), "float32")}, ["y", f"{state.name}/next"], backend="numpy"
    )
    assert [x[0, 0] for x in results] == [20, 2]


def test_what_is_no_plain_state_is_refused():
    with pytest.raises(hr.Error, match="no stateful layer"):
        hr.edit.expose_states(hr.Graph())
    g = stateful()
    hr.assign_add(next(iter(g.ir.metadata.states)), np.ones((2, 3), "float32"))
    with pytest.raises(hr.Error, match="does not replace all of it"):
        hr.edit.expose_states(g)
    assert list(g.inputs) == ["x"]
