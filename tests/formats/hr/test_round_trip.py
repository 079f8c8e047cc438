"""A graph comes back from its file as it was."""

import copy
import multiprocessing
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import headrace as hr
from formats.hr.saved import as_bytes, load_bytes, resaved, structure
from headrace.ir.dtypes import as_dtype
from headrace.ops.sources import Constant
from headrace.ops.state.storage import VariableStorage
from headrace.ops.state.variables import Variable

DIGITS = Path(__file__).parents[3] / "examples" / "digits" / "digits.pb"
DTYPES = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


@pytest.fixture
def g():
    return hr.Graph(seed=3)


def recurrent(g):
    xs = g.placeholder("xs", "float32", ["steps", 2])
    w = g.variable("w", [[0.5, -0.25], [0.125, 0.75]])

    def step(state, x):
        state = hr.cond(x[0] > 0, lambda: hr.tanh(state @ w + x), lambda: state * x)
        return state, state

    _, ys = hr.scan(step, g.constant([1.0, 1.0]), xs)
    return hr.sum(ys * ys, name="loss"), w, xs


XS = np.float32([[1, 2], [-1, 0.5], [0.25, -2]])


def test_an_imported_graph_keeps_its_names_and_every_bit(tmp_path, backend):
    g = hr.load(DIGITS)
    g.save(tmp_path / "digits.hr")
    again = hr.load(tmp_path / "digits.hr")
    assert structure(again) == structure(g)
    assert again.summary() == g.summary()
    ((name, x),) = g.inputs.items()
    feeds = {name.removesuffix(":0"): np.random.default_rng(0).random((2, *x.shape[1:]))}
    np.testing.assert_equal(again.run(feeds, backend=backend), g.run(feeds, backend=backend))


def test_a_loop_with_its_gradients_keeps_every_bit(g, backend):
    loss, w, xs = recurrent(g)
    dw, dxs = hr.grad(loss, [w, xs])
    names = [x.name for x in (loss, dw, dxs, *hr.grad(hr.sum(dw * dw), [w]))]
    again = resaved(g)
    assert [row[:2] for row in structure(again)] == [row[:2] for row in structure(g)]
    before, after = (graph.run({"xs": XS}, names, backend=backend) for graph in (g, again))
    assert np.all(before[-1] != 0)
    np.testing.assert_equal(after, before)


def test_a_loaded_loop_can_be_differentiated(g):
    loss, w, _ = recurrent(g)
    again = resaved(g)
    gradients = again.run({"xs": XS}, hr.grad(again["loss"], [again["w"]]))
    np.testing.assert_equal(gradients, g.run({"xs": XS}, hr.grad(loss, [w])))


def test_an_edited_graph_comes_back(g):
    loss, w, _ = recurrent(g)
    hr.edit.rename(g, w, "loss:0")
    part = hr.edit.extract(g, outputs={"cost": loss})
    hr.edit.freeze(part)
    again = resaved(part)
    assert structure(again) == structure(part)
    assert again.run({"xs": XS}, "cost") == g.run({"xs": XS}, loss)


def test_a_value_that_became_an_attribute_still_cannot_be_fed():
    text = b"""
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "axis" op: "Const"
           attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 0 } } } }
    node { name: "y" op: "ExpandDims" input: "x" input: "axis" }
    """
    with pytest.raises(hr.FeedError, match=r"'y' \(ExpandDims\) took its value as an attribute"):
        resaved(load_bytes(text)).run({"x": [1.0], "axis": 1}, "y")


def test_the_same_graph_gives_the_same_bytes(g):
    recurrent(g)
    assert as_bytes(resaved(g)) == as_bytes(g)


@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (70, 301)])
def test_values_of_every_dtype_come_back_aligned(g, tmp_path, shape):
    numbers = np.random.default_rng(0).integers(0, 100, shape)
    for dtype in DTYPES:
        g.constant(np.asarray(numbers).astype(as_dtype(dtype)), name=dtype)
    g.constant(np.asarray(numbers).astype("S"), name="string")
    g.save(tmp_path / "values.hr")
    for graph in (hr.load(tmp_path / "values.hr"), resaved(g), copy.deepcopy(g)):
        for x in g.tensors:
            value = graph[x.name].value
            np.testing.assert_array_equal(value, x.value, strict=True)
            assert value.flags.aligned and not value.flags.writeable


def test_odd_bytes_and_names_survive(g):
    g.constant([b"a\0", b"", b"\xff\0b"], name="__metadata__")
    g.constant(np.uint32([0x7FC00001, 0x80000000]).view("float32"), name='größe "1"\n')
    again = resaved(g)
    assert again["__metadata__"].value.tolist() == [b"a\0", b"", b"\xff\0b"]
    assert again['größe "1"\n'].value.view("uint32").tolist() == [0x7FC00001, 0x80000000]


def test_safetensors_reads_the_weights_by_their_names(g, tmp_path):
    kernel = np.random.default_rng(0).random((100, 90), "float32")
    g.variable("dense/kernel", kernel)
    g.ir.source(Constant(np.broadcast_to(np.float64(2), (5,))), "dense/bias")
    g.constant([True, False, True], name="mask")
    g.constant([1j], name="wave")
    g.constant(["ab", "c"], name="words")
    g.save(tmp_path / "m.hr")
    weights = load_file(tmp_path / "m.hr")
    for name in ("dense/kernel", "dense/bias", "mask", "wave"):
        np.testing.assert_array_equal(weights[name], g[name].value, strict=True)
    assert weights["words"].tobytes() == np.uint64([2, 3]).tobytes() + b"abc"


def test_saving_copies_no_weight_and_loading_holds_each_once(g, tmp_path):
    resaved(g)  # so that no import is measured
    g.constant(np.ones((1000, 2000), "float32"), name="w")
    tracemalloc.start()
    try:
        g.save(tmp_path / "m.hr")
        total = hr.load(tmp_path / "m.hr")["w"].value.sum()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 2e6 and peak < 9e6


def test_what_memory_holds_once_is_stored_once(g):
    row, large = np.float32([1, 2, 3]), np.ones(10_000, "float32")
    g.ir.source(Constant(np.broadcast_to(row, (10**8, 3))), "rows")
    for name in "abc":
        g.ir.source(Constant(large), name)
    assert len(as_bytes(g)) < 1.1 * large.nbytes
    rows = resaved(g)["rows"].value
    assert (rows.shape, rows.strides[0], rows[-1].tolist()) == ((10**8, 3), 0, [1, 2, 3])


def test_roles_keep_their_keys_and_order(g):
    a, b = g.placeholder("a"), g.placeholder("b")
    total = hr.add(a, b, name="total")
    g.inputs, g.outputs, g.losses = {"z": b, "age": a}, {"age": total}, {"cost": total}
    again = resaved(g)
    again.placeholder("later")
    assert [(key, x.name) for key, x in again.inputs.items()] == [("z", "b"), ("age", "a")]
    assert (again.outputs, again.losses) == ({"age": again["total"]}, {"cost": again["total"]})


def test_roles_that_were_not_set_go_on_following_the_graph(g):
    hr.negative(g.placeholder("a"), name="minus")
    again = resaved(g)
    hr.add(again["minus"], again.placeholder("b"), name="total")
    assert (list(again.inputs), list(again.outputs)) == (["a", "b"], ["total"])


def test_named_sizes_stay_tied(g):
    hr.add(*(g.placeholder(name, "float32", ["n"]) for name in "ab"), name="total")
    again = resaved(g)
    assert again.placeholder("c", "float32", ["n"]).type == again["a"].type == again["b"].type
    with pytest.raises(hr.FeedError):
        again.run({"a": [1.0], "b": [1.0, 2.0]}, "total")


def test_variables_are_shared_again_and_leave_the_file_alone(g, tmp_path, backend):
    count = g.variable("count", np.zeros(9000, "int32"), trainable=False)
    g.variable("w", 1.0)
    g.run({}, hr.assign_add(count, np.ones(9000, "int32"), name="step"))
    g.save(tmp_path / "m.hr")
    again = hr.load(tmp_path / "m.hr")
    again.run({}, "step", backend=backend)
    assert [x.producer.op.storage.trainable for x in again.variables.values()] == [False, True]
    values = [graph["count"].value[-1] for graph in (again, g, hr.load(tmp_path / "m.hr"))]
    assert values == [2, 1, 1]


def test_a_variable_without_a_value_stays_so(g):
    g.ir.source(Variable(VariableStorage(np.zeros(2), True, unset="v")), "v")
    with pytest.raises(hr.RunError, match="'v' has no value yet"):
        resaved(g).run({}, "v")


def test_effects_in_bodies_and_control_inputs_still_run(g, backend):
    v = g.variable("v", 1)

    def body(i):
        hr.assign(v, v * 3)
        hr.assign_add(v, 1)
        return i + 1

    with g.control_dependencies([hr.while_loop(lambda i: i < 2, body, g.constant(0))]):
        hr.identity(v, name="after")
    assert resaved(g).run({}, "after", backend=backend) == 13


def test_random_numbers_go_on_where_they_were(g, backend):
    hr.random.uniform([4], graph=g, name="noise")
    first = g.run({}, "noise")
    again = resaved(g)
    second = again.run({}, "noise", backend=backend)
    assert second.tolist() == g.run({}, "noise").tolist() != first.tolist()
    made = [x.variable("w", shape=[3, 3], init=hr.init.glorot_uniform()) for x in (g, again)]
    np.testing.assert_array_equal(made[0].value, made[1].value)


def test_the_training_flag_stays_one_tensor(g):
    hr.where(g.training, g.constant(1), 0, name="mode")
    again = resaved(g)
    assert again.training in again["mode"].producer.inputs
    assert again.run({}, "mode", training=True) == 1


def test_a_deep_graph_needs_no_deep_stack(g):
    y = g.placeholder("x", "float32", [])
    for _ in range(3000):
        y = -y
    assert pickle.loads(pickle.dumps(g)).run({"x": 2.0}, y.name, backend="numpy") == 2


def test_a_deep_copy_has_its_own_variables(g):
    g.variable("v", 1.0)
    again = copy.deepcopy(g)
    again.set_value("v", 2.0)
    assert (g["v"].value, again["v"].value) == (1, 2)


def test_a_graph_reaches_a_spawned_process(g):
    loss, _, _ = recurrent(g)
    hr.numpy_function(np.cbrt)(loss)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.apply(hr.Graph.run, (g, {"xs": XS}), {"backend": "numpy"})
    np.testing.assert_equal(results, g.run({"xs": XS}, backend="numpy"))


def test_a_closed_graph_is_not_saved_as_an_empty_one(g):
    g.close()
    for write in (as_bytes, pickle.dumps):
        with pytest.raises(hr.GraphError, match="closed"):
            write(g)
