"""Frames, branches, control dependencies and tensor arrays."""

import numpy as np
import pytest

import headrace as hr
from formats.samediff.writing import File


def enter(file, name, dtype="float32", constant=False):
    return file.op("enter", f"{name}/in", name, dtype=dtype, frameName="loop", isConstant=constant)


def carry(file, name, test, dtype="float32"):
    """The body reads `name/now` and gives `name/next`. The loop ends with `name/end`."""
    again = file.op("next_iteration", f"{name}/again", f"{name}/next", dtype=dtype)
    merged = file.op("merge", f"{name}/merged", enter(file, name, dtype), again, dtype=dtype)
    file.op("switch", [f"{name}/done", f"{name}/now"], merged, test, dtype=dtype)
    file.op("exit", f"{name}/end", f"{name}/done", dtype=dtype)


def counting(file, marked=True):
    """A loop of `n` rounds. Gives its test."""
    file.placeholder("n", [], "int32")
    test = file.op("less", "less", "i/merged", enter(file, "n", "int32", True), dtype="bool")
    test = file.op("loop_cond", "test", test, dtype="bool") if marked else test
    carry(file, file.constant("i", np.int32(0)), test, "int32")
    file.op("identity", "round", "i/now", dtype="int32")
    file.op("add", "i/next", "round", file.constant("one", np.int32(1), ["round"]), dtype="int32")
    return test


@pytest.mark.parametrize("marked", [True, False], ids=["imported", "built in SameDiff"])
def test_a_loop_runs_and_has_a_gradient(load, backend, marked):
    file = File()
    carry(file, file.placeholder("x", [-1]), counting(file, marked))
    file.op(
        "multiply", "x/next", "x/now", enter(file, file.variable("w", np.float32(2)), constant=True)
    )
    g = load(file)
    fetches = ["x/end", hr.grad(hr.sum(g["x/end"]), g["w"])]
    y, slope = g.run({"x": [1, 3], "n": 3}, fetches, backend=backend)
    assert (y.tolist(), slope) == ([8, 24], 4 * 3 * 2**2)


def test_a_branch_takes_the_second_output_if_true(load, backend):
    file = File()
    file.op("switch", ["no", "yes"], file.placeholder("x", []), file.placeholder("p", [], "bool"))
    file.op("merge", "y", file.op("neg", "negated", "no"), file.op("square", "squared", "yes"))
    g = load(file)
    assert [g.run({"x": 3, "p": p}, "y", backend=backend) for p in (True, False)] == [9, -3]
    assert not g.summary().unsupported


def test_an_op_waits_for_an_assertion(load, backend):
    file = File()
    x = file.placeholder("x", [])
    good = file.op("greaterthan_scalar", "good", x, scalar=np.float32(0), dtype="bool")
    file.op(
        "noop", "group", dtype="bool", awaits=[file.op("Assert", "sure", good, x, dtype="bool")]
    )
    file.op("sqrt", "y", x, awaits=["group"])
    g = load(file)
    assert list(g.outputs) == ["y"]
    assert g.run({"x": 4}, "y", backend=backend) == 2
    with pytest.raises(hr.RunError, match=r"'sure'.*-4"):
        g.run({"x": -4}, "y", backend=backend)


def tensor_array(file):
    size = file.constant("size", np.int32(1))
    return file.op("tensorarrayv3", ["handle", "flow"], size, dtype=["bool", "float32"])


def test_a_tensor_array_grows_in_a_loop(load, backend):
    file = File()
    handle, flow = tensor_array(file)
    carry(file, flow, counting(file))
    item = file.op("square", "item", "round", dtype="int32")
    file.op(
        "tensorarraywritev3",
        "flow/next",
        enter(file, handle, "bool", True),
        "round",
        item,
        "flow/now",
    )
    file.op("tensorarraysizev3", "count", handle, "flow/end", dtype="int64")
    places = file.op(
        "range", "places", "i", "count", file.constant("by", np.int32(1)), dtype="int32"
    )
    file.op("tensorarraygatherv3", "y", handle, places, "flow/end", dtype="int32")
    y = load(file).run({"n": 4}, "y", backend=backend)
    np.testing.assert_array_equal(y, np.int32([0, 1, 4, 9]), strict=True)


def test_a_tensor_array_is_scattered_and_read(load):
    file = File()
    (handle, flow), x = tensor_array(file), file.placeholder("x", [2, 2])
    file.op("tensorarrayscatterv3", "full", handle, file.constant("at", np.int32([1, 0])), x, flow)
    file.op("tensorarrayreadv3", "y", handle, file.constant("first", np.int32(0)), "full")
    assert load(file).run({"x": [[1, 2], [3, 4]]}, "y", backend="numpy").tolist() == [3, 4]


def test_a_tensor_array_is_split_and_joined(load):
    file = File()
    (handle, flow), x = tensor_array(file), file.placeholder("x", [3])
    file.op("tensorarraysplitv3", "full", handle, x, file.constant("by", np.int64([2, 1])), flow)
    file.op("tensorarrayconcatv3", ["y", "lengths"], handle, "full", dtype=["float32", "int64"])
    y, lengths = load(file).run({"x": [1, 2, 3]}, ["y", "lengths"], backend="numpy")
    assert (y.tolist(), lengths.tolist()) == ([1, 2, 3], [2, 1])
