"""Each op gives the answer of NumPy, SciPy or PyTorch. See fixtures/make_ops.py."""

from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from formats.samediff.writing import File
from headrace.formats.samediff import support

FIXTURES = Path(__file__).parent / "fixtures"
with np.load(FIXTURES / "ops.npz") as stored:
    CASES = {}
    for name, value in stored.items():
        CASES.setdefault(name.rpartition("/")[0], {})[name] = value


@pytest.fixture(scope="module")
def graph():
    return hr.load(FIXTURES / "ops.fb")


def check(graph, case, backend):
    feeds = {name: x for name, x in CASES[case].items() if name in graph.inputs}
    names = [name for name in CASES[case] if name not in feeds]
    assert names
    for name, y in zip(names, graph.run(feeds, names, backend=backend), strict=True):
        np.testing.assert_allclose(y, CASES[case][name], rtol=2e-5, atol=2e-6, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_op(graph, case):
    check(graph, case, "numpy")


@pytest.mark.parametrize("case", ["avgpool2d/2", "deconv2d/1", "lstmLayer/6", "mean_sqerr_loss/4"])
def test_op_in_generated_code(graph, case):
    check(graph, case, "native")


def test_the_graph_can_be_copied_and_saved(graph, tmp_path):
    hr.edit.copy(graph).save(tmp_path / "ops.hr")
    check(hr.load(tmp_path / "ops.hr"), "lstmLayer/1", "numpy")


def test_every_op_has_a_case_here_or_with_control_flow():
    flow = (Path(__file__).parent / "test_control_flow.py").read_text()
    others = support.READ.keys() - {case.partition("/")[0] for case in CASES}
    assert [op for op in others if f'"{op}"' not in flow] == []


def test_the_lists_of_ops_agree():
    assert set(support.CHECKED) <= support.READ.keys()
    assert not support.READ.keys() & {op for ops in support.LACKING.values() for op in ops}


def applied(op, *further, shape=(2, 3), **arguments):
    file = File()
    constants = (file.constant(f"c{i}", value) for i, value in enumerate(further))
    file.op(op, "y", file.placeholder("x", shape), *constants, **arguments)
    file.op("neg", "other", "x")
    return file


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (applied("sru"), "sru"),
        (applied("im2col", shape=[1] * 4, ints=[1, 1, 1, 1, 0, 0, 1, 1, 1]), "'same' padding"),
        (applied("tanh", ints=[1]), r"integer argument list \[1\]"),
        (applied("tanh", floats=[2], legacy=True), r"float argument list \[2.0\]"),
        (applied("tanh", dimensions=[1], legacy=True), r"list of dimensions \[1\]"),
        (applied("tanh", scalar=np.float32(3)), r"scalar \[3.0\]"),
        (applied("reduce_sum", flags=[0, 0, 1]), r"argument list \[False, False, True\]"),
        (applied("softmax", ints=[1, 1]), r"argument list \[1, 1\]"),
        (applied("add"), "without its second operand"),
        (applied("matmul", np.ones((3, 3), "f4"), floats=[1, 1]), "the result's old value"),
        (applied("maxpool2d", shape=[1] * 4, ints=[1, 1, 3, 3, 0, 0, 1, 1, 1]), "past the window"),
    ],
)
def test_an_unknown_op_or_argument_fails_only_the_runs_that_need_it(load, file, reason):
    g = load(file)
    x = np.ones([1] * g["x"].ndim if g["x"].ndim > 2 else (2, 3))
    assert (g.run({"x": x}, "other", backend="numpy") == -1).all()
    with pytest.raises(hr.UnsupportedError, match=reason):
        g.run({"x": x}, "y")


def test_dividing_an_integer_by_zero_is_an_error(load):
    file = File()
    a, b = (file.placeholder(name, [1], "int32") for name in "ab")
    file.op("floordiv", "y", a, b, dtype="int32")
    with pytest.raises(hr.RunError, match="divided by zero"):
        load(file).run({"a": [1], "b": [0]}, backend="numpy")


def test_a_supplied_op_gets_the_arguments(load):
    custom = {"dropout": lambda x, *, floats: x * floats[0]}
    g = load(applied("dropout", floats=[0.25]), custom=custom)
    assert (g.run({"x": np.ones((2, 3))}, "y", backend="numpy") == 0.25).all()


def test_dropout_keeps_its_share_in_training(load):
    g = load(applied("dropout_inverted", floats=[0.8], legacy=True))
    y = g.run({"x": np.ones((100, 100))}, "y", training=True, backend="numpy")
    assert set(y.flat) == {0, 1.25}
    assert (y > 0).mean() == pytest.approx(0.8, abs=0.03)


def test_labels_do_not_broadcast(load, backend):
    file = File()
    given = file.placeholder("p", [-1, 2]), file.constant("w", np.float32(1))
    file.op("mean_sqerr_loss", "loss", *given, file.placeholder("y", [-1, 2]), ints=[1])
    with pytest.raises(hr.Error, match="the labels must have the shape of the predictions"):
        load(file).run({"p": np.ones((3, 2)), "y": np.ones((1, 2))}, backend=backend)
