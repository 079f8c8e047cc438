"""Names, opaque nodes, custom ops and functions."""

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import const, dims, function, library, node, placeholder

X = placeholder("x")
SPLIT = [const("axis", 0), node("parts", "Split", "axis", "x", num_split="i: 2")]
MYSTERY = node("m", "Mystery", "x", gain="f: 3", T="type: DT_FLOAT")


def test_nodes_come_in_any_order_and_keep_their_names(load, backend):
    g = load(node("y", "Relu6", "parts:1"), node("y/maximum", "Neg", "y"), *SPLIT, X)
    assert g["y"] is g["y:0"] is g.node("y").outputs[0]
    assert [x.name for x in g.node("parts").outputs] == ["parts:0", "parts:1"]
    assert (list(g.inputs), list(g.outputs)) == (["x:0"], ["y/maximum:0"])
    assert g.run({"parts:1": [9.0]}, "y/maximum", backend=backend) == -6


def test_a_deep_graph_needs_no_recursion(load):
    chain = [node(f"n{i}", "Identity", f"n{i + 1}") for i in range(2000)]
    assert list(load(*chain, placeholder("n2000")).outputs) == ["n0:0"]


def test_a_constant_that_became_an_attribute_cannot_be_fed(load):
    g = load(X, *SPLIT)
    with pytest.raises(hr.FeedError, match=r"'axis:0'.*'parts' \(Split\)"):
        g.run({"x": np.ones((2, 2)), "axis": 1}, "parts:0", backend="numpy")


def test_errors_name_the_files_node(load, backend):
    g = load(X, const("at", [2], shape=[1]), node("cut", "Slice", "x", "at", "at"))
    with pytest.raises(hr.Error, match=r"'cut' \(Slice\)"):
        g.run({"x": [1.0, 2.0, 3.0]}, backend=backend)


def test_an_unknown_op_fails_only_the_runs_that_need_it(load, backend):
    shapes = f"list {{ shape {{ {dims(-1, 2)} }} }}"
    opaque = node("m", "Mystery", "x", _output_shapes=shapes)
    g = load(X, opaque, node("y", "Neg", "m", T="type: DT_INT64"), node("z", "Neg", "x"))
    assert (g["m"].dtype, g["m"].shape) == (np.int64, (None, 2))
    assert g.summary().unsupported == {"Mystery": 1}
    assert g.run({"x": 1.0}, "z", backend=backend) == -1
    assert g.run({"m": [[1, 2]]}, "y", backend=backend).tolist() == [[-1, -2]]
    with pytest.raises(hr.UnsupportedError, match="Mystery at 'm'"):
        g.run({"x": 1.0}, "y", backend=backend)
    with pytest.raises(hr.UnsupportedError, match=r"'m:1' is not among .*Mystery"):
        g.run({"x": 1.0}, "m:1", backend=backend)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (node("y", "Neg", "x", twice="b: true"), "attribute 'twice' is not supported"),
        (node("y", "SpaceToBatchND", "x", "i", "i"), "'i:0' must be a constant"),
        (node("y", "Add", "x", "i"), "one dtype"),
        (node("y", "Neg", "x", "x"), "do not fit the op"),
        (node("y", "Cast", "x", DstT="type: DT_VARIANT"), "the dtype variant"),
        (node("y", "PartitionedCall", "x", f='func { name: "f" }'), "lacks the function 'f'"),
    ],
)
def test_a_node_that_cannot_be_converted_says_why(text, reason, load):
    g = load(X, placeholder("i", "INT32"), text)
    assert [made.name for made in g.nodes] == ["x", "i", "y"]
    with pytest.raises(hr.UnsupportedError, match=reason):
        g.run({"x": 1.0, "i": 0}, "y", backend="numpy")


@pytest.mark.parametrize(
    "supplied",
    [
        lambda x, gain: x * gain,
        lambda x, **attributes: x * attributes["gain"],
        hr.numpy_function(lambda x, *, gain: np.multiply(x, gain)),
    ],
)
def test_custom_functions_get_the_attributes_that_they_name(supplied, load, backend):
    g = load(X, MYSTERY, custom={"Mystery": supplied})
    assert g.run({"x": 2.0}, "m:0", backend=backend) == 6


def test_custom_overrides_a_converter(load):
    g = load(X, node("y", "Neg", "x"), custom={"Neg": hr.numpy_function(np.sqrt)})
    assert g.run({"x": 4.0}, "y", backend="numpy") == 2


@pytest.mark.parametrize("plain", [np.sqrt, np.sort, lambda x: np.zeros(2)])
def test_a_plain_numpy_function_is_to_be_wrapped(plain, load):
    with pytest.raises(hr.GraphError, match=r"Mystery, at node 'm'.*hr\.numpy_function"):
        load(X, MYSTERY, custom={"Mystery": plain})


def test_custom_results_that_a_function_reads_by_name(load):
    inner = function("f", ["a"], [node("m", "Mystery", "a")], ["m:low:0", "m:high:0"])
    nodes = [X, node("call", "f", "x"), library(inner)]
    g = load(*nodes, custom={"Mystery": lambda x: {"low": x - 1, "high": x + 1}})
    assert g.run({"x": 5.0}, ["call:0", "call:1"], backend="numpy") == [4, 6]
    with pytest.raises(hr.GraphError, match="must give a dict"):
        load(*nodes, custom={"Mystery": lambda x: (x - 1, x + 1)})


def test_calls_are_inlined_under_their_names(load, backend):
    body = [node("minus", "Neg", "a"), node("out", "Square", "minus:y:0")]
    call = node("call", "PartitionedCall", "x", f='func { name: "f" }')
    unused = function("damaged", [], [node("n", "Neg", "absent")], [])
    g = load(X, call, library(function("f", ["a"], body, ["out:y:0"]), unused))
    assert g.run({"x": 3.0}, ["call/minus", "call"], backend=backend) == [-3, 9]
    assert g.run({"call/minus:0": 2.0}, "call", backend=backend) == 4


def test_recursion_is_refused(load):
    g = load(
        X, node("y", "f", "x"), library(function("f", ["a"], [node("b", "f", "a")], ["b:r0:0"]))
    )
    with pytest.raises(hr.UnsupportedError, match="'f' calls itself"):
        g.run({"x": 1.0}, backend="numpy")


def test_a_function_keeps_its_effects(load, backend):
    checked = function("f", ["a", "ok"], [node("check", "Assert", "ok")], ["a"], ["check"])
    g = load(X, placeholder("ok", "BOOL"), node("y", "f", "x", "ok"), library(checked))
    assert g.run({"x": 1.0, "ok": True}, "y", backend=backend) == 1
    with pytest.raises(hr.RunError, match="y/check"):
        g.run({"x": 1.0, "ok": False}, "y", backend=backend)
