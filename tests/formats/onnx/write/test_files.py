"""What an exported file looks like, and what is refused."""

import numpy as np
import onnx
import pytest

import headrace as hr
from headrace.formats.onnx.write import protos


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def shapes(values):
    sizes = {x.name: x.type.tensor_type.shape.dim for x in values}
    return {name: [n.dim_param or n.dim_value for n in dims] for name, dims in sizes.items()}


@pytest.fixture
def dense():
    g = hr.Graph()
    x = g.placeholder("x", "float32", [None, 30])
    hidden = hr.nn.relu(x @ g.variable("w", normal(30, 20)) + g.variable("b", normal(20)), name="h")
    hr.nn.softmax(hidden @ g.variable("v", normal(20, 15)), name="y")
    return g


def test_names_sizes_and_current_values_are_kept(exported, dense):
    dense.set_value("b", np.ones(20))
    model = exported(dense)
    main = model.model.graph
    assert shapes([*main.input, *main.output]) == {"x": ["batch", 30], "y": ["batch", 15]}
    assert [(x.domain, x.version) for x in model.model.opset_import] == [("", 18)]
    assert list(model.ops) == ["Gemm", "Relu", "MatMul", "Softmax"]
    back = hr.load(model.path)
    assert all(name in back for name in "whv")
    np.testing.assert_array_equal(back["b"].value, np.ones(20))
    for batch in (0, 1, 5):
        model.agrees(x=normal(batch, 30))


def test_only_equal_sizes_share_a_name(exported):
    g = hr.Graph()
    a, b = g.placeholder("a", "float32", [None, "n"]), g.placeholder("b", "float32", [None, "n"])
    g.outputs = {"a": a, "again": a, "both": hr.concat([a, b])}
    model = exported(g)
    assert shapes(model.model.graph.input) == {"a": ["batch", "n"], "b": ["b_0", "n"]}
    assert [x.name for x in model.model.graph.output] == ["a_output", "again", "both"]
    model.agrees(a=normal(1, 3), b=normal(2, 3))


def test_an_inner_tensor_can_be_an_input(exported, dense):
    dense.inputs, dense.outputs = ["h"], ["y"]
    exported(dense).agrees(h=normal(2, 20))


def test_a_default_may_be_left_out(exported):
    g = hr.Graph()
    x, gain = g.placeholder("x", "float32", [2]), g.placeholder("gain", "float32", [])
    g.inputs, g.outputs = [x, gain], [x * gain]
    hr.edit.set_default(g, gain, 1.0)
    g.inputs = ["x", "gain"]
    model = exported(g)
    model.agrees(x=normal(2))
    model.agrees(x=normal(2), gain=np.array(3, "float32"))


def network(x):
    y = hr.nn.conv(x, normal(3, 3, 3, 4), padding="same", strides=2) + normal(4)
    y = hr.nn.relu6(hr.nn.batch_norm(y, normal(4), normal(4) ** 2, scale=2, offset=normal(4)))
    inner = hr.nn.depthwise_conv(hr.pad(y, [(0, 0), (1, 1), (1, 1), (0, 0)]), normal(3, 3, 4, 1))
    y = hr.concat([y + inner * hr.sigmoid(hr.mean(inner, (1, 2), keepdims=True)), y], axis=-1)
    return hr.mean(hr.nn.max_pool(hr.nn.leaky_relu(y), 2), (1, 2))


def test_channels_stay_first_and_batch_norm_is_folded(check, exported):
    model = check(network, normal(2, 8, 8, 3), open_axes=[0])
    counts = [model.ops[op] for op in ("Transpose", "Conv", "Add", "Sub", "Clip", "LeakyRelu")]
    assert counts == [1, 2, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("weight", "finish"),
    [(1e20, lambda y: y * 1e20), (1e-30, lambda y: y * 1e-20), (1, lambda y: y + 2**23 - 2**23)],
)
def test_what_would_change_more_than_rounding_is_not_folded(exported, weight, finish):
    g, filter = hr.Graph(), np.eye(3, dtype="float32")[None] * weight
    g.outputs = {"y": finish(hr.nn.conv(g.placeholder("x", "float32", [2, 5, 3]), filter))}
    ops = exported(g).ops
    assert ops["Mul"] + ops["Sub"] == 1


def test_a_model_with_channels_first_has_no_transpose(check):
    model = check(lambda x: network(hr.moveaxis(x, 1, 3)), normal(2, 3, 8, 8), open_axes=[0])
    assert not model.ops["Transpose"]


def test_a_convolution_with_two_readers_is_not_repeated(check):
    def build(x):
        y = hr.nn.conv(x, normal(1, 3, 3))
        return [y * normal(3), y + normal(3), y * np.float32([1, np.inf, 1])]

    assert check(build, normal(2, 5, 3)).ops["Conv"] == 1


@pytest.mark.parametrize(
    ("op", "build"),
    [
        ("LayerNormalization", lambda x: hr.nn.layer_norm(x, scale=normal(4), offset=normal(4))),
        ("LayerNormalization", lambda x: hr.nn.layer_norm(x, axis=(1, 2), scale=2, offset=1)),
        ("Softmax", lambda x: hr.nn.softmax(x, 1)),
        ("LogSoftmax", hr.nn.log_softmax),
        ("Elu", lambda x: hr.nn.elu(x, 0.5)),
        ("Clip", lambda x: hr.clip(x, -0.5, 0.25)),
    ],
)
def test_a_composition_becomes_one_op(check, op, build):
    assert check(build, normal(2, 3, 4), open_axes=[0]).ops == {op: 1}


def test_what_only_looks_like_a_standard_op_stays(check):
    def build(x):
        wide = hr.nn.layer_norm(x, axis=(1, 2), scale=normal(4), offset=normal(3, 1))
        return [wide, hr.nn.layer_norm(x, axis=1), hr.minimum(hr.maximum(x, 1), -1), hr.nn.gelu(x)]

    check(build, normal(2, 3, 4), open_axes=[0])


def test_the_training_branch_is_left_out(check):
    def build(x):
        return hr.layers.dropout(hr.layers.batch_normalization(x), 0.5)

    assert not check(build, normal(3, 4), open_axes=[0]).ops["If"]


def test_fitted_preprocessing(exported):
    def features(row):
        return {
            "z": hr.prep.scale_to_z_score(row["age"]),
            "unit": hr.prep.scale_to_0_1(row["visits"]),
            "bucket": hr.prep.bucketize(row["age"], 3),
            "by_city": hr.prep.scale_to_z_score_per_key(row["age"], row["city"]),
            "city": hr.prep.compute_and_apply_vocabulary(row["city"], num_oov_buckets=1),
        }

    data = {
        "age": np.float32([10, 20, 30, 45, 50, 66]),
        "visits": np.int64([1, 5, 2, 9, 3, 3]),
        "city": np.array(["Oslo", "Lima", "Oslo", "Zürich", "Lima", "Oslo"], object),
    }
    model = exported(hr.prep.analyze(features, data))
    new = {"age": np.float32([25, 70]), "visits": np.float64([5, 1])}
    new["city"] = np.array(["Lima", "Nowhere"], object)
    model.agrees(**new)
    z, unit, *_, city = model.run(**new)
    np.testing.assert_allclose(z, (new["age"] - data["age"].mean()) / data["age"].std(), 1e-5)
    assert (unit.tolist(), city.tolist()) == ([0.5, 0], [1, 3])


def test_all_that_cannot_be_expressed_is_listed_and_nothing_is_written(tmp_path):
    g = hr.Graph()
    x, text = g.placeholder("x", "float32", [2, 2]), g.placeholder("text", "string", [2])
    factor = hr.cond(x[0, 0] > 0, lambda: hr.linalg.cholesky(x, name="factor"), lambda: x)
    g.outputs = [
        hr.numpy_function(np.sinc)(factor),
        hr.strings.split(hr.strings.strip(text), ",", maxsplit=1).values,
        hr.assign_add(g.variable("count", 0), 1, name="counted"),
    ]
    hr.strings.fingerprint(text)
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(hr.UnsupportedError) as caught:
        g.save(path)
    for part in ("cholesky at 'factor'", "sinc at", "strip at", "no limit", "'counted'"):
        assert part in str(caught.value)
    assert "fingerprint" not in str(caught.value)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_an_inexpressible_op_on_constants_is_computed(check):
    check(lambda x: x @ hr.linalg.cholesky(x.graph.constant([[4.0, 1], [1, 3]])), normal(2, 2))


def test_other_refusals(tmp_path, dense):
    with pytest.raises(hr.FormatError, match=r"Cannot save .*No such file"):
        dense.save(tmp_path / "absent" / "m.onnx")
    with pytest.raises(hr.UnsupportedError, match="no outputs"):
        hr.Graph().save(tmp_path / "m.onnx")
    dense.inputs, dense.outputs = [], [dense["y"], dense.constant([b"\xfe"])]
    with pytest.raises(hr.UnsupportedError, match="not among the graph's inputs"):
        dense.save(tmp_path / "m.onnx")
    dense.inputs = ["x"]
    with pytest.raises(hr.UnsupportedError, match="UTF-8"):
        dense.save(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_too_large_for_one_message_has_external_data(exported, dense, monkeypatch):
    monkeypatch.setattr(protos, "_MAX_MESSAGE", 3000)
    model = exported(dense)
    stored = onnx.load(model.path, load_external_data=False).graph.initializer
    files = {x.name: x.external_data[0].value for x in stored if x.external_data}
    assert files == {"w": "m.onnx.data", "v": "m.onnx.data"}
    model.agrees(x=normal(2, 30))


def test_open_sizes_that_stay_are_not_computed(check):
    def heads(x):
        return hr.reshape(x, [hr.shape(x)[0], hr.shape(x)[1], 2, 2])

    assert check(heads, normal(2, 3, 4), open_axes=[0, 1]).ops == {"Reshape": 1}
    check(heads, normal(2, 0, 4), open_axes=[0, 1])


def test_complex_numbers_are_refused_at_the_edges(tmp_path):
    g = hr.Graph()
    hr.fft.rfft(g.placeholder("x", "float32", [8]), name="spectrum")
    with pytest.raises(hr.UnsupportedError, match="complex numbers, as at 'spectrum'"):
        g.save(tmp_path / "m.onnx")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantised_products_stay_in_bytes(exported, tmp_path, dtype):
    text = """<ir_version: 8, opset_import: ["" : 18]>
    g (float[N, 2, 3, 2] x) => (int32[N, 2, 3, 2] product, int32[N, 2, 5, 4] image)
    <int8[2, 2] w = {-128, 127, 5, -3}, uint8[2, 1, 1, 1] filter = {0, 255}, uint8 middle = {99},
    float scale = {0.01}, BYTE zero = {7}>
    {
        q = QuantizeLinear(x, scale, zero)
        product = MatMulInteger(q, w, zero)
        image = ConvInteger<pads = [1, 1, 1, 1], group = 2>(q, filter, zero, middle)
    }""".replace("BYTE", dtype)
    onnx.save(onnx.parser.parse_model(text), tmp_path / "source.onnx")
    model = exported(hr.load(tmp_path / "source.onnx"))
    assert (model.ops["MatMulInteger"], model.ops["ConvInteger"]) == (1, 1)
    model.agrees(x=normal(4, 2, 3, 2))


def test_zero_points_by_row_and_by_channel_survive_both_formats(exported, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 18]>
    g (float[N, 2, H, 2] x) => (int32[N, 2, H, 2] product, int32[N, 4, ?, ?] image)
    <int8[2, 2] w = {-128, 127, 5, -3}, int8[2] columns = {127, -128}, uint8[2, 1, 1] rows = {0, 9},
    int8[4, 1, 1, 2] filter = {-128, 127, 0, 1, 2, 3, 4, 5}, int8[4] channels = {1, -128, 127, 0},
    float scale = {0.01}, uint8 zero = {7}>
    {
        q = QuantizeLinear(x, scale, zero)
        product = MatMulInteger(q, w, rows, columns)
        image = ConvInteger<auto_pad = "SAME_UPPER", strides = [2, 1], group = 2>(
            q, filter, zero, channels)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "source.onnx")
    hr.load(tmp_path / "source.onnx").save(tmp_path / "saved.hr")
    exported(hr.load(tmp_path / "saved.hr")).agrees(x=normal(4, 2, 3, 2))
