"""`hr.debug.diff` on pairs whose first difference was planted."""

import numpy as np
import pytest

import headrace as hr
from headrace.debug import diff

FEEDS = {"x": np.float32([[1, 2, 3], [-1, 0, 2]])}


def network(scale=2.0, activation=hr.tanh, names=("x", "y")):
    g = hr.Graph()
    x = g.placeholder(names[0], "float32", [None, 3])
    product = hr.matmul(x, g.constant(np.eye(3, dtype="float32") / 4, name="w"), name="product")
    hidden = activation(product, name="hidden")
    hr.multiply(hidden, g.constant(scale, "float32", name="scale"), name=names[1])
    return g


def test_equal_models_agree():
    report = diff(network(), network(), FEEDS, backend="numpy")
    assert (report.first, report.parted) == (None, ())
    assert str(report) == "They agree in all 6 tensors, exactly."


def test_it_names_the_first_tensor_and_the_results(backend):
    report = diff(network(), network(activation=hr.sin), FEEDS, backend=backend)
    assert (report.first.tensor, report.parted) == ("hidden", ("y",))
    np.testing.assert_allclose(report.first.b, np.sin(FEEDS["x"] / 4), rtol=1e-6)
    assert (
        str(report).splitlines()[0] == "The first difference is in 'hidden', from 'hidden' (tanh)"
    )
    assert "5 of 6 values differ, such as 0.63514" in str(report)


def test_the_tolerance_decides():
    pair = network(2.0), network(2.001)
    assert diff(*pair, FEEDS, backend="numpy").first is None
    assert diff(*pair, FEEDS, backend="numpy", tolerance=1e-5).first.tensor == "scale"


def test_inputs_and_outputs_of_other_names_pair_by_position():
    report = diff(network(), network(names=("in", "out")), FEEDS, backend="numpy")
    assert report.first is None and "y" in report.differences


def test_another_format_may_order_axes_in_its_own_way(tmp_path):
    def convolving(scale):
        g = hr.Graph()
        kernel = g.variable("kernel", np.arange(81, dtype="float32").reshape(3, 3, 3, 3) * scale)
        image = g.placeholder("image", "float32", [1, 5, 5, 3])
        hr.sum(hr.nn.conv(image, kernel, name="features"), name="y")
        return g

    convolving(1).save(tmp_path / "model.onnx")
    exported, feeds = hr.load(tmp_path / "model.onnx"), {"image": np.ones((1, 5, 5, 3))}
    assert diff(convolving(1), exported, feeds, backend="numpy").first is None
    assert diff(convolving(2), exported, feeds, backend="numpy").parted == ("y",)


def test_back_ends_agree_on_random_draws_and_change_no_variable():
    g = network()
    count = g.variable("count", 0.0)
    y = g["y"] + hr.random.uniform(hr.shape(g["y"])) + hr.assign(count, count + 1)
    assert diff(g, "numpy", FEEDS, y).first is None
    assert g.run({}, count, backend="numpy") == 0


def test_a_difference_that_only_fusing_makes_is_found():
    """The square of 4,097 is odd, which float32 can hold only within a multiply-add."""
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 3])
    scaled = x @ g.variable("w", np.eye(3, dtype="float32")) * g.variable("s", [4097.0] * 3)
    hr.tanh(hr.add(scaled, g.variable("b", [1.0 - 4097**2] * 3), name="shifted"))
    report = diff(g, "numpy", {x: np.full((2, 3), 4097, "float32")})
    assert report.first.tensor == "shifted" and "keeps nodes from fusing" in str(report)


def test_it_looks_into_loops():
    def looping(limit):
        g = hr.Graph()

        def step(i, x):
            return i + 1, hr.minimum(x * 2, bound, name="clipped")

        bound = g.constant(limit, "float32", name=f"limit{limit}")
        x = g.placeholder("x", "float32", [])
        g.outputs = {"y": hr.while_loop(lambda i, _: i < 6, step, (0, x), name="loop")[1]}
        return g

    first = diff(looping(100), looping(10), {"x": 1}, backend="numpy").first
    assert (first.a, first.b, first.loops) == (16, 10, (("'loop' (while_loop)", 3),))


def test_saved_tensors_feed_and_judge():
    hidden = np.tanh(FEEDS["x"].astype("float64") / 4)
    saved = {**FEEDS, "hidden": hidden, "y": hidden * 3, "stray": hidden}
    report = diff(network(), saved, backend="numpy")
    assert report.first.tensor == "y" and "'stray'" in report.notes[0]
    assert diff(network(), {"hidden": hidden}, FEEDS, backend="numpy").first is None


@pytest.mark.parametrize(
    ("value", "saved", "problem"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], None),
        ([np.nan, 1.0], [1.0, 1.0], "1 of 2 values differ, such as nan against 1 at [0]"),
        (np.inf, -np.inf, "inf against -inf"),
        ([1.0, 2.0], [[1.0, 2.0]], "float32[2] against float64[1, 2]"),
        (np.int64(2**60), 2**60 + 1, f"{2**60} against {2**60 + 1}"),
        (["é", "b"], ["é", "b"], None),
        ("a", b"b", "b'a' against b'b'"),
        (np.zeros((0, 2)), np.zeros((0, 2)), None),
    ],
)
def test_what_counts_as_a_difference(value, saved, problem):
    g = hr.Graph()
    hr.identity(g.constant(value), name="y")
    first = diff(g, {"y": np.array(saved)}, backend="numpy").first
    assert (first and first.problem) == problem


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"z": 1}, "no result to compare"),
        ("native", "Both sides"),
        ("cuda", "no back end"),
        (3, "Expected a graph"),
        (hr.Graph(), "matches 'x'"),
    ],
)
def test_nothing_to_compare_is_an_error(other, message):
    with pytest.raises(hr.Error, match=message):
        diff(network(), other, FEEDS)
