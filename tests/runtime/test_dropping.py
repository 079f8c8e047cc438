"""A dropped graph frees its arrays at once, unless a part of it is still held."""

import copy
import gc
import io
import weakref

import numpy as np
import pytest

import headrace as hr
from comparing import assert_same, floats
from headrace.backends.cpu.vm import memory
from headrace.compiler.weights import Weight

# Two such weights are more than the 8 MiB that is left to the collector's own pace.
X, W = floats(2, 1089), floats(1089, 1089) / 33


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def owner(array):
    while isinstance(
        base := getattr(array, "base", getattr(array, "obj", None)), np.ndarray | memoryview
    ):
        array = base
    return weakref.ref(array)


@pytest.fixture
def arrays(monkeypatch):
    """Weak references to the packed weights and the buffers that runs have made."""
    made, packed, reserve = [], Weight.array, memory.Frame.reserve

    def noted(array):
        made.append(owner(array))
        return array

    monkeypatch.setattr(Weight, "array", lambda self: noted(packed(self)))
    monkeypatch.setattr(memory.Frame, "reserve", lambda *a, **k: noted(reserve(*a, **k)))
    return made


def network(arrays):
    g = hr.Graph()
    x, w, c = g.placeholder("x", shape=[None, 1089]), g.variable("w", W), g.constant(W, name="c")
    first = hr.tanh(x @ w)
    _, last = hr.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y @ c), (0, first))
    g.outputs = [hr.identity(last, name="y")]
    arrays += [owner(w.value), owner(c.value)]
    return g


Y = np.tanh(X @ W) @ W @ W


def alive(arrays):
    return sum(array() is not None for array in arrays)


def fitted(g, backend):
    hr.loss.squared_error(g.placeholder("t", shape=[None, 1089]), g["y"])
    hr.fit_batch(g, {"x": X, "t": X}, optimizer=hr.optim.Adam(), backend=backend)


USES = {
    "run": lambda g, backend: g.run({"x": X}, backend=backend),
    "function": lambda g, backend: g.function(backend=backend)(X),
    "explain": lambda g, backend: (g.explain(backend=backend), g.infer(), g.summary()),
    "copy": lambda g, backend: hr.edit.copy(g).run({"x": X}, backend=backend),
    "save": lambda g, backend: g.save(io.BytesIO()),
    "edit": lambda g, backend: (g.run({"x": X}, backend=backend), g.set_value("c", W)),
    "fit": fitted,
}


@pytest.mark.parametrize("use", USES)
def test_dropping_a_graph_frees_weights_and_buffers(backend, arrays, use):
    g = network(arrays)
    USES[use](g, backend)
    arrays.append(owner(g["w"].value))
    assert alive(arrays)
    del g
    assert not alive(arrays)


def test_an_optimisers_state_goes_with_it(backend):
    g, first = network([]), hr.optim.Adam()
    hr.loss.squared_error(g.placeholder("t", shape=[None, 1089]), g["y"])
    hr.fit_batch(g, {"x": X, "t": X}, optimizer=first, backend=backend)
    slots = [
        owner(x.value) for x in g.session.fit_states[first].optimizer_states[g["w"]].slots.values()
    ]
    hr.fit_batch(g, {"x": X, "t": X}, optimizer=hr.optim.SGD(0.0), backend=backend)
    assert alive(slots) == 2
    del first
    assert not alive(slots)


def test_a_loaded_graph_is_freed_too(backend, arrays, tmp_path):
    network([]).save(tmp_path / "m.hr")
    assert_same(hr.load(tmp_path / "m.hr").run({"x": X}, "y", backend=backend), Y)
    g = hr.load(tmp_path / "m.hr")
    arrays.append(owner(g["w"].value))
    del g
    assert not alive(arrays)


def test_a_function_keeps_its_graph_and_frees_it(backend, arrays):
    f = network(arrays).function(backend=backend)
    assert_same(f(X), Y)
    del f
    assert not alive(arrays)


@pytest.mark.parametrize(
    "hold, tensor",
    [
        (lambda g: g["w"], lambda x: x),
        (lambda g: g.node("y"), lambda node: node.outputs[0]),
        (lambda g: g.outputs, lambda outputs: outputs["y"]),
        (lambda g: g.node("y").inputs, lambda inputs: inputs[0]),
        (lambda g: g.node("y").block, lambda block: block.graph.find("x")),
    ],
)
def test_whatever_is_held_of_a_dropped_graph_works(backend, arrays, hold, tensor):
    held = hold(network(arrays))
    network([])
    assert tensor(held).graph is tensor(held).graph
    assert isinstance(tensor(held).graph, hr.Graph)
    assert_same(tensor(held).graph["w"].value, W)
    assert_same(tensor(held).graph.run({"x": X}, "y", backend=backend), Y)
    del held
    network([])  # the next graph to go takes the earlier ones along
    assert not alive(arrays)


def test_a_held_tensor_keeps_the_weights_but_not_the_plans(arrays):
    g = network(weights := [])
    g.run({"x": X})
    y = g["y"]
    del g
    assert alive([*arrays, *weights]) == 2  # each weight, in its packed form
    assert_same(y.graph.run({"x": X}, y + 1), Y + 1)


@pytest.mark.parametrize("duplicate", [hr.edit.copy, copy.deepcopy])
def test_a_copy_outlives_its_original(backend, duplicate):
    assert_same(duplicate(network([])).run({"x": X}, "y", backend=backend), Y)


@pytest.mark.parametrize("duplicate", [hr.edit.copy, hr.edit.extract, copy.deepcopy])
def test_a_copy_is_freed_when_it_is_dropped(duplicate):
    g = duplicate(network([]))
    gone = weakref.ref(g)
    del g
    assert gone() is None


@pytest.mark.parametrize(
    "use",
    [
        lambda x: hr.layers.dense(x, 2),
        lambda x: hr.layers.multi_head_attention(x, x, num_heads=1, key_dim=2),
        lambda x: hr.edit.free_batch(x.graph),
    ],
)
def test_layers_and_edits_leave_no_cycle_that_holds_the_graph(use):
    g = hr.Graph()
    use(g.placeholder("x", shape=[1, 3, 4]))
    gone = weakref.ref(g)
    del g
    assert gone() is None


def test_a_graph_within_a_cycle_of_the_users_leaves_its_tensors_whole():
    cycle = [network([])]
    cycle.append(cycle)
    y = cycle[0]["y"]
    del cycle
    gc.collect()
    assert_same(y.graph.run({"x": X}, y, backend="numpy"), Y)
