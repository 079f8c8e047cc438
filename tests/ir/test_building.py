"""Sources, names, scopes, the structure of a graph, and mistakes made while building one."""

import numpy as np
import pytest

import headrace as hr


@pytest.fixture
def g():
    return hr.Graph()


@pytest.fixture
def x(g):
    return g.placeholder("x", "float32", ["batch", 4])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "float32"),
        ([1, 2], "int32"),
        (2**40, "int64"),
        (True, "bool"),
        (1j, "complex64"),
        ("text", "object"),
        (np.zeros(2), "float64"),
        (np.zeros(2, ">i2"), "int16"),
    ],
)
def test_the_dtype_of_a_constant(g, value, dtype):
    assert g.constant(value).dtype == np.dtype(dtype)


def test_sources_hold_private_copies(g):
    array = np.ones(2, "f")
    sources = g.constant(array), g.variable("v", array)
    array[:] = 0
    for source in sources:
        assert source.value.tolist() == [1, 1]
        assert not source.value.flags.writeable


def test_shapes_are_inferred_as_nodes_are_added(g, x):
    y = x @ g.variable("w", shape=[4, 3], init=hr.init.zeros())
    assert (y.shape, y.ndim, y.dtype) == ((None, 3), 2, np.float32)
    assert (g.placeholder("any") + x).shape is None
    assert repr(y) == "<Tensor 'matmul' float32[batch, 3]>"


def test_sizes_of_one_name_are_known_to_be_equal(g, x):
    assert hr.reshape(x, [hr.shape(g.placeholder("y", shape=["batch"]))[0], -1]).shape == (None, 4)


def test_scopes_nest_and_list_what_they_hold(g, x):
    with g.scope("block"):
        outer = hr.exp(x)
        with g.scope("dense"):
            inner = g.variable("w", [1.0])
    with g.scope("blocks"):
        hr.exp(x)
    assert (outer.name, inner.name, hr.exp(x).name) == ("block/exp", "block/dense/w", "exp")
    assert g.in_scope("block") == (outer, inner)
    assert g.in_scope("block/dense/") == (inner,)


def test_an_error_closes_its_scope(g, x):
    with pytest.raises(hr.ShapeError), g.scope("broken"):
        x @ x.mT[:3]
    assert hr.exp(x).name == "exp"


def test_generated_names_get_suffixes_and_given_ones_are_unique(g, x):
    hr.log(x, name="exp_1")
    assert [hr.exp(x).name for _ in range(3)] == ["exp", "exp_2", "exp_3"]
    with pytest.raises(hr.GraphError, match="'x' is taken"):
        hr.exp(x, name="x")


def test_listing_and_membership(g, x):
    b, a = g.variable("b", 1.0), g.variable("a", 2.0)
    y = hr.multiply(x, a, name="y")
    assert list(g.variables.items()) == [("b", b), ("a", a)]
    assert [node.name for node in g.nodes] == ["x", "b", "a", "y"]
    assert g.tensors == (x, b, a, y)
    assert (g["y"], g.node("y")) == (y, y.producer)
    assert ["y" in g, y in g, "z" in g, y in hr.Graph()] == [True, True, False, False]


def test_nodes_and_tensors_lead_to_each_other(g, x):
    left, right = hr.split(x, 2, axis=1, name="halves")
    total, power = left + right, hr.exp(left)
    assert (left.name, right.name) == ("halves:0", "halves:1")
    assert (right.producer.inputs, right.producer.outputs) == ((x,), (left, right))
    assert left.readers == (total.producer, power.producer)
    assert (right.producer.kind, total.readers) == ("split", ())


def test_control_dependencies_nest(g, x):
    first, second = hr.exp(x), hr.log(x)
    with g.control_dependencies([first]), g.control_dependencies([second.producer]):
        inside = -x
    assert inside.producer.control_inputs == (first.producer, second.producer)
    assert (-x).producer.control_inputs == ()


def test_inputs_and_outputs_follow_the_graph_until_they_are_set(g, x):
    hidden = hr.exp(x)
    y = hr.log(hidden, name="y")
    assert (dict(g.inputs), dict(g.outputs)) == ({"x": x}, {"y": y})
    g.inputs, g.outputs = [x], {"features": hidden}
    hr.exp(g.placeholder("later"))
    assert (dict(g.inputs), dict(g.outputs)) == ({"x": x}, {"features": hidden})
    assert g["features"] is hidden


def test_an_input_and_an_output_may_share_a_name(g, x, backend):
    g.inputs, g.outputs = {"age": x}, {"age": x * 2}
    assert g.run({"age": [[1, 2, 3, 4]]}, "age", backend=backend).tolist() == [[2, 4, 6, 8]]
    with pytest.raises(hr.GraphError, match="both an input and an output"):
        g["age"]


def test_an_unknown_name_gets_the_nearest(g, x):
    hr.exp(x, name="block3/Relu")
    hr.exp(x, name="logits")
    for look_up in (g.__getitem__, g.node, lambda name: g.run({}, name), lambda n: g.run({n: 1})):
        with pytest.raises(hr.UnknownNameError, match=r"nearest names are 'block3/Relu'\.$"):
            look_up("block3/relu")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: x @ np.ones((5, 2)), r"multiply float32\[batch, 4\] by float32\[5, 2\]"),
        (lambda g, x: x + np.ones(3), r"\[batch, 4\] and \[3\] do not broadcast"),
        (lambda g, x: x + g.constant(1), "one dtype, not float32 and int32. Cast with hr.astype"),
        (lambda g, x: g.constant(1) * 0.5, "Cannot use 0.5 here"),
        (lambda g, x: g.constant(1) / 2, "takes float or complex values"),
        (lambda g, x: hr.sum(x, 2), "no axis 2 in a tensor of rank 2"),
        (lambda g, x: hr.sum(x, (0, -2)), "name an axis twice"),
        (lambda g, x: hr.reshape(x, [None, 2]), "hold None"),
        (lambda g, x: hr.reshape(x, [-1, -1]), "cannot reshape"),
        (lambda g, x: hr.unstack(x), "size of axis 0 is unknown"),
        (lambda g, x: hr.concat([x, x[0]]), "cannot join"),
        (lambda g, x: hr.concat([]), "one of them must be a tensor"),
        (lambda g, x: hr.exp(np.ones(2)), "one of them must be a tensor"),
        (lambda g, x: hr.flip(np.ones(2)), "one of them must be a tensor"),
        (lambda g, x: hr.nn.softmax(np.ones(2), 0), "one of them must be a tensor"),
        (lambda g, x: x + hr.Graph().constant(1.0), "belongs to another graph"),
        (lambda g, x: x + None, "Cannot use None here"),
        (lambda g, x: x.astype("floa"), "'floa' is not a dtype"),
        (lambda g, x: bool(x > 0), "Use hr.where or hr.cond"),
        (lambda g, x: x.value, "Fetch it with g.run"),
        (lambda g, x: np.asarray(x), "Fetch it with g.run"),
        (lambda g, x: g.constant(x), "Fetch it with g.run"),
        (lambda g, x: g.placeholder("y").T, "rank of 'y' must be known"),
        (lambda g, x: g.placeholder("y", shape=[-1, 4]), "numbers from 0, names and None"),
        (lambda g, x: g.placeholder("y", [None, 4]), "is not a dtype"),
        (lambda g, x: g.placeholder(""), "not empty"),
        (lambda g, x: g.constant([[1], [2, 3]]), "equal lengths"),
        (lambda g, x: g.constant(300, "uint8"), "300 does not fit uint8"),
        (lambda g, x: g.variable("w", shape=[2]), "either a value, or a shape and an init"),
        (lambda g, x: g.variable("w", [1.0], shape=[2]), r"shape \[2\], but its value has \[1\]"),
        (lambda g, x: g.variable("w", shape=[None], init=hr.init.zeros()), "must be known"),
        (lambda g, x: hr.assign(x, 1), "not a variable"),
        (lambda g, x: hr.nn.conv(x[:, None], np.ones((1, 3, 2))), "channels of .* do not fit"),
        (lambda g, x: hr.nn.max_pool(x[:, None], 1, padding="SAME"), "'same', 'valid' or"),
        (lambda g, x: hr.nn.max_pool(x[:, None], 0), "one positive number"),
        (lambda g, x: hr.image.resize(x, (2, 2), method="cubic"), "not one of 'bilinear'"),
    ],
)
def test_a_mistake_fails_on_its_line(g, x, mistake, message):
    with pytest.raises(hr.GraphError, match=message):
        mistake(g, x)


def test_a_node_that_failed_leaves_no_trace(g, x):
    with pytest.raises(hr.ShapeError, match=r"^Node 'y' \(sum\)"):
        hr.sum(x, 5, name="y")
    assert (x.readers, "y" in g) == ((), False)
    assert hr.sum(x, name="y").name == "y"
