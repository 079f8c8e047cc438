"""Names, bodies, sequences, optionals and functions."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import headrace as hr
from formats.onnx.read.texts import loaded, parsed

DENSE = """g (float[N,2] x, float[2] b) => (float[N,2] y, float[N,2] x)
    <float[2,2] w = {1, 2, 3, 4}, float[2] b = {1, -9}>
    { [product] h = Gemm(x, w, b)  [y] y = Relu(h) }"""


def test_names_inputs_and_outputs_are_the_file_s():
    g = loaded(DENSE)
    assert (list(g.inputs), list(g.outputs)) == (["x"], ["y", "x"])
    assert g.node("product").outputs == (g["h"],)
    assert str(g["y"].type) == "float32[N, 2]"
    assert g.summary().to_dict()["ops"] == {"Gemm": 1, "Relu": 1}
    assert g.run({"x": [[1, 1]]}, "y", backend="numpy").tolist() == [[5, 0]]
    assert g.run({"x": [[1, 1]], "b": [0, 0]}, "y", backend="numpy").tolist() == [[4, 6]]
    assert g.run({"h": [[-1, 3]]}, "y", backend="numpy").tolist() == [[0, 3]]


def test_nodes_may_be_out_of_order():
    model = parsed(DENSE)
    model.graph.node.reverse()
    assert loaded(model).run({"x": [[1, 1]]}, "y", backend="numpy").tolist() == [[5, 0]]


def test_an_input_that_became_an_attribute_cannot_be_fed():
    g = loaded("g (float[2,2] x) => (float[] y) <int64[1] a = {0}> { y = ReduceSum(x, a) }")
    with pytest.raises(hr.FeedError, match="Cannot feed 'a'"):
        g.run({"x": np.ones((2, 2)), "a": [1]})


NESTED = """g (float[N] x, int64 most, float limit) => (float[N] last, float[K,N] steps) {
    last, steps = Loop(most, , x) <body = b (int64 i, bool go, float[N] s) => (bool on, t, t) {
        small = Less(i, two)
        t = If(small) <
            then_branch = a () => (r) { r = Add(s, x) },
            else_branch = b () => (r) { r = Mul(s, s) }>
        total = ReduceSum<keepdims=0>(t)
        on = Less(total, limit)
    }>
    two = Constant<value_int=2>()
}"""


@pytest.mark.parametrize(("most", "count"), [(9, 4), (3, 3), (0, 0)])
def test_a_branch_in_a_loop_reads_outer_names(most, count, backend):
    feeds = {"x": [1, 2], "most": most, "limit": 100}
    last, steps = loaded(NESTED).run(feeds, ["last", "steps"], backend=backend)
    expected = [[1, 2], [2, 4], [3, 6], [9, 36], [81, 1296]][: count + 1]
    assert (last.tolist(), steps.tolist()) == (expected[-1], expected[1:])


def test_a_loop_has_a_gradient_and_can_be_saved(tmp_path):
    loaded(NESTED).save(tmp_path / "m.hr")
    g = hr.load(tmp_path / "m.hr")
    (slope,) = hr.grad(g["last"], [g["x"]])  # of (3 x)²
    assert g.run({"x": [1, 2], "most": 3, "limit": 99}, slope, backend="numpy").tolist() == [18, 36]


def test_a_scan_along_other_axes():
    g = loaded("""g (float[2] s, float[2,3] x) => (float[2] last, float[2,3] y) {
        last, y = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
            scan_input_directions=[1], body = b (a, item) => (c, c) { c = Add(a, item) }> }""")
    y = g.run({"s": [0, 10], "x": [[1, 2, 3], [4, 5, 6]]}, "y", backend="numpy")
    assert y.tolist() == [[3, 5, 6], [16, 21, 25]]


def test_sequences(backend):
    g = loaded("""g (float[2,5] x, int64 at) => (float[] y, int64 n, seq(float[]) less)
        <int64 two = {2}> {
        parts = SplitToSequence<axis=1>(x, two)
        item = SequenceAt(parts, at)
        more = SequenceInsert(parts, item, at)
        less = SequenceErase(more, two)
        y = ConcatFromSequence<axis=1>(more)
        n = SequenceLength(more) }""")
    x = np.arange(10).reshape(2, 5)
    y, n, less = g.run({"x": x, "at": -3}, ["y", "n", "less"], backend=backend)
    assert (y.tolist(), n) == (x[:, [0, 1, 0, 1, 2, 3, 4]].tolist(), 4)
    assert [part.shape[1] for part in less] == [2, 2, 1]
    with pytest.raises(hr.RunError, match="outside the sequence"):
        g.run({"x": x, "at": 3}, "y", backend=backend)


def test_optionals(backend):
    g = loaded("""g (optional(float[2]) x) => (bool has, optional(float[2]) twice) {
        has = OptionalHasElement(x)
        twice = If(has) <
            then_branch = a () => (optional(float[2]) r) {
                v = OptionalGetElement(x)  w = Add(v, v)  r = Optional(w) },
            else_branch = b () => (optional(float[2]) r) { r = Optional<type=float[2]>() }> }""")
    assert g.run({"x": [1, 2]}, "twice", backend=backend).tolist() == [2, 4]
    for feeds in ({"x": None}, {}):
        assert g.run(feeds, backend=backend) == {"has": False, "twice": None}


FUNCTIONS = """g (float[2] x) => (float[2] y, float[2] z) {
        [first] y = local.Outer<slope=0.5>(x)
        z = local.Outer(x, x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Outer <slope: float = 2.0> (a, high) => (b) {
        inner = local.Inner<factor: float = @slope>(a)
        b = Clip(inner, , high) }
    <domain: "local", opset_import: ["": 21]>
    Inner <factor> (a) => (b) { b = LeakyRelu<alpha: float = @factor>(a) }"""


def test_functions_are_inlined_with_their_attributes():
    model = parsed(FUNCTIONS, '"": 21, "local": 1')
    del model.graph.node[1].input[1]
    results = loaded(model).run({"x": [-2, 2]}, ["y", "z", "first/inner"], backend="numpy")
    assert [x.tolist() for x in results] == [[-1, 2], [-4, 2], [-1, 2]]
    model.functions[1].node[0].CopyFrom(helper.make_node("Outer", ["a"], ["b"], domain="local"))
    with pytest.raises(hr.UnsupportedError, match="'Outer' calls itself"):
        loaded(model).run({"x": [-2, 2]})


def test_an_op_that_the_standard_defines_uses_that_definition():
    g = loaded(
        "g (float[1,1,L,2] q) => (float[] y) { y = Attention<is_causal=1>(q, q, q) }", '"": 23'
    )
    q = np.float32([[1, 0], [0, 2]])
    scores = np.exp(q @ q.T / np.sqrt(2)) * np.tri(2)
    y = g.run({"q": q[None, None]}, "y", backend="numpy")
    np.testing.assert_allclose(y[0, 0], scores / scores.sum(1, keepdims=True) @ q, rtol=1e-6)


def test_narrow_numbers_serve_quantisation_and_nothing_else():
    model = parsed("""g (float[3] x) => (float[3] y, float[3] z) <float s = {0.5}> {
        q = QuantizeLinear(x, s, zero)  y = DequantizeLinear(q, s, zero)  z = Transpose(q) }""")
    model.graph.initializer.append(helper.make_tensor("zero", TensorProto.INT4, [], [1]))
    g = loaded(model)
    assert g.run({"x": [-9, 1.2, 9]}, "y", backend="numpy").tolist() == [-4.5, 1, 3]
    with pytest.raises(hr.UnsupportedError, match="'q' is int4"):
        g.run({"x": [-9, 1.2, 9]}, "z")


def test_initialisers_are_unfrozen_and_fine_tuned():
    random = np.random.default_rng(0)
    model = parsed("""g (float[N,1,4,4] x) => (float[N,2] logits) {
        c = Conv(x, filter)  n = BatchNormalization(c, scale, offset, mean, variance)
        r = Relu(n)  p = GlobalAveragePool(r)  f = Flatten(p)
        logits = Gemm<transB=1>(f, w, b) }""")
    shapes = {"filter": (4, 1, 3, 3), "w": (2, 4), "b": (2,)}
    shapes |= dict.fromkeys(["scale", "offset", "mean", "variance"], (4,))
    for name, shape in shapes.items():
        values = random.uniform(0.5 * (name == "variance") - 0.4, 0.6, shape)
        model.graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, shape, values))
    g = loaded(model)
    assert set(hr.edit.unfreeze(g)) == {"filter", "scale", "offset", "w", "b"}
    labels = random.integers(2, size=64)
    images = random.normal(labels[:, None, None, None] - 0.5, 0.3, (64, 1, 4, 4)).astype("float32")
    loss = hr.loss.sparse_softmax_cross_entropy(
        g.placeholder("label", "int64", [None]), g["logits"]
    )
    data, optimizer = {"x": images, "label": labels}, hr.optim.Adam(0.05)
    history = hr.fit(g, data, loss=loss, optimizer=optimizer, epochs=12, progress=False)
    assert history.loss[-1] < history.loss[0] / 4
    assert (g.run({"x": images}, "logits").argmax(1) == labels).all()
