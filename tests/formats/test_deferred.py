"""Converters that wait for ranks, and unknown ops that are blamed alone."""

import io
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import headrace as hr
from formats.samediff.writing import File
from formats.tensorflow.recorded import const, node, placeholder

X = np.arange(8, dtype="float32").reshape(2, 4)
REVERSED = np.float32([[2, 1, 0, 3], [5, 4, 6, 7]])
LENGTHS = const("n", [3, 2], shape=[2])


def text_graph(*nodes, **options):
    return hr.load(io.BytesIO("".join(nodes).encode()), **options)


def reverse(name, x, **attributes):
    return node(name, "ReverseSequence", x, "n", seq_dim="i: 1", **attributes)


def onnx_graph(nodes, inputs, weights=(), opset=18, **options):
    """Its inputs are given as (dtype, shape), and its output 'y' has no declared type."""
    ports = [helper.make_tensor_value_info(name, *type) for name, type in inputs.items()]
    stored = [numpy_helper.from_array(value, name) for name, value in dict(weights).items()]
    graph = helper.make_graph(nodes, "g", ports, [onnx.ValueInfoProto(name="y")], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return hr.load(io.BytesIO(model.SerializeToString()), **options)


@pytest.fixture
def g():
    return text_graph(placeholder("x"), LENGTHS, reverse("r", "x"), node("y", "Square", "r"))


def test_each_rank_gets_its_plan_and_each_tensor_can_be_fed(g, backend):
    assert not g.summary().unsupported
    assert g.run({"x": X}, "r", backend=backend).tolist() == REVERSED.tolist()
    assert g.run({"x": X[..., None]}, "r", backend=backend).tolist() == REVERSED[..., None].tolist()
    assert g.run({"x": X, "n": [1, 1]}, "r", backend=backend).tolist() == X.tolist()
    assert g.run({"r": 3}, "y", backend=backend) == 9
    with pytest.raises(hr.Error, match=r"Node 'r' \(ReverseSequence\)"):
        g.run({"x": X[0]}, "r", backend=backend)


def test_gradients_of_two_orders_are_saved_too(g, backend):
    first = hr.grad(g["y"] * X, g["x"])
    second = hr.grad(first, g["x"])
    names = [first.name, second.name]
    results = pickle.loads(pickle.dumps(g)).run({"x": X}, names, backend=backend)
    np.testing.assert_array_equal(results, [2 * X * REVERSED, 2 * REVERSED])


def test_a_file_that_was_saved_once_gives_its_answers(backend):
    g = hr.load(Path(__file__).parent / "hr" / "fixtures" / "deferred.hr")
    feeds = {"x": X, "logits": np.log([[[0.4, 0.6]], [[0.4, 0.6]]]), "a": [[3, 1]], "b": [[1, 2]]}
    fetches = ["r", "gradient", "turned", "search:1", "search:3", "union:1"]
    r, gradient, turned, labels, score, union = g.run(feeds, fetches, backend=backend)
    np.testing.assert_array_equal([r, gradient], [REVERSED, 2 * X])
    assert turned.tolist() == REVERSED.T.tolist()
    assert labels.tolist() == [0] and union.tolist() == [1, 2, 3]
    np.testing.assert_allclose(score, [[np.log(1 - 0.6**2)]], 1e-6)  # all but two blanks


def test_a_saved_graph_is_the_same_graph(g):
    assert hr.edit.difference(g, pickle.loads(pickle.dumps(g))) is None


def test_listeners_see_the_files_node(g):
    recorder = hr.listeners.Recorder(g["r"])
    g.run({"x": X}, "y", listeners=[recorder])
    assert recorder[g["r"]][0].tolist() == REVERSED.tolist()


def test_an_edit_that_tells_the_rank_expands_it(g, tmp_path):
    with pytest.raises(hr.UnsupportedError, match=r"hr\.edit\.replace"):
        g.save(tmp_path / "m.onnx")
    held = g["r"]
    hr.edit.replace(g, "x", g.placeholder("matrix", "float32", [2, 4]))
    assert held.shape == (2, 4) and "deferred" not in {node.kind for node in g.nodes}
    g.save(tmp_path / "m.onnx")
    (y,) = hr.load(tmp_path / "m.onnx").run({"matrix": X}, backend="numpy").values()
    assert y.tolist() == (REVERSED**2).tolist()


def test_what_no_rank_would_mend_stays_unsupported():
    g = text_graph(placeholder("x"), LENGTHS, reverse("r", "x", novel="b: true"))
    assert g.summary().unsupported == {"ReverseSequence": 1}


def test_an_onnx_node_with_several_outputs(backend):
    norm = helper.make_node("LayerNormalization", ["x", "s"], ["y", "", "inverse"], axis=1)
    g = onnx_graph([norm], {"x": (TensorProto.FLOAT, None)}, {"s": np.ones(4, "float32")})
    inverse = 1 / np.sqrt(X.var(1, keepdims=True) + 1e-5)
    for _ in range(2):
        (name,) = g.inputs
        results = pickle.loads(pickle.dumps(g)).run({name: X}, ["y", "inverse"], backend=backend)
        np.testing.assert_allclose(results[0], (X - X.mean(1, keepdims=True)) * inverse, 1e-5)
        np.testing.assert_allclose(results[1], inverse, 1e-5)
        hr.edit.replace(g, name, g.placeholder(f"{name}_", "float32", [None, 4]))
    assert g["inverse"].shape == (None, 1)


def test_a_size_that_a_converter_needs_gets_its_own_plan(backend):
    """The number of axes to add is the length of a fed vector."""
    inputs = {"x": (TensorProto.FLOAT, [2, 4]), "axes": (TensorProto.INT64, [None])}
    g = onnx_graph([helper.make_node("Unsqueeze", ["x", "axes"], ["y"])], inputs)
    for axes in ([0], [0, 3], [1]):
        y = g.run({"x": X, "axes": axes}, "y", backend=backend)
        np.testing.assert_array_equal(y, np.expand_dims(X, axes), strict=True)


def test_a_product_takes_a_vector_where_the_rank_was_open(backend):
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    g = onnx_graph([product], {"x": (TensorProto.FLOAT, None)}, {"w": X})
    np.testing.assert_array_equal(g.run({"x": [1, 2]}, "y", backend=backend), [1, 2] @ X)


def test_a_samediff_node_waits_too():
    file = File()
    operands = file.placeholder("x", None), file.constant("w", X.T.copy())
    file.op("tensordot", "y", *operands, ints=[1, 1, 1, 0])
    g = pickle.loads(pickle.dumps(hr.load(io.BytesIO(file.bytes()))))
    assert g["y"].producer.kind == "deferred"
    np.testing.assert_array_equal(g.run({"x": X}, "y", backend="numpy"), X @ X.T)


def unknown_then_ordinary(**options):
    chain = [reverse(f"r{i}", f"r{i - 1}" if i else "m") for i in range(21)]
    picks = node("y", "GatherV2", "r20", "m:1", "axis", Tindices="type: DT_INT64")
    sources = placeholder("x"), LENGTHS, const("axis", 0)
    return text_graph(*sources, node("m", "Mystery", "x"), *chain, picks, **options)


def test_an_unknown_op_is_blamed_alone_and_the_advice_works():
    g = unknown_then_ordinary()
    assert g.summary().unsupported == {"Mystery": 1}
    with pytest.raises(hr.UnsupportedError, match=r"cannot run: Mystery at 'm'\. Supply"):
        g.run({"x": X}, "y")
    assert g.run({"m:0": X, "m:1": [1]}, "y", backend="numpy").tolist() == [REVERSED[1].tolist()]
    custom = {"Mystery": lambda x: [x, x.graph.constant([1], "int64")]}
    g.save(file := io.BytesIO())
    saved = hr.load(io.BytesIO(file.getvalue()), custom=custom)
    for mended in (unknown_then_ordinary(custom=custom), saved):
        assert mended.run({"x": X}, "y", backend="numpy").tolist() == [REVERSED[1].tolist()]


def test_onnx_readers_tell_the_dtypes_of_an_unknown_op():
    nodes = [
        helper.make_node("Embed", ["ids"], ["vectors", "rows"], domain="mine"),
        helper.make_node("Transpose", ["vectors"], ["turned"]),
        helper.make_node("MatMul", ["turned", "w"], ["product"]),
        helper.make_node("Gather", ["product", "rows"], ["y"]),
    ]
    g = onnx_graph(nodes, {"ids": (TensorProto.STRING, [None])}, {"w": X})
    assert g.summary().unsupported == {"mine.Embed": 1}
    y = g.run({"vectors": X, "rows": [3]}, "y", backend="numpy")
    assert y.tolist() == (X.T @ X)[[3]].tolist()


def test_xla_points_to_the_keras_file():
    g = text_graph(placeholder("x"), node("y", "XlaCallModule", "x"))
    with pytest.raises(hr.UnsupportedError, match=r"XlaCallModule at 'y'.* \.keras file"):
        g.run({"x": X})
