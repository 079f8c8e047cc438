"""Feeding, fetching and breaking Switch/Merge graphs and frames; variables and random ops."""

import numpy as np
import pytest

import headrace as hr
from formats.tensorflow.recorded import const, dims, node, placeholder

SWITCH = [placeholder("x"), placeholder("p", "BOOL"), node("switch", "Switch", "x", "p")]
BRANCH = [
    *SWITCH,
    node("then", "Neg", "switch:1"),
    node("side", "Identity", "switch:0"),
    const("else", 7.0, "^side"),
    node("merge", "Merge", "else", "then"),
    node("y", "Square", "merge"),
]
FRAME = {"frame_name": 's: "count/while_context"'}
LOOP = {
    "x": placeholder("x"),
    "limit": const("limit", 100.0),
    "enter": node("enter", "RefEnter", "x", **FRAME),
    "bound": node("bound", "Enter", "limit", is_constant="b: true", **FRAME),
    "merge": node("merge", "RefMerge", "enter", "next"),
    "less": node("less", "Less", "merge", "bound"),
    "test": node("test", "LoopCond", "less"),
    "switch": node("switch", "RefSwitch", "merge", "test"),
    "twice": node("twice", "Add", "switch:1", "switch:1"),
    "next": node("next", "RefNextIteration", "twice"),
    "exit": node("exit", "RefExit", "switch"),
    "y": node("y", "Neg", "exit"),
}


def test_a_pair_becomes_one_branch_that_keeps_its_names(load, backend):
    g = load(*BRANCH)
    assert sum(bool(made.bodies) for made in g.nodes if made.outputs) == 1
    assert list(g.outputs) == ["y:0"]
    assert g.run({"x": 2.0, "p": True}, ["then", "y", "merge:1"], backend=backend) == [-2, 4, 1]
    assert g.run({"x": 2.0, "p": False}, ["y", "merge:1"], backend=backend) == [49, 0]
    with pytest.raises(hr.RunError, match=r"'then:0'.*not taken"):
        g.run({"x": 2.0, "p": False}, "then", backend=backend)


def test_a_merge_and_an_exit_can_be_fed(load, backend):
    assert load(*BRANCH).run({"merge": 3.0}, "y", backend=backend) == 9
    assert load(*LOOP.values()).run({"exit": 3.0}, "y", backend=backend) == -3


def test_a_merge_without_a_present_input_is_absent(load, backend):
    other = [placeholder("q", "BOOL"), node("other", "Switch", "x", "q")]
    g = load(*SWITCH, *other, node("merge", "Merge", "switch:1", "other:1"))
    feeds = {"x": 2.0, "p": False}
    assert g.run({**feeds, "q": True}, ["merge:0", "merge:1"], backend=backend) == [2, 1]
    with pytest.raises(hr.RunError, match="not taken"):
        g.run({**feeds, "q": False}, "merge:0", backend=backend)


def test_a_frame_becomes_a_loop_of_its_name(load, backend):
    g = load(*LOOP.values())
    assert g.run({"x": 3.0}, backend=backend) == {"y:0": -192}
    with pytest.raises(hr.GraphError, match="inside the loop 'count'"):
        g.run({"x": 3.0}, "twice", backend=backend)


def test_an_effect_runs_only_if_something_waits_for_it(load, backend):
    check = [node("never", "Less", "twice", "twice"), node("check", "Assert", "never")]
    assert load(*LOOP.values(), *check).run({"x": 3.0}, "y", backend=backend) == -192
    waiting = {**LOOP, "next": node("next", "NextIteration", "twice", "^check")}
    with pytest.raises(hr.RunError, match="'check'"):
        load(*waiting.values(), *check).run({"x": 3.0}, "y", backend=backend)


@pytest.mark.parametrize(
    ("changed", "problem"),
    [
        (node("test", "Identity", "less"), "'count/while_context' is broken.*one LoopCond"),
        (node("exit", "Exit", "twice"), "broken at 'exit'"),
        (node("exit", "Exit", "x"), "'exit' .* lies in no frame"),
        (node("bound", "Enter", "limit", **FRAME), "broken at 'bound'.*not constant"),
        (node("bound", "Enter", "limit", frame_name='s: "b"'), "'less' reads .* different loops"),
        (node("merge", "Merge", "enter", "next", "bound"), "broken at 'merge'"),
        (node("next", "NextIteration", "switch"), "broken at 'next'"),
        (node("next", "Identity", "twice"), "'merge'.* form a cycle that is no loop"),
    ],
)
def test_a_broken_frame_names_its_nodes(changed, problem, load):
    with pytest.raises(hr.FormatError, match=problem):
        load(*{**LOOP, changed.split('"')[1]: changed}.values())


def variable(name, op, **more):
    return node(name, op, dtype="type: DT_FLOAT", shape=f"shape {{ {dims(2)} }}", **more)


@pytest.mark.parametrize(
    ("kind", "assign", "read"),
    [("VariableV2", "Assign", "Identity"), ("VarHandleOp", "AssignVariableOp", "ReadVariableOp")],
)
def test_a_variable_has_no_value_until_it_is_assigned(kind, assign, read, load, backend):
    nodes = [placeholder("x"), variable("v", kind), node("set", assign, "v", "x")]
    g = load(*nodes, node("now", read, "v"), node("later", read, "v", "^set"))
    assert g.summary().parameters == 0
    with pytest.raises(hr.RunError, match="'v' has no value yet"):
        g.run({}, "now", backend=backend)
    assert g.run({"x": [1.0, 2.0]}, "later", backend=backend).tolist() == [1, 2]
    assert g.run({}, "now", backend=backend).tolist() == [1, 2]


def test_handles_of_one_shared_name_are_one_variable(load, backend):
    handles = [variable(name, "VarHandleOp", shared_name='s: "v"') for name in ("v", "w")]
    start = [const("c", 4.0, shape=[2]), node("v/Assign", "AssignVariableOp", "v", "c")]
    g = load(*handles, *start, node("y", "ReadVariableOp", "w"))
    assert g.run({}, "y", backend=backend).tolist() == [4, 4]


def test_a_write_that_leaves_its_flow_behind_is_refused(load):
    g = load(
        const("n", 1),
        const("i", 0),
        const("x", 5.0),
        node("a", "TensorArrayV3", "n", dtype="type: DT_FLOAT", element_shape="shape {}"),
        node("write", "TensorArrayWriteV3", "a", "i", "x", "a:1"),
        node("y", "TensorArrayReadV3", "a", "i", "a:1", "^write"),
    )
    with pytest.raises(hr.UnsupportedError, match="not by the flow"):
        g.run({}, "y", backend="numpy")


@pytest.mark.parametrize(
    ("op", "bounds", "mean", "deviation"),
    [
        ("RandomUniform", [], 0.5, 0.289),
        ("RandomUniformInt", ["low", "high"], 3, 0.816),
        ("RandomStandardNormal", [], 0, 1),
        ("TruncatedNormal", [], 0, 0.88),
    ],
)
def test_random_ops_follow_their_seeds(op, bounds, mean, deviation, load, backend):
    nodes = [const("shape", [20000], shape=[1]), const("low", 2), const("high", 5)]
    nodes.append(node("y", op, "shape", *bounds, dtype="type: DT_FLOAT", seed="i: 1", seed2="i: 2"))
    g = load(*nodes)
    first, second = (g.run({}, "y", backend=backend) for _ in range(2))
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.03)
    np.testing.assert_array_equal(load(*nodes).run({}, "y", backend=backend), first)
    assert not np.array_equal(first, second)


def test_constants_and_sizes_stay_known_in_a_split_branch(load, backend):
    """The branch also reads what its own Merge gave, so it is built in two parts."""
    g = load(
        node("x", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {dims(1, 2)} }}"),
        *SWITCH[1:],
        node("side", "Identity", "switch:1"),
        const("block", [1], "^side", shape=[1]),
        const("margins", [0, 1], "^side", shape=[1, 2]),
        node("first", "Neg", "side"),
        node("merge", "Merge", "first", "switch:0"),
        node("second", "Add", "merge", "first"),
        node("padded", "SpaceToBatchND", "second", "block", "margins"),
        node("y", "Merge", "padded", "switch:0"),
    )
    assert g["padded"].shape == (1, 3)
    assert g.run({"x": [[1.0, 2.0]], "p": True}, "y", backend=backend).tolist() == [[-2, -4, 0]]
    assert g.run({"x": [[1.0, 2.0]], "p": False}, "y", backend=backend).tolist() == [[1, 2]]
