"""What a page and a notebook are given, as far as no browser is needed to tell."""

import base64
import gzip
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import node, placeholder
from headrace.debug import view
from headrace.train.metrics.results import Confusion, Evaluation
from headrace.viz.folding import MOST_CHILDREN
from headrace.viz.statistics import Statistics
from keras_files import layer, sequential, write_h5


def content_of(page):
    packed = re.search(r'type="application/gzip">(.*?)<', page.html)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def items_in(item):
    yield item
    for child in item.get("children", ()):
        yield from items_in(child)


def steps_of(page):
    content = content_of(page)
    return [(x[1], [content["nodes"][place]["name"] for place in x[3]]) for x in content["steps"]]


def test_each_node_is_drawn_once_or_is_a_weight_and_no_group_is_large():
    g = hr.Graph()
    y = x = g.placeholder("x", "float32", [3])
    for count in range(200):
        y = hr.tanh(y * g.variable(f"w{count}", np.float32([1, 2, 3])), name="/a" * count + "/")
    y = hr.scan(lambda state, item: (state * item, state), 1.0, y)[0]
    hr.grad(hr.cond(y > 0, lambda: y * y, lambda: y), x)
    content = content_of(view(g))
    items = list(items_in(content["root"]))
    weights = [place for place, node in enumerate(content["nodes"]) if "weight" in node]
    assert sorted([x["node"] for x in items if "node" in x] + weights) == [*range(len(g.nodes))]
    assert max(len(x.get("children", ())) for x in items) <= MOST_CHILDREN
    assert {"loop", "cond", "branch", "part", "scope"} <= {x.get("kind") for x in items}


def test_a_fused_step_gives_its_time_to_its_product():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 8])
    hr.tanh(hr.matmul(x, np.ones((8, 8), "float32"), name="product"), name="y")
    assert steps_of(view(g, {x: np.ones((2, 8))})) == [("matmul + tanh", ["product"])]


def test_attention_gives_its_time_to_the_products_that_it_replaced():
    g = hr.Graph()
    q, k, v = (g.placeholder(name, "float32", [2, 16, 16]) for name in "qkv")
    hr.matmul(hr.nn.softmax(hr.matmul(q, k, name="scores")), v, name="mixed")
    feeds = dict.fromkeys("qkv", np.ones((2, 16, 16)))
    assert steps_of(view(g, feeds)) == [("attention", ["scores", "mixed"])]


def test_the_nodes_of_a_frame_have_the_ops_of_the_file(tmp_path):
    frame = {"frame_name": 's: "count"'}
    pieces = [
        placeholder("x"),
        node("enter", "Enter", "x", **frame),
        node("merge", "Merge", "enter", "next"),
        node("is", "IsFinite", "merge"),
        node("test", "LoopCond", "is"),
        node("switch", "Switch", "merge", "test"),
        node("twice", "Add", "switch:1", "switch:1"),
        node("next", "NextIteration", "twice"),
        node("exit", "Exit", "switch"),
        placeholder("p", "BOOL"),
        node("fork", "Switch", "exit", "p"),
        node("then", "Neg", "fork:1"),
        node("join", "Merge", "fork", "then"),
    ]
    (tmp_path / "graph.pbtxt").write_text("".join(pieces))
    items = items_in(content_of(view(hr.load(tmp_path / "graph.pbtxt")))["root"])
    stated = {(x["fileName"], x["op"]) for x in items if "op" in x}
    wanted = {("merge", "Merge"), ("switch", "Switch"), ("exit", "Exit"), ("fork", "Switch")}
    assert wanted | {("join", "Merge")} <= stated and "Identity" not in dict(stated).values()


def test_the_options_of_nested_layers_outlast_edits_and_files(tmp_path):
    wrapped = layer("TimeDistributed", "each", layer=layer("ReLU", "relu", max_value=6.0))
    inner = sequential([4, 2], wrapped, layer("Cropping1D", "crop", cropping=[1, 0]))
    g = hr.load(write_h5(tmp_path / "model.h5", sequential([4, 2], inner), {}))
    hr.edit.rename(g, "x", "image")
    g.save(tmp_path / "model.hr")
    assert content_of(view(hr.load(tmp_path / "model.hr")))["options"] == [
        ["model/each", [["layer", "ReLU(max_value=6.0)"]]],
        ["model/crop", [["cropping", "[1, 0]"]]],
    ]


def test_a_fused_op_of_tflite_lies_in_the_scope_of_its_first_name():
    g = hr.Graph()
    y = g.placeholder("x", "float32", [2])
    for name in ("net/a/Relu;net/a/Conv2D", "net/b/Relu;net/b/Conv2D"):
        with g.ir.converting(f"'{name}' (CONV_2D)"), g.ir.names.under(f"{name}/"):
            y = hr.tanh(-y)
    groups = content_of(view(g))["root"]["children"][1:]
    assert [(x["label"], x["op"]) for x in groups] == [
        ("a/Relu;net/a/Conv2D", "CONV_2D"),
        ("b/Relu;net/b/Conv2D", "CONV_2D"),
    ]


def test_the_levels_of_a_quantised_weight_count_as_parameters():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [1, 64])
    g.outputs = {"y": x @ g.variable("w", np.random.default_rng(0).random((64, 128), "f"))}
    hr.edit.quantize(g)
    assert 64 * 128 in [node.get("parameters") for node in content_of(view(g))["nodes"]]


def test_a_page_has_the_licence_and_replaces_only_a_page(tmp_path):
    page = view(hr.Graph())
    page.save(tmp_path / "é.html")
    assert "Chris Pettitt" in (tmp_path / "é.html").read_text("utf-8")
    with pytest.raises(hr.FormatError, match=r"must end in \.html"):
        page.save(tmp_path / "model.pb")
    with pytest.raises(hr.FormatError, match="Cannot save"):
        page.save(tmp_path / "absent/page.html")
    assert [path.name for path in tmp_path.iterdir()] == ["é.html"]


def test_statistics_are_those_of_numpy():
    finite = np.random.default_rng(0).normal(1e4, 2, 600_000).astype("float32")
    array = np.concatenate([finite, np.float32([np.nan, np.inf, -np.inf])])
    found, wide = Statistics.of(array), finite.astype("float64")
    assert (found.low, found.high, found.nans, found.infinities) == (wide.min(), wide.max(), 1, 2)
    assert (found.mean, found.deviation) == pytest.approx((wide.mean(), wide.std()), 1e-9)
    assert found.histogram(array, 7) == np.histogram(wide, 7)[0].tolist()


def test_a_broadcast_constant_is_not_expanded():
    found = Statistics.of(np.broadcast_to(np.float32([0, 4]), (10**12, 2)))
    assert (found.count, found.zeros, found.mean, found.deviation) == (2e12, 1e12, 2, 2)


def test_a_history_and_an_evaluation_show_themselves():
    g = hr.Graph(seed=0)
    logits = g.placeholder("x", "float32", [None, 2]) @ g.variable("w", np.eye(2, dtype="float32"))
    g.outputs = {"scores": hr.nn.softmax(logits)}
    g.losses = [hr.loss.sparse_softmax_cross_entropy(g.placeholder("y", "int32", [None]), logits)]
    data = {"x": np.float32([[1, 0], [0, 1], [2, 0], [3, 1]]), "y": np.int32([0, 1, 0, 1])}
    options = {"optimizer": hr.optim.Adam(), "progress": False, "backend": "numpy"}
    history = hr.fit(g, data, epochs=3, validation=data, **options)
    shown = ElementTree.fromstring(history._repr_html_())
    assert [row[1].text for row in shown.findall(".//tbody/tr")] == [
        f"{x:.4g}" for x in history.loss
    ]
    assert [x.text for x in shown.iter("span")] == ["training", "validation"]

    metrics = ["accuracy", "confusion", "roc", "pr", "calibration"]
    shown = ElementTree.fromstring(hr.evaluate(g, data, metrics, backend="numpy")._repr_html_())
    assert [x.text for x in shown.iter("td")] == ["0.75", "2", "0", "1", "1"]
    assert len(list(shown.iter("svg"))) == 3


def test_their_names_stay_text():
    name = "<script>&\"'"
    evaluation = Evaluation({name: Confusion(np.eye(1), (name,))}, 1)
    assert list(ElementTree.fromstring(evaluation._repr_html_()).itertext()).count(name) == 3
    assert "no values" in hr.History()._repr_html_()
