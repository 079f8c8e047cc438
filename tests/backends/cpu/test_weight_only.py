"""Weights that are dequantised in front of floats stay packed, in plans and in saved files."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import headrace as hr
from comparing import floats
from formats.onnx.read.runtime import in_onnx_runtime
from formats.onnx.read.texts import loaded
from headrace.functional.quantization import dequantize

INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4


def levels(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def model_of(dtype, shape, axis, block, has_zeros, op="MatMul"):
    """A model that reads a DequantizeLinear, and the matrix that this gives."""
    own = (
        [-(-n // block) if i == axis else n for i, n in enumerate(shape)]
        if block
        else [shape[axis]]
    )
    arrays = {"q": levels(dtype, *shape), "s": floats(*own)}
    arrays |= {"z": levels(dtype, *own)} if has_zeros else {}

    def spread(x):
        x = x.astype(float)
        return (
            x.repeat(block, axis)[: shape[0], : shape[1]] if block else np.expand_dims(x, 1 - axis)
        )

    zero = spread(arrays["z"]) if has_zeros else 0
    matrix = (arrays["q"].astype(float) - zero) * spread(arrays["s"])
    is_product = op == "MatMul"
    nodes = [
        helper.make_node("DequantizeLinear", [*arrays], ["w"], axis=axis, block_size=block),
        helper.make_node(op, ["x", "w"] if is_product else ["w", "x"], ["y"]),
    ]
    x = (TensorProto.FLOAT, [None, shape[0]]) if is_product else (TensorProto.INT64, [None, 2])
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", *x)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10
    ), matrix


def kernels(g, feeds, fetch):
    return [name for step in g.explain(feeds, fetch).steps for name in step.kernels]


FORMS = {
    "int4 blocks": (INT4, (128, 70), 0, 32, False),
    "uint4 blocks with a rest": (UINT4, (150, 64), 0, 64, True),
    "int8 by channel": (np.int8, (91, 91), 1, 0, False),
    "uint8 by row": (np.uint8, (67, 80), 0, 0, True),
    "int4 blocks along the columns": (INT4, (96, 96), 1, 16, True),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_product_and_its_gradient_read_the_levels(name):
    model, matrix = model_of(*FORMS[name])
    g, feeds = loaded(model), {"x": floats(5, len(matrix))}
    (dx,) = hr.grad(hr.sum(g["y"] * g["y"]) / 2, [g["x"]])
    bits = ml_dtypes.iinfo(FORMS[name][0]).bits
    products = [name for name in kernels(g, feeds, dx) if "Gemm" in name]
    assert [name.partition("(")[2] for name in products] == [
        f"float32 x uint{bits} in float32)"
    ] * 2
    y, gradient = g.run(feeds, ["y", dx])
    for got, expected in ((y, feeds["x"] @ matrix), (gradient, feeds["x"] @ matrix @ matrix.T)):
        np.testing.assert_allclose(got, expected, atol=1e-5 * abs(expected).max())
    np.testing.assert_allclose(g.run(feeds, "w", backend="numpy"), matrix, 1e-6)


@pytest.mark.parametrize("name", list(FORMS)[:3])
@pytest.mark.parametrize("suffix", ["hr", "onnx"])
def test_files_hold_the_levels_at_their_size(name, suffix, tmp_path):
    model, matrix = model_of(*FORMS[name])
    feeds, path = {"x": floats(5, len(matrix))}, tmp_path / f"saved.{suffix}"
    loaded(model).save(path)
    if suffix == "onnx":
        saved = onnx.load(path)
        assert [node.op_type for node in saved.graph.node if node.op_type != "Slice"] == [
            "DequantizeLinear",
            "MatMul",
        ]
        assert saved.graph.initializer[0].data_type == model.graph.initializer[0].data_type
        weights = saved.graph.node[-1].input[1]
        saved.graph.output.append(helper.make_empty_tensor_value_info(weights))
        np.testing.assert_allclose(in_onnx_runtime(saved, feeds)[1], matrix, 1e-6)
    again = hr.load(path)
    constants = (x.value for x in again.tensors if x.producer.kind == "constant")
    assert max(x.nbytes for x in constants) < 1.3 * len(model.graph.initializer[0].raw_data)
    np.testing.assert_allclose(
        again.run(feeds, "y", backend="numpy"), feeds["x"] @ matrix, atol=1e-2
    )


@pytest.mark.parametrize("form", [(INT4, (90, 80), 1, 32, True), (np.int8, (90, 80), 0, 0, False)])
def test_a_gather_dequantises_only_its_rows(form):
    model, matrix = model_of(*form, op="Gather")
    g, feeds = loaded(model), {"x": np.array([[3, -1], [0, 3]])}
    assert any("dequantize" in step.ops for step in g.explain(feeds).steps)
    np.testing.assert_allclose(g.run(feeds, "y"), matrix[feeds["x"]], 1e-6)
    with pytest.raises(hr.RunError, match="90"):
        g.run({"x": np.array([[3, 90]])}, "y")


def test_a_gather_widens_only_its_rows():
    g, table = hr.Graph(), floats(90, 80, dtype="float16")
    x = g.placeholder("x", "int32", [])
    y = hr.take(g.constant(table).astype("float32"), x, axis=0)
    assert "float16" in kernels(g, {x: 7}, y)[0]
    np.testing.assert_array_equal(g.run({x: 7}, y), table[7].astype("f"), strict=True)


def test_a_transposed_matrix_follows_its_variables():
    g, weights, fed = hr.Graph(), levels(np.int8, 70, 80), floats(2, 80)
    x, scale = g.placeholder("x", "float32", [None, 80]), g.variable("scale", floats(70, 1))
    y = x @ dequantize(g.constant(weights), scale).T
    assert kernels(g, {x: fed}, y) == ["UnpackingGemm(float32 x uint8 in float32)"]
    for value in (floats(70, 1), floats(70, 1) ** 2):
        g.run({}, hr.assign(scale, value))
        np.testing.assert_allclose(g.run({x: fed}, y), fed @ (weights * value).T, atol=1e-2)
